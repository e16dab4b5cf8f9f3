"""Each case runs in a process of its own, since the stand-in lasts for the life of one."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import rillet
from rillet._src.dropin import aliases, messages


@pytest.fixture
def python(tmp_path):
    def run(source, *arguments, status=0):
        (tmp_path / "program.py").write_text(source)
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]])
def test_exec_passes_on_arguments_and_the_exit_status(python, program):
    source = """
import sys, tensorflow, rillet
print(__name__, sys.argv[1:], tensorflow.add is rillet.add)
sys.exit(3)
"""
    output = python(source, "-m", "rillet", "exec", *program, "-h", "--version", status=3)
    assert output == "__main__ ['-h', '--version'] True\n"


def test_modules_and_metadata_are_found_here_and_in_children(python):
    source = """
import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
import rillet
from rillet._src.version import TENSORFLOW_VERSION

def check():
    assert importlib.util.find_spec("tensorflow") and importlib.util.find_spec("tensorflow.io.gfile")
    assert importlib.util.find_spec("tensorflow.nothing") is None
    import tensorflow.compat.v1 as v1
    import tensorflow.compat.v2 as tf
    from tensorflow.io.gfile import GFile
    from tensorflow.python.eager import monitoring
    assert (GFile, v1.Session, tf.nn.relu) == (rillet.io.gfile.GFile, rillet.compat.v1.Session, rillet.nn.relu)
    assert monitoring.BoolGauge is tf.__internal__.monitoring.BoolGauge is rillet.monitoring.BoolGauge
    assert tf.__version__ == v1.__version__ == tf.version.VERSION == TENSORFLOW_VERSION != rillet.__version__
    assert importlib.metadata.version("tensorflow") == TENSORFLOW_VERSION
    return True

if __name__ == "__main__":
    rillet.constant(1) + 1
    assert "tensorflow" not in sys.modules
    rillet.install_as_tensorflow()
    rillet.install_as_tensorflow()
    child = subprocess.Popen([sys.executable, "-c", "import program; program.check()"])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(check(), pool.apply(check), child.wait())
"""
    assert python(source, "program.py") == "True True 0\n"


def test_a_missing_name_says_that_rillet_lacks_it(python):
    source = """
import tensorflow as tf
assert not hasattr(tf, "nothing") and not hasattr(tf.nn, "nothing") and not hasattr(tf, "__wrapped__")
for line in "tf.nn.nothing", "import tensorflow.nothing", "from tensorflow.python.eager import nothing":
    try:
        exec(line)
    except (AttributeError, ImportError) as error:
        print(type(error).__name__, error)
"""
    text = "rillet stands in for TensorFlow here, and it has no `tensorflow"
    assert python(source, "-m", "rillet", "exec", "program.py").splitlines() == [
        f"AttributeError {text}.nn.nothing`.",
        f"ModuleNotFoundError {text}.nothing`.",
        f"ModuleNotFoundError {text}.python.eager.nothing`.",
    ]


def test_clients_see_and_end_determinism(python):
    source = """
import tensorflow as tf
from tensorflow.python.framework import config
tf.config.experimental.enable_op_determinism()
print(config.is_op_determinism_enabled(), config.disable_op_determinism(), config.is_op_determinism_enabled())
"""
    assert python(source, "-m", "rillet", "exec", "program.py") == "True None False\n"


def test_events_are_read_through_the_generated_modules(python):
    source = """
import glob, tensorflow as tf
from tensorflow.core.framework import types_pb2
from tensorflow.core.util.event_pb2 import Event
from tensorflow.python.lib.io.tf_record import tf_record_iterator
with tf.summary.create_file_writer("logs").as_default():
    tf.summary.scalar("loss", 0.5, step=3)
    tf.summary.flush()
*_, event = map(Event.FromString, tf_record_iterator(*glob.glob("logs/*")))
dtype = event.summary.value[0].tensor.dtype
print(event.step, types_pb2.DataType.Name(dtype), dtype == types_pb2.DT_FLOAT, hasattr(types_pb2, "Event"))
"""
    assert python(source, "-m", "rillet", "exec", "program.py") == "3 DT_FLOAT True False\n"


def test_each_message_is_in_the_module_where_tensorflow_has_it(tensorflow):
    for path, names in messages.MODULES.items():
        theirs = vars(importlib.import_module(f"tensorflow.{path}"))
        for name, own in names.items():
            if isinstance(own, int):
                assert own == theirs[name]
            else:
                assert own.DESCRIPTOR.name == theirs[name].DESCRIPTOR.name


def test_each_alias_is_in_the_module_where_tensorflow_has_it(tensorflow):
    for path, names in aliases.MODULES.items():
        theirs = vars(importlib.import_module(f"tensorflow.{path}"))
        for name, own in names.items():
            assert own == theirs[name] if isinstance(own, int | str) else name in theirs


def test_the_lines_that_scripts_start_with(python):
    source = """
import tensorflow as tf
from tensorflow.python.client import device_lib
from tensorflow.python.eager import context
from tensorflow.python.framework import ops
from tensorflow.python.saved_model import tag_constants
try:
    tf.distribute.cluster_resolver.TPUClusterResolver.connect()
except ValueError:
    strategy = tf.distribute.MirroredStrategy(cross_device_ops=tf.distribute.HierarchicalCopyAllReduce())
tf.random.set_seed(7)
tf.debugging.disable_traceback_filtering()
tf.debugging.set_log_device_placement(True)
tf.config.optimizer.set_experimental_options({"remapping": False})
print(strategy.num_replicas_in_sync, [x.device_type for x in device_lib.list_local_devices()], context.global_seed())
print(tf.debugging.is_traceback_filtering_enabled(), tf.debugging.get_log_device_placement(), tag_constants.SERVING)
ops.disable_eager_execution()
print(tf.config.optimizer.get_experimental_options()["remapping"], tf.ones([]).graph is ops.get_default_graph())
"""
    assert python(source, "-m", "rillet", "exec", "program.py") == "1 ['CPU'] 7\nFalse True serve\nFalse True\n"


def test_it_does_not_replace_a_tensorflow_that_is_in_use(tensorflow):
    for use in rillet.install_as_tensorflow, lambda: rillet.keras:
        with pytest.raises(ImportError, match="has imported TensorFlow itself"):
            use()
    assert sys.modules["tensorflow"] is tensorflow


# Python itself loses the buffer of a file in a cycle that no collection has yet seen, so these call for one.
UNFINISHED = {
    "a file": "file = open('out', 'w'); file.write('kept')",
    "a file in a cycle": "cycle = [open('out', 'w')]; cycle.append(cycle); cycle[0].write('kept'); gc.collect(0)",
    "a file in a dropped cycle": """
cycle = [open('out', 'w')]; cycle.append(cycle); cycle[0].write('kept'); gc.collect(0); del cycle""",
    "a file that a library's class holds": """
json.JSONEncoder.file = open('out', 'w'); json.JSONEncoder.file.write('kept'); gc.collect(0)""",
    "a finalizer that needs modules": """
class Log:
    def __del__(self, open=open):
        with open('out', 'w') as file:
            file.write(json.loads('"kept"'))
log = Log(); log.cycle = log""",
    "a generator": """
def writing(open=open):
    try:
        yield
    finally:
        with open('out', 'w') as file:
            file.write(json.loads('"kept"'))
writer = writing(); next(writer)""",
}  # fmt: skip


@pytest.mark.parametrize("case", UNFINISHED)
@pytest.mark.parametrize("form", ["{}\nimport tensorflow", "import tensorflow\n{}"], ids=["before", "after"])
def test_what_a_program_leaves_unfinished_is_finalized_at_exit(python, tmp_path, case, form):
    python(f"import gc, json\n{form.format(UNFINISHED[case])}", "-m", "rillet", "exec", "program.py")
    assert (tmp_path / "out").read_text() == "kept"


def test_an_exit_with_no_finalizers_collects_once_and_still_frees_everything(python):
    source = """
import atexit, functools, gc, os, weakref
atexit.register(lambda: print(gc.get_freeze_count() > 0, flush=True))
import tensorflow

class Held:
    pass

cycle = Held()
cycle.cycle, cycle.item = cycle, Held()
# This stands for a native destructor. The reference is never freed, so its callback runs when the item is.
reference = weakref.ref(cycle.item, functools.partial(max, b"freed", key=functools.partial(os.write, 1)))
import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(reference))
"""
    assert python(source, "-m", "rillet", "exec", "program.py") == "True\nfreed"


def test_only_new_objects_are_collected_while_a_library_is_imported(python, tmp_path):
    (tmp_path / "site-packages").mkdir()
    source = """
import gc, weakref
class Node: pass
before = gc.get_stats()[1]["collections"]
node = Node(); node.cycle = node; garbage = weakref.ref(node); del node
kept = [[] for _ in range(100_000)]
print(gc.get_stats()[1]["collections"] - before > 1, garbage())
"""
    (tmp_path / "site-packages" / "library.py").write_text(source)
    (tmp_path / "own.py").write_text(source)
    program = "import gc, sys, tensorflow; sys.path.append('site-packages'); import library, own; print(gc.callbacks)"
    assert python(program, "-m", "rillet", "exec", "program.py").splitlines() == ["False None", "True None", "[]"]


def test_clients_name_specs_and_reset_the_devices(python):
    source = """
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import type_spec_registry as registry

assert registry.lookup(registry.get_name(tf.RaggedTensorSpec)) is tf.RaggedTensorSpec
own = registry.register("test.Own")(type("Own", (tf.TypeSpec,), {}))
(cpu,) = tf.config.list_physical_devices()
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
context._reset_context()
print(registry.get_name(own), registry.get_name(tf.TensorSpec), len(tf.config.list_logical_devices()))
"""
    assert python(source, "-m", "rillet", "exec", "program.py") == "test.Own tf.TensorSpec 1\n"


def test_a_keras_file_with_rillets_old_names_is_upgraded_as_the_changelog_says(python):
    """The file holds a `GroupQueryAttention` whose weights are filled with their numbers."""
    source = """
import sys, keras
keras.Layer.__dir__ = object.__dir__
model = keras.models.load_model(sys.argv[1])
del keras.Layer.__dir__
model.save("upgraded.keras")
print([set(weight.flat) == {n} for n, weight in enumerate(keras.models.load_model("upgraded.keras").get_weights())])
"""
    old = Path(__file__).with_name("private_layers.keras")
    assert python(source, "-m", "rillet", "exec", "program.py", old) == f"{[True] * 8}\n"
