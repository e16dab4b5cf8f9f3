import functools

import numpy as np
from harness import Call, Record, floats, ints


def bodies(tf, x, *functions):
    spec = tf.TensorSpec(x.shape, x.dtype)
    return [tf.function(function, autograph=False).get_concrete_function(spec) for function in functions]


def in_function(run):
    """TensorFlow runs these ops only inside a function."""
    return lambda name, tf, *args: tf.function(functools.partial(run, getattr(tf.raw_ops, name), tf), autograph=False)(
        *args
    )


@in_function
def call(op, tf, x):
    return op(args=[x], Tout=[x.dtype, tf.int32], f=bodies(tf, x, lambda x: (x * x, tf.size(x)))[0])


@in_function
def choose(op, tf, cond, x):
    square, double = bodies(tf, x, lambda x: x * x, lambda x: x + x)
    return op(cond=cond, input=[x], Tout=[x.dtype], then_branch=square, else_branch=double)


@in_function
def switch(op, tf, index, x):
    return op(
        branch_index=index, input=[x], Tout=[x.dtype], branches=bodies(tf, x, tf.square, tf.negative, tf.identity)
    )


@in_function
def repeat(op, tf, x):
    cond, body = bodies(tf, x, lambda x: tf.reduce_sum(x * x) < 50, lambda x: 2 * x)
    return op(input=[x], cond=cond, body=body)


CONDITIONS = [np.array(True), np.array(False), np.array(0), np.array(2), np.zeros(2, "int32"), np.ones(0, "int32")]
KINDS = [
    (("StatefulPartitionedCall", "PartitionedCall"), call, [Call(floats(2, 3)), Call(ints(0))], []),
    (("If", "StatelessIf"), choose, [Call(cond, floats(2)) for cond in CONDITIONS], []),
    (
        ("Case", "StatelessCase"),
        switch,
        [Call(np.array(index, "int32"), floats(2)) for index in (0, 1, 2, 3, -1)],
        [Call(ints(2), floats(2))],
    ),
    (("While", "StatelessWhile"), repeat, [Call(floats(3)), Call(np.array(9)), Call(np.array([1, 2]))], []),
]
RECORDS = [
    Record(name, calls, bad, run=functools.partial(run, name)) for names, run, calls, bad in KINDS for name in names
]
