"""The gradient of a file's function, which TensorFlow 1 leaves to its runtime as a `SymbolicGradient` node."""

from __future__ import annotations

from typing import Any

from rillet._src.autodiff.backward import backward, reached
from rillet._src.autodiff.inlining import inlined
from rillet._src.autodiff.values import dense, zeros_like
from rillet._src.core.attributes import DTypes
from rillet._src.core.context import Body, current, using
from rillet._src.core.op import composite
from rillet._src.core.tensor import Tensor


@composite("_SymbolicGradient", "*Tin -> *Tout", stateful=True)
def symbolic_gradient(input: list[Tensor], *, Tout: DTypes, f: Body) -> list[Tensor]:
    """Takes the inputs of `f` and a gradient for each of its outputs, and gives one for each of those inputs."""
    function: Any = f
    sources, seeds = input[: len(f.inputs)], input[len(f.inputs) :]
    recording = reached((), sources)
    with using(current.get().context, (recording,)):
        outputs = inlined(function, sources)
    found = backward(recording.steps, outputs, seeds, sources)
    return [zeros_like(source) if grad is None else dense(grad) for source, grad in zip(sources, found)]
