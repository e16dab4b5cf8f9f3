"""Regular expressions, on RE2 as in TensorFlow, which takes linear time on any text."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

from rillet._src.core.errors import invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array, Shape, Spec
from rillet._src.core.tensor import Tensor
from rillet._src.ops import rows

# One class, perhaps repeated or in a group, that treats all characters beyond ASCII alike.
_CLASS = rb"\\[dswDSW]|\[\^?+\]?+(?:\[:\^?[a-z]+:\]|\\[^pPx0-7\x80-\xff]|[^\\\]\x80-\xff])*+\]"
_ONE_CLASS = re.compile(rb"(\()?(?:%s)(\+?)(?(1)\))" % _CLASS)
_BEYOND_ASCII = "\x80-\ud7ff\ue000-\U0010ffff"


class _Pattern:
    def __init__(self, pattern: bytes) -> None:
        import re2

        options = re2.Options()
        options.log_errors = False
        try:
            regex = re2.compile(pattern, options)
        except re2.error as error:
            raise invalid(f"{pattern!r} is not a valid pattern: {error.args[0].decode(errors='replace')}.") from None
        self.groups = regex.groups
        # Each gives the spans of a match in `(data, start, end)`. The public methods take five times as long.
        anchors = regex._regexp.Anchor
        self.search, self.match = (
            functools.partial(regex._regexp.Match, x) for x in (anchors.UNANCHORED, anchors.ANCHOR_BOTH)
        )
        # The commonest patterns match every few characters, and Python's own loop over matches is far quicker.
        self.members, self.quick = b"", None
        if one := _ONE_CLASS.fullmatch(pattern):
            members, takes_others = bytes(x for x in range(128) if self.matches(bytes([x]))), self.matches("é".encode())
            spelled = re.escape(members.decode()) + _BEYOND_ASCII * takes_others
            self.members = b"" if takes_others else members
            self.quick = re.compile(f"([{spelled}]{one[2].decode()})") if spelled else None

    def matches(self, data: bytes) -> bool:
        return self.match(data, 0, len(data))[0][0] == 0


_compiled = functools.lru_cache(256)(_Pattern)


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _full_match(input: Array, pattern: bytes) -> Array:
    return rows.each(_compiled(pattern).matches, input)


def _replace(input: Array, pattern: bytes, rewrite: bytes, everywhere: bool) -> Array:
    regex, parts = _compiled(pattern), re.split(rb"\\(.?)", rewrite, flags=re.DOTALL)
    if any(escape not in [b"\\", *(b"%d" % group for group in range(regex.groups + 1))] for escape in parts[1::2]):
        raise invalid(f"in the rewrite {rewrite!r}, a backslash must come before another or a group's number.")
    if everywhere and regex.members and not rewrite:
        return rows.each(operator.methodcaller("translate", None, regex.members), input)
    template: list[Any] = [
        int(part) if index % 2 and part != b"\\" else part for index, part in enumerate(parts) if part
    ]
    if regex.quick:
        spelled = b"".join(part.replace(b"\\", rb"\\") if type(part) is bytes else rb"\g<1>" for part in template)
        substitute = functools.partial(regex.quick.sub, _text(spelled), count=not everywhere)
        return rows.each(lambda data: substitute(_text(data)).encode(errors="surrogateescape"), input)
    return rows.each(functools.partial(_replaced, regex.search, template, everywhere), input)


def _replaced(search: Callable[..., Any], template: list[Any], everywhere: bool, data: bytes) -> bytes:
    pieces: list[bytes] = []
    done, position, length = 0, 0, len(data)
    while position <= length:
        spans = search(data, position, length)
        start, end = spans[0]
        if start < 0:
            break
        if end > done or not pieces:  # There is no empty match right after another match.
            pieces.append(data[done:start])
            for part in template:
                pieces.append(part if type(part) is bytes else data[slice(*spans[part])])
            done = position = end
        else:
            character = _text(data[position : position + 4])[:1]
            position += len(character.encode(errors="surrogateescape")) or 1
        if not everywhere:
            break
    return b"".join([*pieces, data[done:]]) if pieces else data


def _shape(input: Spec, *scalars: Spec, **attrs: Any) -> Shape | None:
    for scalar in scalars:
        scalar.with_rank(0, "a pattern or rewrite")
    return input.dims


@kernel("RegexFullMatch", "string, string -> bool", shape=_shape, differentiable=False)
def _dynamic_match(input: Array, pattern: Array) -> Array:
    return _full_match(input, pattern.item())


@kernel("StaticRegexFullMatch", "string -> bool", shape=_shape, differentiable=False)
def _static_match(input: Array, *, pattern: bytes) -> Array:
    return _full_match(input, pattern)


@kernel("RegexReplace", "string, string, string -> string", shape=_shape, differentiable=False)
def _dynamic_replace(input: Array, pattern: Array, rewrite: Array, *, replace_global: bool = True) -> Array:
    return _replace(input, pattern.item(), rewrite.item(), replace_global)


@kernel("StaticRegexReplace", "string -> string", shape=_shape, differentiable=False)
def _static_replace(input: Array, *, pattern: bytes, rewrite: bytes, replace_global: bool = True) -> Array:
    return _replace(input, pattern, rewrite, replace_global)


def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Tensor:
    """Whether each whole string matches an RE2 pattern."""
    return (_static_match if isinstance(pattern, str | bytes) else _dynamic_match)(input, pattern, name=name)


def regex_replace(
    input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None
) -> Tensor:
    r"""Replaces the matches of an RE2 pattern, or only the first. In `rewrite`, `\1` to `\9` stand for its groups."""
    static = isinstance(pattern, str | bytes) and isinstance(rewrite, str | bytes)
    return (_static_replace if static else _dynamic_replace)(input, pattern, rewrite, replace_global, name=name)
