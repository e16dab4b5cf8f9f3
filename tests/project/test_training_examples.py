"""The examples that train a model from scratch reach their goals."""

import runpy
from pathlib import Path


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"]


def test_physics_informed():
    assert example("physics_informed")() < 0.01


def test_a_resumed_recurrent_model_trains_as_if_it_had_never_stopped(tmp_path):
    main = example("recurrent")
    whole = main(str(tmp_path / "whole"), 300)
    assert whole[-1] < whole[0] / 10
    assert main(str(tmp_path / "parts"), 120) + main(str(tmp_path / "parts"), 300) == whole
