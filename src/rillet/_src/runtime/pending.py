"""`PendingTensor`: the result of an op that an executor has not run yet."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from rillet._src.core.errors import OpError
from rillet._src.core.op import Op
from rillet._src.core.shapes import TensorShape
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.graph.inference import infer


def _once_ready(name: str) -> Any:
    return property(lambda self: getattr(self.settled(), name))


class PendingTensor(EagerTensor):
    """Reading it waits for its op, and raises that op's error. Its shape is often known sooner."""

    def __init__(self, outputs: Future[Sequence[Tensor]], position: int, expected: Spec) -> None:
        self._outputs, self._position, self._expected, self.dtype = outputs, position, expected, expected.dtype

    def settled(self) -> Tensor:
        return self._outputs.result()[self._position]

    array, spec, device, on_host = map(_once_ready, ["array", "spec", "device", "on_host"])

    @property
    def shape(self) -> TensorShape:
        shape = self._expected.static_shape
        return shape if shape.is_fully_defined() else self.settled().shape

    def __str__(self) -> str:
        return str(self.settled())

    def __repr__(self) -> str:
        return repr(self.settled())


def settled(tensor: Tensor) -> Tensor:
    """The tensor itself or, once it is ready, the one that it stands for."""
    return tensor.settled() if type(tensor) is PendingTensor else tensor


def pending_outputs(outputs: Future[Sequence[Tensor]], op: Op, inputs: Sequence[Tensor], attrs: Attrs) -> list[Tensor]:
    """Knowing their shapes lets the caller go on, since most public functions look at those of their arguments."""
    try:
        specs = infer(op, [x._expected if type(x) is PendingTensor else x.spec for x in inputs], attrs)
    except (OpError, ValueError, TypeError):  # The op raises that when it runs.
        specs = [Spec(dtype, None) for dtype in attrs.output_dtypes]
    return [PendingTensor(outputs, i, Spec(spec.dtype, spec.dims, spec.contents)) for i, spec in enumerate(specs)]
