import numpy as np
import pytest
from google.protobuf import text_format
from harness import assert_close, floats

import rillet as tf
from rillet._src.graph.importer import Library

v1 = tf.compat.v1
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
X = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'


def parsed(text):
    return text_format.Parse(text, v1.GraphDef())


def session_of(graph_def):
    with tf.Graph().as_default():
        tf.import_graph_def(graph_def, name="")
        return v1.Session()


def function_def(name, op):
    return f"""function {{
        signature {{ name: "{name}" input_arg {{ name: "a" type: DT_FLOAT }}
            output_arg {{ name: "b" type: DT_FLOAT }} }}
        node_def {{ name: "last" op: "Neg" input: "first:b:0" {FLOAT} }}
        node_def {{ name: "first" op: "{op}" input: "a" }}
        ret {{ key: "b" value: "last:y:0" }}
    }}"""


def test_an_old_unsorted_graph_without_defaults():
    session = session_of(
        parsed(f"""
        node {{ name: "y" op: "Sum" input: "x" input: "axis" device: "/gpu:3" {FLOAT}
            attr {{ key: "_output_shapes" value {{ list {{ shape {{ dim {{ size: 99 }} }} }} }} }} }}
        node {{ name: "axis" op: "Const" attr {{ key: "dtype" value {{ type: DT_INT64 }} }}
            attr {{ key: "value" value {{ tensor {{ dtype: DT_INT64 int64_val: 0 }} }} }} }}
        node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
            attr {{ key: "shape" value {{ shape {{ }} }} }} }}""")
    )
    assert session.run("y:0", {"x:0": [[1, 2], [3, 4]]}).tolist() == [4, 6]


def test_only_needed_ops_fail_and_all_at_once():
    session = session_of(
        parsed(f"""{X}
        node {{ name: "queue" op: "Private" attr {{ key: "component_types" value {{ list {{ type: DT_INT32 }} }} }} }}
        node {{ name: "fed" op: "Neg" input: "queue:2" {FLOAT} }}
        node {{ name: "odd" op: "Neg" input: "x" attr {{ key: "novel" value {{ i: 1 }} }} }}
        node {{ name: "call" op: "outer" input: "fed" }}
        library {{ {function_def("outer", "inner")} {function_def("inner", "Nested")} }}""")
    )
    assert session.run("fed:0", {"queue:2": 1.5}) == -1.5
    with pytest.raises(tf.errors.NotFoundError, match=r"Nested \(node 'first'\), Private \(node 'queue'\)"):
        session.run("call:0")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"'odd'.*`novel`"):
        session.run("odd:0", {"x:0": 1})
    assert {node.op for node in session.graph.as_graph_def().node} == {"Placeholder", "Private", "Neg", "outer"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'node {{ name: "y" op: "f" input: "x" }} library {{ {function_def("f", "f")} }}', "recursion"),
        (f'node {{ name: "y" op: "Neg" input: "y" {FLOAT} }}', "cycle"),
        ('node { name: "y" op: "Neg" input: "y" }', "cycle"),
        (f'node {{ name: "y" op: "Neg" input: "x:1" {FLOAT} }}', "x:1"),
        (f'node {{ name: "y" op: "Neg" {FLOAT} }}', "inputs"),
        ('node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_INT32 } } }', "int32"),
        ('node { name: "y" op: "Neg" input: "x" attr { key: "T" value { i: 1 } } }', "`T`"),
    ],
)
def test_a_faulty_node_is_refused(text, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        session_of(parsed(X + text)).run("y:0", {"x:0": 1})


def test_a_faulty_import_adds_nothing():
    with tf.Graph().as_default() as graph:
        for text, options in [
            ('node { name: "y" op: "Neg" input: "absent" }', {}),
            (X + X, {}),
            (X, {"input_map": {"absent:0": 1.0}}),
            (X, {"input_map": {"x": tf.constant(1)}}),
            (X, {"return_elements": ["x:1"]}),
        ]:
            with pytest.raises(ValueError):
                tf.import_graph_def(parsed(text), **options)
        assert [node.type for node in graph.get_operations()] == ["Const"]


def test_a_very_deep_graph():
    graph_def = parsed(X)
    for index in reversed(range(5000)):
        graph_def.node.add(name=f"n{index}", op="Identity", input=[f"n{index - 1}" if index else "x"])
    graph_def.node[0].attr["shape"].shape.dim.add(size=2)
    session = session_of(graph_def)
    assert session.graph.get_tensor_by_name("n4999:0").shape == [2]
    assert session.run("n4999:0", {"x:0": [1, 2]}).tolist() == [1, 2]


@pytest.fixture
def looping(v1):
    """A graph with a TensorFlow 1 loop, as TensorFlow's own message."""
    x = v1.placeholder(v1.float32, [], name="x")
    v1.identity(v1.while_loop(lambda y: y < 100, lambda y: y * x, [x]), name="y")
    return v1.get_default_graph().as_graph_def()


def test_imports_chain_and_export(looping, v1):
    with tf.Graph().as_default() as graph:
        [first] = tf.import_graph_def(looping, {"x": tf.constant(3.0)}, ["y:0"])
        second, node = tf.import_graph_def(looping, {"x:0": first / 100}, ["y:0", "y"])
        with tf.name_scope("scope"):
            [third] = tf.import_graph_def(looping, {"x:0": second / 100}, ["y:0"], name="")
    assert [x.name for x in (first, second, node, third)] == ["import/y:0", "import_1/y:0", "import_1/y", "scope/y:0"]
    v1.import_graph_def(v1.GraphDef.FromString(graph.as_graph_def().SerializeToString()), name="back")
    assert_close(tf.compat.v1.Session(graph=graph).run(third), v1.Session().run("back/scope/y:0"))


def test_importing_into_a_traced_function(looping):
    function = tf.function(lambda x: tf.import_graph_def(looping, {"x:0": x}, ["y:0"])[0] + 1)
    assert function(tf.constant(3.0)) == 244


def test_wrapping_and_pruning(looping):
    wrapped = v1.wrap_function(lambda: tf.import_graph_def(looping, name=""), [])
    pruned = wrapped.prune(wrapped.graph.as_graph_element("x:0"), {"power": "y:0"})
    assert pruned(tf.constant(3.0))["power"] == pruned(x=3.0)["power"] == 243


def test_a_wrapped_function_keeps_its_variables():
    def count(step):
        total = tf.Variable(5.0)
        tf.Variable(0.0).assign_add(1.0)
        return total.assign_add(step) * 1

    wrapped = v1.wrap_function(count, [tf.TensorSpec([], tf.float32)])
    assert [float(wrapped(1.0)), float(wrapped(2.0))] == [6, 8]
    assert len(wrapped.variables) == 1


def test_functions_with_effects_branches_and_loops(tensorflow):
    variable = tensorflow.Variable(0.0)

    @tensorflow.function(autograph=False)
    def model(x):
        variable.assign_add(1.0)
        before = variable.read_value()
        variable.assign(variable * 10)
        looped = tensorflow.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * x), [0, x])[1]
        return tensorflow.cond(x[0] > 0, lambda: looped + before, lambda: tensorflow.unstack(x)[1] * x)

    concrete = model.get_concrete_function(tensorflow.TensorSpec([2]))
    outer = tensorflow.function(lambda x: concrete(x)).get_concrete_function(tensorflow.TensorSpec([2]))
    function = Library(outer.graph.as_graph_def().library).function(concrete.name.decode())
    mine = tf.Variable(0.0)
    for x in np.abs(floats(2)), -np.abs(floats(2)):
        assert_close(function.call([tf.constant(x), mine.handle])[0], model(x))
    assert mine.numpy() == variable.numpy() == 110


def test_an_imported_graph_may_read_only_what_it_is_given(v1, tmp_path):
    (tmp_path / "secret").write_bytes(b"text")
    v1.read_file(v1.constant(str(tmp_path / "secret"), name="path"), name="read")
    graph_def = v1.get_default_graph().as_graph_def()
    with pytest.raises(tf.errors.PermissionDeniedError, match="ReadFile"):
        session_of(graph_def).run("read:0")
    assert session_of(graph_def).run("read:0", {"path:0": str(tmp_path / "secret")}) == b"text"
