"""The public string functions that take or give ragged tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from rillet._src.core import nest
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import Tensor
from rillet._src.ops import (
    creation,
    hashing,
    regex,
    shaping,
    string_numbers,
    strings,
    unicode,
    unicode_scripts,
)
from rillet._src.ops.ragged_tensor import RaggedTensor, as_values, map_flat_values, segment_ids_to_row_splits


def _elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a function of each string take a ragged tensor."""

    @functools.wraps(function, updated=())
    def apply(input: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(input, RaggedTensor):
            return input.with_flat_values(function(input.flat_values, *args, **kwargs))
        return function(input, *args, **kwargs)

    return apply


as_string, to_number = _elementwise(string_numbers.as_string), _elementwise(string_numbers.to_number)
length, strip, substr = _elementwise(strings.length), _elementwise(strings.strip), _elementwise(strings.substr)
lower, upper = _elementwise(strings.lower), _elementwise(strings.upper)
regex_full_match, regex_replace = _elementwise(regex.regex_full_match), _elementwise(regex.regex_replace)
to_hash_bucket, to_hash_bucket_fast = _elementwise(hashing.to_hash_bucket), _elementwise(hashing.to_hash_bucket_fast)
to_hash_bucket_strong = _elementwise(hashing.to_hash_bucket_strong)
unicode_transcode, unicode_script = _elementwise(unicode.unicode_transcode), _elementwise(unicode_scripts.script)


def join(inputs: Sequence[Any], separator: Any = "", name: str | None = None) -> Any:
    """Joins like-shaped tensors element by element. Scalars are repeated."""
    return map_flat_values(strings.join, list(inputs) if isinstance(inputs, Tensor) else inputs, separator, name=name)


def reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: Any = "", name: str | None = None
) -> Any:
    """Joins the strings along `axis`, or all of them in order. Of a ragged tensor, `axis` must be the last."""
    if not isinstance(inputs, RaggedTensor):
        inputs = convert_to_tensor(inputs)
        if axis is None:
            rank = inputs.shape.rank
            axis = creation.range(shaping.rank(inputs) - 1, -1, -1) if rank is None else list(range(rank))[::-1]
        return strings.reduce_join_op(inputs, axis, bool(keepdims), separator, name=name)
    rank = len(inputs.shape)
    if axis is None:
        return shaping.reshape(reduce_join(inputs.flat_values, separator=separator), [1] * rank * keepdims, name)
    if axis not in (-1, rank - 1):
        raise NotImplementedError(f"A ragged tensor can only be joined along its last axis, but `axis` is {axis}.")
    if rank > 2:
        return inputs.with_values(reduce_join(inputs.values, -1, keepdims, separator, name))
    joined = strings.unsorted_segment_join(inputs.values, inputs.value_rowids(), inputs.nrows(), separator, name=name)
    return joined[:, None] if keepdims else joined


def _expand(input: Any, of_vector: Callable[[Tensor], Any]) -> Any:
    """Gives each string of `input` a row. `of_vector` gives the row splits, then one or more vectors of items."""
    input = as_values(input)
    if isinstance(input, RaggedTensor):
        return [input.with_values(part) for part in _expand(input.values, of_vector)]
    if len(input.shape) > 1:
        return _expand(RaggedTensor.from_tensor(input), of_vector)
    splits, *parts = of_vector(shaping.reshape(input, [-1]))
    return [RaggedTensor(part, splits) for part in parts] if len(input.shape) else parts


def _split(input: Any, tokenize: Callable[[Tensor], Any]) -> Any:
    def of_vector(vector: Tensor) -> tuple[Tensor, Tensor]:
        indices, values, _ = tokenize(vector)
        return segment_ids_to_row_splits(indices[:, 0], shaping.size(vector)), values

    return _expand(input, of_vector)[0]


def split(input: Any, sep: Any = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """The parts of each string between occurrences of `sep`, or by default between runs of white space."""
    return _split(input, lambda vector: strings.split_op(vector, "" if sep is None else sep, maxsplit, name=name))


def bytes_split(input: Any, name: str | None = None) -> Any:
    """The bytes of each string, as strings."""
    return _split(input, lambda vector: strings.split_on_any(vector, "", False, name=name))


def _collapse(input: Any, of_rows: Callable[[RaggedTensor], Any]) -> Any:
    """Replaces the last axis of `input` by what `of_rows` makes of a ragged matrix."""
    input = as_values(input)
    if not isinstance(input, RaggedTensor):
        if len(input.shape) == 0:
            raise ValueError("The input cannot be a scalar.")
        if len(input.shape) == 1:
            return _collapse(input[None], of_rows)[0]
        result = _collapse(RaggedTensor.from_tensor(input), of_rows)
        return result.to_tensor() if isinstance(result, RaggedTensor) else result
    return of_rows(input) if len(input.shape) == 2 else input.with_values(_collapse(input.values, of_rows))


def ngrams(
    data: Any,
    ngram_width: Any,
    separator: Any = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: str | None = None,
) -> Any:
    """Joins each run of `ngram_width` strings along the last axis. `pad_values` is one string, or a pair."""
    widths = nest.listed(ngram_width)
    if min(widths, default=1) < 1 or (padding_width is not None and (padding_width < 1 or pad_values is None)):
        raise ValueError(
            f"Widths must be at least 1, and `padding_width` needs `pad_values`: {widths}, {padding_width}."
        )
    pads = pad_values if isinstance(pad_values, list | tuple) else [pad_values or ""] * 2
    attrs = separator, widths, *pads, 0 if pad_values is None else padding_width or -1, preserve_short_sequences, name
    return _collapse(data, lambda x: RaggedTensor(*strings.ngrams_op(x.values, x.row_splits, *attrs)))


def unicode_encode(
    input: Any, output_encoding: str, errors: str = "replace", replacement_char: int = 0xFFFD, name: str | None = None
) -> Any:
    """A string for each row of code points."""
    attrs = output_encoding, errors, replacement_char, name
    return _collapse(input, lambda x: unicode.encode_op(x.values, x.row_splits, *attrs))


def _decoder(op: Any, name: str, doc: str) -> Callable[..., Any]:
    def function(
        input: Any,
        input_encoding: str,
        errors: str = "replace",
        replacement_char: int = 0xFFFD,
        replace_control_characters: bool = False,
        name: str | None = None,
    ) -> Any:
        attrs = input_encoding, errors, replacement_char, replace_control_characters
        parts = _expand(input, lambda vector: op(vector, *attrs, name=name))
        return tuple(parts) if len(parts) > 1 else parts[0]

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return function


unicode_decode = _decoder(unicode.decode_op, "unicode_decode", "The code points of each string.")
unicode_decode_with_offsets = _decoder(
    unicode.decode_with_offsets_op, "unicode_decode_with_offsets", "The code points, and the byte at which each starts."
)


def _characters(points: Any, *attrs: Any) -> Any:
    return map_flat_values(lambda flat: unicode_encode(flat[:, None], *attrs), points)


def unicode_split(
    input: Any, input_encoding: str, errors: str = "replace", replacement_char: int = 0xFFFD, name: str | None = None
) -> Any:
    """The characters of each string, as strings."""
    attrs = input_encoding, errors, replacement_char
    return _characters(unicode_decode(input, *attrs), *attrs, name)


def unicode_split_with_offsets(
    input: Any, input_encoding: str, errors: str = "replace", replacement_char: int = 0xFFFD, name: str | None = None
) -> Any:
    """The characters of each string, and the byte at which each starts."""
    attrs = input_encoding, errors, replacement_char
    points, offsets = unicode_decode_with_offsets(input, *attrs)
    return _characters(points, *attrs, name), offsets
