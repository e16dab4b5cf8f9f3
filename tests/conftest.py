import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import rillet
from rillet._src.core import context
from rillet._src.core import settings as configuration

# Child processes import this rillet too, from any folder.
_source = str(Path(rillet.__file__).parents[1])
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_source, os.getenv("PYTHONPATH")]))
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
if "RILLET_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="rillet-tests-")
    os.environ["RILLET_CACHE"] = _cache.name

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def _modes():
    switches = "functions_run_eagerly control_flow_v2 tensor_shape_v2 determinism soft_placement intra_op_threads"
    stands_in = any(type(finder).__module__.startswith("rillet.") for finder in sys.meta_path)
    return context.current.get().context, stands_in, [getattr(configuration, name) for name in switches.split()]


@pytest.fixture(autouse=True)
def _isolated():
    """No test leaves a mode or a seed behind, so the order of the tests does not matter."""
    before = _modes()
    yield
    assert _modes() == before
    rillet.random.set_seed(None)
    oracle = sys.modules.get("tensorflow.python.eager.context")
    if oracle and oracle.global_seed() is not None:
        oracle.set_global_seed(None)


@pytest.fixture(scope="session")
def tensorflow():
    """The oracle."""
    import tensorflow

    return tensorflow


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's models and programs, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("there is no ../shared folder with real models")
    return folder


@pytest.fixture(scope="module")
def cloud():
    """Serves `gs://bucket/` on loopback."""
    import cloud

    with pytest.MonkeyPatch.context() as patch, cloud.serving(patch) as proxy:
        yield proxy


@pytest.fixture
def guard_pages(monkeypatch):
    import guard_pages

    guard_pages.install(monkeypatch)
