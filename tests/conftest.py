import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
if "RILLET_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="rillet-tests-")
    os.environ["RILLET_CACHE"] = _cache.name

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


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
