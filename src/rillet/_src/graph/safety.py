"""What a graph that comes from a file may do. `files.access` decides which files it may touch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from rillet._src.core import dtypes
from rillet._src.core.context import using
from rillet._src.core.errors import PermissionDeniedError
from rillet._src.core.op import Op
from rillet._src.core.tensor import Tensor
from rillet._src.files import access
from rillet._src.graph.function import FuncGraph, Function, plain_spec
from rillet._src.graph.support import nested_nodes
from rillet._src.ops import catalog
from rillet._src.ops.resources import Resources

# The allowlist: ops without effects, these ops on files, and the families whose other effects stay in memory.
FILE_OPS = frozenset([
    "InitializeTableFromTextFile", "InitializeTableFromTextFileV2", "MatchingFiles", "PrintV2", "ReadFile",
    "Restore", "RestoreSlice", "RestoreV2", "WriteFile", "Save", "SaveSlices", "SaveV2", "MergeV2Checkpoints",
    "FixedLengthRecordDatasetV2", "TextLineDataset", "TFRecordDataset",
])  # fmt: skip
PYTHON_OPS = "PyFunc", "PyFuncStateless", "EagerPyFunc"  # Their tokens could name functions of this process.
_FAMILIES = frozenset([
    "calls", "candidates", "clock", "dataflow", "debugging", "fractional_pooling", "image_crops", "imported_datasets",
    "imported_iterators", "printing", "random", "random_sampling", "random_seeds", "references", "serving", "tables",
    "tensor_arrays", "training", "variables",
])  # fmt: skip


class Scoped(Op):
    """A kernel that runs within `scope`. It has the name of the op that it stands for, and is not registered."""

    def __init__(self, op: Op, scope: Callable[[], AbstractContextManager[None]]) -> None:
        def run(*inputs: Any, **attributes: Any) -> Any:
            with scope():
                return op.function(*inputs, **attributes)

        vars(self).update(vars(op), signature=op.signature, function=run, composite=False, _bindings={})
        self._made_from = op, scope

    def __reduce__(self) -> tuple[Any, ...]:
        """By its name alone, a copy would be the op without its bounds."""
        return Scoped, self._made_from


def is_allowed(op: Op) -> bool:
    if op.name in PYTHON_OPS:
        return False
    return not op.stateful or op.name in FILE_OPS or op.function.__module__.rpartition(".")[2] in _FAMILIES


def _refuse() -> Any:
    raise PermissionDeniedError.of("a loaded graph may not run this op.")


def admit(name: str, resources: Resources | None) -> Op | None:
    """The op that a file's nodes of this type run. Those that find a resource by its name look in `resources`."""
    op = catalog.find(name)
    if op is not None and not is_allowed(op):
        return Scoped(op, _refuse)
    if op is None or not op.stateful:
        return op
    signature = op.signature
    names_resource = "shared_name" in signature.kinds or any(x.is_ref and x.dtype for x in signature.inputs)
    if resources is not None and names_resource and not op.composite:
        op = Scoped(op, resources.in_use)
    return Scoped(op, access.confined) if name in FILE_OPS else op


def grant(fed: Sequence[Tensor], own_paths: Sequence[str] = ()) -> None:
    """From here on, loaded nodes may use the paths among these tensors, and read `own_paths`."""
    catalog.require("_GrantPaths")([tensor for tensor in fed if tensor.dtype is dtypes.string], own=own_paths)


def confine(function: Function, own_paths: Sequence[str]) -> Function:
    """If `function` touches files: the same function, with leave to use its arguments and to read `own_paths`."""
    nodes = nested_nodes(function.unchecked_nodes)
    if not any(isinstance(node.definition, Scoped) and node.definition.name in FILE_OPS for node in nodes):
        return function
    graph = FuncGraph(function.name)
    inputs = [graph.placeholder(plain_spec(tensor), tensor.op.name) for tensor in function.inputs]
    with using(graph):
        grant(inputs[: len(inputs) - len(function.captures)], own_paths)
        outputs = function.call(inputs)
        grant([])
    confined = graph.finish(inputs, outputs)
    confined.captures = function.captures
    return confined
