"""Seeded random programs give the same values, gradients and variables eagerly, compiled and on TensorFlow.

`RANDOM_PROGRAMS=100:600` runs those seeds instead of the first few.
"""

import os
import random
import re

import numpy as np
import pytest

import rillet

SEEDS = range(*map(int, os.environ.get("RANDOM_PROGRAMS", "0:12").split(":")))

# Each keeps the shape and dtype of `x`, with which `y` agrees.
UNARY = """
tf.tanh(x); tf.sigmoid(x); tf.nn.relu(x); -x; tf.abs(x); tf.square(x); tf.exp(tf.sin(x)); tf.cos(x); x * 0.7 + 0.2
tf.sqrt(x * x + 1); tf.math.log1p(x * x); tf.math.softplus(x); tf.nn.gelu(x); tf.nn.elu(x); tf.nn.leaky_relu(x); x ** 3
tf.math.erf(x); tf.clip_by_value(x, -0.613, 0.837); tf.math.rsqrt(tf.abs(x) + 0.5); x - tf.stop_gradient(x) / 3
x - tf.reduce_mean(x); tf.cast(tf.cast(x, tf.float64) / 3, x.dtype); tf.math.atan(x); tf.nn.silu(x); x % 0.7319
"""
BINARY = """
x + y; x - y; x * y; x / (y * y + 1); tf.maximum(x, y + 0.0137); tf.minimum(x, y - 0.0137); tf.add_n([x + y, y - x])
tf.math.squared_difference(x, y); tf.where(x > y + 0.0137, x, y * 2); (tf.abs(x) + 0.5) ** tf.tanh(y)
x * tf.cast((x > 0.113) | (y < -0.217), x.dtype); tf.math.atan2(x, y * y + 0.3)
y * tf.cast(tf.cast(x * 3.137 + 0.0137, tf.int32) // 2 % 3, y.dtype)
"""
# `a` and `b` are axes of `x`, `n` is the size along `a`, and `k` is less than that.
SHAPING = """
tf.reduce_sum(x, {a}); tf.reduce_mean(x, {a}, keepdims=True); tf.reduce_max(x, {a}); tf.reduce_min(x, [{a}], True)
tf.reduce_logsumexp(x, {a}); tf.reduce_prod(tf.tanh(x), {a}); tf.reduce_sum(x, [{a}, {b}]); tf.nn.softmax(x, {a})
tf.nn.log_softmax(x); tf.cumsum(x, {a}, {flag}, {other}); tf.transpose(x, {order}); tf.reverse(x, [{a}]); x[{k}]
x[..., ::-2]; tf.reshape(x, [-1, {n}]); tf.reshape(x, [{n}, 1, -1]); tf.expand_dims(x, {a}); x[{k}:, None]; x[:, {k}::2]
tf.tile(x, {counts}); tf.concat([x, y], {a}); tf.stack([x, y], {a}); tf.unstack(x, {n}, {a})[{k}]
tf.split(x, [{k}, -1], {a})[1]; tf.pad(x, {paddings}); tf.pad(x, {paddings}, "SYMMETRIC")
tf.gather(x, [{k}, 0, {k}], axis={a}); tf.roll(x, {k}, {a}); tf.gather_nd(x, [[{k}], [0]])
tf.matmul(x, y, transpose_a={flag}, transpose_b={other}); tf.matmul(x, x, transpose_b=True)
tf.tensordot(x, y, [[{a}], [{b}]]); tf.einsum("...i,...i->...", x, y)
tf.broadcast_to(x, tf.concat([[2], tf.shape(x)], 0)); tf.math.unsorted_segment_sum(x, tf.range(tf.shape(x)[0]) % 2, 3)
tf.tensor_scatter_nd_add(x, [[{k}]], y[:1]); x * tf.cast(tf.range(tf.shape(x)[-1]), x.dtype)
tf.linalg.band_part(x, 1, 0); tf.math.l2_normalize(x + 3, {a})
tf.nn.conv1d(x, tf.transpose(x[:2, :1, :, None] * x[0, 0], [0, 2, 3, 1])[..., 0], 1, "SAME")
tf.nn.avg_pool1d(x, 2, 1, "SAME"); tf.nn.moments(x, [{a}])[1]; tf.boolean_mask(x, tf.range(tf.shape(x)[0]) % 2 == 0)
"""
# `f` and `g` are expressions in `s`, and `h` in `s` and `t`.
CONTROL = """
tf.cond(tf.reduce_sum(y) > 0.0137, lambda s=x: {f}, lambda s=x: {g})
tf.switch_case(count, [lambda s=x: {f}, lambda s=x: {g}, lambda s=x: s * tf.reduce_mean(y)])
tf.while_loop(lambda i, s: i < {n}, lambda i, s: (i + 1, tf.tanh({f}) + tf.reduce_mean(y)), (0, x))[1]
tf.while_loop(lambda i, *_: i < count, lambda i, s, t: (i + 1, tf.sin({h}), s * tf.reduce_sum(w)), (0, x, -x))[1]
tf.while_loop(lambda s: tf.reduce_sum(s * s) > 0.137, lambda s: [tf.sin({f}) * s], [x], maximum_iterations=5)[0]
tf.while_loop(lambda i, s: i < 3, lambda i, s: (i + 1, tf.cond(i == 1, lambda: tf.sin({f}), lambda: s * x)), (0, x))[1]
tf.while_loop(lambda i, s: i < count, lambda i, s: (i + 1, s * tf.reduce_mean(w.assign(w * 0.9))), (0, x))[1]
tf.foldl(lambda s, i: tf.sin(s * x[i] + tf.gather(x, [i, 0])[0]), tf.range(tf.shape(x)[0]), x[0])
tf.scan(lambda s, t: tf.tanh({h}), x); tf.map_fn(lambda s: {f} * tf.reduce_max(y), x)
tf.foldl(lambda s, t: tf.sin({h}), x)
tf.function(lambda s, t: {f} * tf.reduce_sum(t * tf.reduce_mean(w)), autograph=False)(x, y)
"""
UPDATES = """
w.assign_add(tf.sin(w) * tf.reduce_mean(x)) * 1; w.assign(w * 0.5 + tf.reduce_max(x)) * 1; w * x; tf.gather(w, [0, 0])
w.scatter_add(tf.IndexedSlices(w[:1] * tf.reduce_min(x), [0])) * 1; x + w
tf.cond(tf.reduce_sum(x) > 0.0137, lambda: w.assign_sub(w * 0.25) * 2, lambda: w * w)
"""


def pick(chance, table, **names):
    text = chance.choice([entry.strip() for line in table.strip().splitlines() for entry in line.split(";")])
    return "".join(names.get(word, word) for word in re.split(r"(?<![\w{])([xy])(?![\w}])", text))


def propose(chance, values):
    """A line of code, which may not fit its operands."""
    x, y = chance.choice(list(values)[-3:]), chance.choice(list(values))
    shape = values[x].shape.as_list() or [1]
    rank, a = len(shape), chance.randrange(len(shape))
    table = chance.choice([UNARY, BINARY, BINARY, SHAPING, SHAPING, SHAPING, CONTROL, UPDATES])
    return pick(chance, table, x=x, y=y).format(
        a=a - chance.choice([0, rank]), b=chance.randrange(rank), n=shape[a], k=chance.randrange(shape[a]),
        flag=chance.random() < 0.5, other=chance.random() < 0.5, order=chance.sample(range(rank), rank),
        counts=[chance.randint(1, 2) for _ in shape],
        paddings=[[chance.randint(0, 1), chance.randint(0, 1)] for _ in shape],
        f=f"({pick(chance, UNARY, x='s')})", g=pick(chance, UNARY, x="s"), h=pick(chance, BINARY, x="s", y="t"),
    )  # fmt: skip


def generate(seed, tf):
    """The lines of a program and its arrays. TensorFlow tells which lines are valid."""
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    sizes, dtype = [chance.choice([1, 2, 3, 4, 5, 9, 17]) for _ in range(3)], chance.choice(["float32", "float64"])
    shapes = [
        sizes[chance.randrange(2) :],
        [chance.choice([1, size]) for size in sizes[1:]],
        sizes[chance.randint(1, 2) :],
    ]
    arrays = [numbers.uniform(-1.5, 1.5, shape).astype(dtype) for shape in shapes]
    values, lines, count = {"v0": tf.constant(arrays[1]), "v1": tf.constant(arrays[0])}, [], chance.randrange(4)
    w, length = tf.Variable(arrays[2]), chance.randint(4, 12)
    while len(lines) < length:
        line, before = propose(chance, values), w.numpy()
        try:
            value = eval(line, {"tf": tf, "w": w, "count": tf.constant(count), **values})
        except (tf.errors.OpError, ValueError, TypeError, IndexError):
            value = None
        if value is not None and value.ndim < 5 and 0 < np.size(value) < 5000 and np.abs(value).max() < 30:
            values[f"v{len(values)}"] = value
            lines.append(f"v{len(values) - 1} = {line}")
        else:
            w.assign(before)
    return lines, arrays, count


def outcome(tf, lines, arrays, count, mode):
    """The last values, the gradients of a loss on all values, and what the variable holds afterwards."""
    w, inputs = tf.Variable(arrays[2]), [tf.constant(arrays[1]), tf.constant(arrays[0]), tf.constant(count)]

    def forward(v0, v1, count):
        names = {"tf": tf, "w": w, "v0": v0, "v1": v1, "count": count}
        exec("\n".join(lines), names)
        values = [names[f"v{index + 2}"] for index in range(len(lines))]
        return tf.add_n([tf.reduce_mean(tf.sin(value + 0.3)) for value in values]), *values[-2:]

    def compiled(f):
        signature = [tf.TensorSpec([None] * x.ndim if "unknown" in mode else x.shape, x.dtype) for x in inputs]
        return tf.function(f, signature, autograph=False)

    def step(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs[:2])
            results = (compiled(forward) if "around" in mode else forward)(*inputs)
        return [*results, *tape.gradient(results[0], [*inputs[:2], w], unconnected_gradients="zero")]

    results = (compiled(step) if "inside" in mode else step)(*inputs)
    return [np.asarray(tf.convert_to_tensor(result)) for result in (*results, w)]


@pytest.mark.parametrize("seed", SEEDS)
def test_program(seed, tensorflow):
    program = generate(seed, tensorflow)
    wanted, limit = outcome(tensorflow, *program, "eager"), 3e-4 if program[1][0].dtype == np.float32 else 1e-6
    # Some programs magnify rounding. TensorFlow's own answer to inputs that differ in the last digits shows how much.
    nudged = [array * (1 + 4 * np.finfo(array.dtype).eps) for array in program[1]]
    noises = [np.abs(a - b).max() for a, b in zip(wanted, outcome(tensorflow, program[0], nudged, program[2], "eager"))]
    for mode in "eager", *(("inside", "around, unknown sizes") if seed % 2 else ("around", "inside, unknown sizes")):
        try:
            for got, expected, noise in zip(outcome(rillet, *program, mode), wanted, noises, strict=True):
                scale = max(1, np.abs(expected).max())
                np.testing.assert_allclose(got, expected, rtol=0, atol=limit * scale + 4 * noise, strict=True)
        except Exception as error:
            error.add_note("\n".join([f"{mode}: {[x.shape for x in program[1]]}, count {program[2]}", *program[0]]))
            raise
