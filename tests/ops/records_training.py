from functools import partial

import numpy as np
from harness import Call, Record, floats

from rillet._src.ops import catalog

NAMES = [name for name in catalog.everything() if name.removeprefix("Resource").startswith(("Apply", "SparseApply"))]
SCALARS = {"lr_power": -0.4, "l1": 0.6, "epsilon": 0.01, "beta1_power": 0.3}


def variable(tf, value):
    """Handles are made by ops, so that a trace can give each run its own values."""
    handle = tf.raw_ops.VarHandleOp(dtype=value.dtype, shape=None, shared_name="cd2c89b7-88b7-44c8-ad83-06c2a9158347")
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)
    return handle


def update(name, tf, state, **others):
    """Two steps of an op, and the variables after them."""
    handles = [variable(tf, value) for value in state]
    for _ in range(2):
        inputs = [arg.name for arg in catalog.find(name).signature.inputs]
        getattr(tf.raw_ops, name)(**dict(zip(inputs, handles)), **others)
    return [tf.raw_ops.ReadVariableOp(resource=handle, dtype=state[0].dtype) for handle in handles]


def call(name, shape, dtype="float32", indices=(2, 0, 2), **changes):
    state, others = [], {}
    for seed, arg in enumerate(catalog.find(name).signature.inputs):
        if arg.name in ("var", "linear", "m", "mg", "mom"):
            state.append(floats(*shape, dtype=dtype, low=-0.9, high=0.9, seed=seed))
        elif arg.dtype == "resource":  # Sums of squares, large enough for the centred one to stay positive.
            state.append(floats(*shape, dtype=dtype, low=1.0, seed=seed))
        elif arg.name in ("grad", "delta"):
            others[arg.name] = floats(*((len(indices), *shape[1:]) if "Sparse" in name else shape), dtype=dtype)
        elif arg.name == "indices":
            others[arg.name] = np.array(indices, "int32" if dtype == "float32" else "int64")
        elif arg.name == "global_step":
            others[arg.name] = np.array(3, "int64")
        else:
            others[arg.name] = np.array(SCALARS.get(arg.name, 0.1 * seed), dtype)
    return Call(state, **others | changes)


def record(name):
    signature = catalog.find(name).signature
    flipped = {key: not value for key, value in signature.defaults.items()}
    calls = [call(name, (3, 2)), call(name, (4,), "float64", **flipped)]
    gradient, rate = (
        next(a.name for a in signature.inputs if a.name in names) for names in ({"grad", "delta"}, {"lr", "alpha"})
    )
    bad = [call(name, (3, 2), **{gradient: floats(3, 1)}), call(name, (3, 2), **{rate: floats(2)})]
    if "Sparse" in name:
        calls.append(call(name, (3, 2), indices=()))
        bad.append(call(name, (2, 2)))
    else:
        calls.append(call(name, ()))
    return Record(name, calls, bad, gradient=False, run=partial(update, name))


RECORDS = [record(name) for name in NAMES if name.startswith("Resource")]

TESTED_ELSEWHERE = {name: "saving/test_meta_graphs.py" for name in NAMES if not name.startswith("Resource")}
