"""Building graphs: each program here runs on both libraries, and must report the same."""

import numpy as np
import pytest
from harness import assert_close, floats

import rillet as tf


def names(tf):
    made = [tf.constant(1, name="k") for _ in range(2)] + [tf.constant(1, name="K"), tf.constant(1, name="k_1")]
    with tf.name_scope("outer") as outer, tf.name_scope("inner"):
        made += [tf.constant(1), tf.Variable(1.0, name="v"), tf.Variable(1.0, name="v")]
        assert tf.get_current_name_scope() == "outer/inner"
    with tf.name_scope("outer"):
        made.append(tf.constant(1))
    with tf.name_scope(outer):
        made.append(tf.constant(1, name="again"))
    return [item.name for item in made]


def shapes(tf):
    def matrix(shape):
        return tf.compat.v1.placeholder(tf.float32, shape)

    pairs = [([3, 2], [2, 4]), ([3, 2], [None, None]), ([None, 2], [2, 4])]
    made = [tf.matmul(matrix(a), matrix(b)) for a, b in pairs]
    made += [tf.raw_ops.MatMul(a=matrix(None), b=matrix(None)), tf.raw_ops.MatMul(a=matrix([3, 2]), b=matrix(None))]
    made += [tf.reshape(matrix(None), [1, 6]), tf.fill([1, 1, 6], 0)]
    two, three = matrix([2]), matrix([3])
    count = len(two.graph.get_operations())
    with pytest.raises(ValueError):
        two + three
    assert len(two.graph.get_operations()) == count
    with pytest.raises(ValueError):
        two.set_shape([3])
    return [tensor.shape.as_list() for tensor in made]


def placement(tf):
    a, b = tf.constant(1, name="a"), tf.constant(1, name="b")
    graph, made = a.graph, []
    with tf.device("/job:worker/gpu:1"):
        made.append(tf.constant(1))
        with tf.device("CPU:0"):
            made.append(tf.constant(1))
        with tf.device(None):
            made.append(tf.constant(1))
    with graph.device(lambda node: f"/task:{len(node.name)}"):
        made.append(tf.constant(1, name="abc"))
    with tf.compat.v1.colocate_with(b), tf.compat.v1.colocate_with(a.op):
        made.append(tf.constant(1))
    with tf.control_dependencies([a]), tf.control_dependencies([b.op]):
        made.append(tf.constant(1))
        with tf.control_dependencies(None):
            made.append(tf.constant(1))
    return [(x.device, x.op.colocation_groups(), sorted(c.name for c in x.op.control_inputs)) for x in made]


def attributes(tf):
    x = tf.compat.v1.placeholder(tf.float32, [1, 4, 4, 1], name="x")
    node = tf.raw_ops.MaxPool(input=x, ksize=[1, 2, 2, 1], strides=[1, 1, 1, 1], padding="SAME", name="pool").op
    with pytest.raises(ValueError):
        node.get_attr("absent")
    values = [node.get_attr("ksize"), node.get_attr("padding"), node.get_attr("T").name]
    with tf.compat.v1.container("kept"):
        values.append(tf.Variable(1.0).op.get_attr("container"))
    return values, node.type, list(node.node_def.input), [y.name for y in x.consumers()], str(x.op.get_attr("shape"))


def lookups(tf):
    x = tf.constant(1, name="x")
    graph, errors = x.graph, []
    assert graph.get_tensor_by_name("x:0") is x and graph.get_operation_by_name("x") is x.op
    for find in graph.get_tensor_by_name, graph.get_operation_by_name:
        for name in "x", "x:0", "x:1", "y", "y:0", "x:y", 3:
            try:
                errors.append(find(name).name)
            except (KeyError, ValueError, TypeError) as error:
                errors.append(type(error))
    with pytest.raises(ValueError):
        tf.constant(1, name="no spaces")
    graph.add_to_collections(["a", "b"], x)
    graph.finalize()
    with pytest.raises(RuntimeError):
        tf.constant(1)
    return errors, [len(graph.get_collection("a", scope)) for scope in (None, "x", "y")]


def variables(tf):
    v1 = tf.compat.v1
    first = v1.Variable([1.0, 2.0], name="first")
    second = v1.Variable([2.0, 4.0], trainable=False, name="second")
    steps = [v1.assign_add(first, [1.0, 1.0]), v1.scatter_update(second, [1], [9.0]), v1.assign(first, second)]
    with v1.Session() as session:
        with pytest.raises(tf.errors.FailedPreconditionError):
            first.eval()
        results = [v1.is_variable_initialized(first).eval()]
        v1.global_variables_initializer().run()
        results += [session.run(second), *map(session.run, steps)]
        first.load([5, 6])
        results.append(first.eval())
    return np.hstack(results).tolist(), [
        [x.name for x in xs] for xs in (v1.global_variables(), v1.trainable_variables())
    ]


def older_arguments(tf):
    v1, x = tf.compat.v1, tf.constant([[1.0, 5.0], [4.0, 2.0]])
    results = [
        v1.where([True, False], x, -x),
        v1.reduce_sum(x, reduction_indices=1, keep_dims=True),
        v1.argmax(x, 1, "named"),
        v1.div(tf.constant([7, -7]), 2),
        v1.pad(x, [[0, 1], [0, 0]], "CONSTANT", "named", 3.0),
        v1.nn.max_pool(value=x[None, :, :, None], ksize=[1, 1, 2, 1], strides=[1] * 4, padding="VALID"),
        v1.image.resize_images(x[:, :, None], [4, 4]),
        v1.image.resize_nearest_neighbor(x[None, :, :, None], [3, 3], align_corners=True),
    ]
    return [value.tolist() for value in v1.Session().run(results)]


def tables_and_sparse_tensors(tf):
    v1, words = tf.compat.v1, tf.compat.v1.sparse_placeholder(tf.string, [None, 3], "words")
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)
    found, feeds = words.with_values(table.lookup(words.values)), {words: ([[0, 1], [1, 2]], ["b", "c"], [2, 3])}
    with v1.Session() as session:
        with pytest.raises(tf.errors.FailedPreconditionError):
            session.run(found, feeds)
        v1.tables_initializer().run()
        value, dense = session.run([found, tf.sparse.to_dense(found)], feeds)
    return type(value).__name__, [part.tolist() for part in value], dense.tolist(), words.shape.as_list()


def control_flow(tf):
    n, total = tf.compat.v1.placeholder(tf.int32, []), tf.Variable(2.0)
    _, power = tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y * total), [0, 1.0])
    result = tf.cond(n > 1, lambda: power * total, lambda: total.assign_add(1.0) * 1)
    fetches = [result, tf.gradients(power, total)[0]]
    with tf.compat.v1.Session() as session:
        total.initializer.run()
        return [session.run(fetches, {n: 3}), session.run(result, {n: 0}), total.eval()]


PROGRAMS = [
    names,
    shapes,
    placement,
    attributes,
    lookups,
    variables,
    older_arguments,
    tables_and_sparse_tensors,
    control_flow,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs_agree(program, tensorflow):
    with tf.Graph().as_default():
        got = program(tf)
    with tensorflow.Graph().as_default():
        assert got == program(tensorflow)


def test_a_variable_that_starts_from_another():
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        first = tf.Variable(1.0)
        second = tf.Variable(first.initialized_value() * 2)
        session.run(tf.compat.v1.global_variables_initializer())
        assert second.eval() == 2
        first.load(5)
        second.initializer.run()
        assert second.eval() == 10


def test_a_shape_attribute_has_a_largest_rank():
    with tf.Graph().as_default(), pytest.raises(tf.errors.InvalidArgumentError, match="254"):
        tf.compat.v1.placeholder(tf.float32, [1] * 255)


def test_an_annotation_is_replaced_and_removed():
    with tf.Graph().as_default():
        node = tf.no_op()
    node.annotate("_class", [b"loc:@a"])
    assert node.get_attr("_class") == [b"loc:@a"]
    node.annotate("_class", [])
    assert "_class" not in node.node_def.attr


def test_eager_execution_can_be_turned_off():
    v1 = tf.compat.v1
    with pytest.raises(RuntimeError, match="needs a graph"):
        v1.placeholder(tf.float32)
    v1.disable_eager_execution()
    try:
        old = tf.constant(1).graph
        v1.reset_default_graph()
        x = v1.placeholder(tf.float32)
        assert x.graph is v1.get_default_graph() is not old
        assert v1.Session().run(x + 1, {x: 1}) == 2
    finally:
        v1.reset_default_graph()
        v1.enable_eager_execution()
    assert tf.executing_eagerly()


def test_scopes_work_eagerly():
    with tf.device("/CPU:0"), tf.control_dependencies([tf.constant(1)]), tf.name_scope("a"), tf.init_scope():
        assert tf.group(tf.constant(1)) is None and tf.constant(2).numpy() == 2
    with pytest.raises(ValueError, match="not a device name"):
        tf.device("nonsense")


def test_tensorflow_runs_an_exported_graph(tensorflow):
    @tf.function
    def step(x):
        total.assign_add(tf.reduce_sum(x))
        total.assign(total * 2)
        first, second = tf.split(x, 2)
        _, power = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * first), [0, second])
        return tf.cond(total > 1, lambda: tf.nn.softmax(power) + total, lambda: power * other)

    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [4], name="x")
        total, other = tf.Variable(1.0), tf.Variable(3.0)
        y = tf.identity(step(x) * other, name="y")
        start = tf.compat.v1.global_variables_initializer()
    with tensorflow.Graph().as_default() as theirs:
        exported = graph.as_graph_def(add_shapes=True).SerializeToString()
        tensorflow.import_graph_def(tensorflow.compat.v1.GraphDef.FromString(exported), name="")
    sessions = tf.compat.v1.Session(graph=graph), tensorflow.compat.v1.Session(graph=theirs)
    for session in sessions:
        session.run(start.name)
    for _ in range(2):
        assert_close(*(session.run(y.name, {"x:0": floats(4)}) for session in sessions))
