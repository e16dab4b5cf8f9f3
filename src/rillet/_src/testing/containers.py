"""The assertions on plain Python values that TensorFlow's `TestCase` inherits from absl's."""

from __future__ import annotations

import unittest
from collections.abc import Container, Iterable, Mapping, Sequence, Sized
from typing import Any


class ContainerAssertions(unittest.TestCase):
    def _check(self, holds: Any, problem: str, msg: Any = None) -> None:
        if not holds:
            self.fail(self._formatMessage(msg, problem))

    def assertLen(self, container: Sized, expected_len: int, msg: Any = None) -> None:
        self._check(isinstance(container, Sized), f"{container!r} has no length.", msg)
        if len(container) != expected_len:
            self._check(False, f"{container!r} has length {len(container)}, not {expected_len}.", msg)

    def assertEmpty(self, container: Sized, msg: Any = None) -> None:
        self.assertLen(container, 0, msg)

    def assertNotEmpty(self, container: Sized, msg: Any = None) -> None:
        self._check(isinstance(container, Sized) and len(container), f"{container!r} has no items.", msg)

    def assertBetween(self, value: Any, minv: Any, maxv: Any, msg: Any = None) -> None:
        self._check(minv <= value <= maxv, f"{value!r} is not in [{minv!r}, {maxv!r}].", msg)

    def assertStartsWith(self, actual: str, expected_start: str, msg: Any = None) -> None:
        self._check(actual.startswith(expected_start), f"{actual!r} does not start with {expected_start!r}.", msg)

    def assertEndsWith(self, actual: str, expected_end: str, msg: Any = None) -> None:
        self._check(actual.endswith(expected_end), f"{actual!r} does not end with {expected_end!r}.", msg)

    def assertSameElements(self, expected_seq: Iterable[Any], actual_seq: Iterable[Any], msg: Any = None) -> None:
        expected, actual = list(expected_seq), list(actual_seq)
        self.assertContainsSubset(expected, actual, msg)
        self.assertContainsSubset(actual, expected, msg)

    def assertContainsSubset(self, expected_subset: Iterable[Any], actual_set: Container[Any], msg: Any = None) -> None:
        missing = [item for item in expected_subset if item not in actual_set]
        self._check(not missing, f"{missing!r} are not in {actual_set!r}.", msg)

    def assertContainsInOrder(self, strings: Iterable[str] | str, target: str, msg: Any = None) -> None:
        start = 0
        for string in [strings] if isinstance(strings, str) else strings:
            found = target.find(string, start)
            self._check(found >= 0, f"{string!r} is not in {target!r} after position {start}.", msg)
            start = found + len(string)

    def assertSequenceAlmostEqual(
        self,
        expected_seq: Sequence[Any],
        actual_seq: Sequence[Any],
        places: Any = None,
        msg: Any = None,
        delta: Any = None,
    ) -> None:
        self.assertLen(actual_seq, len(expected_seq), msg)
        for expected, actual in zip(expected_seq, actual_seq):
            self.assertAlmostEqual(expected, actual, places, msg, delta)

    def assertDictContainsSubset(
        self, subset: Mapping[Any, Any], dictionary: Mapping[Any, Any], msg: Any = None
    ) -> None:
        self.assertEqual({key: dictionary[key] for key in subset if key in dictionary}, dict(subset), msg)

    assertItemsEqual = unittest.TestCase.assertCountEqual
    assertRaisesRegexp = unittest.TestCase.assertRaisesRegex
    assertRegexpMatches = unittest.TestCase.assertRegex
