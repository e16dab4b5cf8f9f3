import os
import pickle
import subprocess
import sys

import h5py
import keras_programs
import numpy as np
import pytest

import rillet


@pytest.fixture(scope="module")
def runs(tensorflow, tmp_path_factory):
    """The folder and the results of the programs: on rillet, which needs a process of its own, and on TensorFlow."""
    mine, theirs = tmp_path_factory.mktemp("rillet"), tmp_path_factory.mktemp("tensorflow")
    environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
    with subprocess.Popen([sys.executable, keras_programs.__file__, mine], env=environment) as process:
        expected = keras_programs.results(tensorflow, theirs)
    assert process.returncode == 0
    return (mine, pickle.loads((mine / "results").read_bytes())), (theirs, expected)


@pytest.mark.parametrize("name", [program.__name__ for program in keras_programs.PROGRAMS])
def test_results_follow_tensorflow(runs, name):
    found, expected = [rillet.nest.flatten(results[name]) for _, results in runs]
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-3, atol=1e-5, strict=True)


def test_tensorflow_opens_an_export(runs, tensorflow):
    folder, results = runs[0]
    loaded = tensorflow.saved_model.load(str(folder / "exported"))
    np.testing.assert_allclose(loaded.serve(keras_programs.IMAGES), results["convolutional"]["outputs"], rtol=1e-4)


def test_checkpoints_have_the_same_keys(runs):
    mine, theirs = [rillet.train.list_variables(str(folder / "checkpoint")) for folder, _ in runs]
    assert mine == theirs


def test_weights_of_a_private_layer_have_the_same_names(runs):
    mine, theirs = [], []
    for (folder, _), names in zip(runs, [mine, theirs]):
        with h5py.File(folder / "private.weights.h5") as file:
            file.visit(names.append)
    assert mine == theirs
