"""The eager context. Importing this installs it as the default."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from rillet._src.core import settings
from rillet._src.core.context import PLAIN, Body, Runtime
from rillet._src.core.elementwise import LARGE
from rillet._src.core.kernels import run_checked
from rillet._src.core.op import Op
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array, Spec
from rillet._src.core.tensor import EagerTensor, Tensor
from rillet._src.runtime.large_ops import QUICKENED_COMPOSITES, can_compile, choose_runner, compiled, expanded


class EagerContext(Runtime):
    def execute(self, op: Op, inputs: Sequence[Any], attrs: Attrs, name: str | None) -> list[Tensor]:
        arrays = [tensor.array for tensor in inputs if type(tensor) is EagerTensor]
        if len(arrays) != len(inputs) or (settings.has_workers and op.name.endswith("PartitionedCall")):
            from rillet._src.runtime.placement import place

            return place(self, None, op, inputs, attrs)
        if not op.composite or op.name in QUICKENED_COMPOSITES:
            return list(map(EagerTensor, run_checked(op, attrs, arrays, choose_runner), attrs.output_dtypes))
        for array in arrays:
            if array.size >= LARGE and can_compile(op, attrs):
                return list(map(EagerTensor, compiled(op, attrs)(arrays), attrs.output_dtypes))
        return list(map(EagerTensor, expanded(op, attrs, arrays), attrs.output_dtypes))

    def quickened(self, operator: str, method: Callable[..., Any]) -> Any:
        from rillet._src.backends.cpu.operators import native_method

        return native_method(operator, method)

    def trace(self, function: Callable[..., Sequence[Tensor]], specs: Sequence[Spec], name: str) -> Body:
        from rillet._src.graph.function import trace

        return trace(function, specs, name)

    def call(self, body: Any, arrays: Sequence[Array]) -> list[Array]:
        executable = body.derived.get("executable")
        if executable is None:
            from rillet._src.runtime.runnable import runnable

            executable = body.derived["executable"] = runnable(body.without_captures, polymorphic=True)
        return executable(arrays)

    def device_scope(self, name: str | None) -> AbstractContextManager[None]:
        from rillet._src.runtime.placement import device_scope

        return device_scope(name)


PLAIN.context = EagerContext()
