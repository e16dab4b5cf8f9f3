import numpy as np
from harness import Call, Record, floats, ints, strings


def batched(tf, x, scale):
    specs = tf.TensorSpec([None, 2]), tf.TensorSpec([])
    body = tf.function(lambda x, scale: x * scale, autograph=False).get_concrete_function(*specs)
    limits = {"num_batch_threads": 1, "max_batch_size": 8, "batch_timeout_micros": 1}
    return tf.raw_ops.BatchFunction(in_tensors=[x], captured_tensors=[scale], f=body, Tout=[x.dtype], **limits)


def device_index(tf, names):
    return tf.raw_ops.DeviceIndex(device_names=names)


TRUTHS = [np.array(0.5), np.array(0), np.array(True), ints(0, 2), np.zeros(1), strings(b""), strings(b"a")]
RECORDS = [
    Record("BatchFunction", [Call(floats(3, 2), floats())], gradient=False, run=batched),
    Record("DeviceIndex", [Call(["GPU", "CPU"]), Call(["GPU", "TPU"])], run=device_index),
    Record("FakeParam", [Call(dtype="float32", shape=[2, None]).gives(np.zeros((2, 0), "float32"))]),
    Record("ToBool", list(map(Call, TRUTHS)), gradient=False),
]
