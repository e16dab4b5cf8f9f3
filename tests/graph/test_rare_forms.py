"""Forms of ops that TensorFlow no longer writes, or that only its optimisers write."""

import numpy as np
from harness import assert_close, floats

import rillet


def run(graph_def, fetch, feeds):
    with rillet.Graph().as_default(), rillet.compat.v1.Session() as session:
        rillet.import_graph_def(graph_def, name="")
        return session.run(fetch, feeds)


def test_a_scan_of_2016(v1):
    x = v1.placeholder("float32", [None, 2], "x")
    given, made = (v1.TensorArray("float32", v1.shape(x)[0], infer_shape=False) for _ in range(2))
    given = given.scatter([0], x)

    def step(i, total, made):
        total = v1.reshape(total + given.read(i), [2])
        return i + 1, total, made.write(i, total)

    v1.identity(v1.while_loop(lambda i, *_: i < v1.shape(x)[0], step, [0, v1.zeros(2), made])[2].gather([0]), "y")
    graph_def = v1.get_default_graph().as_graph_def()
    arrays = {node.name for node in graph_def.node if node.op == "TensorArrayV3"}
    graph_def.node.add().CopyFrom(v1.constant(0.0, name="flow").op.node_def)
    for node in graph_def.node:
        node.input[:] = ["flow" if name.removesuffix(":1") in arrays - {name} else name for name in node.input]
        if node.op in ("TensorArrayScatterV3", "TensorArrayGatherV3"):
            node.op = "TensorArrayUnpack" if "Scatter" in node.op else "TensorArrayPack"
            del node.input[1]
        elif node.op.startswith("TensorArray"):
            node.op = node.op.removesuffix("V3")
            node.attr.pop("identical_element_shapes", None)
        elif node.op == "Enter" and node.input[0] in arrays:
            node.op, node.attr["T"].type = "RefEnter", v1.string.as_datatype_enum
        elif node.op == "Placeholder":
            node.op = "PlaceholderV2"
    assert_close(run(graph_def, "y:0", {"x:0": floats(5, 2)}), np.cumsum(floats(5, 2), 0))


def test_fused_unary_ops_and_depthwise_convolution(v1):
    x, bias = v1.constant(floats(2, 5, 5, 3)), v1.constant(floats(6), name="bias")
    features = v1.nn.depthwise_conv2d(x, floats(3, 3, 3, 2), [1, 2, 2, 1], "SAME", name="features")
    v1.identity(features, "y")
    graph_def = v1.get_default_graph().as_graph_def()
    nodes = {node.name: node for node in graph_def.node}
    nodes["features"].op, nodes["y"].op = "_FusedDepthwiseConv2dNative", "_UnaryOpsComposition"
    nodes["features"].input.append("bias")
    nodes["features"].attr["num_args"].i = 1
    del nodes["features"].attr["explicit_paddings"]
    nodes["features"].attr["fused_ops"].list.s.extend([b"BiasAdd", b"Relu6"])
    nodes["y"].attr["op_names"].list.s.extend([b"Sqrt", b"Neg", b"Tanh"])
    assert_close(run(graph_def, "y:0", {}), v1.Session().run(v1.tanh(-v1.sqrt(v1.nn.relu6(features + bias)))))
