"""Regular expressions. TensorFlow's are RE2's, which are translated for Python's `re`, or refused."""

from __future__ import annotations

import functools
import itertools
import operator
import re
import sys
import unicodedata
from collections.abc import Iterator
from typing import Any

from rillet._src.core.errors import UnimplementedError, invalid
from rillet._src.core.op import kernel
from rillet._src.core.specs import Array, Shape, Spec
from rillet._src.core.tensor import Tensor
from rillet._src.ops import rows

_Ranges = list[tuple[int, int]]

# Each named class, as the first and last character of each of its ranges.
_CLASSES = {
    "d": "09", "s": "\t\n\f\r  ", "w": "09AZ__az", "alnum": "09AZaz", "alpha": "AZaz", "ascii": "\0\x7f",
    "blank": "\t\t  ", "cntrl": "\0\x1f\x7f\x7f", "digit": "09", "graph": "!~", "lower": "az", "print": " ~",
    "punct": "!/:@[`{~", "space": "\t\r  ", "upper": "AZ", "word": "09AZ__az", "xdigit": "09AFaf",
}  # fmt: skip
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v"))
_ANCHORS = {r"\A": r"\A", r"\z": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?a:(?!\b))"}
_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[0-7]{2,3}|.)"
_MEMBER = rf"\[:\^?[a-z]+:\]|{_ESCAPE}|[^\\]"
_TOKEN = re.compile(
    rf"\\Q.*?(?:\\E|\Z)|{_ESCAPE}|\[\^?+\]?+(?:(?!\])(?>{_MEMBER}))*\]|\(\?P?<\w+>|\(\?[-imsU]*[:)]|"
    r"(?:[*+?]|\{\d+(?:,\d*)?\})\??|.",
    re.DOTALL,
)
_RANGE = re.compile(rf"({_MEMBER})(?:-({_MEMBER}))?", re.DOTALL)


@functools.cache
def _categories() -> dict[str, _Ranges]:
    found: dict[str, _Ranges] = {"Any": [(0, sys.maxunicode)]}
    start = 0
    for category, run in itertools.groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        end = start + len(list(run))
        for name in (category, category[0]) if category != "Cn" else ():
            found.setdefault(name, []).append((start, end - 1))
        start = end
    return found


def _named_ranges(token: str) -> _Ranges | None:
    """The characters of a class such as `\\d`, `\\p{L}` or `[:alpha:]`, or `None` for another token."""
    if token[:2] in (r"\p", r"\P"):
        name, negated = token[2:].strip("{^}"), (token[1] == "P") != ("^" in token)
        if name not in _categories():
            raise UnimplementedError.of(f"{token} is not supported: only Unicode's general categories are.")
        ranges = _categories()[name]
    elif token[:2] == "[:" or token.lower() in (r"\d", r"\s", r"\w"):
        name, negated = token.strip("\\[:^]").lower(), "^" in token or token[1].isupper()
        if name not in _CLASSES:
            raise re.error(f"there is no class {token}")
        ranges = [(ord(low), ord(high)) for low, high in zip(_CLASSES[name][::2], _CLASSES[name][1::2])]
    else:
        return None
    if negated:
        edges = [(-1, -1), *ranges, (sys.maxunicode + 1,) * 2]
        return [(a[1] + 1, b[0] - 1) for a, b in itertools.pairwise(edges) if a[1] + 1 < b[0]]
    return ranges


def _character(token: str) -> int:
    if token[0] != "\\" or (len(token) == 2 and not token[1].isalnum()):
        return ord(token[-1])
    if token[1:] in _CONTROLS:
        return ord(_CONTROLS[token[1:]])
    if re.fullmatch(r"\\(x[0-9a-fA-F]{2}|x\{[0-9a-fA-F]+\}|0|[0-7]{2,3})", token):
        return int(token[1:].strip("x{}"), 16 if token[1] == "x" else 8)
    raise re.error(f"{token} is not a valid escape")


def _spelled(ranges: _Ranges) -> str:
    return "".join(rf"\U{low:08x}-\U{high:08x}" for low, high in ranges)


def _members(text: str) -> Iterator[tuple[int, int]]:
    for low, high in _RANGE.findall(text):
        named = _named_ranges(low)
        if named is None:
            yield _character(low), _character(high or low)
        else:
            yield from named
            yield from _members(f"-{high}" if high else "")


def _atom(token: str, flags: set[str]) -> str:
    if token in _ANCHORS:
        return _ANCHORS[token]
    if token in ("^", "$"):
        return f"(?m:{token})" if "m" in flags else r"\A" if token == "^" else r"\Z"
    if token == ".":
        return "(?s:.)" if "s" in flags else "."
    if token in ("[", "\\"):
        raise re.error(f"{token} is not finished")
    if token[0] == "[":
        negation = "^" * (token[1] == "^")
        text = f"[{negation}{_spelled(list(_members(token[1 + len(negation) : -1])))}]"
    else:
        named = _named_ranges(token)
        text = rf"\U{_character(token):08x}" if named is None else f"[{_spelled(named)}]"
    return f"(?i:{text})" if "i" in flags else text


def _translate(pattern: str) -> Iterator[str]:
    """RE2's flags may change anywhere, so each atom is given its own."""
    flags: list[set[str]] = [set()]
    repeatable = False
    for token in _TOKEN.findall(pattern):
        repetition = token[0] in "*+?" or (token[0] == "{" and len(token) > 1)
        if repetition:
            if not repeatable:
                raise re.error(f"{token} has nothing to repeat")
            lazy = len(token) > 1 and token[-1] == "?"
            yield token[: len(token) - lazy] + "?" * (lazy != ("U" in flags[-1]))
        elif token[0] == "(":
            added, _, removed = ("" if token[-1] in "(>" else token[2:-1]).partition("-")
            changed = (flags[-1] | set(added)) - set(removed)
            flags[len(flags) - (token[-1] == ")") :] = [changed]
            yield {")": "", ":": "(?:"}.get(token[-1], "(")
        elif token in (")", "|"):
            if token == ")" and len(flags) > 1:
                flags.pop()
            yield token
        elif token.startswith(r"\Q"):
            yield from (_atom(rf"\x{{{ord(letter):x}}}", flags[-1]) for letter in token[2:].removesuffix(r"\E"))
        else:
            yield f"(?:{_atom(token, flags[-1])})"
        repeatable = not repetition and token[0] not in "(|"


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


@functools.lru_cache(256)
def _compiled(pattern: bytes) -> re.Pattern[str]:
    try:
        return re.compile("".join(_translate(_text(pattern))))
    except (re.error, OverflowError, RecursionError) as error:
        raise invalid(f"{pattern!r} is not a valid pattern: {getattr(error, 'msg', error)}.") from None


def _full_match(input: Array, pattern: bytes) -> Array:
    match = _compiled(pattern).fullmatch
    return rows.each(lambda data: match(_text(data)) is not None, input)


@functools.lru_cache(256)
def _ascii_class(pattern: bytes) -> bytes:
    """The members, if the pattern is one class of ASCII characters, perhaps repeated."""
    first, *others = _TOKEN.findall(_text(pattern)) or [""]
    if first[:1] != "[" or first[1] == "^" or others not in ([], ["+"]):
        return b""
    ranges = list(_members(first[1:-1]))
    is_ascii = all(high < 128 for _, high in ranges)
    return b"".join(bytes(range(low, high + 1)) for low, high in ranges if is_ascii)


def _replace(input: Array, pattern: bytes, rewrite: bytes, everywhere: bool) -> Array:
    regex, parts = _compiled(pattern), re.split(r"\\(.?)", _text(rewrite), flags=re.DOTALL)
    if any(escape != "\\" and escape not in map(str, range(regex.groups + 1)) for escape in parts[1::2]):
        raise invalid(f"in the rewrite {rewrite!r}, a backslash must come before another or a group's number.")
    template = [int(part) if index % 2 and part != "\\" else part for index, part in enumerate(parts) if part]
    if everywhere and not rewrite and (members := _ascii_class(pattern)):
        return rows.each(operator.methodcaller("translate", None, members), input)
    if rb"\b" not in pattern and not regex.match(""):  # No match is empty, so Python's rules are RE2's.
        spelled = "".join(part.replace("\\", r"\\") if type(part) is str else rf"\g<{part}>" for part in template)
        substitute = functools.partial(regex.sub, spelled, count=not everywhere)
        return rows.each(lambda data: substitute(_text(data)).encode(errors="surrogateescape"), input)

    def replaced(data: bytes) -> bytes:
        text, done, position = _text(data), 0, 0
        pieces: list[str] = []
        while position <= len(text) and (match := regex.search(text, position)):
            start, end = match.span()
            if end > done or not pieces:  # Unlike Python, RE2 takes no empty match right after another match.
                pieces += [text[done:start], *[part if type(part) is str else match[part] or "" for part in template]]
                done = end
            position = max(end, position + 1) if everywhere else len(text) + 1
        return "".join([*pieces, text[done:]]).encode(errors="surrogateescape") if pieces else data

    return rows.each(replaced, input)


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
