"""Nested structures and type specs."""

from collections import OrderedDict, defaultdict, namedtuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rillet as tf

Pair = namedtuple("Pair", "left right")


def containers(items):
    mappings = st.dictionaries(st.sampled_from("abc"), items)
    lists = st.lists(items, max_size=3)
    others = (
        mappings.map(OrderedDict),
        mappings.map(lambda given: defaultdict(list, given)),
        st.builds(Pair, items, items),
    )
    return st.one_of(lists, lists.map(tuple), mappings, *others)


STRUCTURES = st.recursive(st.sampled_from([0, "text", None, b"", frozenset([1])]), containers, max_leaves=6)


def outcome(function, *args, **kwargs):
    try:
        return repr(function(*args, **kwargs))
    except (TypeError, ValueError):
        return "refused"


@given(first=STRUCTURES, second=STRUCTURES, check_types=st.booleans())
def test_agrees_with_tensorflow(first, second, check_types, tensorflow):
    def outcomes(nest):
        return [
            nest.is_nested(first),
            nest.flatten(first),
            outcome(nest.map_structure, str, first),
            outcome(nest.pack_sequence_as, first, nest.flatten(second)),
            outcome(nest.assert_same_structure, first, second, check_types),
        ]

    assert outcomes(tf.nest) == outcomes(tensorflow.nest)


@pytest.mark.parametrize(
    ("first", "second", "error"),
    [([1], (1,), TypeError), ([1], [1, 2], ValueError), ({"a": 1}, {"b": 1}, ValueError), ([1], 1, ValueError)],
)
def test_mismatches(first, second, error):
    with pytest.raises(error):
        tf.nest.map_structure(max, first, second)


def test_composites_expand_on_request():
    slices = tf.IndexedSlices(tf.ones([1, 2]), tf.constant([3]), tf.constant([4, 2]))
    assert tf.nest.flatten([slices]) == [slices]
    [doubled] = tf.nest.map_structure(lambda x: 2 * x, [slices], expand_composites=True)
    assert (doubled.indices, doubled.shape) == (6, [8, 4])
    specs = tf.nest.flatten(tf.type_spec_from_value(slices), expand_composites=True)
    assert specs == [tf.TensorSpec([1, 2]), tf.TensorSpec([1], tf.int32), tf.TensorSpec([2], tf.int32)]


SPECS = st.tuples(
    st.none() | st.lists(st.sampled_from([None, 1, 2]), max_size=2), st.sampled_from(["float32", "int32"])
)


@given(first=SPECS, second=SPECS)
def test_tensor_specs(first, second, tensorflow):
    def relations(tf):
        a, b = tf.TensorSpec(*first), tf.TensorSpec(*second)
        return repr([a == b, a.is_compatible_with(b), a.is_subtype_of(b), a.most_specific_common_supertype([b])])

    assert relations(tf) == relations(tensorflow)
