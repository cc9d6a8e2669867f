"""logsumexp as an operator."""

from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._split import device_name
from ._arguments import as_axes, deliver, reduced_shape, result_dtype, sum_over, wide_dtype
from ._operator import Call, Operator, is_traced

forward = Operator(
    "logsumexp(Tensor x, int[]? axes, bool keepdims, ScalarType dtype, str? device=None) -> Tensor",
    lambda x, axes, keepdims, dtype, device=None: _core.logsumexp(
        x, axes, keepdims=keepdims, dtype=dtype, device=device
    ),
    lambda x, axes, keepdims, dtype, device=None: x.new_empty(
        reduced_shape(x.shape, axes, keepdims), dtype=dtype
    ),
)
backward = Operator(
    "logsumexp_backward(Tensor x, Tensor grad, int[]? axes) -> Tensor",
    _core.logsumexp_backward,
    lambda x, grad, axes: x.new_empty(x.shape),
    follows=True,
)


def _first_derivative(call: Call, grad: Tensor) -> dict[str, Tensor]:
    return {"x": backward(call.x, grad, call.axes)}


def _second_derivative(call: Call, outer: Tensor) -> dict[str, Tensor]:
    x = call.x.to(wide_dtype(call.x))
    grad = call.grad.reshape(reduced_shape(x.shape, call.axes, True))
    shares = backward(x, torch.ones_like(grad), call.axes)
    mean = sum_over(shares * outer, call.axes)
    return {"x": shares * grad * (outer - mean), "grad": mean.reshape(call.grad.shape)}


forward.differentiate(_first_derivative, saves=("x",))
backward.differentiate(_second_derivative, saves=("x", "grad"))


def logsumexp(
    x: Tensor, axis: Any, keepdims: bool, dtype: Any, out: Tensor | None, device: Any
) -> Any:
    if out is not None and not is_traced(x, out):
        return _core.logsumexp(x, axis, keepdims=keepdims, dtype=dtype, out=out, device=device)
    chosen = result_dtype("logsumexp", x, dtype, out)
    result = forward(x, as_axes(axis), keepdims, chosen, device_name("logsumexp", device))
    return deliver("logsumexp", result, out, device is not None)
