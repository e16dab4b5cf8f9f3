"""Loads a SavedModel of TensorFlow 1, whose signatures are parts of one graph, as an object with functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from rillet._src.codecs import tensors
from rillet._src.core import dtypes, nest
from rillet._src.core.cell import Cell
from rillet._src.core.errors import NotFoundError
from rillet._src.core.shapes import TensorShape
from rillet._src.core.sharing import Lock, cached_property
from rillet._src.core.tensor import Tensor
from rillet._src.core.trackable import AutoTrackable
from rillet._src.core.type_specs import CompositeTensor, TensorSpec, TypeSpec
from rillet._src.graph.function import Function
from rillet._src.graph.graph import Graph
from rillet._src.graph.imported import Namespace, canonical
from rillet._src.graph.importer import add_nodes
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.pruning import prune
from rillet._src.graph.steps import Kind, Plan
from rillet._src.graph.support import require_supported
from rillet._src.ops.resources import Resources
from rillet._src.ops.trackable_resources import Asset
from rillet._src.ops.variable import Variable
from rillet._src.runtime.concrete import ConcreteFunction
from rillet._src.saving import meta_graphs, structures
from rillet._src.saving.graph_variables import cell_of_node
from rillet._src.saving.model_files import ModelFolder, assets_of, signatures_of
from rillet._src.saving.objects import LoadedFunction, Parts, Signatures


def components(info: Any) -> dict[str, Any]:
    """The name of each tensor in a `TensorInfo`, by what TensorFlow adds to an input's key for it."""
    if info.HasField("coo_sparse"):
        sparse = info.coo_sparse
        return {f"_{part}": getattr(sparse, f"{part}_tensor_name") for part in ("indices", "values", "dense_shape")}
    if info.HasField("composite_tensor"):
        return {f"_component_{index}": part.name for index, part in enumerate(info.composite_tensor.components)}
    return {"": info.name}


def signature_tensors(namespace: Namespace, infos: Any) -> dict[str, Any]:
    """The tensors of a signature's inputs or outputs. An output may also be an operation."""
    named = {key + suffix: name for key in sorted(infos) for suffix, name in components(infos[key]).items()}
    found = {key: meta_graphs.element(namespace, name) for key, name in named.items()}
    return {key: x.outputs[0] if isinstance(x, Operation) and x.outputs else x for key, x in found.items()}


def needed_nodes(feeds: Sequence[SymbolicTensor], fetches: Sequence[Any]) -> list[Operation]:
    """The nodes that compute these tensors and operations."""
    targets = [fetch for fetch in fetches if isinstance(fetch, Operation)]
    plan = Plan(feeds, [fetch for fetch in fetches if not isinstance(fetch, Operation)], targets, ())
    return list(dict.fromkeys(step.node for step in plan.steps if step.kind is Kind.COMPUTE))


def signature_nodes(namespace: Namespace, signature: Any) -> list[Operation]:
    feeds, fetches = (signature_tensors(namespace, infos).values() for infos in (signature.inputs, signature.outputs))
    return needed_nodes(list(dict.fromkeys(feeds)), list(fetches))


class PrunedModel(AutoTrackable):
    """What `saved_model.load` gives for a model of TensorFlow 1."""

    def __init__(self, folder: ModelFolder, meta_graph: Any) -> None:
        self._rillet_folder, self._rillet_meta_graph, self._rillet_resources = folder, meta_graph, Resources()
        self._rillet_variables: dict[Cell, Variable] = {}
        names, lock = self._open(), Lock()
        self.asset_paths = [Asset(folder.asset_path(asset.filename)) for asset in assets_of(meta_graph)]
        saved = signatures_of(meta_graph)
        functions = {key: LoadedFunction(partial(self._signature, key), lock, (), folder.main) for key in saved}
        self.signatures = Signatures({key: functions[key].as_signature(key, saved[key]) for key in saved})
        meta_graphs.restore_variables(folder.checkpoint, meta_graph, names, self._rillet_resources)
        try:
            self.initializer()
        except NotFoundError:  # If ops are missing, name those of the signatures too.
            serving = [node for signature in saved.values() for node in signature_nodes(names, signature)]
            require_supported(needed_nodes([], self._rillet_init_nodes) + serving)
            raise

    def _open(self) -> Namespace:
        self._rillet_tables: dict[int, Any] = {}
        self.graph = Graph()
        self._rillet_names = names = add_nodes(self.graph, self._rillet_meta_graph.graph_def)
        names.library.resources = self._rillet_resources
        meta_graphs.locate_assets(self._rillet_folder, self._rillet_meta_graph, names)
        self._rillet_init_nodes = meta_graphs.model_init_nodes(self._rillet_meta_graph, names)
        return names

    def __getstate__(self) -> dict[str, Any]:
        remade = "graph", "_rillet_names", "_rillet_init_nodes", "_rillet_tables"
        return {name: value for name, value in vars(self).items() if name not in remade}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def initializer(self) -> None:
        """Runs the model's init op, as loading does."""
        if self._rillet_init_nodes:
            meta_graphs.run_once(self.graph, {}, self._rillet_init_nodes, self._rillet_resources)

    @cached_property
    def variables(self) -> list[Variable]:
        """The model's variables, reference variables too."""
        meta_graph = self._rillet_meta_graph
        saved = [
            each for key in ("variables", "local_variables") for each in meta_graphs.variable_defs(meta_graph, key)
        ]
        nodes = dict.fromkeys(meta_graphs.node_named(self._rillet_names, each.variable_name) for each in saved)
        return [self._variable(self._cell(node)) for node in nodes if "shared_name" in node.attrs]

    def _named_parts(self) -> Mapping[str, Any]:
        """All state that has a value, also what is in no collection. A table goes as the entries that it has now."""
        listed = {variable._cell: None for variable in self.variables}
        held = self._rillet_resources.everything()
        cells = [
            cell
            for cell in listed | dict.fromkeys(x for _, x in held)
            if isinstance(cell, Cell) and cell.array is not None
        ]
        for name, table in held:
            if id(table) not in self._rillet_tables and hasattr(table, "row_of"):
                from rillet._src.ops.lookup import adopt_table

                self._rillet_tables[id(table)] = adopt_table(table)
                # The file's functions may find it by its name.
                self._rillet_tables[id(table)]._known_as = name, self._rillet_names.library
        state = {"variables": list(map(self._variable, cells)), "_tables": list(self._rillet_tables.values())}
        return {**super()._named_parts(), **state}

    @cached_property
    def _rillet_trainable(self) -> set[Cell]:
        saved = meta_graphs.variable_defs(self._rillet_meta_graph, "trainable_variables")
        nodes = [meta_graphs.node_named(self._rillet_names, each.variable_name) for each in saved]
        return {self._cell(node) for node in nodes if "shared_name" in node.attrs}

    def _cell(self, node: Operation) -> Cell:
        return cell_of_node(node, self._rillet_resources)

    def _variable(self, cell: Cell) -> Variable:
        if cell not in self._rillet_variables:
            self._rillet_variables[cell] = Variable.of_cell(cell, cell in self._rillet_trainable)
        return self._rillet_variables[cell]

    def _function(self, name: str, feeds: Sequence[SymbolicTensor], fetches: Sequence[Any]) -> Function:
        targets = [fetch for fetch in fetches if isinstance(fetch, Operation)]
        results = [fetch for fetch in fetches if not isinstance(fetch, Operation)]
        distinct = list(dict.fromkeys(feeds))
        assets = self._assets_used(distinct, fetches)
        pruned = prune(self.graph, [*distinct, *assets], results, targets, self._rillet_resources)
        # Where several keys name one tensor, the last one counts, as it does in a session's `feed_dict`.
        unused = dict(zip(distinct, pruned.inputs))
        inputs = [
            unused.pop(x) if x in unused else pruned.graph.placeholder(_spec(x).input_spec()) for x in feeds[::-1]
        ]
        captures = [*assets.values(), *map(self._own_handle, pruned.captures)]
        inputs = [*inputs[::-1], *pruned.inputs[len(distinct) :]]
        return Function(name, pruned.graph, inputs, pruned.outputs, pruned.effects, captures)

    def _assets_used(self, feeds: Sequence[SymbolicTensor], fetches: Sequence[Any]) -> dict[SymbolicTensor, Tensor]:
        """Their paths are captured, not built in, so that they follow the model when it is saved elsewhere."""
        listed = [
            meta_graphs.node_named(self._rillet_names, x.tensor_info.name) for x in assets_of(self._rillet_meta_graph)
        ]
        nodes = needed_nodes(feeds, fetches) if listed else []
        used = {
            tensor.op for tensor in (*fetches, *(x for node in nodes for x in node.inputs)) if hasattr(tensor, "op")
        }
        pairs = [(node.outputs[0], asset.asset_path) for node, asset in zip(listed, self.asset_paths) if node in used]
        return {tensor: path for tensor, path in pairs if tensor not in set(feeds)}

    def _own_handle(self, handle: Any) -> Tensor:
        """Tapes know a variable by its handle, so all functions capture the same one."""
        held = handle.array[()] if handle.dtype is dtypes.resource else None
        return self._variable(held).handle if isinstance(held, Cell) else handle

    def _signature(self, key: str) -> Parts:
        names, signature = self._rillet_names, self._rillet_meta_graph.signature_def[key]
        feeds = dict(sorted(signature_tensors(names, signature.inputs).items(), key=lambda item: item[0]))
        fetches = signature_tensors(names, signature.outputs)
        outputs = {name: _output_spec(signature.outputs[name], fetches.get(name)) for name in sorted(signature.outputs)}
        function = self._function(key, list(feeds.values()), list(fetches.values()))
        return Parts(function, ((), {name: _spec(tensor, name) for name, tensor in feeds.items()}), outputs)

    def prune(self, feeds: Any, fetches: Any, name: str | None = None, input_signature: Any = None) -> ConcreteFunction:
        """The function from some tensors of the graph to others. Both are nests of tensors or their names."""

        def find(item: Any, is_feed: bool = False) -> Any:
            if hasattr(item, "tensor_shape"):  # A `TensorInfo`.
                parts = [self.graph.as_graph_element(text) for text in components(item).values()]
                return parts[0] if item.name else nest.pack_sequence_as(_output_spec(item, None), parts, True)
            if isinstance(item, CompositeTensor):
                return item
            return self.graph.as_graph_element(canonical(item) if is_feed and isinstance(item, str) else item)

        fed = nest.flatten([find(item, is_feed=True) for item in nest.flatten(feeds)], expand_composites=True)
        if not all(isinstance(tensor, SymbolicTensor) for tensor in fed):
            raise ValueError(f"`feeds` must all be tensors, but are {fed}.")
        fetches = nest.map_structure(find, fetches)
        function = self._function(name or "pruned", fed, nest.flatten(fetches, expand_composites=True))
        outputs = nest.map_structure(lambda fetch: None if isinstance(fetch, Operation) else fetch, fetches)
        return ConcreteFunction(function, input_signature or ([_spec(x, x.op.name) for x in fed], {}), outputs)


def _spec(tensor: SymbolicTensor, name: str | None = None) -> TensorSpec:
    return TensorSpec(tensor.shape, tensor.dtype.base_dtype, name)


def _output_spec(info: Any, fetch: Any) -> TypeSpec | None:
    """What the file records of an output, which spares inferring the shapes of the whole graph."""
    if info.HasField("composite_tensor"):
        return structures.decode_spec(info.composite_tensor.type_spec)
    shape = TensorShape(info.tensor_shape if info.HasField("tensor_shape") else None)
    if info.HasField("coo_sparse"):
        return structures.spec_class("SPARSE_TENSOR_SPEC")(shape, tensors.to_dtype(info.dtype).base_dtype)
    return None if isinstance(fetch, Operation) else TensorSpec(shape, fetch.dtype.base_dtype, fetch.name)
