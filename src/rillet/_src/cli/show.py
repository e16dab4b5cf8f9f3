"""`rillet show`: what a model takes, gives and needs. It runs nothing."""

from __future__ import annotations

import argparse
import json
import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rillet._src.cli.models import Call, Model, open_models
from rillet._src.codecs.checkpoints import OBJECT_GRAPH_KEY, open_checkpoint
from rillet._src.core.errors import OpError
from rillet._src.core.shapes import TensorShape
from rillet._src.graph.nodes import Operation
from rillet._src.graph.support import Unsupported, nested_nodes
from rillet._src.saving import meta_graphs
from rillet._src.saving.pruned_model import needed_nodes

_VARIABLES_LISTED = 20
_OUTPUTS_LISTED = 50


def show(options: argparse.Namespace) -> None:
    models = open_models(options.model, options.tag_set, options.checkpoint, options.all)
    reports = [_report(model, options) for model in models]
    if options.json:
        print(json.dumps(reports[0] if len(reports) == 1 else reports, indent=2))
    else:
        print("\n\n".join("\n".join(_lines(report, options.all)) for report in reports))


def _report(model: Model, options: argparse.Namespace) -> dict[str, Any]:
    keys = [options.signature_def] if options.signature_def else model.signatures
    saved_functions = model.meta_graph.object_graph_def.concrete_functions
    if options.fetch or not (keys or model.meta_graph.HasField("object_graph_def")):
        calls = [model.graph_call(options.fetch or model.last_tensors()[:_OUTPUTS_LISTED])]
    else:
        calls = [model.signature_call(key) for key in keys]
    setup = needed_nodes([], meta_graphs.model_init_nodes(model.meta_graph, model.namespace))
    needed = {call.key: nested_nodes([*setup, *call.nodes]) for call in calls}
    nodes = list(dict.fromkeys(node for each in needed.values() for node in each))
    if not calls:  # It can be used only from Python, through its functions.
        functions = map(model.namespace.library.function, saved_functions)
        nodes = nested_nodes(node for function in functions for node in function.unchecked_nodes)
    return {
        "path": model.path,
        "format": model.format,
        "tensorflow_version": model.meta_graph.meta_info_def.tensorflow_version or None,
        "writer": "rillet" if model.meta_graph.meta_info_def.tensorflow_git_version == "rillet" else "TensorFlow",
        "tags": model.tags,
        "all_tags": [sorted(each.meta_info_def.tags) for each in model.folder.meta_graphs] if model.folder else [],
        "signatures": {call.key: _described(call) | _support(needed[call.key]) for call in calls},
        "variables": _variables(model),
        "ops": dict(sorted(Counter(node.type for node in nodes).items())),
        **_support(nodes),
    }


def _support(nodes: Sequence[Operation]) -> dict[str, Any]:
    missing = [node.definition for node in nodes if isinstance(node.definition, Unsupported)]
    return {"supported": not missing, "unsupported_ops": sorted({op.type for op in missing})}


def _described(call: Call) -> dict[str, Any]:
    def tensors(named: dict[str, Any], recorded: Any) -> dict[str, Any]:
        described: dict[str, Any] = {}
        for key, tensor in named.items():
            if isinstance(tensor, Operation):
                described[key] = {"name": tensor.name, "dtype": None, "shape": None}
                continue
            shape = TensorShape(recorded[key].tensor_shape) if key in recorded else tensor.shape
            sizes = None if shape.rank is None else shape.as_list()
            described[key] = {"name": tensor.name, "dtype": tensor.dtype.base_dtype.name, "shape": sizes}
        return described

    return {
        "method": call.signature.method_name if call.signature else None,
        "inputs": tensors(call.inputs, {}),
        "outputs": tensors(call.outputs, call.signature.outputs if call.signature else {}),
    }


def _variables(model: Model) -> list[dict[str, Any]]:
    if not model.checkpoint:
        return []
    reader = open_checkpoint(model.checkpoint)
    try:
        dtypes = {name: dtype.name for name, dtype in reader.get_variable_to_dtype_map().items()}
    except OpError:
        dtypes = {}
    return [
        {"name": name.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"), "dtype": dtypes.get(name), "shape": shape}
        for name, shape in sorted(reader.get_variable_to_shape_map().items())
        if name != OBJECT_GRAPH_KEY
    ]


def _shape_text(sizes: list[int | None] | None) -> str:
    return "any shape" if sizes is None else f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _lines(report: dict[str, Any], everything: bool) -> Iterator[str]:
    version = f", written by {report['writer']} {report['tensorflow_version']}" if report["tensorflow_version"] else ""
    yield f"{report['format']} {report['path']}{version}"
    if report["all_tags"]:
        others = [",".join(tags) for tags in report["all_tags"] if tags != report["tags"]]
        yield f"Tags: {','.join(report['tags'])}" + (f" (other MetaGraphs: {'; '.join(others)})" if others else "")
    if not report["signatures"]:
        yield "\nNo signatures: call its functions from Python."
    for key, signature in report["signatures"].items():
        lacks = f" (unsupported: {', '.join(signature['unsupported_ops'])})" if signature["unsupported_ops"] else ""
        yield f"\nSignature {key}{lacks}"
        yield from _table([
            (role[:-1], name, each["dtype"] or "op", _shape_text(each["shape"]), each["name"])
            for role in ("inputs", "outputs")
            for name, each in signature[role].items()
        ])  # fmt: skip
    variables = report["variables"]
    listed = variables if everything else variables[:_VARIABLES_LISTED]
    yield f"\nVariables: {len(variables)}, with {sum(math.prod(each['shape']) for each in variables):,} elements"
    yield from _table([(each["name"], each["dtype"] or "?", _shape_text(each["shape"])) for each in listed])
    if len(listed) < len(variables):
        yield f"  and {len(variables) - len(listed)} more, which --all lists"
    yield f"\nOps: {sum(report['ops'].values()):,} nodes of {len(report['ops'])} types"
    counts = ", ".join(f"{name}({count})" for name, count in report["ops"].items())
    yield from textwrap.wrap(counts, 100, initial_indent="  ", subsequent_indent="  ")
    yield (
        "\nAll ops are supported."
        if report["supported"]
        else f"\nUnsupported ops: {', '.join(report['unsupported_ops'])}"
    )
