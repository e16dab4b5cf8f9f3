"""Walks graphs of any depth without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def postorder(
    roots: Iterable[Item],
    parents: Callable[[Item], Iterable[Item]],
    on_cycle: Callable[[Item], None] | None = None,
) -> list[Item]:
    """All that `roots` reach, each after its parents. An edge that closes a cycle is reported, and not followed."""
    finished: dict[Item, bool] = {}
    order = []
    for root in roots:
        if root in finished:
            continue
        finished[root] = False
        stack = [(root, iter(parents(root)))]
        while stack:
            item, remaining = stack[-1]
            for parent in remaining:
                if parent not in finished:
                    finished[parent] = False
                    stack.append((parent, iter(parents(parent))))
                    break
                if on_cycle and not finished[parent]:
                    on_cycle(parent)
            else:
                stack.pop()
                finished[item] = True
                order.append(item)
    return order
