"""Lists, optionals, tensor arrays and stacks. Handles cannot be compared, so each record is a small program."""

import numpy as np
from harness import Call, Record, floats, ints, strings

ROWS, ROW, TEXT = floats(3, 2), floats(2), strings([b"a", b"b"])
RECORDS, TESTED_ELSEWHERE = [], {}


def program(name, *others, calls, bad=(), **options):
    """Adds a record of the decorated program under one op's name. It checks the `others` too."""

    def add(function):
        RECORDS.append(Record(name, calls, list(bad), run=function, **options))
        TESTED_ELSEWHERE.update(dict.fromkeys(others, "ops/records_lists.py"))
        return function

    return add


def listed(tf, rows, shape=-1):
    return tf.raw_ops.TensorListFromTensor(tensor=rows, element_shape=shape)


def stacked(tf, handle, dtype="float32", shape=-1, **attrs):
    return tf.raw_ops.TensorListStack(input_handle=handle, element_shape=shape, element_dtype=dtype, **attrs)


@program(
    "TensorListFromTensor",
    "TensorListStack",
    "TensorListLength",
    "TensorListElementShape",
    calls=[
        Call(ROWS, [2]),
        Call(ROWS, -1, num_elements=3),
        Call(TEXT, -1),
        Call(floats(2, 1, 3), [-1, 3]),
        Call(floats(0, 2), [2]),
    ],
    bad=[Call(ROWS, [3]), Call(floats(), -1), Call(ROWS, [2], num_elements=2), Call(ROWS, [-2])],
)
def round_trip(tf, rows, shape, **attrs):
    handle = listed(tf, rows, shape)
    described = tf.raw_ops.TensorListElementShape(input_handle=handle, shape_type="int64")
    return stacked(tf, handle, rows.dtype, **attrs), tf.raw_ops.TensorListLength(input_handle=handle), described


@program(
    "TensorListSetItem",
    "TensorListReserve",
    calls=[
        Call(ROW, np.array(1, np.int32), [2]),
        Call(ROW, 0, -1),
        Call(TEXT, 2, [-1]),
        Call(ROW, 4, [2], resize_if_index_out_of_bounds=True),
    ],
    bad=[Call(ROW, 3, [2]), Call(ROW, -1, [2]), Call(ROW, 0, [3])],
)
def set_item(tf, item, index, shape, **attrs):
    handle = tf.raw_ops.TensorListReserve(element_shape=shape, num_elements=3, element_dtype=item.dtype)
    return stacked(tf, tf.raw_ops.TensorListSetItem(input_handle=handle, index=index, item=item, **attrs), item.dtype)


@program(
    "TensorListGetItem",
    calls=[Call(ROWS, ROW, np.array(2, np.int32)), Call(ROWS, ROW, 0)],
    bad=[Call(ROWS, ROW, 3), Call(ROWS, ints(2), 0)],
)
def get_item(tf, rows, item, index):
    old = listed(tf, rows)
    new = tf.raw_ops.TensorListSetItem(input_handle=old, index=0, item=item)
    return [
        tf.raw_ops.TensorListGetItem(input_handle=h, index=index, element_shape=-1, element_dtype="float32")
        for h in (old, new)
    ]


@program(
    "TensorListPushBack",
    "EmptyTensorList",
    "TensorListPopBack",
    calls=[Call([[1.0], [2.0, 3.0]], -1), Call([ROW, ROW], 2)],
    bad=[Call([ROW, ROW], 1), Call([], -1)],
)
def push_and_pop(tf, items, limit):
    handle = tf.raw_ops.EmptyTensorList(element_shape=-1, max_num_elements=limit, element_dtype="float32")
    for item in items:
        handle = tf.raw_ops.TensorListPushBack(input_handle=handle, tensor=item)
    handle, last = tf.raw_ops.TensorListPopBack(input_handle=handle, element_shape=-1, element_dtype="float32")
    return stacked(tf, handle), last


@program("TensorListResize", calls=[Call(ROWS, [1, 4]), Call(ROWS, [5]), Call(ROWS, [2])], bad=[Call(ROWS, [-1])])
def resize(tf, rows, sizes):
    handle = listed(tf, rows, [2])
    for size in sizes:
        handle = tf.raw_ops.TensorListResize(input_handle=handle, size=size)
    return stacked(tf, handle)


@program(
    "TensorListGather", calls=[Call(ROWS, [2, 0, 2]), Call(ROWS, ints(0))], bad=[Call(ROWS, [3]), Call(ROWS, [-1])]
)
def gather(tf, rows, indices):
    return tf.raw_ops.TensorListGather(
        input_handle=listed(tf, rows), indices=indices, element_shape=[2], element_dtype="float32"
    )


@program(
    "TensorListScatterV2",
    "TensorListScatter",
    "TensorListScatterIntoExistingList",
    calls=[Call(ROWS, floats(5, 2), [4, 0, 2], 6), Call(ROWS, floats(1, 2), [1, 2, 0], -1)],
    bad=[Call(ROWS, ROWS, [0, 1], -1), Call(ROWS, ROWS, [0, 1, -1], -1)],
)
def scatter(tf, rows, others, indices, count):
    handles = [
        tf.raw_ops.TensorListScatterV2(tensor=rows, indices=indices, element_shape=[2], num_elements=count),
        tf.raw_ops.TensorListScatter(tensor=rows, indices=indices, element_shape=[2]),
        tf.raw_ops.TensorListScatterIntoExistingList(input_handle=listed(tf, others), tensor=rows, indices=indices),
    ]
    return [stacked(tf, handle) for handle in handles]


@program(
    "TensorListSplit",
    "TensorListConcat",
    "TensorListConcatV2",
    calls=[Call(ROWS, [1, 0, 2]), Call(floats(0, 2), np.zeros(0, np.int64))],
    bad=[Call(ROWS, [1, 1])],
)
def split_and_concat(tf, rows, lengths):
    handle = tf.raw_ops.TensorListSplit(tensor=rows, element_shape=[-1, 2], lengths=lengths)
    longer = tf.raw_ops.TensorListResize(input_handle=handle, size=4)
    return (
        tf.raw_ops.TensorListConcat(input_handle=handle, element_dtype="float32", element_shape=[None, 2]),
        tf.raw_ops.TensorListConcatV2(
            input_handle=longer, element_shape=[-1, 2], leading_dims=[1, 0, 2, 3], element_dtype="float32"
        ),
    )


@program(
    "TensorListConcatLists",
    "TensorListPushBackBatch",
    calls=[Call(ROWS, floats(2, 2))],
    bad=[Call(ROWS, floats(3, 2))],
    gradient=False,
)
def batches(tf, rows, more):
    pair = tf.stack([listed(tf, rows, [2]), listed(tf, rows[:1], [2])])
    pushed = tf.raw_ops.TensorListPushBackBatch(input_handles=pair, tensor=more)
    return [
        stacked(tf, handle)
        for handle in tf.unstack(
            tf.raw_ops.TensorListConcatLists(input_a=pushed, input_b=pair, element_dtype="float32"), 2
        )
    ]


@program("list_arithmetic", calls=[Call(ROWS, ROW, [2]), Call(ROWS, ROW, -1)])
def add_lists(tf, rows, item, shape):
    dense = listed(tf, rows, shape)
    sparse = tf.raw_ops.TensorListReserve(element_shape=shape, num_elements=3, element_dtype="float32")
    sparse = tf.raw_ops.TensorListSetItem(input_handle=sparse, index=1, item=item)
    zeros = tf.raw_ops.ZerosLike(x=dense)
    return stacked(tf, tf.raw_ops.AddN(inputs=[sparse, dense, zeros, dense])), stacked(tf, zeros)


@program(
    "OptionalFromValue",
    "OptionalGetValue",
    "OptionalHasValue",
    "OptionalNone",
    calls=[Call([ROWS, ROW], [[None, 2], None])],
    bad=[Call([ROWS], [[2]])],
)
def optional(tf, values, shapes):
    full = tf.raw_ops.OptionalFromValue(components=values)
    got = tf.raw_ops.OptionalGetValue(optional=full, output_types=[x.dtype for x in values], output_shapes=shapes)
    return got, [tf.raw_ops.OptionalHasValue(optional=handle) for handle in (full, tf.raw_ops.OptionalNone())]


def in_a_graph(function):
    """TensorFlow keeps tensor arrays and stacks for the length of one call."""

    def run(tf, *args, **kwargs):
        if tf.__name__ == "rillet":
            return function(tf, *args, **kwargs)
        return tf.function(lambda: function(tf, *args, **kwargs), autograph=False)()

    return run


def array_ops(*verbs):
    return [f"TensorArray{verb}V{version}" for verb in verbs for version in (3, 2)]


class Array:
    """Calls the ops of one version. TensorFlow no longer runs version 2, so there it is version 3 again."""

    def __init__(self, tf, version, size, **attrs):
        self.tf, self.version = tf, version if tf.__name__ == "rillet" else 3
        made = self.op("")(size=size, dtype="float32", **attrs)
        self.handle, self.flow = made if self.version == 3 else (made, tf.constant(0.0))

    def op(self, verb):
        return getattr(self.tf.raw_ops, f"TensorArray{verb}V{self.version}")

    def ask(self, verb, **arguments):
        return self.op(verb)(handle=self.handle, flow_in=self.flow, **arguments)

    def change(self, verb, **arguments):
        self.flow = self.ask(verb, **arguments)


@program(
    *array_ops("", "Write", "Read", "Size", "Close"),
    calls=[
        Call(ROW, 3, [0, 1], [1, 0]),
        Call(ROW, 2, [4], [4, 4, 3], dynamic_size=True, clear_after_read=False, element_shape=[2]),
        Call(ROW, 3, [0], [1], identical_element_shapes=True),
    ],
    bad=[
        Call(ROW, 3, [0, 0], [0]),
        Call(ROW, 3, [2], [2]),
        Call(ROW, 3, [0], [0, 0]),
        Call(ROW, 3, [0], [1]),
        Call(ROW, 2, [0], [0], element_shape=[3]),
    ],
    gradient=False,
)
@in_a_graph
def write_and_read(tf, value, version, writes, reads, **attrs):
    array = Array(tf, version, 2, **attrs)
    for index in writes:
        array.change("Write", index=index, value=value * float(index + 1))
    results = [array.ask("Size"), *(array.ask("Read", index=index, dtype="float32") for index in reads)]
    array.op("Close")(handle=array.handle)
    return results


@program(
    *array_ops("Scatter", "Gather", "Split", "Concat"),
    calls=[Call(ROWS, 3, [2, 0, 1]), Call(ROWS, 2, [0, 1, 2])],
    bad=[Call(ROWS, 3, [0, 1]), Call(ROWS, 3, [1, 2, 3])],
    gradient=False,
)
@in_a_graph
def whole_arrays(tf, rows, version, numbers):
    scattered, split = Array(tf, version, 3), Array(tf, version, 3)
    scattered.change("Scatter", indices=numbers, value=rows)
    split.change("Split", value=rows, lengths=numbers)
    return scattered.ask("Gather", indices=[1, 2], dtype="float32"), split.ask("Concat", dtype="float32")


@program(
    *array_ops("Grad"),
    "TensorArrayGradWithShape",
    calls=[Call(ROWS, ROW, 3), Call(ROWS, ROW, 2), Call(ROWS, floats(4, 2), 3, [4])],
    gradient=False,
)
@in_a_graph
def gradient_arrays(tf, rows, value, version, prefix=None):
    array = Array(tf, version, 3)
    array.change("Scatter", indices=[0, 1, 2], value=rows)
    forward = array.handle
    for _ in range(2):
        if prefix:
            found = tf.raw_ops.TensorArrayGradWithShape(
                handle=forward, flow_in=array.flow, shape_to_prepend=prefix, source="gradients"
            )
        else:
            found = array.op("Grad")(handle=forward, flow_in=array.flow, source="gradients")
        array.handle = found[0] if array.version == 3 else found
        array.change("Write", index=1, value=value)
    return array.ask("Gather", indices=[0, 1], dtype="float32")


@program(
    "StackV2",
    "StackPushV2",
    "StackPopV2",
    "StackCloseV2",
    calls=[Call([ROWS, ROW], -1, 2), Call([ROW], 1, 1)],
    bad=[Call([ROW, ROW], 1, 1), Call([ROW], -1, 2), Call([TEXT], -1, 1)],
    gradient=False,
)
@in_a_graph
def stacks(tf, values, limit, pops):
    handle = tf.raw_ops.StackV2(max_size=limit, elem_type="float32")
    results = [tf.raw_ops.StackPushV2(handle=handle, elem=value) for value in values]
    with tf.control_dependencies(results):
        for _ in range(pops):
            with tf.control_dependencies(results[-1:]):
                results.append(tf.raw_ops.StackPopV2(handle=handle, elem_type="float32"))
    with tf.control_dependencies(results):
        tf.raw_ops.StackCloseV2(handle=handle)
    return results
