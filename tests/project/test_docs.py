"""The code in each page of the docs runs in an empty folder, and every link leads somewhere."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import rillet as tf

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")])
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

# A `py` block is a fragment, and this is what it takes for granted.
GIVEN = {
    "CONTRIBUTING.md": "from harness import Call, Record, extremes, floats, ints",
    "docs/moving-from-tensorflow.md": """
weight = tf.Variable(tf.ones([4, 1]))
call = tf.function(lambda x, training: x @ weight)
call(x, training=False), call(x, training=True)
tf.saved_model.save(tf.train.Checkpoint(__call__=call, trainable_variables=[weight]), "old_model")
dataset = [(x, y)]
""",
    "benchmarks/README.md": "",
}
RUN_WITH_RAY = ROOT / "docs/cluster.md"  # By `test_cluster.py`.

# The commands that do not run. Only the files, options and extras that they name are checked.
NOT_RUN = {
    r"pip install|basic.pitch": "It needs the network. `check_install.py` and `check_basic_pitch.py` do the same.",
    r"^scripts/test$": "It is what runs these tests.",
    r"python benchmarks/": "It takes minutes, and no test measures time.",
    r"^ray start": "It needs several machines.",
}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def code(page):
    kinds = () if page == RUN_WITH_RAY else ("python", "py")
    return "\n".join(
        f"{GIVEN[name_of(page)]}\n" + text if kind == "py" else text for kind, text in blocks(page) if kind in kinds
    )


def commands(page):
    return [line for kind, text in blocks(page) if kind == "sh" for line in text.splitlines()]


def run(*command, folder, **variables):
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command}\n{done.stderr[-3000:]}"
    return done.stdout


def test_every_kind_of_block_is_known():
    assert {kind for page in PAGES for kind, _ in blocks(page)} <= {"python", "py", "sh", ""}  # The last is a picture.


@pytest.mark.parametrize("page", list(filter(code, PAGES)), ids=name_of)
def test_code_runs(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "page.py").write_text(code(page))
    folders = os.pathsep.join(str(ROOT / name) for name in ("src", "tests", "benchmarks"))
    run(sys.executable, "page.py", folder=tmp_path, PYTHONPATH=folders)


def lay_out(folder, page):
    """The files that a page's commands name."""
    is_export = page.name == "stablehlo.md"
    row = np.ones([1, 224, 224, 3] if is_export else [1, 3], "float32")
    spec = tf.TensorSpec([None, *row.shape[1:]], name="image")
    model = tf.Module()
    model.serve, model.predict = tf.function(lambda image: image * 2), tf.function(lambda a, b: a + b)
    signatures = {
        "serving_default": model.serve.get_concrete_function(spec),
        "predict": model.predict.get_concrete_function(row, row),
    }
    tf.saved_model.save(model, folder / ("MODEL" if page.name == "README.md" else "model"), signatures)
    with tf.Graph().as_default() as graph:
        tf.nn.relu(tf.compat.v1.placeholder(tf.float32, spec.shape, "image"), name="logits")
    (folder / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    for name in "x", "a", "cat":
        np.save(folder / name, row)
    np.savez(folder / "more", b=row)
    np.savez(folder / "example", image=row)
    (folder / "script.py").write_text("import tensorflow as tf\nassert tf.constant(1) + 1 == 2\n")


def check_names(command):
    for extra in re.findall(r'"(?:\.|rillet)\[(\w+)\]"', command):
        assert extra in PROJECT["optional-dependencies"]
    for part in command.split("&&"):
        words = shlex.split(part, comments=True)
        scripts = [
            (ROOT / word).read_text() for word in words if re.match("(benchmarks|examples|scripts|tests)/", word)
        ]
        for option in [word for word in words if word.startswith("-") and scripts]:
            assert f'add_argument("{option}"' in scripts[-1]


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=name_of)
def test_commands_run(page, tmp_path):
    lay_out(tmp_path, page)
    program = f'rillet() {{ {shlex.quote(sys.executable)} -m rillet "$@"; }}'
    for command in commands(page):
        if any(re.search(pattern, command) for pattern in NOT_RUN):
            check_names(command)
        else:
            run("bash", "-eo", "pipefail", "-c", f"{program}\n{command}", folder=tmp_path, PYTHONPATH=str(ROOT / "src"))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in (ROOT / "README.md").read_text()
    ] == []


def test_quickstart(tmp_path):
    printed = run(sys.executable, ROOT / "examples/quickstart.py", folder=tmp_path)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert float(re.search(r"(\S+)%", printed)[1]) > 95
    assert losses[-1] < losses[0] / 10
