"""Runs the examples in the installed TensorFlow's docstrings on it and on rillet, and compares the values.

What a statement evaluates, prints or assigns is compared, and so is an error that the docstring announces.
Statements that fail on TensorFlow, or whose values change from run to run, do not count.
"""

import argparse
import ast
import collections
import contextlib
import doctest
import inspect
import io
import linecache
import logging
import os
import re
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

import rillet

NAMESPACES = ("tf", "math", "linalg", "nn", "signal", "bitwise", "nest", "Variable", "TensorArray", "GradientTape")
# Examples that reach outside the process, change it for those that follow, or use what is not TensorFlow's own.
_UNFIT = re.compile(
    r"://|['\"]/(?!device|job|cpu|gpu)\w|tf\.config|keras|distribute|\b(en|dis)able_\w+\(|from tensorflow|timeit|sleep",
    re.IGNORECASE,
)
_FENCED = re.compile(r"```(?:python)?\n(.*?)```", re.DOTALL)
_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-4, "complex64": 1e-4}
_REPEATS, _ELEMENTS_KEPT = 6, 10_000


class Step(NamedTuple):
    statement: ast.stmt
    file: str
    raises: bool


class Array(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    values: np.ndarray


class Raised(NamedTuple):
    error: Exception


def _code_in(example: str) -> str:
    """Without the imports of TensorFlow, and the lines that show results or are otherwise no Python."""
    example = re.sub(r"import tensorflow as tf|=+>.*", "", example)
    lines = re.sub(r"from tensorflow\S* import bitwise_ops", "bitwise_ops = tf.bitwise", example).splitlines()
    while True:
        try:
            ast.parse(source := "\n".join(lines) + "\n")
            return source
        except SyntaxError as error:
            del lines[min(error.lineno or 1, len(lines)) - 1]


def steps_of(symbol: str, docstring: str) -> list[Step]:
    try:
        sources = [(x.source, bool(x.exc_msg)) for x in doctest.DocTestParser().get_examples(docstring)]
    except ValueError:
        sources = []
    sources += [(textwrap.dedent(block), False) for block in _FENCED.findall(docstring)]
    steps = []
    for number, (source, raises) in enumerate(sources):
        source, file = _code_in(source), f"<{symbol} {number}>"
        if not _UNFIT.search(source):
            steps += [Step(statement, file, raises) for statement in ast.parse(source).body]
            # Both libraries read a function's source to convert its control flow.
            linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    return steps


def _array(dtype: str, values: Any) -> Array:
    values = np.asarray(values)
    return Array(dtype, values.shape, values.flat[:: values.size // _ELEMENTS_KEPT + 1])


def plain(tf: Any, value: Any) -> Any:
    """A value of either library, as Python and NumPy. Whatever holds no data becomes `...`."""
    if isinstance(value, tf.RaggedTensor):
        return plain(tf, ["ragged", value.flat_values, value.nested_row_splits])
    if isinstance(value, (tf.SparseTensor, tf.IndexedSlices)):
        return plain(tf, ["sparse", value.indices, value.values, value.dense_shape])
    if isinstance(value, (tf.Tensor, tf.Variable)):
        try:
            return _array(value.dtype.name, tf.convert_to_tensor(value))
        except Exception:
            return ["symbolic", plain(tf, value.dtype)]
    if isinstance(value, (np.ndarray, np.generic)):
        return _array(value.dtype.name, value)
    if isinstance(value, tf.DType):
        return value.name
    if isinstance(value, tf.TensorShape):
        return ["shape", None if value.rank is None else value.as_list()]
    if isinstance(value, tf.TensorSpec):
        return plain(tf, ["spec", value.shape, value.dtype])
    if isinstance(value, Mapping):
        return {k if isinstance(k, (str, int)) else i: plain(tf, v) for i, (k, v) in enumerate(value.items())}
    if isinstance(value, (list, tuple)):
        return [plain(tf, item) for item in value]
    return value if value is None or isinstance(value, (int, float, complex, str, bytes)) else ...


def run(tf: Any, steps: list[Step]) -> list[Any]:
    """What each step gave."""
    seen: list[Any] = []
    names = {"tf": tf, "np": np, "os": os, "collections": collections, "__name__": "example"}
    names["print"] = lambda *values, **options: seen.append(plain(tf, values))
    np.random.seed(0)
    tf.random.set_seed(None)
    results = []
    for statement, file, _ in steps:
        before = dict(names)
        try:
            if isinstance(statement, ast.Expr):
                seen.append(plain(tf, eval(compile(ast.Expression(statement.value), file, "eval"), names)))
            else:
                exec(compile(ast.Module([statement], []), file, "exec", dont_inherit=True), names)
            changed = {k: v for k, v in names.items() if before.get(k) is not v and not k.startswith("__")}
            results.append([*seen, {k: v for k, v in plain(tf, changed).items() if v is not ...}])
        except Exception as error:
            results.append(Raised(error))
        seen.clear()
    return results


def same(expected: Any, found: Any) -> bool:
    if expected is ...:
        return not isinstance(found, Raised)
    if type(expected) is not type(found):
        return False
    if isinstance(expected, Raised):
        return type(expected.error).__name__ in [kind.__name__ for kind in type(found.error).__mro__]
    if isinstance(expected, Array):
        a, b = expected.values, found.values
        if expected[:2] != found[:2]:
            return False
        if a.dtype == object:  # Strings, or the rows of a ragged tensor.
            return all(map(np.array_equal, a, b))
        if "float" not in expected.dtype and "complex" not in expected.dtype:
            return a.tolist() == b.tolist()
        tolerance = _TOLERANCES.get(expected.dtype, 1e-9)
        return np.allclose(b.astype(complex), a.astype(complex), tolerance, tolerance / 10, equal_nan=True)
    if isinstance(expected, dict):
        return expected.keys() == found.keys() and all(same(item, found[key]) for key, item in expected.items())
    if isinstance(expected, list):
        return len(expected) == len(found) and all(map(same, expected, found))
    if isinstance(expected, (float, complex)):
        return bool(np.isclose(found, expected, equal_nan=True))
    return expected.split() == found.split() if isinstance(expected, str) else expected == found


def differences(tensorflow: Any, steps: list[Step]) -> list[str] | None:
    """Describes the steps on which rillet differs, or gives None if no example uses TensorFlow and runs on it."""
    expected = run(tensorflow, steps)
    counted = [i for i, step in enumerate(steps) if step.raises or not isinstance(expected[i], Raised)]
    if not any("tf." in ast.unparse(steps[i].statement) for i in counted):
        return None
    found = run(rillet, steps)
    wrong = [i for i in counted if not same(expected[i], found[i])]
    for _ in range(_REPEATS):
        if any(not isinstance(found[i], Raised) for i in wrong) and re.search("random|drop|time", _text(steps)):
            again = run(tensorflow, steps)
            wrong = [i for i in wrong if isinstance(found[i], Raised) or same(expected[i], again[i])]
    return [f"{_text([steps[i]])}\n  TensorFlow: {expected[i]!r:.300}\n  rillet: {found[i]!r:.300}" for i in wrong]


def _text(steps: list[Step]) -> str:
    return "\n".join(ast.unparse(step.statement) for step in steps)


def symbols(tensorflow: Any, namespace: str) -> Iterator[tuple[str, str]]:
    """The path and the docstring of each function, class or method."""
    owner = tensorflow if namespace == "tf" else attrgetter(namespace)(tensorflow)
    for name in dir(owner):
        value = getattr(owner, name, None)
        if not name.startswith("_") and (callable(value) or isinstance(value, property)):
            yield name if namespace == "tf" else f"{namespace}.{name}", inspect.getdoc(value) or ""


def check(tensorflow: Any, namespace: str) -> dict[str, list[str]]:
    """The differences for each symbol that has runnable examples."""
    results = {}
    for path, docstring in symbols(tensorflow, namespace):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            wrong = differences(tensorflow, steps_of(path, docstring))
        if wrong is not None:
            try:
                attrgetter(path)(rillet)
            except AttributeError:
                wrong = ["absent"]
            results[path] = wrong
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("namespaces", nargs="*", default=NAMESPACES)
    parser.add_argument("--verbose", action="store_true", help="show the first differences of each symbol")
    parser.add_argument("--least", type=float, default=95, help="the percentage of symbols that must agree")
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow

    warnings.simplefilter("ignore")
    logging.disable()
    agreeing = total = 0
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for namespace in options.namespaces:
            results = check(tensorflow, namespace)
            failures = {path: wrong for path, wrong in results.items() if wrong}
            print(f"{namespace}: {len(results) - len(failures)} of {len(results)}", *failures, flush=True)
            for path, wrong in failures.items() if options.verbose else ():
                if wrong != ["absent"]:
                    print(f"--- {path}", *wrong[:2], sep="\n")
            agreeing, total = agreeing + len(results) - len(failures), total + len(results)
    print(f"{agreeing} of {total} symbols agree ({agreeing / total:.1%})")
    sys.exit(100 * agreeing < options.least * total)


if __name__ == "__main__":
    main()
