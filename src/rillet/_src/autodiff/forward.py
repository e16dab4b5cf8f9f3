"""`ForwardAccumulator`: tangents, computed as ops run.

A gradient rule is linear in the gradient that it is given, so its own gradient by that is the op's tangent rule.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, Self

from rillet._src.autodiff.backward import Step, backward, is_differentiable, reached, step_gradients
from rillet._src.autodiff.tape import UnconnectedGradients, tensor_of
from rillet._src.autodiff.values import dense, zeros_like
from rillet._src.core import dtypes, nest
from rillet._src.core.context import current, scope_of, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.signature import Attrs
from rillet._src.core.tensor import Tensor
from rillet._src.ops import shaping


class _Tangents:
    """Takes a tape's place in dispatch. It forgets a tangent when the tensor goes."""

    def __init__(self) -> None:
        self.watched: dict[int, tuple[Tensor, Any]] = {}

    def set(self, tensor: Tensor, tangent: Tensor) -> None:
        key, owner = id(tensor), weakref.ref(self)
        self.watched[key] = tangent, weakref.ref(tensor, lambda _: getattr(owner(), "watched", {}).pop(key, None))

    def note_read(self, variable: Any) -> None:
        """Only primals have tangents."""

    def record(self, op: Any, inputs: Sequence[Tensor], attrs: Attrs | None, outputs: Sequence[Tensor]) -> None:
        wanted = [id(tensor) in self.watched for tensor in inputs]
        if any(wanted) and (attrs is None or is_differentiable(op, outputs)):
            scope = current.get()
            # The tapes before this one have seen the op, so they can differentiate its tangents.
            with using(scope.context, scope.tapes[: scope.tapes.index(self)]):
                self._push((op, inputs, attrs, outputs), wanted)

    def _push(self, step: Step, wanted: list[bool]) -> None:
        _, inputs, _, outputs = step
        scope, varies = current.get(), [y.dtype in dtypes.INEXACT or y.dtype is dtypes.variant for y in outputs]
        if not any(varies):
            return
        seeds = [zeros_like(y) if does else None for y, does in zip(outputs, varies)]
        sources = [seed for seed in seeds if seed is not None]
        recording = reached((), sources)
        with using(scope.context, (recording, *scope.tapes)):
            found = zip(inputs, step_gradients(step, seeds, wanted), wanted)
            pairs = [(dense(grad), self.watched[id(x)][0]) for x, grad, want in found if want and grad is not None]
        tangents = backward(recording.steps, [grad for grad, _ in pairs], [tangent for _, tangent in pairs], sources)
        for output, tangent in zip([y for y, does in zip(outputs, varies) if does], tangents):
            if tangent is not None:
                self.set(output, dense(tangent))


class ForwardAccumulator:
    """Computes, for each result, its derivative along the direction in which `tangents` move `primals`."""

    def __init__(self, primals: Any, tangents: Any) -> None:
        nest.assert_same_structure(primals, tangents, check_types=False)
        self._tangents, self._primals = _Tangents(), list[Any]()
        for primal, tangent in zip(nest.flatten(primals), nest.flatten(tangents)):
            if id(tensor_of(primal)) in self._tangents.watched:
                raise ValueError(f"{primal!r} is among the primals twice. Give it once, with the sum of its tangents.")
            self._watch(primal, tangent)

    def _watch(self, primal: Any, tangent: Any) -> None:
        if primal.dtype.base_dtype in dtypes.DIFFERENTIABLE:
            tangent = convert_to_tensor(tangent, primal.dtype)
            if not tangent.shape.is_compatible_with(primal.shape):
                tangent = shaping.broadcast_to(tangent, shaping.shape(primal))
            earlier = self.jvp(primal)
            self._tangents.set(tensor_of(primal), tangent if earlier is None else earlier + tangent)
            self._primals.append(primal)  # Keeps it, and so its tangent, alive.

    def __enter__(self) -> Self:
        scope = current.get()
        if self._tangents in scope.tapes:
            raise ValueError("This accumulator is already recording.")
        current.set(scope_of(scope.context, (*scope.tapes, self._tangents)))
        return self

    def __exit__(self, *exception: object) -> None:
        scope = current.get()
        current.set(scope_of(scope.context, tuple([tape for tape in scope.tapes if tape is not self._tangents])))

    def jvp(self, primals: Any, unconnected_gradients: Any = UnconnectedGradients.NONE) -> Any:
        """The tangent of each of these tensors, nested like them."""
        zero = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO

        def tangent(value: Any) -> Tensor | None:
            tensor = tensor_of(value)
            found = self._tangents.watched.get(id(tensor))
            return found[0] if found else zeros_like(tensor) if zero else None

        return nest.map_structure(tangent, primals)


class Accumulator(ForwardAccumulator):
    """The low-level accumulator, which starts with no primals."""

    def __init__(self) -> None:
        super().__init__([], [])

    def watch(self, primal: Any, tangent: Any) -> None:
        """Gives `primal` a tangent, or adds to the one that it has."""
        self._watch(primal, tangent)
