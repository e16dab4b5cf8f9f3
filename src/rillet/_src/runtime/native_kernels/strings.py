"""Native kernels on strings."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import numpy as np

from rillet._src.backends.cpu.routines import DeclinedError, Routine, expect, inlined
from rillet._src.core.signature import Attrs
from rillet._src.core.specs import Array
from rillet._src.ops import hashing


@inlined
def word(text: Any, start: int) -> int:
    """Up to 8 bytes, little-endian."""
    if start + 8 <= len(text):
        return text[start : start + 8].view(np.int64)[0]
    size = len(text) - start
    if size >= 4:  # Pieces that may overlap, since a loop's end is hard to predict.
        low, high = text[start:].view(np.uint32)[0], text[len(text) - 4 :].view(np.uint32)[0]
        return low | high << 8 * (size - 4)
    if size <= 0:
        return 0
    return text[start] | text[start + (size >> 1)] << 8 * (size >> 1) | text[len(text) - 1] << 8 * (size - 1)


@inlined
def _whole_word(text: Any, start: int) -> int:
    return text[start : start + 8].view(np.int64)[0]


@inlined
def fingerprint(text: Any) -> int:
    length, load = len(text), partial(word, text)
    if length < 4:
        return hashing.farm(load, length, 3) if length else hashing.farm(load, length, 0)
    if length < 8:
        return hashing.farm(load, length, 7)
    load = partial(_whole_word, text)
    if length <= 32:
        return hashing.farm(load, length, 16) if length <= 16 else hashing.farm(load, length, 32)
    if length <= 64:
        return hashing.farm(load, length, 64)
    state = hashing.farm_start(load, length)
    for block in range((length - 1) >> 6):
        state = hashing.farm_block(load, state, 64 * block)
    return hashing.farm_finish(load, state, length)


@Routine
def _hash_all(texts: Array, count: int, buckets: Array) -> None:
    bucket, before = 0, texts[0][:0]
    for position in range(len(texts)):
        text = texts[position]
        bucket = bucket if text is before else fingerprint(text) % count  # Padding repeats one object.
        buckets[position], before = bucket, text


def to_hash_bucket(attrs: Attrs, texts: Array) -> list[Array]:
    buckets = np.empty(texts.shape, np.int64)
    _hash_all(texts, attrs["num_buckets"], buckets)
    return [buckets]


@Routine
def _compare(x: Array, y: Array, differ: int, result: Array) -> None:
    if len(y) == 1:
        only = y[0]
        for position in range(len(x)):
            result[position] = (x[position] is only or x[position] == only) != differ
    else:
        for position in range(len(x)):
            result[position] = (x[position] == y[position]) != differ


def _equality(differ: int, attrs: Attrs, x: Array, y: Array) -> list[Array]:
    x, y = (x, y) if x.ndim else (y, x)
    if y.ndim and y.shape != x.shape:
        raise DeclinedError
    result = np.empty(x.shape, bool)
    _compare(x, y, differ, result)
    return [result]


equal, not_equal = partial(_equality, 0), partial(_equality, 1)


@Routine
def _longest(texts: Array) -> int:
    most = 0
    for position in range(len(texts)):
        most = max(most, len(texts[position]))
    return most


@inlined
def _append(line: Array, end: int, text: Any) -> int:
    part, size = line[end : end + len(text)], len(text)
    if size > 8:
        part[:] = text
    elif size >= 4:  # Pieces that may overlap, since a loop's end is hard to predict.
        part[:4].view(np.int32)[0] = text[:4].view(np.int32)[0]
        part[size - 4 :].view(np.int32)[0] = text[size - 4 :].view(np.int32)[0]
    elif size:
        part[0], part[size >> 1], part[size - 1] = text[0], text[size >> 1], text[size - 1]
    return end + size


@Routine
def _join_columns(parts: Array, separator: Array, line: Array, joined: Array) -> None:
    for position in range(len(joined)):
        end = _append(line, 0, parts[position])
        for part in range(1, len(parts) // len(joined)):
            end = _append(line, _append(line, end, separator), parts[part * len(joined) + position])
        joined[position] = line[:end]


def join(attrs: Attrs, *inputs: Array) -> list[Array]:
    shape, separator = max(part.shape for part in inputs), np.frombuffer(attrs["separator"], np.uint8)
    parts, joined = np.empty((len(inputs), *shape), object), np.empty(shape, object)
    for position, part in enumerate(inputs):
        parts[position, ...] = part
    _join_columns(
        parts, separator, np.empty(sum(map(_longest, inputs)) + len(inputs) * len(separator), np.uint8), joined
    )
    return [joined]


@Routine
def _join_runs(
    tokens: Array, splits: Array, widths: Array, separator: Array, line: Array, grams: Array, ends: Array
) -> int:
    assert splits[0] == 0 and splits[len(splits) - 1] == len(tokens)
    count = 0
    for number in range(1, len(splits)):
        row = tokens[splits[number - 1] : splits[number]]
        for choice in range(len(widths)):
            for first in range(len(row) - widths[choice] + 1):
                end = _append(line, 0, row[first])
                for position in range(first + 1, first + widths[choice]):
                    end = _append(line, _append(line, end, separator), row[position])
                grams[count], count = line[:end], count + 1
        ends[number] = count
    return count


def ngrams(attrs: Attrs, tokens: Array, splits: Array) -> list[Array]:
    widths, separator = attrs["ngram_widths"], np.frombuffer(attrs["separator"], np.uint8)
    if attrs["pad_width"] or attrs["preserve_short_sequences"]:
        raise DeclinedError
    line = np.empty(min(max(widths), len(tokens)) * (_longest(tokens) + len(separator)), np.uint8)
    grams, ends = np.empty(len(tokens) * len(widths), object), np.zeros(len(splits), splits.dtype)
    count = _join_runs(tokens, splits, np.array(widths), separator, line, grams, ends)
    return [grams[:count], ends]


@Routine
def _most_tokens(texts: Array, cuts: Array) -> int:
    count = len(texts)
    for row in range(len(texts)):
        text = texts[row]
        if not len(cuts):
            count += len(text)
            continue
        for position in range(len(text)):
            count += cuts[text[position]]
    return count


@Routine
def _cut(texts: Array, cuts: Array, least: int, blank: int, indices: Array, tokens: Array, shape: Array) -> int:
    """Splits at the bytes that `cuts` marks, or if it is empty, after every byte.

    It keeps tokens of at least `least` bytes, and an empty text has `blank` tokens.
    """
    count, longest = 0, 0
    for row in range(len(texts)):
        text, start, first = texts[row], 0, count
        for position in range(len(text) + (1 if len(text) else blank)):
            if position == len(text) or not len(cuts) or cuts[text[position]]:
                token, start = text[start : position if len(cuts) else min(position + 1, len(text))], position + 1
                if len(token) >= least:
                    indices[2 * count], indices[2 * count + 1], tokens[count] = row, count - first, token
                    count += 1
        longest = max(longest, count - first)
    shape[0], shape[1] = len(texts), longest
    return count


def _split(texts: Array, delimiters: bytes, least: int, blank: int) -> list[Array]:
    most = _most_tokens(texts, cuts := _marks(delimiters))
    indices, tokens, shape = np.empty((most, 2), np.int64), np.empty(most, object), np.empty(2, np.int64)
    count = _cut(texts, cuts, least, blank, indices, tokens, shape)
    return [indices[:count], tokens[:count], shape]


@lru_cache(64)
def _marks(delimiters: bytes) -> Array:
    return np.isin(np.arange(256 if delimiters else 0), list(delimiters))


def split_on_any(attrs: Attrs, texts: Array, delimiter: Array) -> list[Array]:
    return _split(texts, delimiter.item(), int(attrs["skip_empty"] or not delimiter.item()), 0)


def split(attrs: Attrs, texts: Array, sep: Array) -> list[Array]:
    separator = sep.item()
    if len(separator) > 1 or attrs["maxsplit"] >= 0:
        raise DeclinedError
    return _split(texts, separator, 0, 1) if separator else _split(texts, b" \t\n\r\v\f", 1, 0)


@inlined
def _read_decimal(text: Any, numbers: Array, position: int) -> None:
    """Up to 15 digits and their power of ten are exact in float64, so their quotient is rounded correctly."""
    whole, digits, scale, has_point = 0, 0, 1, False
    is_negative = text[0] == ord("-")
    for at in range(is_negative + 0, len(text)):
        if numbers.dtype.kind == "f" and text[at] == ord(".") and not has_point:
            has_point = True
            continue
        assert ord("0") <= text[at] <= ord("9")
        whole, digits, scale = whole * 10 + text[at] - ord("0"), digits + 1, scale * 10 if has_point else 1
    assert 0 < digits <= 15
    if numbers.dtype.kind == "f":
        numbers[position] = whole / scale * (-1 if is_negative else 1)
    else:
        whole = -whole if is_negative else whole
        numbers[position] = whole
        assert numbers[position] == whole


@Routine
def _read_decimals(texts: Array, numbers: Array) -> None:
    for position in range(len(texts)):
        _read_decimal(texts[position], numbers, position)


def to_number(attrs: Attrs, texts: Array) -> list[Array]:
    if attrs["out_type"].is_unsigned:
        raise DeclinedError
    numbers = np.empty(texts.shape, attrs["out_type"].numpy)
    _read_decimals(texts, numbers)
    return [numbers]


@Routine
def _write_decimals(numbers: Array, line: Array, texts: Array) -> None:
    for position in range(len(numbers)):
        rest, start = numbers[position] * (-1 if numbers[position] < 0 else 1), len(line)
        while rest or start == len(line):
            line[start - 1], rest, start = ord("0") + rest % 10, rest // 10, start - 1
        if numbers[position] < 0:
            line[start - 1], start = ord("-"), start - 1
        texts[position] = line[start:]


def as_string(attrs: Attrs, numbers: Array) -> list[Array]:
    texts = np.empty(numbers.shape, object)
    _write_decimals(numbers, np.empty(20, np.uint8), texts)
    return [texts]


@Routine
def _measure(texts: Array, lengths: Array) -> None:
    for position in range(len(texts)):
        lengths[position] = len(texts[position])


def length(attrs: Attrs, texts: Array) -> list[Array]:
    lengths = np.empty(texts.shape, np.int32)
    _measure(texts, lengths)
    return [lengths]


@Routine
def _cut_out(texts: Array, start: int, count: int, parts: Array) -> None:
    for position in range(len(texts)):
        text = texts[position]
        rest = text[start + len(text) if start < 0 else start :]
        parts[position] = rest[: len(rest) if count < 0 else min(count, len(rest))]


def substring(attrs: Attrs, texts: Array, start: Array, count: Array) -> list[Array]:
    expect(not start.ndim and not count.ndim)
    parts = np.empty(texts.shape, object)
    _cut_out(texts, start.item(), count.item(), parts)
    return [parts]


@Routine
def _find_fields(lines: Array, delimiter: int, width: int, ends: Array) -> None:
    """Where each field ends, counting its delimiter. A line must have `width - 1` fields, and nothing quoted."""
    for number in range(len(lines)):
        line, row, count = lines[number], ends[number * width :][:width], 1
        for at in range(len(line)):
            assert (line[at] != ord('"')) & (line[at] != ord("\n")) & (line[at] != ord("\r"))
            row[count] = at + 1
            count += line[at] == delimiter
        assert len(line) and count == width - 1
        row[0], row[count] = 0, len(line) + 1


@Routine
def _read_column(
    lines: Array, ends: Array, width: int, number: int, absent: Array, default: Array, column: Array
) -> None:
    for row in range(len(lines)):
        field = lines[row][ends[row * width + number] : ends[row * width + number + 1] - 1]
        if not len(field) or field == absent:
            column[row] = default[0]
        elif column.dtype.kind == "O":
            column[row] = field
        else:
            _read_decimal(field, column, row)


def decode_csv(attrs: Attrs, lines: Array, *defaults: Array) -> list[Array]:
    width, absent = len(defaults) + 1, np.frombuffer(attrs["na_value"], np.uint8)
    expect(len(attrs["field_delim"]) == 1 and all(default.size <= 1 for default in defaults))
    ends, columns = np.empty(lines.size * width, np.int64), [np.empty(lines.shape, x.dtype) for x in defaults]
    _find_fields(lines, attrs["field_delim"][0], width, ends)
    for number, (default, column) in enumerate(zip(defaults, columns)):
        _read_column(lines, ends, width, number, absent, default, column)
    return columns
