"""Symbolic integers: polynomials over sizes and loop indices.

A size symbol carries the value that it had in the call being compiled. While assumptions are being collected,
comparing sizes uses those values and notes the outcome, so the program serves every call for which the notes hold.
At other times `==` compares structure.
"""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeAlias

import numpy as np

from rillet._src.core.sharing import cached_property

Integer: TypeAlias = Any  # An `int` or a `Poly`.
Index: TypeAlias = tuple[Integer, ...]
Monomial: TypeAlias = tuple["Atom", ...]

# Sizes 0 and 1 decide emptiness and broadcasting, so they are always constants.
SMALLEST_SYMBOL = 2
_LIKELY_SYMBOL = 32


class Atom(str):
    """A factor: a `size`, a `loop` index, an index from `data`, or a `div`, `max` or `name` of polynomials.

    It is its key as a string, so that comparing and hashing, which are most of what is done with it, call no Python.
    """

    __slots__ = ("args", "hint", "is_size", "key", "kind", "loops", "least", "most")

    def __new__(cls, kind: str, key: str, *rest: Any) -> Self:
        return super().__new__(cls, key)

    def __init__(self, kind: str, key: str, args: tuple[Any, ...], least: int | None, most: Integer, hint: Any) -> None:
        self.kind, self.key, self.args = kind, key, args
        self.least, self.most, self.hint = least, most, hint
        self.is_size = hint is not None  # Whether it is fixed for a whole call.
        self.loops: frozenset[Atom] = frozenset([self] if kind == "loop" else ()).union(*map(loops_of, args))

    @property
    def poly(self) -> Poly:
        return Poly({(self,): 1})

    def __reduce__(self) -> tuple[Any, ...]:
        return Atom, (self.kind, self.key, self.args, self.least, self.most, self.hint)


class Poly:
    """A sum of products of atoms that is not a plain integer."""

    __array_ufunc__ = None

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @cached_property
    def text(self) -> str:
        """Canonical, and valid Python."""
        return "+".join(sorted("*".join([str(c), *(atom.key for atom in m)]) for m, c in self.terms.items()))

    @cached_property
    def loops(self) -> frozenset[Atom]:
        return frozenset().union(*(atom.loops for monomial in self.terms for atom in monomial))

    def __add__(self, other: Any) -> Integer:
        if not _is_integer(other):
            return NotImplemented
        if type(other) is int and not other:
            return self
        terms = self.terms.copy()
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _collect(terms)

    def __mul__(self, other: Any) -> Integer:
        if type(other) is int:
            return self if other == 1 else other and Poly({key: factor * other for key, factor in self.terms.items()})
        if not _is_integer(other):
            return NotImplemented
        terms: dict[Monomial, int] = {}
        for theirs, b in terms_of(other).items():
            for mine, a in self.terms.items():
                monomial = tuple(sorted(mine + theirs)) if mine and theirs else mine or theirs
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _collect(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Integer:
        return self * -1

    def __abs__(self) -> Integer:
        return self if self >= 0 else -self

    def __sub__(self, other: Any) -> Integer:
        return self + -other

    def __rsub__(self, other: Any) -> Integer:
        return -self + other

    def __floordiv__(self, other: Any) -> Integer:
        return _floor_divide(self, other) if _is_integer(other) else NotImplemented

    def __rfloordiv__(self, other: Any) -> Integer:
        return _floor_divide(other, self)

    # With no atom for a remainder, `(i // n) * n + i % n` cancels to `i` by itself.
    def __mod__(self, other: Any) -> Integer:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Integer:
        return other - other // self * self

    def at_least(self, other: Integer) -> Integer:
        excess = self - other
        if is_nonnegative(excess):
            return self
        if is_nonnegative(-excess):
            return other
        hint = hint_of(excess)
        return other + _derived("max", (excess,), 0, None, None if hint is None else max(hint, 0))

    def __eq__(self, other: object) -> bool:
        return _is_integer(other) and _is_zero(self - other)

    def __ne__(self, other: object) -> bool:
        return _is_integer(other) and not _is_zero(self - other)

    def __ge__(self, other: Any) -> bool:
        return _is_integer(other) and _decide_nonnegative(self - other)

    def __le__(self, other: Any) -> bool:
        return _is_integer(other) and _decide_nonnegative(other - self)

    def __gt__(self, other: Any) -> bool:
        return self >= other + 1

    def __lt__(self, other: Any) -> bool:
        return self <= other - 1

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        hint = hint_of(self)
        assert hint is not None and _is_zero(self - hint), "a size can be fixed only while specialising"
        return hint

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        hint = hint_of(self)
        return self.text if hint is None else str(hint)


_INTEGERS = int, Poly, np.integer


def _is_integer(value: object) -> bool:
    return isinstance(value, _INTEGERS)


def _collect(terms: dict[Monomial, int]) -> Integer:
    if not all(terms.values()):
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    return Poly(terms) if any(terms) else terms.get((), 0)


def terms_of(value: Integer) -> Mapping[Monomial, int]:
    return value.terms if isinstance(value, Poly) else {(): int(value)}


def text_of(value: Integer) -> str:
    return value.text if isinstance(value, Poly) else str(value)


def loops_of(value: Any) -> frozenset[Atom]:
    return getattr(value, "loops", frozenset())


def hint_of(value: Integer) -> Any:
    """The value in the call being compiled, or `None` if it varies within a call."""
    if not isinstance(value, Poly):
        return value
    if any(atom.hint is None for monomial in value.terms for atom in monomial):
        return None
    return sum(factor * math.prod(atom.hint for atom in monomial) for monomial, factor in value.terms.items())


def atoms_in(value: Integer) -> Iterator[Atom]:
    """Each atom that varies within a call, after those that it is made of."""
    for monomial in terms_of(value):
        for atom in monomial:
            if not atom.is_size:
                if atom.kind != "data":
                    for arg in atom.args:
                        yield from atoms_in(arg)
                yield atom


def is_constant(value: Integer) -> bool:
    """Whether an index uses no size symbol."""
    return all(type(factor) is int for factor in by_varying_part(value).values())


def estimate(size: Integer) -> int:
    """A size's likely order. It ignores the symbols' present values, so no choice depends on the first call."""
    return sum(factor * _LIKELY_SYMBOL ** len(monomial) for monomial, factor in terms_of(size).items())


def common_factor(sizes: Sequence[Integer]) -> Integer:
    """Of sizes that are each one product."""
    terms = [term for size in sizes for term in terms_of(size).items()]
    shared = Counter(terms[0][0])
    for monomial, _ in terms:
        shared &= Counter(monomial)
    return _collect({tuple(sorted(shared.elements())): math.gcd(*(factor for _, factor in terms))})


def expanded(value: Integer) -> Integer:
    """With each name replaced by what it stands for."""
    return sum(
        math.prod((expanded(atom.args[0]) if atom.kind == "name" else atom.poly for atom in monomial), start=factor)
        for monomial, factor in terms_of(value).items()
    )


def opaque(size: Integer) -> Poly:
    """A positive size as one symbol, even if it is a constant."""
    return _derived("name", (size,), 1, None, hint_of(size))


def size_symbol(name: str, hint: int, smallest: int = SMALLEST_SYMBOL) -> Poly:
    return Atom("size", name, (), smallest, None, hint).poly


def loop_index(name: str, extent: Integer) -> Atom:
    return Atom("loop", name, (), 0, extent - 1, None)


def data_index(expression: Any, extent: Integer) -> Poly:
    """An index that is read from a tensor. The expression must already keep it within `extent`."""
    return Atom("data", f"d{id(expression)}", (expression,), 0, extent - 1, None).poly


def _derived(kind: str, args: tuple[Integer, ...], least: int | None, most: Integer, hint: Any) -> Poly:
    digest = hashlib.blake2b(" ".join([kind, *map(text_of, args)]).encode(), digest_size=10).hexdigest()
    return Atom(kind, f"t{digest}", args, least, most, hint).poly


def extent(size: Integer) -> Integer:
    """A size that is known not to be negative, as one product, which keeps index arithmetic simple."""
    if not isinstance(size, Poly):
        return int(size)
    assumptions, hint = _assumptions.get(), hint_of(size)
    if assumptions and hint is not None and ("==", text_of(size - hint)) in assumptions.conditions:
        return hint
    if len(size.terms) == 1 and is_nonnegative(size):
        return size
    return _derived("name", (size,), max(_lowest(size) or 0, 0), None, hint)


def unnamed(size: Integer) -> Integer:
    """Undoes `extent`."""
    [(monomial, factor), *others] = terms_of(size).items()
    return monomial[0].args[0] if not others and factor == 1 and [a.kind for a in monomial] == ["name"] else size


def _bound(value: Integer, highest: bool) -> Integer:
    """A bound in terms of sizes alone, over all loop indices, or `None`."""
    total: Integer = 0
    for monomial, factor in terms_of(value).items():
        term: Integer = factor
        if not all(atom.is_size for atom in monomial) and any(
            (atom.least is None or atom.least < 0) for atom in monomial
        ):
            return None
        for atom in monomial:
            limit = atom.poly if atom.is_size else atom.most if (factor > 0) == highest else atom.least
            if limit is None:
                return None
            term = term * limit
        total = total + term
    return total


def _lowest(value: Integer) -> int | None:
    bound = _bound(value, highest=False)
    if bound is None:
        return None
    total = 0
    for monomial, factor in terms_of(bound).items():
        if monomial and (factor < 0 or any(atom.least is None or atom.least < 0 for atom in monomial)):
            return None
        total += factor * math.prod(atom.least or 0 for atom in monomial)
    return total


def is_nonnegative(value: Integer) -> bool:
    """Whether that is certain."""
    lowest = _lowest(value) if isinstance(value, Poly) else value
    return lowest is not None and lowest >= 0


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def divide_terms(value: Integer, divisor: Integer) -> tuple[Integer, Integer]:
    """`quotient, rest` with `value = quotient * divisor + rest`, taking the terms that the divisor divides."""
    if len(terms_of(divisor)) > 1:
        return (1, 0) if text_of(value) == text_of(divisor) else (0, value)
    [(atoms, number)] = terms_of(divisor).items()
    quotient: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, factor in terms_of(value).items():
        reduced = _without(monomial, atoms)
        if reduced is not None and (factor % number == 0 or not monomial):
            quotient[reduced], rest[monomial] = divmod(factor, number)
        else:
            rest[monomial] = factor
    return _collect(quotient), _collect(rest)


def _is_below(value: Integer, limit: Integer) -> bool:
    return is_nonnegative(value) and is_nonnegative(limit - 1 - value)


def _floor_divide(value: Integer, divisor: Integer) -> Integer:
    if hint_of(divisor) == 0 and divisor == 0 and _assumptions.get():
        raise ZeroDivisionError
    if _assumptions.get() and divisor < 0:
        return -value // -divisor
    quotient, rest = divide_terms(value, divisor)
    if (type(rest) is int and rest == 0) or _is_below(rest, divisor):
        return quotient
    if len(terms_of(divisor)) == 1:
        [(atoms, number)] = terms_of(divisor).items()
        for monomial, factor in terms_of(rest).items():
            # (a * g + b) // (n * g) is a // n when b is below g.
            common = _collect(
                {tuple(atom for atom in dict.fromkeys(atoms) if atom in monomial): math.gcd(factor, number)}
            )
            if monomial and text_of(common) != "1":
                coarse, fine = divide_terms(rest, common)
                if _is_below(fine, common):
                    return quotient + coarse // divide_terms(divisor, common)[0]
            # (a // m + b) // n is (a + b * m) // (m * n).
            if factor == 1 and len(monomial) == 1 and monomial[0].kind == "div":
                inner, inner_divisor = monomial[0].args
                return quotient + (inner + (rest - monomial[0].poly) * inner_divisor) // (inner_divisor * divisor)
    lowest, hint = _lowest(rest), hint_of(rest)
    least = None if lowest is None or lowest < 0 else 0 if isinstance(divisor, Poly) else lowest // divisor
    highest = None if hint is not None else _bound(rest, highest=True)
    most = None if highest is None else _highest_quotient(highest, divisor)
    hint = None if hint is None else hint // (hint_of(divisor) or 1)
    return quotient + _derived("div", (rest, divisor), least, most, hint)


def _highest_quotient(highest: Integer, divisor: Integer) -> Integer:
    whole, rest = divide_terms(highest + 1, divisor)
    return whole - 1 if type(rest) is int and rest == 0 else highest // divisor


def coefficient(value: Integer, loop: Atom) -> Integer:
    """By how much `value` grows with each step of `loop`, or `None` if that is not one fixed size."""
    if loop not in loops_of(value):
        return 0
    terms = {}
    for monomial, factor in value.terms.items():
        if any(loop in atom.loops for atom in monomial):
            rest = _without(monomial, (loop,))
            if rest is None or not all(atom.is_size for atom in rest):
                return None
            terms[rest] = factor
    return _collect(terms)


def by_varying_part(value: Integer) -> dict[Monomial, Integer]:
    """Groups terms by their factors that vary within a call. Each group's value is a size."""
    groups: dict[Monomial, Integer] = {}
    for monomial, factor in terms_of(value).items():
        varying = tuple(atom for atom in monomial if not atom.is_size)
        size = _collect({tuple(atom for atom in monomial if atom.is_size): factor})
        groups[varying] = groups.get(varying, 0) + size
    return groups


def flatten(index: Index, shape: Sequence[Integer]) -> Integer:
    flat: Integer = 0
    for position, size in zip(index, shape):
        flat = flat * size + position
    return flat


def unflatten(flat: Integer, shape: Sequence[Integer]) -> Index:
    index = []
    for size in reversed(shape[1:]):
        outer = flat // size
        index.append(flat - outer * size)
        flat = outer
    index += [flat][: len(shape)]
    return tuple(0 if type(size) is int and size == 1 else i for i, size in zip(reversed(index), shape))


class Assumptions:
    """What a specialisation has taken to be true of its sizes."""

    def __init__(self) -> None:
        self.conditions: dict[tuple[str, str], Poly] = {}  # By the relation to zero and the text.
        self.equalities: dict[str, int | str] = {}  # Symbols found to be a constant, or another symbol.

    @contextmanager
    def collecting(self) -> Iterator[None]:
        token = _assumptions.set(self)
        try:
            yield
        finally:
            _assumptions.reset(token)

    def require(self, nonnegative: Integer) -> None:
        if isinstance(nonnegative, Poly):
            self.note(nonnegative, ">=")

    def note(self, value: Poly, relation: str) -> None:
        self.conditions[relation, value.text] = value
        symbols = sorted(atom for monomial in value.terms for atom in monomial)
        if relation == "==" and all(s.kind == "size" for s in symbols):
            if sum(map(bool, value.terms)) == 1:  # Even a product, which other sizes would seldom give.
                self.equalities |= {symbol.key: symbol.hint for symbol in symbols}
            elif len(symbols) == len(value.terms) == 2 and sum(value.terms.values()) == 0:
                self.equalities.setdefault(symbols[1].key, symbols[0].key)


def parity_of(name: str) -> str:
    return f"{name}%2"


def is_even(size: Integer) -> bool:
    """A symbol that is even becomes twice its half in the next walk, so that sizes show the common factor."""
    assumptions, [(monomial, _), *_] = _assumptions.get(), terms_of(size).items()
    if size % 2 != 0:
        return False
    if assumptions and [atom.kind for atom in monomial] == ["size"] and text_of(size) == monomial[0].poly.text:
        assumptions.equalities[parity_of(monomial[0].key)] = 0
    return True


_assumptions: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


def _is_zero(value: Integer) -> bool:
    if not isinstance(value, Poly):
        return value == 0
    assumptions = _assumptions.get()
    if assumptions is None or hint_of(value) is None or is_nonnegative(value - 1) or is_nonnegative(-value - 1):
        return False
    assumptions.note(value, "==" if hint_of(value) == 0 else "!=")
    return hint_of(value) == 0


def _decide_nonnegative(value: Integer) -> bool:
    if is_nonnegative(value) or is_nonnegative(-value - 1):
        return is_nonnegative(value)
    assumptions = _assumptions.get()
    assert assumptions is not None, "sizes can be ordered only while specialising"
    assumptions.note(value, ">=" if hint_of(value) >= 0 else "<")
    return hint_of(value) >= 0
