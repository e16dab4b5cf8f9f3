import numpy as np
from harness import Call, Record, extremes, floats, ints, strings


def new_handle(tf, like, shared_name="cd2c89b7-88b7-44c8-ad83-06c2a9158347"):
    with tf.init_scope():
        return tf.raw_ops.VarHandleOp(dtype=like.dtype, shape=None, shared_name=shared_name)


def on_variable(name, handle_name="resource", inputs=(), takes_dtype=None):
    """Runs an op on a variable with the first argument as its value. Gives the op's outputs, then the new value."""

    def run(tf, start, *args, **attrs):
        handle = new_handle(tf, start)
        tf.raw_ops.AssignVariableOp(resource=handle, value=start)
        attrs |= {handle_name: handle, **dict(zip(inputs, args))} | ({takes_dtype: start.dtype} if takes_dtype else {})
        return getattr(tf.raw_ops, name)(**attrs), tf.raw_ops.ReadVariableOp(resource=handle, dtype=start.dtype)

    return run


def record(name, calls, bad=(), **options):
    return Record(name, calls, list(bad), gradient=False, run=on_variable(name, **options))


def life(tf, value):
    handle = new_handle(tf, value, f"life_of_{value.dtype.name}")
    tf.raw_ops.DestroyResourceOp(resource=handle)
    states = [tf.raw_ops.VarIsInitializedOp(resource=handle)]
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    states.append(tf.raw_ops.VarIsInitializedOp(resource=handle))
    tf.raw_ops.DestroyResourceOp(resource=handle)
    return [*states, tf.raw_ops.VarIsInitializedOp(resource=handle)]


ANY = [floats(2, 3), floats(), floats(0, 2), extremes(), extremes("int64"), strings([b"a", b""])]
ROWS = [
    Call(floats(4, 3), np.array([3, 0]), floats(2, 3, seed=1)),
    Call(floats(4, 2, dtype="float64"), np.array([[1], [2]], "int32"), floats(2, 1, 2, dtype="float64")),
    Call(floats(4, 3), np.array([1, 2], "int32"), floats()),
    Call(floats(4, 3), ints(0), floats(0, 3)),
    Call(ints(3, 2, low=-9), np.array([2, 0]), np.array([[2, -3], [-2, 4]], "int32")),
]
REPEATED = [Call(floats(3, 2), np.array([1, 1, 1]), floats(3, 2, seed=1))]
BAD_ROWS = [Call(floats(2, 3), np.array([i]), floats(1, 3)) for i in (2, -1)] + [
    Call(floats(2, 3), ints(1, high=1), floats(1, 2))
]
POINTS = [
    Call(floats(4, 3), np.array([[3, 0], [1, 2]]), floats(2, seed=1)),
    Call(ints(4, 3), np.array([[2]], "int32"), ints(1, 3, seed=1)),
]
SCATTER = {"inputs": ("indices", "updates")}

RECORDS = [
    record("ReadVariableOp", [Call(x) for x in ANY], takes_dtype="dtype"),
    record("DisableCopyOnRead", [Call(floats(2))]),
    record("VariableShape", [Call(floats(2, 0)), Call(floats(), out_type="int64")], handle_name="input"),
    record(
        "AssignVariableOp",
        [Call(floats(1), x) for x in ANY[:4]] + [Call(floats(2), floats(2, seed=1), validate_shape=True)],
        [Call(floats(2), floats(3), validate_shape=True), Call(floats(2), ints(2))],
        inputs=["value"],
    ),
    *(
        record(
            name,
            [Call(x, x[..., ::-1] if x.ndim else x) for x in ANY[:5]],
            [Call(floats(2), floats(1))],
            inputs=["value"],
        )
        for name in ("AssignAddVariableOp", "AssignSubVariableOp")
    ),
    record(
        "ResourceGather",
        [
            Call(floats(4, 3), ints(2, 2, high=4)),
            Call(ints(3), ints(high=3)),
            Call(floats(2, 3), ints(2, 4, high=3), batch_dims=1),
        ],
        [Call(floats(2), np.array([2]))],
        inputs=["indices"],
        takes_dtype="dtype",
    ),
    record("ResourceGatherNd", [Call(floats(4, 3), ints(5, 2, high=3))], inputs=["indices"], takes_dtype="dtype"),
    record("ResourceCountUpTo", [Call(ints(high=3), limit=3)], [Call(ints(low=3), limit=3)], takes_dtype="T"),
    record(
        "ResourceScatterUpdate", [*ROWS, Call(strings(["a", "b"]), np.array([1]), strings(["c"]))], BAD_ROWS, **SCATTER
    ),
    *(
        record(f"ResourceScatter{kind}", ROWS + REPEATED, BAD_ROWS, **SCATTER)
        for kind in ("Add", "Sub", "Mul", "Div", "Min", "Max")
    ),
    *(
        record(
            f"ResourceScatterNd{kind}",
            POINTS,
            [Call(floats(2), np.array([[2]]), floats(1))],
            handle_name="ref",
            **SCATTER,
        )
        for kind in ("Update", "Add", "Sub", "Min", "Max")
    ),
    record(
        "ResourceStridedSliceAssign",
        [
            Call(floats(4, 3), [1, 0], [0, 0], [2, -1], floats(2, 3, seed=1), begin_mask=2, end_mask=3),
            Call(ints(4, 3), [2], [3], [1], ints(3, seed=1), shrink_axis_mask=1),
        ],
        [Call(floats(4), [0], [2], [1], floats(3))],
        handle_name="ref",
        inputs=("begin", "end", "strides", "value"),
    ),
    Record("VarHandleOp", [Call(floats(2))], gradient=False, run=life),
    Record("VarIsInitializedOp", [Call(ints())], run=life),
    Record("DestroyResourceOp", [Call(strings("a"))], run=life),
]
