"""Other people's models, through the library and through the command."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import rillet
from rillet._src.cli.main import main

NAMES = sorted(path.parent.name for path in Path(__file__).parents[3].glob("shared/models/*/case.json"))


@pytest.fixture(scope="module")
def check(shared):
    return runpy.run_path(str(shared / "models" / "check.py"))


@pytest.mark.parametrize("name", NAMES)
def test_library(name, shared, check):
    folder = shared / "models" / name
    outputs = check["load"](rillet, folder)(check["arrays"](folder / "inputs.npz"))
    check["compare"](outputs, check["arrays"](folder / "expected.npz"))


@pytest.mark.parametrize(
    "name",
    [
        "mlnet-strings",
        "mlnet-types",
        "mtcnn",
        "musicnn-vgg",
        "openvino-while-pbtxt",
        "rust-regression",
        "serving-session-bundle",
        "taxi-estimator",
        "vespa-batchnorm-pbtxt",
    ],
)
def test_command(name, shared, check, tmp_path, capsys):
    folder = shared / "models" / name
    case = json.loads((folder / "case.json").read_text())
    choice = (
        [f"--signature_def={case['signature']}"] if "signature" in case else [f"--fetch={x}" for x in case["fetches"]]
    )
    if "checkpoint" in case:
        choice.append(f"--checkpoint={folder}/{case['checkpoint']}")
    assert main(["show", str(folder / case["path"]), "--json", *choice]) == 0
    assert json.loads(capsys.readouterr().out)["supported"]
    assert main(["run", str(folder / case["path"]), str(folder / "inputs.npz"), f"-o{tmp_path}/out.npz", *choice]) == 0
    check["compare"](check["arrays"](tmp_path / "out.npz"), check["arrays"](folder / "expected.npz"))


def test_a_keras_2_model_is_callable_and_keeps_its_slots(shared, check):
    folder = shared / "models" / "basic-pitch"
    model, [audio] = rillet.saved_model.load(folder / "model"), check["arrays"](folder / "inputs.npz").values()
    outputs = model(audio, training=False)
    check["compare"]({key: value.numpy() for key, value in outputs.items()}, check["arrays"](folder / "expected.npz"))
    assert model.optimizer.get_slot_names() == ["m", "v"]
    assert len(model.trainable_variables) < len(model.variables)
    for variable in model.trainable_variables:
        assert all(model.optimizer.get_slot(variable, name).numpy().shape == variable.shape for name in "mv")


def test_a_local_float_model_needs_no_slow_imports(shared):
    script = f"""
import sys, numpy, rillet
model = rillet.saved_model.load({str(shared / "models" / "tfnet-mlp" / "model")!r})
model.signatures["serving_default"](numpy.zeros([1, 28, 28, 1], "float32"))
print(*sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert {"fsspec", "ml_dtypes", "scipy", "tensorflow"}.isdisjoint(result.stdout.split())
