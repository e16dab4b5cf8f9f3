"""Runs one model file on each runtime. A model is a folder with a `case.json`, as in ../shared/models."""

import contextlib
import functools
import json
import os
import sys
from pathlib import Path

import numpy as np
from rows import THREADS, Unavailable


class Model:
    def __init__(self, name, find, batch=None):
        """`find()` gives the folder. With `batch`, the inputs are repeated or cut to that many rows."""
        self.name, self.find, self.batch = name, find, batch

    @functools.cached_property
    def case(self):
        return json.loads((self.find() / "case.json").read_text())

    @property
    def path(self):
        return self.find() / self.case["path"]

    @functools.cached_property
    def inputs(self):
        arrays = {
            k: v.astype(object) if v.dtype.kind == "S" else v for k, v in np.load(self.find() / "inputs.npz").items()
        }
        if self.batch:
            return {k: np.resize(v, (self.batch, *v.shape[1:])) if v.ndim else v for k, v in arrays.items()}
        return arrays

    def contenders(self):
        return {
            "rillet": self.on_rillet,
            "tensorflow": self.on_tensorflow,
            "xla": self.on_xla,
            "onnxruntime": self.on_onnxruntime,
            "openvino": self.on_openvino,
        }

    def on_rillet(self):
        """Through the calls that users make."""
        import rillet as tf

        inputs = self.inputs
        if self.case["format"] == "saved_model":
            signature = tf.saved_model.load(self.path, self.case["tags"]).signatures[self.case["signature"]]
            return lambda: {key: value.numpy() for key, value in signature(**inputs).items()}
        session, _, fetches = self._session(tf)
        return lambda: session.run(fetches, inputs)

    def _session(self, tf):
        """A session, its feeds, and the names to fetch. For TensorFlow this is quicker than calling a signature."""
        case, v1, feeds = self.case, tf.compat.v1, self.inputs
        with tf.Graph().as_default():
            session = v1.Session()
            if case["format"] == "saved_model":
                signature = v1.saved_model.load(session, case["tags"], str(self.path)).signature_def[case["signature"]]
                feeds = {signature.inputs[key].name: value for key, value in feeds.items()}
                return session, feeds, [signature.outputs[key].name for key in sorted(signature.outputs)]
            if case["format"] == "graph_def":
                v1.import_graph_def(v1.GraphDef.FromString(self.path.read_bytes()), name="")
            else:
                meta = v1.MetaGraphDef.FromString(self.path.read_bytes())
                if tf.__name__ == "tensorflow":
                    _repair(tf, meta, case["fetches"])
                v1.train.import_meta_graph(meta, clear_devices=True).restore(
                    session, f"{self.find()}/{case['checkpoint']}"
                )
        return session, feeds, case["fetches"]

    def on_tensorflow(self):
        import tensorflow as tf

        session, feeds, fetches = self._session(tf)
        run, values = session.make_callable(fetches, list(feeds)), list(feeds.values())
        return lambda: run(*values)

    def _frozen(self):
        """The graph with its weights as constants and its inputs' shapes fixed, its feeds and its fetches."""
        import tensorflow as tf
        from tensorflow.python.framework import convert_to_constants

        if self.case.get("stateful"):
            raise Unavailable("freezing would lose the model's state")
        session, feeds, fetches = self._session(tf)
        nodes = [name.split(":")[0] for name in fetches]
        graph = session.graph.as_graph_def()
        if self.case["format"] != "graph_def":
            freeze = convert_to_constants.convert_variables_to_constants_from_session_graph
            has_calls = any("PartitionedCall" in node.op for node in graph.node)
            graph = (freeze if has_calls else tf.compat.v1.graph_util.convert_variables_to_constants)(
                session, graph, nodes
            )
        for node in graph.node:
            if f"{node.name}:0" in feeds:
                value = feeds[f"{node.name}:0"]
                node.CopyFrom(type(node)(name=node.name, op="Placeholder"))
                node.attr["dtype"].type = tf.as_dtype(value.dtype).as_datatype_enum
                node.attr["shape"].shape.CopyFrom(tf.TensorShape(value.shape).as_proto())
        graph = tf.compat.v1.graph_util.extract_sub_graph(graph, nodes)
        if any("PartitionedCall" in node.op for node in graph.node):
            with contextlib.suppress(ValueError):  # OpenVINO reads some frozen graphs that TensorFlow cannot import.
                graph, fetches = _inlined(tf, graph, fetches)
        if not any(attr.HasField("func") for node in graph.node for attr in node.attr.values()):
            graph.ClearField("library")  # Converters stumble over functions that nothing calls.
        return graph, feeds, fetches

    def on_xla(self):
        import tensorflow as tf

        graph, feeds, fetches = self._frozen()
        values = [tf.constant(value) for value in feeds.values()]

        @tf.function(jit_compile=True)
        def run(*values):
            return tf.import_graph_def(graph, dict(zip(feeds, values)), fetches)

        return lambda: [value.numpy() for value in run(*values)]

    def _converted(self, suffix, convert):
        """Converts once, so that a later run need not have TensorFlow's threads beside the peer's."""
        path = Path(os.environ["BENCHMARK_FOLDER"], f"{self.name}-{self.batch}{suffix}")
        names = path.with_suffix(f"{suffix}.json")
        if not names.exists():
            graph, feeds, fetches = self._frozen()
            path.write_bytes(convert(graph, list(feeds), fetches))
            names.write_text(json.dumps([list(feeds), fetches]))
        feeds, fetches = json.loads(names.read_text())
        return str(path), dict(zip(feeds, self.inputs.values())), fetches

    def on_onnxruntime(self):
        import onnxruntime

        def convert(graph, inputs, outputs):
            import tf2onnx

            return tf2onnx.convert.from_graph_def(graph, input_names=inputs, output_names=outputs, opset=17)[
                0
            ].SerializeToString()

        onnxruntime.disable_telemetry_events()
        path, feeds, fetches = self._converted(".onnx", convert)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda: session.run(fetches, feeds)

    def on_openvino(self):
        sys.modules["openvino_telemetry"] = None  # Without it, OpenVINO reports nothing.
        import openvino

        path, feeds, fetches = self._converted(".pb", lambda graph, *_: graph.SerializeToString())
        core = openvino.Core()
        model = core.read_model(path)
        # Each fetch is one of the graph's last nodes, which OpenVINO knows by a name with or without `:0`.
        ports = [next(x for x in model.outputs if {name, name.removesuffix(":0")} & x.get_names()) for name in fetches]
        order = [model.outputs.index(port) for port in ports]
        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY"}
        request = core.compile_model(model, "CPU", options).create_infer_request()

        def run():
            results = request.infer(feeds, share_inputs=True, share_outputs=True)
            return [results[index] for index in order]

        return run


def _inlined(tf, graph_def, fetches):
    """Without calls, which converters handle badly, and with a last node for each fetch."""
    from tensorflow.python.grappler import tf_optimizer

    with tf.Graph().as_default() as graph:
        for index, tensor in enumerate(tf.import_graph_def(graph_def, return_elements=fetches, name="")):
            graph.add_to_collection("train_op", tf.identity(tensor, f"fetch_{index}").op)
        meta = tf.compat.v1.train.export_meta_graph()
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.extend(["function", "dependency"])
    options.min_graph_nodes, options.function_optimization = -1, options.AGGRESSIVE
    return tf_optimizer.OptimizeGraph(config, meta), [f"fetch_{index}:0" for index in range(len(fetches))]


def _repair(tf, meta, fetches):
    """Removes from an old MetaGraph what today's TensorFlow refuses."""
    kept = [name.split(":")[0] for name in [*fetches, meta.saver_def.restore_op_name, meta.saver_def.save_tensor_name]]
    meta.graph_def.CopyFrom(tf.compat.v1.graph_util.extract_sub_graph(meta.graph_def, kept))
    meta.ClearField("collection_def")
    meta.ClearField("meta_info_def")
    for node in meta.graph_def.node:
        node.attr.pop("_output_shapes", None)
