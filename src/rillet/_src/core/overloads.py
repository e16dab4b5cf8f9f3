"""How functions of dense tensors come to take other kinds, such as ragged ones.

Converting such a value raises `NotDenseError`. An op or an `overloadable` function catches that, and calls the rule
that is registered for it with the same arguments. So dense calls test for nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_RULES: dict[Any, Callable[..., Any]] = {}


class NotDenseError(ValueError):
    """A value is no dense tensor, but rules may exist for it."""

    def rule_for(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if function not in _RULES:
            raise self from None
        return _RULES[function]


def overloadable(function: Function) -> Function:
    """Lets `function` have a rule. It must convert its arguments before it has any effect."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except NotDenseError as error:
            rule = error.rule_for(call)
        return rule(*args, **kwargs)

    return call  # type: ignore[return-value]


def overloads(*functions: Callable[..., Any]) -> Callable[[Function], Function]:
    """Declares the rule of these ops or `overloadable` functions."""

    def register(rule: Function) -> Function:
        _RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register
