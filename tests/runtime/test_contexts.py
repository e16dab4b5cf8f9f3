"""Contexts, operations, foreign memory and graph passes."""

import ctypes
import gc

import numpy as np
import pytest

import rillet as tf
from rillet import errors, runtime

M = np.array([[1, 2], [3, 4]], np.float32)
SQUARE = [[7, 10], [15, 22]]


@pytest.fixture
def context():
    return runtime.ImmediateContext()


@pytest.mark.parametrize(
    "dtype", ["int32", "int64", "uint64", "half", "float32", "double", "complex128", "bool", "string"]
)
def test_scalars(dtype):
    assert tf.constant("1" if dtype == "string" else 1, dtype).shape.rank == 0


def test_an_operation_is_reused_and_reset(context):
    operation = context.operation("MatMul").add_input(M).add_input(M).set_attributes(transpose_a=True)
    assert operation.execute()[0].numpy().tolist() == operation.execute()[0].numpy().tolist() == (M.T @ M).tolist()
    [product] = operation.reset("MatMul", "CPU:0").add_input(M).add_input(M).execute()
    assert product.numpy().tolist() == SQUARE and product.numpy().nbytes == 16
    context.register_function(tf.function(lambda x: x @ x).get_concrete_function(M))
    assert operation.reset("lambda").add_input(M).execute()[0].numpy().tolist() == SQUARE
    assert len(operation.reset("IdentityN").add_input([M, 1]).execute()) == 2


def test_mistakes(context):
    context.register_function(tf.function(lambda x: x).get_concrete_function(M))
    with pytest.raises(errors.NotFoundError, match="Nonsense"):
        context.operation("Nonsense")
    with pytest.raises(errors.NotFoundError):
        context.remove_function("absent")
    with pytest.raises(errors.AlreadyExistsError):
        context.register_function(context.functions["lambda"])
    for name, inputs, attributes in [
        ("AddV2", [tf.constant(1), tf.constant(1.0)], {}),
        ("MatMul", [M, np.ones((3, 2), np.float32)], {}),
        ("MatMul", [M], {}),
        ("MatMul", [M, M], {"absent": 1}),
        ("lambda", [M[0]], {}),
        ("lambda", [], {}),
    ]:
        with pytest.raises(errors.InvalidArgumentError, match=name):
            context.execute(name, *inputs, **attributes)


def test_only_communication_is_unavailable(monkeypatch):
    def fail(*args, **kwargs):
        raise errors.UnavailableError.of("gone")

    class Gone(runtime.Communicator):
        exchange = fail

    assert tf.raw_ops.ReadFile.signature  # It is read from the kernel on first use.
    monkeypatch.setattr(tf.raw_ops.ReadFile, "function", fail)
    with pytest.raises(errors.InternalError, match="gone"):
        tf.raw_ops.ReadFile(filename="any")
    with pytest.raises(errors.UnavailableError), runtime.communicating(Gone()):
        runtime.all_reduce(1.0)


def test_foreign_memory_is_released_once():
    memory, released = (ctypes.c_float * 4)(1, 2, 3, 4), []
    tensor = runtime.wrap_memory(ctypes.addressof(memory), 16, tf.float32, [2, 2], lambda: released.append(1))
    assert np.asarray(tensor).ctypes.data == ctypes.addressof(memory) and (tensor @ tensor).numpy().tolist() == SQUARE
    view = tf.reshape(tensor, [4])
    del tensor
    gc.collect()
    assert released == [] and view.numpy().tolist() == [1, 2, 3, 4]
    del view
    assert released == [1]
    for size, dtype in (15, tf.float32), (64, tf.string):
        with pytest.raises(errors.InvalidArgumentError):
            runtime.wrap_memory(ctypes.addressof(memory), size, dtype, [2, 2], lambda: released.append(2))
    assert released == [1, 2, 2]


@pytest.mark.parametrize("engine", ["graphdef", "mlir"])
@pytest.mark.parametrize("traced", [False, True])
def test_a_model_runs_either_way(engine, traced):
    context, seen = runtime.ImmediateContext(engine), []

    def model(inner, inputs):
        seen.append([(x.dtype, x.shape.as_list()) for x in inputs] + [inner.is_tracing, tf.executing_eagerly()])
        [product] = inner.execute("MatMul", inputs[0], inputs[0])
        return [None, product, None, inputs[1], product, tf.exp(inputs[1] - 2)]

    results = runtime.run_model(model, context, [M, 2.0], traced)
    assert [None if x is None else x.numpy().tolist() for x in results] == [None, SQUARE, None, 2, SQUARE, 1]
    assert seen == [[(tf.float32, [2, 2]), (tf.float32, []), traced, not traced]]
    assert runtime.run_model(lambda *_: [], context, [M], traced) == [] and not context.functions

    def failing(inner, inputs):
        raise errors.DataLossError.of("own")

    with pytest.raises(errors.DataLossError, match="own"):
        runtime.run_model(failing, context, [], traced)
    with pytest.raises(errors.InvalidArgumentError, match="MatMul"):
        runtime.run_model(lambda inner, x: inner.execute("MatMul", *x), context, [M, M[:1]], traced)


def test_the_engine_is_the_contexts():
    def model(inner, inputs):
        return inner.execute("AsString", *inputs)

    assert runtime.run_model(model, runtime.ImmediateContext(), [1], traced=True)[0] == b"1"
    with pytest.raises(errors.OpError, match="AsString"):
        runtime.run_model(model, runtime.ImmediateContext("mlir"), [1], traced=True)
    with pytest.raises(errors.InvalidArgumentError, match="graphdef, mlir"):
        runtime.ImmediateContext("other")


def test_parameters_keep_their_shapes():
    tracer, shapes = runtime.TracingContext("f"), [[], [2, 4], [2, None], None]
    function = tracer.finalize([tracer.add_parameter(tf.float32, shape) for shape in shapes])
    assert [x.shape.as_list() if x.shape else None for x in function.outputs] == shapes
    with pytest.raises(errors.FailedPreconditionError, match="finalized"):
        tracer.add_parameter(tf.float32)


def test_the_order_of_building_a_traced_operation(context):
    tracer = runtime.TracingContext("double")
    x, operation = tracer.add_parameter(tf.float32, []), tracer.operation()
    too_early = pytest.raises(errors.FailedPreconditionError)
    with too_early:
        operation.set_name("sum")
    operation.reset("AddV2")
    with too_early:
        operation.set_attributes(T=tf.float32)
    with pytest.raises(errors.InvalidArgumentError, match="name"):
        operation.execute()
    operation.set_name("sum")
    with too_early:
        operation.set_name("other")
    with too_early:
        operation.reset("Mul")
    with pytest.raises(errors.InvalidArgumentError, match="eager"):
        operation.add_input(tf.constant(1.0))
    [y] = operation.add_input(x).add_input(x).set_attributes(T=tf.float32).execute()
    with pytest.raises(errors.UnimplementedError):
        tracer.finalize([tf.constant(1.0)])
    context.register_function(tracer.finalize([y]))
    assert y.name == "sum:0" and context.execute("double", 3.0)[0] == 6
    assert runtime.run_model(lambda inner, x: inner.execute("double", *x), context, [4.0], traced=True)[0] == 8


def test_functions_from_graphs(context):
    with tf.Graph().as_default():
        a, b = (tf.compat.v1.placeholder(tf.float32, []) for _ in range(2))
        total = a + b
        negated = -total
    context.register_function(runtime.function_from_graph("whole", [a, b], [negated, negated, a]))
    context.register_function(runtime.function_from_graph("part", [total], [negated], [negated.op]))
    assert context.execute("whole", 1.0, 2.0) == [-3, -3, 1] and context.execute("part", 5.0) == [-5]
    for inputs, body in ([a, a, b], None), ([a], None), ([a, b], [negated.op]), ([tf.constant(1.0)], None):
        with pytest.raises(errors.InvalidArgumentError):
            runtime.function_from_graph("bad", inputs, [negated], body)


@pytest.fixture
def register():
    passes = []
    yield lambda graph_pass: passes.append(runtime.register_graph_pass(graph_pass))
    for graph_pass in passes:
        runtime.unregister_graph_pass(graph_pass)


def test_a_pass_runs_once_on_the_whole_function(register, cpus):
    seen, inner = [], tf.function(lambda x: x * 2)

    def once(function):
        if seen:
            raise errors.InternalError.of("called twice")
        seen.append({node.device for node in function.nodes})

    @tf.function
    def spanning(x):
        with tf.device("CPU:2"):
            y = x * variable
        with tf.device("CPU:1"):
            return tf.cond(y > 0, lambda: inner(y), lambda: y)

    register(once)
    variable, one = tf.Variable(2.0), tf.constant(1.0)
    with tf.GradientTape() as tape:
        y = spanning(one)
    with tf.device("CPU:1"):
        assert y == spanning(one) == 4
    assert spanning(one) == 4 and tape.gradient(y, variable) == 2 and {"/device:CPU:1", "/device:CPU:2"} <= seen[0]
    with pytest.raises(errors.InternalError, match="twice"):
        inner(one)


def test_a_pass_rewrites(register):
    def to_products(node, inputs):
        return [inputs[0] * inputs[1] * scale] if node.type == "AddV2" else None

    variable, scale = tf.Variable(3.0), tf.constant(10.0)
    function = tf.function(lambda x: (variable.assign(4.0), x + variable)[1])
    register(lambda function: runtime.rewrite(function, to_products))
    assert [function(tf.constant(2.0)) for _ in range(3)] == [80] * 3 and variable == 4
    with tf.GradientTape() as tape:
        y = function(tf.constant(2.0))
    assert tape.gradient(y, variable) == 20
    register(lambda function: runtime.TracingContext("empty").finalize([]))
    with pytest.raises(errors.InternalError, match="inputs and outputs"):
        function(tf.constant([2.0]))
