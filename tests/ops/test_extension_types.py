"""Users' own composite tensors."""

import pickle
from collections.abc import Mapping
from typing import Optional, Union

import pytest

import rillet


def weighted_type(tf, name):
    class Weighted(tf.experimental.ExtensionType):
        __name__ = name
        values: tf.Tensor
        weights: Mapping[str, Union[tf.Tensor, tf.RaggedTensor]]  # noqa: UP007 (TensorFlow refuses `|`.)
        unit: Optional[str] = None  # noqa: UP045

        def __validate__(self):
            if self.unit == "":
                raise ValueError("The unit is empty.")

        class Spec:
            shape = property(lambda self: self.values.shape)

    return Weighted


class Interval(rillet.experimental.ExtensionType):
    ends: tuple[rillet.Tensor, rillet.Tensor]
    inner: "Interval | None"

    def __init__(self, middle, inner=None):
        self.ends, self.inner = [middle - 1, middle + 1], inner


Weighted = weighted_type(rillet, "test.Weighted")


def test_fields_are_converted_checked_and_fixed():
    value = Interval(2.0, Interval(5))
    assert [end.numpy() for end in rillet.nest.flatten(value, expand_composites=True)] == [1, 3, 4, 6]
    assert pickle.loads(pickle.dumps(value)) == value != Interval(3.0, Interval(5))
    assert (value == Interval(2.0)) is False
    with pytest.raises(AttributeError, match="only the constructor"):
        value.inner = None
    with pytest.raises(TypeError, match="`unit`"):
        Weighted(1, {}, 3)
    with pytest.raises(TypeError, match="`weights`"):
        Weighted(1)
    with pytest.raises(ValueError, match="empty"):
        Weighted(1, {}, "")
    with pytest.raises(TypeError, match="`items`"):
        type("Listed", (rillet.experimental.ExtensionType,), {"__annotations__": {"items": list}})


def test_a_trace_is_specialised_to_the_plain_fields():
    @rillet.function(reduce_retracing=True)
    def doubled(x):
        for _ in rillet.range(2):
            x = Weighted(x.values * 2, x.weights, x.unit)
        return x

    for size in 1, 2, 3:
        weights = {"dense": [1.0] * size, "ragged": rillet.ragged.constant([[1], []])}
        assert doubled(Weighted([1] * size, weights)) == Weighted([4] * size, weights)
    assert doubled.experimental_get_tracing_count() == 2
    assert doubled(Weighted([1], weights, "m")).unit == "m"


def test_values_of_unknown_sizes_compare_without_broadcasting():
    spec = Weighted.Spec(rillet.TensorSpec(None), {}, None)
    same = rillet.function(lambda a, b: a == b, input_signature=[spec, spec])
    others = [[1.0, 1.0], [1.0], [1.0, 1.0, 1.0], [[1.0], [1.0]], [1.0, 2.0]]
    assert [bool(same(Weighted([1.0, 1.0], {}), Weighted(x, {}))) for x in others] == [True] + [False] * 4
    assert spec.shape.rank is None


@pytest.mark.filterwarnings("ignore:The type")
@pytest.mark.parametrize("rillet_saves", [True, False])
def test_saved_models_pass_between_the_two(tensorflow, tmp_path, rillet_saves):
    writer, reader = (rillet, tensorflow) if rillet_saves else (tensorflow, rillet)
    known, unknown = (weighted_type(writer, f"test.{name}{rillet_saves}") for name in ("Known", "Unknown"))
    model = writer.Module()
    model.scaled = writer.function(lambda x: unknown(x.values * x.weights["w"], x.weights, "kg"))
    model.scaled(known([1.0, 2.0], {"w": 3.0}))
    writer.saved_model.save(model, str(tmp_path))
    given = weighted_type(reader, f"test.Known{rillet_saves}")([2.0, 4.0], {"w": 0.5})
    result = reader.saved_model.load(str(tmp_path)).scaled(given)
    assert (result.values.numpy().tolist(), result.unit, list(result.weights)) == ([1, 2], "kg", ["w"])
