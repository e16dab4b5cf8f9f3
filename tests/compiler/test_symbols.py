"""Simplifying a polynomial never changes its value."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from rillet._src.compiler import symbols
from rillet._src.compiler.formulas import Formulas
from rillet._src.compiler.symbols import Poly, flatten, loop_index, size_symbol, unflatten

TREES = st.recursive(
    st.sampled_from(["i", "j", "n", "m"]) | st.integers(-7, 13),
    lambda parts: (
        st.tuples(st.sampled_from(["+", "-", "*", "max"]), parts, parts)
        | st.tuples(st.sampled_from(["//", "%"]), parts, st.sampled_from([2, 3, 4, 12, "n", "m", ("*", "n", 4)]))
    ),
    max_leaves=8,
)


def evaluate(tree, names):
    if not isinstance(tree, tuple):
        return names.get(tree, tree)
    a, b = evaluate(tree[1], names), evaluate(tree[2], names)
    if tree[0] == "max":
        return a.at_least(b) if isinstance(a, Poly) else b.at_least(a) if isinstance(b, Poly) else max(a, b)
    return eval(f"a {tree[0]} b")


@settings(max_examples=400)
@given(TREES, st.integers(2, 5), st.integers(2, 5))
def test_simplification_keeps_the_value(tree, n, m):
    sizes = {"n": size_symbol("n", 7), "m": size_symbol("m", 3)}
    poly = evaluate(tree, sizes | {"i": loop_index("i", sizes["n"]).poly, "j": loop_index("j", 4).poly})
    formulas = Formulas([poly])
    for i, j in itertools.product(range(n), range(4)):
        names = {"n": n, "m": m, "i": i, "j": j}
        assert formulas.evaluate(names) == [evaluate(tree, names)]
        assert evaluate(tree, names) >= 0 or not symbols.is_nonnegative(poly)


def test_a_reshape_and_its_inverse_cancel():
    shape = (size_symbol("n", 5), 3, size_symbol("m", 4), 8)
    index = tuple(loop_index(f"i{axis}", size).poly for axis, size in enumerate(shape))
    assert unflatten(flatten(index, shape), shape) == index
    other = (shape[0] * 6, shape[2], 4)
    assert flatten(unflatten(flatten(index, shape), other), other) == flatten(index, shape)
