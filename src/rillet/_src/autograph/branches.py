"""What converted code calls for `if`, `and`, `or`, `not`, conditional expressions and `assert`."""

from __future__ import annotations

import ast
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rillet._src.autograph import jumps, syntax
from rillet._src.autograph.joining import UNUSED, Builder, Junction
from rillet._src.autograph.jumps import Exit, Jump
from rillet._src.autograph.liveness import Needs
from rillet._src.autograph.sites import Closure, Site
from rillet._src.autograph.state import UNSET, Place, places_of, restore
from rillet._src.core import dtypes
from rillet._src.core.context import execute, executing_eagerly, using
from rillet._src.core.conversion import convert_to_tensor
from rillet._src.core.tensor import EagerTensor, Operand, Tensor
from rillet._src.graph.control_flow import branch_op, sharing_captures
from rillet._src.graph.function import FuncGraph
from rillet._src.ops import debugging, logic, shaping

Thunk = Callable[[], Jump | None]


class _Held(threading.local):
    """Values between their test and their use. Unlike a temporary variable, this works in every kind of scope."""

    def __init__(self) -> None:
        self.values: list[Any] = []


_held = _Held()


def is_traced(value: Any) -> bool:
    """Whether `value` is known only when the graph runs."""
    return isinstance(value, Operand) and not isinstance(value, EagerTensor) and not executing_eagerly()


def hold(value: Any) -> bool:
    """Keeps `value` for `take`, and says whether it is traced."""
    _held.values.append(value)
    return is_traced(value)


def take() -> Any:
    return _held.values.pop()


def keeps_going(test: Any) -> bool:
    """The test of a Python `while`. When it says no, `take` gives the traced test, or `None`."""
    traced = is_traced(test)
    if not traced and test:
        return True
    _held.values.append(test if traced else None)
    return False


def nonzero(value: Any) -> Tensor:
    tensor = convert_to_tensor(value)
    if tensor.dtype is dtypes.bool_:
        return tensor
    return logic.not_equal(tensor, "" if tensor.dtype is dtypes.string else 0)


def truth(value: Any) -> Tensor:
    """A tensor's truth, as a scalar."""
    tensor = nonzero(value)
    if tensor.shape.rank is not None and any(size not in (1, None) for size in tensor.shape):
        raise ValueError(
            f"A condition must have one element, but has shape {tensor.shape}. Use `reduce_all` or `where`."
        )
    return tensor if tensor.shape.rank == 0 else shaping.reshape(tensor, [])


def _as_test(value: Any) -> Any:
    return truth(value) if is_traced(value) else bool(value)


class Conditional:
    """Traces pairs of branches that may change the same places. Without `needs`, every variable counts as live."""

    def __init__(self, site: Site, places: Sequence[Place], needs: Needs | None) -> None:
        self.site, self.places, self.needs = site, places, needs

    def is_needed(self, place: Place, exits: frozenset[Exit]) -> bool:
        name = place.name
        if name is None or self.needs is None or name in self.site.scope.always_live:
            return True
        return any(name in self.needs[each] for each in exits)

    def unless(self, jump: Jump | None, rest: Thunk) -> Jump | None:
        """Runs `rest` where `jump` has not been taken."""
        if jump is None:
            return rest()
        if Exit.NEXT not in jump.exits:
            return jump
        taken = Jump(jump.code, jump.exits - {Exit.NEXT}, jump.value)
        return self.choose(logic.equal(jump.code, 0), rest, lambda: taken)

    def choose(self, test: Tensor, *thunks: Thunk, result: str = "The result") -> Jump | None:
        before = [place.get() for place in self.places]
        graphs, ends, states = [FuncGraph("if_true"), FuncGraph("if_false")], [], []
        for graph, thunk in zip(graphs, thunks):
            try:
                with using(graph):
                    ends.append(thunk() or jumps.NEXT)
                states.append([place.get() for place in self.places])
            except Exception as error:
                _note_raise(error, self.site)
                raise
            finally:
                restore(self.places, before)
        junction = Junction(graphs)
        build_code = junction.join(ends[0].code, ends[1].code)
        try:
            build_value = junction.join(*(end.value if Exit.RETURN in end.exits else UNUSED for end in ends))
        except (TypeError, ValueError) as error:
            raise self._explained(result, error) from None
        builders = [self._join(junction, place, values, ends) for place, *values in zip(self.places, *states)]
        functions = [graph.finish([], [pair[side] for pair in junction.pairs]) for side, graph in enumerate(graphs)]
        outputs = iter(_add_node(test, functions))
        jump = Jump(build_code(outputs), ends[0].exits | ends[1].exits, build_value(outputs))
        for place, build in zip(self.places, builders):
            if isinstance(build, Exception):
                place.lose(build)
            else:
                place.set(build(outputs))
        return jump.renamed({})

    def _join(self, junction: Junction, place: Place, values: list[Any], ends: list[Jump]) -> Builder | Exception:
        if values[0] is values[1]:
            return lambda _: values[0]
        used = [value if self.is_needed(place, end.exits) else UNUSED for value, end in zip(values, ends)]
        if all(value is UNUSED or value is UNSET for value in used):
            return lambda _: UNSET
        try:
            if any(value is UNSET for value in used):
                raise ValueError("it has a value on only one path. Assign it on the other too, or before")
            return junction.join(*used)
        except (TypeError, ValueError) as error:
            return self._explained(place.label, error)

    def _explained(self, subject: str, error: Exception) -> Exception:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        return kind(f"{subject} depends on a tensor condition at {self.site}, but {str(error).rstrip('.')}.")


def _note_raise(error: Exception, site: Site) -> None:
    """Explains a `raise` statement that ran although its condition may be false."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    nodes = syntax.own_nodes(site.scope.body if frame.f_code.co_filename == site.scope.origin.co_filename else [])
    if not hasattr(error, "__notes__") and any(isinstance(node, ast.Raise) and node.lineno == line for node in nodes):
        error.add_note("Both sides of a tensor condition are traced. To check a value on every call, use `assert`.")


def _add_node(test: Tensor, functions: Sequence[Any]) -> list[Tensor]:
    if not any(function.outputs or function.effects for function in functions):
        return []
    branches, captures = sharing_captures(functions)
    op, attrs = branch_op(branches, [test, *captures], is_case=False)
    return execute(op, [test, *captures], attrs, "cond")


def conditional(site: Site, closure: Closure, parts: Sequence[Any], last: Any) -> Conditional:
    """For these parts of a site, which end where the statement `last` ends."""
    return Conditional(site, places_of(site, closure, parts), site.scope.liveness.after[last])


def if_statement(site: Site, closure: Closure) -> Jump | None:
    test = truth(take())
    return conditional(site, closure, site.parts, site.node).choose(test, site.part(0, closure), site.part(1, closure))


def rest_of_block(site: Site, closure: Closure, jump: Jump) -> Jump | None:
    """Runs the statements that follow one which may have jumped."""
    return conditional(site, closure, site.parts, site.parts[0][-1]).unless(jump, lambda: site.part(0, closure)())


def after_finally(site: Site, earlier: Jump | None, own: Jump | None) -> Jump | None:
    """A jump out of `finally` overrides the one that was under way."""
    return Conditional(site, [], None).unless(own, lambda: earlier)


def result_of(site: Site, jump: Jump) -> Any:
    """What a function returns, when a tensor has decided where."""
    if Exit.NEXT in jump.exits and jump.value is not None:
        raise ValueError(
            f"`{site.scope.name}`, at {site}, returns a value under a tensor condition, so it must return one on "
            "every path."
        )
    return jump.value


def _choose_value(site: Site, closure: Closure, test: Tensor, *thunks: Callable[[], Any]) -> Any:
    def returning(thunk: Callable[[], Any]) -> Jump:
        value = thunk()
        return jumps.returning(None if hasattr(site.node, "is_discarded") else value)

    chooser = Conditional(site, places_of(site, closure, site.parts), None)
    return chooser.choose(test, *[partial(returning, thunk) for thunk in thunks], result="An expression").value  # type: ignore[union-attr]


def if_expression(site: Site, closure: Closure, as_test: bool) -> Any:
    parts = [site.part(index, closure) for index in (0, 1)]
    thunks = [(lambda part=part: _as_test(part())) if as_test else part for part in parts]
    return _choose_value(site, closure, truth(take()), *thunks)


def short_circuit(site: Site, closure: Closure, as_test: bool, is_and: bool) -> Any:
    """`and` or `or`. With `as_test`, only the truth of the result matters."""
    left, right = take(), site.part(0, closure)
    test = truth(left)
    thunks = [lambda: _as_test(right()), lambda: not is_and] if as_test else [right, lambda: left]
    return _choose_value(site, closure, test, *(thunks if is_and else thunks[::-1]))


def negation(value: Any) -> Any:
    return logic.logical_not(nonzero(value)) if is_traced(value) else not value


def assertion(site: Site, closure: Closure) -> None:
    test, message = truth(take()), site.part(0, closure)()
    data = [] if message is None else [message if isinstance(message, Operand) else str(message)]
    debugging.Assert(test, [*data, f"at {site}"])
