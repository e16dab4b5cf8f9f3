"""Other people's programs from bug reports, each of which asserts the right value, with rillet as `tensorflow`."""

import subprocess
import sys
from pathlib import Path

import pytest

NAMES = sorted(path.stem for path in Path(__file__).parents[3].glob("shared/cases/*.py"))
ALIASED = "import runpy, sys, rillet; sys.modules['tensorflow'] = rillet; runpy.run_path(sys.argv[1], None, '__main__')"


@pytest.mark.parametrize("name", NAMES)
def test_case(name, shared):
    command = [sys.executable, "-c", ALIASED, shared / "cases" / f"{name}.py"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
