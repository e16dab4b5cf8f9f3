"""`while` and `for` on tensors.

An object of unknown length, such as a dataset or its iterator, joins in by defining `__rillet_for__(self)`. That is
called once, in the graph, before the loop. It returns a function of no arguments which adds the ops that fetch the
next element, and gives an optional: an object with `has_value()` (a scalar bool tensor) and `get_value()`.
For a dataset that is `iter(self).get_next_as_optional`. `enumerate` and `zip` of such objects need nothing more.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rillet._src.autograph import branches, jumps
from rillet._src.autograph.branches import Conditional, is_traced, truth
from rillet._src.autograph.carrying import LoopOptions, TracedLoop
from rillet._src.autograph.iterables import can_trace, elements_of
from rillet._src.autograph.jumps import Exit, Jump
from rillet._src.autograph.sites import Closure, Site
from rillet._src.autograph.state import places_of
from rillet._src.core.tensor import Tensor
from rillet._src.ops import logic

BODY, ELSE, OPTIONS, TEST = range(4)  # The parts of a loop's site.
_MOST_UNROLLED = 2000


def set_loop_options(
    parallel_iterations: int | None = None,
    swap_memory: bool | None = None,
    maximum_iterations: Any = None,
    shape_invariants: Sequence[tuple[Any, Any]] = (),
) -> LoopOptions:
    """As the first statement of a tensor loop, bounds its iterations or lets the shapes of its variables change.

    `shape_invariants` is a list of `(variable, shape)` pairs. It has no effect on a Python loop.
    """
    return LoopOptions(maximum_iterations, shape_invariants)


def hold_iterable(iterable: Any) -> bool:
    """Keeps `iterable` for `branches.take`, and says whether a loop over it is traced."""
    branches.hold(iterable)
    return can_trace(iterable)


def iterator_of(iterable: Any) -> Iterator[Any]:
    return iter(iterable)  # Converted code cannot rely on the name `iter`.


def next_iteration(jump: Jump | None) -> Jump | None:
    """What is left of a jump at the end of a loop's body."""
    return jump and jump.renamed({Exit.CONTINUE: Exit.NEXT})


class _Loop:
    def __init__(self, site: Site, closure: Closure) -> None:
        self.site, self.closure = site, closure
        places = places_of(site, closure, [site.parts[BODY], *site.parts[TEST:]])
        self.inside = Conditional(site, places, site.scope.liveness.after_iteration[site.node])

    def body(self, *item: Any) -> Jump | None:
        return next_iteration(self.site.part(BODY, self.closure)(*item))

    def test(self) -> Jump | None:
        return _ending_unless(self.site.part(TEST, self.closure)())

    def trace(self, iteration: Callable[[Tensor], Jump | None], count: Any, start: Jump | None) -> Jump:
        if start is not None and Exit.NEXT not in start.exits:
            return start
        options = self.site.part(OPTIONS, self.closure)() or LoopOptions()
        return TracedLoop(self.inside, options, iteration).run(count, start or jumps.NEXT)

    def trace_while(self, start: Jump | None) -> Jump:
        # The test ends the body, so that it runs as often as in Python and may have effects.
        return self.trace(lambda _: self.inside.unless(self.body(), self.test), None, start)

    def conclude(self, jump: Jump | None) -> Jump | None:
        """Runs the `else` where the loop has ended without a jump."""
        site, names = self.site, {Exit.EXHAUSTED: Exit.NEXT, Exit.BREAK: Exit.NEXT}
        if not site.parts[ELSE]:
            return jump and jump.renamed(names)
        outside = branches.conditional(site, self.closure, [site.parts[ELSE]], site.node)
        jump = outside.unless(
            jump and jump.renamed(names | {Exit.BREAK: Exit.SKIP_ELSE}), site.part(ELSE, self.closure)
        )
        return jump and jump.renamed({Exit.SKIP_ELSE: Exit.NEXT})


def _ending_unless(test: Any) -> Jump | None:
    if not is_traced(test):
        return None if test else jumps.EXHAUSTED
    return Jump(logic.select(truth(test), 0, int(Exit.EXHAUSTED)), frozenset([Exit.NEXT, Exit.EXHAUSTED]))


def while_statement(site: Site, closure: Closure, test: Any) -> Jump | None:
    """The rest of a `while` whose test has given a tensor."""
    loop = _Loop(site, closure)
    return loop.conclude(loop.trace_while(_ending_unless(test)))


def resume_while(site: Site, closure: Closure, jump: Jump) -> Jump | None:
    """The rest of a Python `while` that a tensor may have ended."""
    loop = _Loop(site, closure)
    return loop.conclude(loop.inside.unless(jump, lambda: loop.trace_while(loop.test())))


def for_statement(site: Site, closure: Closure) -> Jump | None:
    elements, loop = elements_of(branches.take()), _Loop(site, closure)

    def iteration(index: Tensor) -> Jump | None:
        is_present, item = elements.fetch(index)
        return loop.inside.unless(_ending_unless(is_present), lambda: loop.body(item()))

    return loop.conclude(loop.trace(iteration, elements.count, None))


def resume_for(site: Site, closure: Closure, jump: Any, iterator: Iterator[Any]) -> Jump | None:
    """The rest of a Python `for` that a tensor may have ended. Each iteration becomes a conditional."""
    loop = _Loop(site, closure)
    for count, item in enumerate(iterator if Exit.NEXT in jump.exits else ()):
        if count == _MOST_UNROLLED:
            raise ValueError(
                f"A tensor may end the Python loop at {site}, so every iteration is traced, but there are more than "
                f"{_MOST_UNROLLED}. Loop over `tf.range`, or use `while`."
            )
        jump = loop.inside.unless(jump, lambda item=item: loop.body(item))  # type: ignore[misc]
        if Exit.NEXT not in jump.exits:
            break
    return loop.conclude(jump)
