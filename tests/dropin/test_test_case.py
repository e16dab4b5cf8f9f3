"""`tf.test.TestCase` accepts and refuses what TensorFlow's does."""

import unittest
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from absl.testing import parameterized

import rillet

Pair = namedtuple("Pair", "a b")
CALLS = [
    lambda case, tf: case.assertAllEqual(tf.constant([1, 2]), [1, 2]),
    lambda case, tf: case.assertAllEqual(tf.constant([1, 1]), 1),
    lambda case, tf: case.assertAllEqual([tf.constant(1.0), np.nan], [1, np.nan]),
    lambda case, tf: case.assertAllEqual(tf.constant(["a"]), ["a"]),
    lambda case, tf: case.assertAllEqual(tf.constant(["a"]), [b"b"]),
    lambda case, tf: case.assertAllEqual(tf.TensorShape([1, 2]), [1, 2]),
    lambda case, tf: case.assertAllEqual(tf.ragged.constant([[1], [2, 3]]), [[1], [2, 3]]),
    lambda case, tf: case.assertAllEqual(tf.ragged.constant([[1], [2, 3]]), [[1, 2], [3]]),
    lambda case, tf: case.assertNotAllEqual([1, 2], tf.constant([1, 2])),
    lambda case, tf: case.assertAllClose(tf.Variable([1.0]), [1.0000005]),
    lambda case, tf: case.assertAllClose(tf.constant([1.0]), [1.00001]),
    lambda case, tf: case.assertAllClose(tf.ones([2]), tf.ones([1, 2])),
    lambda case, tf: case.assertAllClose({"a": tf.ones([1]), "b": [1, [2]]}, Pair([1], (1, [2]))),
    lambda case, tf: case.assertAllClose([tf.ones([1]), tf.ones([2])], [[1], [1, 2]]),
    lambda case, tf: case.assertAllClose({"a": 1}, [1]),
    lambda case, tf: case.assertAllCloseAccordingToType(tf.constant(1, tf.float16), 1.0005),
    lambda case, tf: case.assertAllCloseAccordingToType(tf.constant(1, tf.float32), 1.0005),
    lambda case, tf: case.assertNotAllClose([1.0], [1.1]),
    lambda case, tf: case.assertNear(1.0, 1.2, 0.1),
    lambda case, tf: case.assertArrayNear([1.0, 2.0], [1.05, 2.0], 0.1),
    lambda case, tf: case.assertNDArrayNear(np.zeros(4), np.ones(4), 1.5),
    lambda case, tf: case.assertAllGreater(tf.constant([1, 2]), 1),
    lambda case, tf: case.assertAllLessEqual(tf.constant([1, 2]), 2),
    lambda case, tf: case.assertAllInRange(tf.constant([0.0, 1.0]), 0, 1),
    lambda case, tf: case.assertAllInRange(tf.constant([0.0, 1.0]), 0, 1, open_upper_bound=True),
    lambda case, tf: case.assertAllInRange([np.nan], 0, 1),
    lambda case, tf: case.assertAllInSet(tf.constant([1, 3]), {1, 2}),
    lambda case, tf: case.assertDTypeEqual(tf.constant(1), np.int64),
    lambda case, tf: case.assertShapeEqual(np.ones([2]), tf.ones([2])),
    lambda case, tf: case.assertShapeEqual([1], tf.ones([1])),
    lambda case, tf: case.assertDictEqual({"a": tf.ones([2])}, {"a": tf.ones([2])}),
    lambda case, tf: case.assertDeviceEqual("/cpu:0", "/device:CPU:0"),
    lambda case, tf: case.assertLen([1], 2),
    lambda case, tf: case.assertNotEmpty(""),
    lambda case, tf: case.assertSameElements([1, 1, 2], [2, 1]),
    lambda case, tf: case.assertContainsInOrder(["b", "a"], "ab"),
    lambda case, tf: case.assertRaisesWithLiteralMatch(ValueError, "invalid", int, "x"),
    lambda case, tf: case.assertEqual(case.evaluate({"a": tf.sparse.from_dense([0, 3])})["a"].values, [3]),
]


@pytest.mark.parametrize("call", CALLS)
def test_assertions(call, tensorflow):
    def outcome(tf):
        try:
            call(tf.test.TestCase(), tf)
        except (AssertionError, TypeError, ValueError) as error:
            return type(error)

    assert outcome(rillet) == outcome(tensorflow)


def test_a_suite_runs():
    tf = rillet

    class Suite(tf.test.TestCase, parameterized.TestCase):
        @parameterized.parameters(1, 2)
        def test_graph(self, number):
            with tf.Graph().as_default():
                variable = tf.Variable(number)
                self.evaluate(variable.initializer)
                with self.cached_session() as session:
                    self.assertEqual(session.run(variable), number)
                with self.session(), self.assertRaisesOpError("not initialized"):
                    self.evaluate(variable)

        def test_files(self):
            file = self.create_tempdir().create_file("a/b", "text")
            self.assertEqual(Path(file).read_text(), "text")
            self.assertStartsWith(file.full_path, self.get_temp_dir())

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Suite).run(unittest.TestResult())
    tf.random.set_seed(None)
    assert (result.errors, result.failures, result.testsRun, len(result.skipped)) == ([], [], 4, 1)
