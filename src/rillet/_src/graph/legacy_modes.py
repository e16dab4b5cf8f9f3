"""The switches between the behaviour of TensorFlow 1 and that of TensorFlow 2."""

from __future__ import annotations

from rillet._src.core import settings
from rillet._src.graph import scopes


def disable_resource_variables() -> None:
    """Changes nothing: resource variables serve programs of both versions."""


def enable_resource_variables() -> None:
    """Changes nothing: all new variables are resource variables."""


def disable_control_flow_v2() -> None:
    """Makes `compat.v1.cond` unpack a list of one result in graphs too. They still hold `If` and `While` ops."""
    settings.control_flow_v2 = False


def enable_control_flow_v2() -> None:
    settings.control_flow_v2 = True


def control_flow_v2_enabled() -> bool:
    return settings.control_flow_v2


def disable_v2_tensorshape() -> None:
    """Makes the items of a shape `Dimension`s, which have a `value`."""
    settings.tensor_shape_v2 = False


def enable_v2_tensorshape() -> None:
    settings.tensor_shape_v2 = True


def disable_v2_behavior() -> None:
    """Makes the process build graphs, as TensorFlow 1 did."""
    scopes.disable_eager_execution()
    disable_control_flow_v2()
    disable_v2_tensorshape()


def enable_v2_behavior() -> None:
    scopes.enable_eager_execution()
    enable_control_flow_v2()
    enable_v2_tensorshape()
