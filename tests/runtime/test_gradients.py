"""The low-level tape, the rules and the checker: directly and traced, on each engine."""

import functools

import numpy as np
import pytest

import rillet as tf
from rillet import errors, runtime

M = np.array([[1, 2], [3, 4]], np.float32)
CROSS_ENTROPY = "SparseSoftmaxCrossEntropyWithLogits"
BUILTIN = ["AddV2", "Sub", "Neg", "Mul", "Exp", "Sqrt", "Log1p", "DivNoNan", "Relu", "BiasAdd", "MatMul", "IdentityN"]


class Way:
    def __init__(self, engine, traced):
        self.context, self.traced = runtime.ImmediateContext(engine), traced

    def run(self, model, *inputs):
        results = runtime.run_model(model, self.context, inputs, self.traced)
        return [None if result is None else result.numpy().tolist() for result in results]

    def gradients(self, model, *inputs, registry=None):
        return self.run(gradient_model(model, registry), *inputs)

    def check(self, model, *inputs):
        runtime.check_gradients(model, gradient_model(model), self.context, inputs, self.traced)


@pytest.fixture(params=["eager-graphdef", "traced-graphdef", "eager-mlir", "traced-mlir"])
def way(request):
    return Way(request.param.split("-")[1], request.param.startswith("traced"))


def one_op(name, **attributes):
    return lambda context, inputs: context.execute(name, *inputs, **attributes)[:1]


def gradient_model(model, registry=None):
    def gradients(context, inputs):
        tape = runtime.Tape(context, registry or runtime.GradientRegistry([*BUILTIN, CROSS_ENTROPY]))
        tape.watch(*inputs)
        return tape.gradient(model(tape, inputs), inputs)

    return gradients


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("AddV2", [2.0, 2.0], [1, 1]),
        ("Sub", [2.0, 2.0], [1, -1]),
        ("Neg", [2.0], [-1]),
        ("Mul", [2.0, 7.0], [7, 2]),
        ("Exp", [2.0], [np.exp(2)]),
        ("Sqrt", [2.0], [0.5 / np.sqrt(2)]),
        ("Log1p", [2.0], [1 / 3]),
        ("DivNoNan", [2.0, 2.0], [0.5, -0.5]),
        ("Relu", [[[1.0, 2, 3], [-5, -4, -3], [2, 10, -1]]], [[[1, 1, 1], [0, 0, 0], [1, 1, 0]]]),
        ("BiasAdd", [M, [2.0, 3.0]], [np.ones((2, 2)), [2, 2]]),
        ("MatMul", [M, [[0.5, -1], [1, 1]]], [[[-0.5, 2], [-0.5, 2]], [[4, 4], [6, 6]]]),
    ],
)
def test_rules(way, name, inputs, expected):
    for got, wanted in zip(way.gradients(one_op(name), *inputs), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)
    way.check(one_op(name), *inputs)


def test_exact_zeros(way):
    assert way.gradients(one_op("DivNoNan"), 2.0, 0.0) == [0, 0] and way.gradients(one_op("Relu"), 0.0) == [0]


def test_complex_rules_conjugate(way):
    x = np.complex64(1 + 2j)
    for name, slope in ("Exp", np.exp(x)), ("Sqrt", 0.5 / np.sqrt(x)), ("Log1p", 1 / (1 + x)):
        np.testing.assert_allclose(way.gradients(one_op(name), x), [np.conj(slope)], rtol=1e-5)


def test_cross_entropy(way):
    logits, labels = np.array([[1, 2, 3], [-5, -4, -3], [2, 0, -1]], np.float32), [1, 0, 1]
    of_logits, of_labels = way.gradients(one_op(CROSS_ENTROPY), logits, labels)
    softmax = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(of_logits, softmax - np.eye(3)[labels], atol=1e-6)
    assert of_labels is None
    way.check(one_op(CROSS_ENTROPY), logits[[0, 2]], labels[::2])


@pytest.mark.parametrize(
    ("flip_a", "flip_b", "of_a", "of_b"),
    [
        (False, False, [[24, 15, 6]], [[12], [15], [18]]),
        (False, True, [[18, 15, 12]], [[12, 15, 18]]),
        (True, False, [[24], [15], [6]], [[6], [15], [24]]),
        (True, True, [[18], [15], [12]], [[6, 15, 24]]),
    ],
)
def test_matmul(way, flip_a, flip_b, of_a, of_b):
    a = np.arange(1, 10, dtype="float32").reshape(3, 3)
    got = way.gradients(one_op("MatMul", transpose_a=flip_a, transpose_b=flip_b), a, 10 - a)
    assert got == [np.broadcast_to(grad, (3, 3)).tolist() for grad in (of_a, of_b)]


def test_unused_outputs_get_none_but_zeros_publicly(way):
    def publicly(context, inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = tf.identity_n(inputs)
        return tape.gradient(outputs[1], inputs)

    assert way.gradients(lambda tape, inputs: tape.execute("IdentityN", inputs)[1:], 1.0, 1.0) == [None, 1]
    assert way.run(publicly, 1.0, 1.0) == [0, 1]


def test_what_is_recorded_and_summed(way):
    def model(context, inputs):
        x, unwatched, integer, unused = inputs
        tape = runtime.Tape(context, runtime.GradientRegistry(["Mul", "Neg"]), persistent=True)
        tape.watch(x, x, integer, unused)
        tape.execute("Exp", unwatched)  # Not recorded, so it needs no rule.
        tape.execute("AddV2", integer, integer)
        tape.record(runtime.ForwardOperation("Dead", [x], context.execute("Exp", x), {}), None)
        [y] = tape.execute("Mul", *tape.execute("Mul", x, x), unwatched)
        with pytest.raises(errors.InvalidArgumentError, match="output_gradients"):
            tape.gradient([y], [x], [x, x])
        return [*tape.gradient([y], inputs), *tape.gradient([y, x], [x], [unwatched, None]), *tape.gradient([y], [y])]

    assert way.run(model, 3.0, 2.0, 1, 5.0) == [12, None, None, None, 25, 1]


def test_a_tape_is_used_up(way):
    def model(context, inputs):
        tape = runtime.Tape(context, runtime.GradientRegistry())
        return tape.gradient(inputs, inputs) + tape.gradient(inputs, inputs)

    with pytest.raises(RuntimeError, match="persistent"):
        way.run(model, 1.0)


def test_registries(way):
    registry, run = runtime.GradientRegistry(), way.gradients
    with pytest.raises(errors.NotFoundError, match="Neg") as caught:
        run(one_op("Neg"), 2.0, registry=registry)
    assert isinstance(caught.value, LookupError)
    registry.register("Neg", None)
    with pytest.raises(errors.AlreadyExistsError):
        registry.register_not_differentiable("Neg")
    with pytest.raises(errors.InvalidArgumentError, match=r"Neg.*register_not_differentiable"):
        run(one_op("Neg"), 2.0, registry=registry)
    registry.register_not_differentiable("Sqrt")
    assert run(one_op("Sqrt"), 2.0, registry=registry) == [None]

    def rule(context, forward, grads):
        return context.execute("AddN", [forward.inputs[0], forward.outputs[0], grads[0] * forward.attributes["alpha"]])

    registry.register("LeakyRelu", rule)
    assert run(one_op("LeakyRelu", alpha=0.5), -4.0, registry=registry) == [-5.5]


def test_a_custom_gradient(way):
    def model(tape, inputs):
        outputs = tape.parent.execute("Exp", *inputs)
        tape.record(runtime.ForwardOperation("Exp", inputs, outputs, {}), lambda context, forward, grads: grads)
        return outputs

    assert way.gradients(model, 1.0) == [1]


def test_tapes_nest(way):
    registry = runtime.GradientRegistry()
    registry.register("Exp", lambda context, forward, grads: context.execute("Mul", grads[0], forward.outputs[0]))
    np.testing.assert_allclose(way.gradients(gradient_model(one_op("Exp"), registry), 1.0), [np.e], rtol=1e-6)


def test_the_checker(way):
    numerical = functools.partial(runtime.numerical_gradient, context=way.context, traced=way.traced)
    np.testing.assert_allclose(numerical(one_op("Mul"), inputs=[2.0, 7.0], index=0), 7, atol=1e-2)
    assert numerical(one_op("Square"), inputs=[[[0.0, 1.0]]], index=0).shape == [1, 2]
    with pytest.raises(errors.InvalidArgumentError, match="float32"):
        numerical(one_op("Neg"), inputs=[1], index=0)
    for wrong in lambda _, inputs: inputs, lambda *_: [tf.constant([-1.0, -1.0])], lambda *_: []:
        with pytest.raises(AssertionError):
            runtime.check_gradients(one_op("Neg"), wrong, way.context, [2.0], way.traced)

    def model(context, inputs):
        assert not tf.config.experimental.tensor_float_32_execution_enabled()
        return inputs

    way.check(model, 1.0)


def test_quantized_tensors_are_trainable_on_request():
    def gradient():
        x, seed = tf.constant(1, tf.qint8), tf.constant(3, tf.qint8)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.identity(x)
        return tape.gradient(y, x, seed)

    runtime.enable_quantized_dtypes_training()
    try:
        assert gradient().dtype is tf.qint8
    finally:
        runtime.enable_quantized_dtypes_training(False)
    assert gradient() is None


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128", "int32"])
def test_trainable_dtypes(dtype):
    gradients = Way("graphdef", traced=False).gradients(one_op("Neg"), tf.constant(2, dtype))
    assert gradients == [None if dtype == "int32" else -1]


def test_conjugates():
    items = tf.raw_ops.TensorListFromTensor(tensor=tf.constant([1 + 2j]), element_shape=tf.constant([], tf.int32))
    stacked = tf.raw_ops.TensorListStack(
        input_handle=tf.math.conj(items), element_shape=-1, element_dtype=tf.complex128
    )
    assert stacked.numpy().tolist() == [1 - 2j] and tf.math.conj(2) == 2
    for value in "a", tf.raw_ops.OptionalNone():
        with pytest.raises(errors.InvalidArgumentError):
            runtime.ImmediateContext().execute("Conj", value)
