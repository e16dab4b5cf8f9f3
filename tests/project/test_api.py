"""The public names, beside TensorFlow's."""

import inspect
import runpy
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pytest

import rillet as tf

ROOT = Path(__file__).parents[2]
COVERAGE = runpy.run_path(str(ROOT / "scripts" / "api_coverage.py"))
# Users get these from other functions, and do not call them.
NOT_CONSTRUCTED = {"DType", "RaggedTensor", "Dataset", "Iterator", "NumpyIterator", "Optional", "SummaryWriter"}
NOT_CONSTRUCTED |= COVERAGE["REFUSED"]
# Parameters for what rillet does not have. Each comes last, so giving it is a TypeError that names it.
ABSENT_PARAMETERS = {
    "use_pybind11_proto", "flat_values_spec", "support_partition", "experimental_mesh",
}  # fmt: skip
# TensorFlow's subclasses rename the one parameter of these, and rillet's keep their base class's name for it.
RENAMED = {"tf.TensorArraySpec.is_compatible_with"}
RENAMED |= {f"tf.linalg.LinearOperator{kind}.add_to_tensor" for kind in ("Identity", "ScaledIdentity", "Zeros")}


def callables(tensorflow):
    """Each function, class and method that both have. TensorFlow 1's old spellings are left to their own tests."""
    for path, theirs, ours, names in COVERAGE["namespaces"](tensorflow):
        if ours is None or "compat.v1" in path or "raw_ops" in path:
            continue
        for name in names:
            a, b = getattr(theirs, name), getattr(ours, name, None)
            if callable(a) and b is not None and name not in NOT_CONSTRUCTED:
                yield f"{path}.{name}", a, b
            for method in dir(a) if inspect.isclass(a) else ():
                if not method.startswith("_") and inspect.isroutine(getattr(a, method, None)) and hasattr(b, method):
                    yield f"{path}.{name}.{method}", getattr(a, method), getattr(b, method)


def comparable(default):
    if isinstance(default, list | tuple):
        return list(default)
    if isinstance(default, bytes):
        return default.decode()
    if hasattr(default, "as_numpy_dtype"):
        return default.name
    return getattr(default, "value", getattr(default, "__name__", default))


def mismatch(theirs, ours):
    """How a call that is right for TensorFlow would fail, or mean something else."""
    try:
        wanted, found = (list(inspect.signature(f).parameters.values()) for f in (theirs, ours))
    except (TypeError, ValueError):
        return None
    wanted, found = ([x for x in each if x.name not in ("self", *ABSENT_PARAMETERS)] for each in (wanted, found))
    by_name = {x.name: x for x in found}
    for position, parameter in enumerate(wanted):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        own = by_name.get(parameter.name)
        if own is None:
            return f"lacks {parameter.name}"
        by_position = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        if by_position and (own.kind is not parameter.kind or found.index(own) != position):
            return f"has {own.name} elsewhere"
        # A bare object marks an argument that was not given, and a node's name changes no result.
        if parameter.default is parameter.empty or type(parameter.default) is object:
            continue
        differs = own.name != "name" and comparable(own.default) != comparable(parameter.default)
        if differs or own.default is own.empty:
            return f"has {own}, not {parameter}"
    return None


def test_signatures_are_tensorflows(tensorflow):
    found = {path: mismatch(theirs, ours) for path, theirs, ours in callables(tensorflow)}
    assert len(found) > 1000
    wrong = "\n".join(f"{path} {text}" for path, text in found.items() if text and path not in RENAMED)
    assert not wrong, wrong


def test_the_page_of_names_is_current():
    """In a new process, since other tests change what TensorFlow's modules hold."""
    done = subprocess.run([sys.executable, ROOT / "scripts/api_coverage.py", "--check"])
    assert done.returncode == 0, "Run `python scripts/api_coverage.py`."


def test_docstring_examples_agree():
    command = [sys.executable, ROOT / "scripts" / "check_docstrings.py"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]


@pytest.mark.parametrize("path", ["lite", "linalg.experimental", "compat.v1.tpu", "config.experimental.nothing"])
def test_an_absent_name_says_so(path):
    with pytest.raises(AttributeError, match=f"`tf.{path}`, rillet lacks it"):
        attrgetter(path)(tf)


def test_kinds_of_values_can_be_told_apart():
    types, function = tf.types.experimental, tf.function(lambda x: tf.is_symbolic_tensor(x))
    assert function(tf.constant(1)) and not tf.is_symbolic_tensor(tf.constant(1))
    assert isinstance(function, types.PolymorphicFunction) and isinstance([1], types.TensorLike)
    assert isinstance(function.get_concrete_function(1), types.ConcreteFunction)
    assert tf.compat.dimension_value(tf.compat.dimension_at_index(tf.TensorShape([2, 3]), 1)) == 3


def test_a_constant_of_a_variable_is_followed_by_tapes():
    variable = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        square = tf.constant(variable) ** 2
    assert tape.gradient(square, variable) == 6
