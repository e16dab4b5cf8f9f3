"""`rillet export`: writes a model as a StableHLO module."""

from __future__ import annotations

import argparse
import re
from typing import Any

import numpy as np

from rillet._src import files
from rillet._src.backends.stablehlo.modules import lower
from rillet._src.cli import arrays
from rillet._src.cli.models import Call, open_models
from rillet._src.cli.run import by_key, check_shapes, checked_feeds, chosen_calls, listed_inputs
from rillet._src.core.specs import Array
from rillet._src.files.access import allow_paths
from rillet._src.graph.support import require_supported

_SHAPE = re.compile(r"(?:(.+)=)?((?:\d+(?:,\d+)*)?)")


def export(options: argparse.Namespace) -> None:
    with allow_paths(options.allow_read, options.allow_write):
        [model] = open_models(options.model, options.tag_set, options.checkpoint)
        inputs = arrays.Inputs(listed_inputs(options))
        for text in options.shape:
            name, sizes = _parsed(text)
            if name in inputs.values:
                raise ValueError(f"The input {name!r} is given twice." if name else "Name each shape: NAME=1,2,3.")
            inputs.values[name] = sizes
        [call] = chosen_calls(model, inputs, options)
        require_supported(call.nodes)
        examples = _examples(call, by_key(call, inputs.values))
        function, results = model.function(call, list(examples))
        captures: list[Any] = function.captures
        everything = [*examples.values(), *(tensor.array for tensor in captures)]
        module = lower(function, everything, range(len(examples), len(everything)), (list(examples), results))
    state = {name: cell.read() for name, cell in zip(module.input_names[len(examples) :], module.reads)}
    if state and not options.output:
        raise ValueError(f"The model changes {', '.join(state)}, whose values go in a second file. Give --output.")
    if options.output:
        files.makedirs(files.split(options.output)[0] or ".")
        if state:
            files.write_bytes(f"{options.output}.npz", arrays.npz_bytes(state))
        files.write_bytes(options.output, module.text.encode())
    else:
        print(module.text, end="")


def _parsed(text: str) -> tuple[str | None, tuple[int, ...]]:
    match = _SHAPE.fullmatch(text.replace(" ", ""))
    if not match:
        raise ValueError(f"--shape must be like NAME=1,224,224,3, but is {text!r}.")
    return match[1], tuple(int(size) for size in match[2].split(",") if size)


def _examples(call: Call, given: dict[Any, Any]) -> dict[str, Array]:
    """An array for each input, in the order of their keys. Only its shape counts."""
    for key, tensor in call.inputs.items():
        if key not in given and not (call.signature and key in call.signature.defaults):
            if not tensor.shape.is_fully_defined():
                raise ValueError(f"The input {key!r} has shape {tensor.shape}. Fix its sizes with --shape {key}=SIZES.")
            given[key] = tensor.shape.sizes
        if type(given.get(key)) is tuple:
            dtype = tensor.dtype.base_dtype.numpy
            given[key] = np.broadcast_to(np.array(b"" if dtype.hasobject else 0, dtype), given[key])
    examples = checked_feeds(call, given)
    check_shapes(call, examples)
    return dict(sorted(examples.items()))
