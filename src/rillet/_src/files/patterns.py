"""Glob patterns."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from rillet._src.files.paths import is_local, join, split

_SPECIAL = re.compile(r"[*?[\\]")
_TOKEN = re.compile(r"(\*+)|(\?)|\[([!^]?+)(\]?+(?:\\.|[^\]\\])*)\]|\\(.)|(.)", re.DOTALL)
_RANGE = re.compile(r"\\?+(.)(?:-\\?+(.))?", re.DOTALL)


def _choice(negated: str, members: str) -> str:
    ranges = [(low, high or low) for low, high in _RANGE.findall(members)]
    inside = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in ranges if low <= high)
    return f"[{'^' if negated else ''}{inside}]" if inside else "." if negated else "(?!)"


def matcher(pattern: str) -> Callable[[str], object]:
    """A test of whether a whole name, which has no slash, matches."""
    runs = [""]
    for star, any_one, negated, members, escaped, plain in _TOKEN.findall(pattern):
        if star:
            runs.append("")
        else:
            runs[-1] += "." if any_one else _choice(negated, members) if members else re.escape(escaped or plain)
    # A run between stars takes its first place for good. Backtracking could take exponential time.
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    return re.compile(runs[0] + middle + (f".*{runs[-1]}" if runs[1:] else ""), re.DOTALL).fullmatch


def matches(pattern: str, exists: Callable[[str], bool], names_in: Callable[[str], Iterable[str]]) -> list[str]:
    """The paths that match, sorted, and spelled as in the pattern. `names_in` gives nothing for what is no folder."""
    folder, last = split(pattern)
    if not _SPECIAL.search(pattern) or folder == pattern:
        return [pattern] if exists(pattern) else []
    if not last:
        return matches(folder, exists, names_in)
    folders = matches(folder, exists, names_in) if _SPECIAL.search(folder) else [folder]
    if not _SPECIAL.search(last):
        return list(filter(exists, (join(each, last) for each in folders)))
    is_match = matcher(last)
    # TensorFlow spells the matches in the working directory with a dot.
    folders = [each or "." for each in folders] if is_local(pattern) else folders
    return sorted(join(each, name) for each in folders for name in names_in(each) if is_match(name))
