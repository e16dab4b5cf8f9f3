"""`rillet run`: calls a model on the user's inputs."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rillet._src import files
from rillet._src.cli import arrays, serving_json
from rillet._src.cli.models import GRAPH, Call, Model, open_models
from rillet._src.cli.progress import Progress
from rillet._src.core import conversion, dtypes
from rillet._src.core.specs import Array
from rillet._src.files.access import allow_paths
from rillet._src.graph.imported import canonical
from rillet._src.graph.nodes import Operation, SymbolicTensor
from rillet._src.graph.support import require_supported


def run(options: argparse.Namespace) -> None:
    if options.output and not options.output.endswith((".npy", ".npz", ".json")):
        raise ValueError(f"--output must end in .npy, .npz or .json, but is {options.output}.")
    if options.batch_size is not None and options.batch_size < 1:
        raise ValueError(f"--batch_size must be at least 1, but is {options.batch_size}.")
    with Progress(options.quiet) as progress, allow_paths(options.allow_read, options.allow_write):
        progress.stage = "reading the model"
        [model] = open_models(options.model, options.tag_set, options.checkpoint)
        progress.stage = "reading the inputs"
        inputs = arrays.Inputs(listed_inputs(options))
        calls = chosen_calls(model, inputs, options)
        require_supported(node for call in calls for node in call.nodes)
        form = inputs.request.form if inputs.request else None
        feeds = [
            _batches(checked_feeds(call, inputs.values), options.batch_size or _fixed_rows(call, form))
            for call in calls
        ]
        for call, batches in zip(calls, feeds):
            check_shapes(call, batches[0])
            check_shapes(call, batches[-1])
        prefixes = [f"{call.key}/" if options.all else "" for call in calls]
        keys = [
            p + key
            for p, call in zip(prefixes, calls)
            for key, x in call.outputs.items()
            if not isinstance(x, Operation)
        ]
        _prepare_destinations(keys, options)
        outputs: dict[str, Array] = {}
        for call, batches, prefix in zip(calls, feeds, prefixes):
            progress.stage = "loading the model"
            results = _run_all(model.runner(call), batches, progress)
            outputs |= {prefix + key: array for key, array in results.items()}
    _write(outputs, form, options)


def listed_inputs(options: argparse.Namespace) -> list[str]:
    return [*options.sources, *(part.strip() for text in options.inputs for part in text.split(";") if part.strip())]


def chosen_calls(model: Model, inputs: arrays.Inputs, options: argparse.Namespace) -> list[Call]:
    named = [name for name in inputs.values if name]
    if options.all and model.signatures:
        calls = [model.signature_call(key) for key in model.signatures]
        fitting = [call for call in calls if not _mismatch(call, by_key(call, inputs.values))]
        if not fitting:
            raise ValueError(f"No signature takes exactly the inputs {named}. `rillet show` lists what each takes.")
        return fitting
    key = options.signature_def or (inputs.request and inputs.request.signature_name)
    key = GRAPH if options.fetch else key or model.default_key()
    if key != GRAPH:
        return [model.signature_call(key)]
    if not options.fetch and model.meta_graph.HasField("object_graph_def"):
        raise ValueError("This model was saved with no signatures, so only Python can call its functions.")
    if not options.fetch and (model.format != "GraphDef" or not model.last_tensors()):
        raise ValueError("This model has no signature. Name its outputs with --fetch; `rillet show` lists some.")
    return [model.graph_call(options.fetch, named)]


def by_key(call: Call, values: Mapping[Any, Any]) -> dict[Any, Any]:
    """An input may go by its key or its tensor's name, and needs no name if it is the only one left."""
    keys = {tensor.name: key for key, tensor in call.inputs.items()}
    named = {name if name in call.inputs else keys.get(canonical(name), name): x for name, x in values.items() if name}
    left = [key for key in call.inputs if key not in named]
    return named | ({left[0] if len(left) == 1 else None: values[None]} if None in values else {})


def _mismatch(call: Call, given: Mapping[Any, Any]) -> str:
    optional = call.signature.defaults if call.signature else ()
    problems = {
        "The model has no input named {}.": [key for key in given if key is not None and key not in call.inputs],
        "No value is given for {}.": [key for key in call.inputs if key not in given and key not in optional],
    }
    found = [text.format(", ".join(map(repr, keys))) for text, keys in problems.items() if keys]
    return " ".join(["An input has no name: give it as NAME=FILE."] if None in given else found)


def checked_feeds(call: Call, values: Mapping[Any, Any]) -> dict[str, Array]:
    given = by_key(call, values)
    if problem := _mismatch(call, given):
        expected = ", ".join(f"{key} ({x.dtype.base_dtype.name}, shape {x.shape})" for key, x in call.inputs.items())
        raise ValueError(f"{problem} Expected inputs: {expected or 'none'}.")
    return {key: _converted(key, value, call.inputs[key]) for key, value in given.items()}


def _converted(key: str, value: Any, tensor: SymbolicTensor) -> Array:
    """An array may change its precision, but not its kind: pixels as integers are seldom what a float model wants."""
    dtype = tensor.dtype.base_dtype
    if not isinstance(value, np.ndarray):
        return serving_json.to_array(value, dtype, key)
    source = dtypes.of_numpy(value.dtype)
    kinds = dtypes.FLOATS, dtypes.COMPLEX, dtypes.INTEGERS + dtypes.QUANTIZED
    if source is not dtype and not any(source in kind and dtype in kind for kind in kinds):
        raise ValueError(f"The input {key!r} must be {dtype.name}, but is {source.name}.")
    array = conversion.to_array(value, dtype)[0]
    if source.is_integer and source is not dtype and (array != value).any():
        raise ValueError(f"The input {key!r} must be {dtype.name}, but holds {value[array != value][0]}.")
    return array


def check_shapes(call: Call, batch: Mapping[str, Array]) -> None:
    for key, array in batch.items():
        shape = call.inputs[key].shape
        if not shape.is_compatible_with(array.shape):
            hint = (
                " Add a first axis for the batch." if shape[1:].is_compatible_with(array.shape) and shape.rank else ""
            )
            raise ValueError(f"The input {key!r} must have shape {shape}, but has shape {array.shape}.{hint}")


def _fixed_rows(call: Call, form: str | None) -> int | None:
    """Instances are independent, so a model that was saved with a fixed batch size takes that many at a time."""
    sizes = {tensor.shape[0] if tensor.shape.rank else None for tensor in call.inputs.values()}
    return (sizes.pop() or None) if form in ("instances", "examples") and len(sizes) == 1 else None


def _batches(feeds: dict[str, Array], size: int | None) -> list[dict[str, Array]]:
    """Scalars go into every batch."""
    rows = {len(array) for array in feeds.values() if array.ndim}
    if size is None or max(rows, default=0) <= size:
        return [feeds]
    if len(rows) > 1:
        raise ValueError(f"With --batch_size, all inputs must have the same number of rows, but have {sorted(rows)}.")
    starts = range(0, rows.pop(), size)
    return [{key: x[start : start + size] if x.ndim else x for key, x in feeds.items()} for start in starts]


def _run_all(function: Callable[..., Any], batches: list[dict[str, Array]], progress: Progress) -> dict[str, Array]:
    results = []
    for number, batch in enumerate(batches, 1):
        progress.stage = f"running batch {number} of {len(batches)}" if len(batches) > 1 else "compiling and running"
        results.append(
            {key: np.asarray(x, object if isinstance(x, bytes) else None) for key, x in function(batch).items()}
        )
    if len(results) == 1:
        return results[0]
    for key, array in results[0].items():
        if not array.ndim or any(each[key].shape[1:] != array.shape[1:] for each in results):
            raise ValueError(f"The output {key!r}, of shape {array.shape}, cannot be joined. Leave out --batch_size.")
    return {key: np.concatenate([each[key] for each in results]) for key in results[0]}


def _prepare_destinations(keys: list[str], options: argparse.Namespace) -> None:
    """Finds what is wrong with them before the work is done."""
    if options.output and options.output.endswith(".npy") and len(keys) != 1:
        raise ValueError(f"A .npy file holds one array, but the outputs are {keys}. Use a .npz file or --outdir.")
    for name in arrays.file_names(keys).values() if options.outdir and not options.overwrite else ():
        if files.exists(files.join(options.outdir, name)):
            raise OSError(f"{files.join(options.outdir, name)} exists already. Add --overwrite to replace it.")
    for folder in filter(None, [options.outdir, options.output and files.split(options.output)[0]]):
        files.makedirs(folder)


def _write(outputs: Mapping[str, Array], form: str | None, options: argparse.Namespace) -> None:
    def as_json() -> str:
        return json.dumps(serving_json.response(outputs, form))

    for key, name in arrays.file_names(outputs).items() if options.outdir else ():
        files.write_bytes(files.join(options.outdir, name), arrays.npy_bytes(outputs[key]))
    if not options.output:
        if not options.outdir:
            print(as_json())
    elif options.output.endswith(".json"):
        files.write_bytes(options.output, f"{as_json()}\n".encode())
    elif options.output.endswith(".npz"):
        files.write_bytes(options.output, arrays.npz_bytes(outputs))
    else:
        files.write_bytes(options.output, arrays.npy_bytes(*outputs.values()))
