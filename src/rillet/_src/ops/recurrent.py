"""Fused LSTM and GRU cells, and whole LSTM layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rillet._src.core import dtypes
from rillet._src.core.errors import invalid
from rillet._src.core.op import Op, composite, kernel
from rillet._src.core.specs import Array, Shape, Spec, merge_shapes
from rillet._src.core.tensor import Tensor
from rillet._src.ops import arithmetic, creation, joining, products, reductions, shaping, transcendental

_STATES = "i: T, cs: T, f: T, o: T, ci: T, co: T, h: T"
_PEEPHOLE_GRADS = "wci_grad: T, wcf_grad: T, wco_grad: T"
_OPTIONS: dict[str, Any] = {"T": dtypes.FLOATS, "widen": True}
# Where the input, candidate, forget and output gates lie in the weights.
_OLD_ORDER, _NEW_ORDER = [0, 1, 2, 3], [0, 2, 1, 3]


class _Functions(NamedTuple):
    """What a step needs besides operators, so that one definition serves tensors and NumPy arrays."""

    sigmoid: Callable[..., Any]
    tanh: Callable[..., Any]
    clip: Callable[..., Any]


def _step(
    functions: _Functions, gates: Sequence[Any], cs_prev: Any, peepholes: Any, forget_bias: float, cell_clip: float
) -> tuple[Any, ...]:
    """The states that the ops output, from the input, candidate, forget and output gates before activation."""
    i, ci, f, o = gates
    if peepholes:
        i, f = i + cs_prev * peepholes[0], f + cs_prev * peepholes[1]
    i, ci, f = functions.sigmoid(i), functions.tanh(ci), functions.sigmoid(f + forget_bias)
    cs = i * ci + f * cs_prev
    if cell_clip > 0:
        cs = functions.clip(cs, -cell_clip, cell_clip)
    o, co = functions.sigmoid(o + cs * peepholes[2] if peepholes else o), functions.tanh(cs)
    return i, cs, f, o, ci, co, o * co


def _step_back(states: Sequence[Any], cs_prev: Any, peepholes: Any, cs_grad: Any, h_grad: Any) -> tuple[Any, list[Any]]:
    """The gradients of the previous cell state and of the gates. The ops that use it are not told of any clipping."""
    i, _, f, o, ci, co = states
    o_grad = o * (1 - o) * h_grad * co
    cs_grad = cs_grad + (1 - co * co) * h_grad * o
    if peepholes:
        cs_grad = cs_grad + o_grad * peepholes[2]
    i_grad, f_grad = i * (1 - i) * cs_grad * ci, f * (1 - f) * cs_grad * cs_prev
    cs_prev_grad = cs_grad * f
    if peepholes:
        cs_prev_grad = cs_prev_grad + i_grad * peepholes[0] + f_grad * peepholes[1]
    return cs_prev_grad, [i_grad, (1 - ci * ci) * cs_grad * i, f_grad, o_grad]


def _expect(**pairs: tuple[Spec, Shape]) -> None:
    for name, (spec, shape) in pairs.items():
        merge_shapes(spec.with_rank(len(shape), f"`{name}`"), shape, f"the shape of `{name}` and the one expected")


def _state_shape(rank: int, x: Spec, cs_prev: Spec, h_prev: Spec, w: Spec, *others: Spec) -> Shape:
    """Checks an LSTM's inputs: those named, the three peepholes, the bias, and any states or their gradients."""
    *leading, features = x.with_rank(rank, "`x`")
    cells = cs_prev.with_rank(2, "`cs_prev`")[1]
    state = (leading[-1], cells)
    _expect(cs_prev=(cs_prev, state), h_prev=(h_prev, state), w=(w, (features + cells, 4 * cells)))
    _expect(wci=(others[0], [cells]), wcf=(others[1], [cells]), wco=(others[2], [cells]), b=(others[3], [4 * cells]))
    for other in others[4:]:
        _expect(state=(other, (*leading, cells)))
    return (*leading, cells)


@composite("LSTMBlockCell", f"T, T, T, T, T, T, T, T -> {_STATES}", **_OPTIONS)
def lstm_block_cell(
    x: Tensor, cs_prev: Tensor, h_prev: Tensor, w: Tensor, wci: Tensor, wcf: Tensor, wco: Tensor, b: Tensor, *,
    forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False,
) -> tuple[Tensor, ...]:  # fmt: skip
    _state_shape(2, *[tensor.spec for tensor in (x, cs_prev, h_prev, w, wci, wcf, wco, b)])
    gates = joining.split(products.matmul(joining.concat([x, h_prev], 1), w) + b, 4, 1)
    functions = _Functions(transcendental.sigmoid, transcendental.tanh, arithmetic.clip_by_value)
    return _step(functions, gates, cs_prev, use_peephole and (wci, wcf, wco), forget_bias, cell_clip)


@composite("LSTMBlockCellGrad", f"{', '.join('T' * 16)} -> cs_prev_grad: T, dicfo: T, {_PEEPHOLE_GRADS}", **_OPTIONS)
def lstm_block_cell_grad(
    x: Tensor, cs_prev: Tensor, h_prev: Tensor, w: Tensor, wci: Tensor, wcf: Tensor, wco: Tensor, b: Tensor,
    i: Tensor, cs: Tensor, f: Tensor, o: Tensor, ci: Tensor, co: Tensor, cs_grad: Tensor, h_grad: Tensor, *,
    use_peephole: bool,
) -> tuple[Tensor, ...]:  # fmt: skip
    states = i, cs, f, o, ci, co
    _state_shape(2, *[tensor.spec for tensor in (x, cs_prev, h_prev, w, wci, wcf, wco, b, *states, cs_grad, h_grad)])
    cs_prev_grad, gates = _step_back(states, cs_prev, use_peephole and (wci, wcf, wco), cs_grad, h_grad)
    peephole_grads = [
        reductions.reduce_sum(gate * seen, 0) if use_peephole else creation.zeros_like(wci)
        for gate, seen in [(gates[0], cs_prev), (gates[2], cs_prev), (gates[3], cs)]
    ]
    return cs_prev_grad, joining.concat(gates, 1), *peephole_grads


_NUMPY = _Functions(lambda x: 1 / (1 + np.exp(-x)), np.tanh, np.clip)


def _steps(seq_len_max: Array, x: Array) -> int:
    if not 0 <= seq_len_max <= len(x):
        raise invalid(f"`seq_len_max` must be from 0 to the {len(x)} steps of `x`, but is {seq_len_max}.")
    return int(seq_len_max)


def _flat(array: Array) -> Array:
    """Time and batch as one axis, for one large matrix product."""
    return array.reshape(array.shape[0] * array.shape[1], array.shape[2])


def _layer(
    order: list[int], seq_len_max: Array, x: Array, cs: Array, h: Array, w: Array, b: Array, *step_options: Any
) -> Array:
    steps, (batch, cells), features = _steps(seq_len_max, x), h.shape, x.shape[2]
    from_input = (_flat(x[:steps]) @ w[:features] + b).reshape(steps, batch, 4 * cells)
    states = np.zeros((7, len(x), batch, cells), x.dtype)
    for time in range(steps):
        gates = (from_input[time] + h @ w[features:]).reshape(batch, 4, cells)
        states[:, time] = _step(_NUMPY, [gates[:, gate] for gate in order], cs, *step_options)
        cs, h = states[1, time], states[6, time]
    return states


def _layer_shape(seq_len_max: Spec, *inputs: Spec, **attrs: Any) -> list[Shape]:
    seq_len_max.with_rank(0, "`seq_len_max`")
    return [_state_shape(3, *inputs)] * 7


_LAYER = f"int64, T, T, T, T, T, T, T, T -> {_STATES}"


@kernel("BlockLSTM", _LAYER, shape=_layer_shape, **_OPTIONS)
def block_lstm(
    seq_len_max: Array, x: Array, cs_prev: Array, h_prev: Array, w: Array, wci: Array, wcf: Array, wco: Array, b: Array,
    *, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False,
) -> Array:  # fmt: skip
    peepholes = use_peephole and (wci, wcf, wco)
    return _layer(_OLD_ORDER, seq_len_max, x, cs_prev, h_prev, w, b, peepholes, forget_bias, cell_clip)


@kernel("BlockLSTMV2", _LAYER, shape=_layer_shape, **_OPTIONS)
def block_lstm_v2(
    seq_len_max: Array, x: Array, cs_prev: Array, h_prev: Array, w: Array, wci: Array, wcf: Array, wco: Array, b: Array,
    *, cell_clip: float = 0.0, use_peephole: bool = False,
) -> Array:  # fmt: skip
    return _layer(_NEW_ORDER, seq_len_max, x, cs_prev, h_prev, w, b, use_peephole and (wci, wcf, wco), 0.0, cell_clip)


def _layer_grad_shape(seq_len_max: Spec, *inputs: Spec, **attrs: Any) -> Sequence[Spec]:
    _layer_shape(seq_len_max, *inputs)
    return inputs[:8]


def _declare_backward(name: str, forward: Op, order: list[int]) -> Op:
    outputs = f"x_grad: T, cs_prev_grad: T, h_prev_grad: T, w_grad: T, {_PEEPHOLE_GRADS}, b_grad: T"

    @kernel(name, f"int64, {', '.join('T' * 17)} -> {outputs}", shape=_layer_grad_shape, **_OPTIONS)
    def backward(
        seq_len_max: Array, x: Array, cs_prev: Array, h_prev: Array, w: Array, wci: Array, wcf: Array, wco: Array,
        b: Array, i: Array, cs: Array, f: Array, o: Array, ci: Array, co: Array, h: Array, cs_grad: Array,
        h_grad: Array, *, use_peephole: bool,
    ) -> tuple[Array, ...]:  # fmt: skip
        steps, features, peepholes = _steps(seq_len_max, x), x.shape[2], use_peephole and (wci, wcf, wco)
        cs_before, h_before = (
            np.concatenate([first[None], rest])[:steps] for first, rest in [(cs_prev, cs), (h_prev, h)]
        )
        gates = np.empty((steps, len(h_prev), len(b)), x.dtype)
        cs_carry, h_carry = np.zeros_like(cs_prev), np.zeros_like(h_prev)
        for time in reversed(range(steps)):
            states = [state[time] for state in (i, cs, f, o, ci, co)]
            grads = cs_grad[time] + cs_carry, h_grad[time] + h_carry
            cs_carry, parts = _step_back(states, cs_before[time], peepholes, *grads)
            gates[time] = np.concatenate([parts[gate] for gate in order], 1)  # Each order is its own inverse.
            h_carry = gates[time] @ w[features:].T
        x_grad = np.zeros_like(x)
        x_grad[:steps] = gates @ w[:features].T
        w_grad = _flat(np.concatenate([x[:steps], h_before], 2)).T @ _flat(gates)
        by_gate = np.split(gates, 4, 2)
        peephole_grads = [
            (by_gate[order[gate]] * seen).sum((0, 1)) if use_peephole else np.zeros_like(wci)
            for gate, seen in [(0, cs_before), (2, cs_before), (3, cs[:steps])]
        ]
        return x_grad, cs_carry, h_carry, w_grad, *peephole_grads, gates.sum((0, 1))

    @forward.gradient
    def gradient(grad: list[Tensor], output: list[Tensor], *inputs: Tensor, use_peephole: bool, **attrs: Any) -> Any:
        """As in TensorFlow, gradients flow only from `cs` and `h`."""
        return None, *backward(*inputs, *output, grad[1], grad[6], use_peephole=use_peephole)

    return backward


block_lstm_grad = _declare_backward("BlockLSTMGrad", block_lstm, _OLD_ORDER)
block_lstm_grad_v2 = _declare_backward("BlockLSTMGradV2", block_lstm_v2, _NEW_ORDER)


def _check_gru(
    x: Tensor, h_prev: Tensor, w_ru: Tensor, w_c: Tensor, b_ru: Tensor, b_c: Tensor, *states: Tensor
) -> None:
    (batch, features), cells = x.spec.with_rank(2, "`x`"), h_prev.spec.with_rank(2, "`h_prev`")[1]
    _expect(w_ru=(w_ru.spec, (features + cells, 2 * cells)), w_c=(w_c.spec, (features + cells, cells)))
    _expect(b_ru=(b_ru.spec, [2 * cells]), b_c=(b_c.spec, [cells]))
    for state in h_prev, *states:
        _expect(state=(state.spec, (batch, cells)))


@composite("GRUBlockCell", "T, T, T, T, T, T -> r: T, u: T, c: T, h: T", **_OPTIONS)
def gru_block_cell(
    x: Tensor, h_prev: Tensor, w_ru: Tensor, w_c: Tensor, b_ru: Tensor, b_c: Tensor
) -> tuple[Tensor, ...]:
    _check_gru(x, h_prev, w_ru, w_c, b_ru, b_c)
    r, u = joining.split(transcendental.sigmoid(products.matmul(joining.concat([x, h_prev], 1), w_ru) + b_ru), 2, 1)
    c = transcendental.tanh(products.matmul(joining.concat([x, h_prev * r], 1), w_c) + b_c)
    return r, u, c, u * (h_prev - c) + c


@composite(
    "GRUBlockCellGrad", f"{', '.join('T' * 10)} -> d_x: T, d_h_prev: T, d_c_bar: T, d_r_bar_u_bar: T", **_OPTIONS
)
def gru_block_cell_grad(
    x: Tensor, h_prev: Tensor, w_ru: Tensor, w_c: Tensor, b_ru: Tensor, b_c: Tensor,
    r: Tensor, u: Tensor, c: Tensor, d_h: Tensor,
) -> tuple[Tensor, ...]:  # fmt: skip
    _check_gru(x, h_prev, w_ru, w_c, b_ru, b_c, r, u, c, d_h)
    features = shaping.sizes(x)[1]

    def back_through(gates: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        joined = products.matmul(gates, weights, transpose_b=True)
        return joined[:, :features], joined[:, features:]

    d_c = d_h * (1 - u) * (1 - c * c)
    d_x_by_c, d_reset_h = back_through(d_c, w_c)
    d_ru = joining.concat([d_reset_h * h_prev * r * (1 - r), d_h * (h_prev - c) * u * (1 - u)], 1)
    d_x_by_ru, d_h_by_ru = back_through(d_ru, w_ru)
    return d_x_by_ru + d_x_by_c, d_h_by_ru + d_reset_h * r + d_h * u, d_c, d_ru
