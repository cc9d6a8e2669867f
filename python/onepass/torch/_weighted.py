"""logsumexp with `b`, `where` or `return_sign` as an operator."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._split import device_name
from . import _reductions
from ._arguments import (
    Axes,
    as_axes,
    as_tensor,
    deliver,
    reduced_shape,
    result_dtype,
    result_like,
    sum_over,
    wide_dtype,
)
from ._operator import Call, Operator


def _kernel(
    x: Tensor,
    b: Tensor,
    axes: Axes,
    keepdims: bool,
    dtype: torch.dtype,
    signed: bool,
    device: Any = None,
) -> Any:
    return _core.weighted_logsumexp(
        x, b, axes, keepdims=keepdims, dtype=dtype, signed=signed, device=device
    )


def _fake(
    x: Tensor,
    b: Tensor,
    axes: Axes,
    keepdims: bool,
    dtype: torch.dtype,
    signed: bool,
    device: Any = None,
) -> Tensor:
    shape = torch.broadcast_shapes(x.shape, b.shape)  # type: ignore[no-untyped-call]
    return result_like([x, b]).new_empty([2, *reduced_shape(shape, axes, keepdims)], dtype=dtype)


def _derivative(call: Call, grad: Tensor) -> dict[str, Tensor]:
    """From the inputs alone: the result may have been rounded to 16 bits."""
    wide = torch.promote_types(wide_dtype(call.x), call.b.dtype)
    x, b = torch.broadcast_tensors(call.x.to(grad.device, wide), call.b.to(grad.device, wide))  # type: ignore[no-untyped-call]
    absent = b == 0
    shift = _reductions.forward(x.detach().masked_fill(absent, -math.inf), call.axes, True, wide)
    shifted = x - shift.masked_fill(shift == -math.inf, 0)
    # A term that is left out may be infinite or NaN, which its b of 0 would not cancel.
    overflows = ~(shifted < math.log(torch.finfo(wide).max) - 1)
    terms = shifted.masked_fill(absent & overflows, -math.inf).exp()
    total = sum_over(b * terms, call.axes)
    empty = total == 0
    scale = (grad[0].reshape(total.shape) / total.masked_fill(empty, 1)).masked_fill(empty, 0)
    gradients = {}
    if "x" in call.needs:
        gradients["x"] = (b * terms * scale).sum_to_size(call.x.shape).to(call.x.device)
    if "b" in call.needs:
        gradients["b"] = (terms * scale).sum_to_size(call.b.shape).to(call.b.device)
    return gradients


forward = Operator(
    "weighted_logsumexp(Tensor x, Tensor b, int[]? axes, bool keepdims, ScalarType dtype, "
    "bool signed, str? device=None) -> Tensor",
    _kernel,
    _fake,
)
forward.differentiate(_derivative, saves=("x", "b"))


def _check_broadcast(name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    for ours, theirs in zip(value.shape[::-1], other.shape[::-1], strict=False):
        if ours != theirs and ours != 1 and theirs != 1:
            raise ValueError(
                f"logsumexp: {name} of shape {tuple(value.shape)} and {other_name} of shape "
                f"{tuple(other.shape)} do not broadcast"
            )


def _factors(x: Tensor, b: Any, where: Any, streams: bool) -> Tensor:
    """b as a tensor, with 0 wherever `where` is false."""

    def tensor(name: str, value: Any) -> Tensor:
        return (
            value
            if streams and isinstance(value, Tensor)
            else as_tensor("logsumexp", name, value, x)
        )

    if where is not None:
        where = tensor("where", where)
        if where.dtype != torch.bool:
            raise TypeError(f"logsumexp: where must be boolean, got {where.dtype}")
        _check_broadcast("where", where, "x", x)
    if b is None:
        return x.new_ones(()) if where is None else where
    if isinstance(b, (list, tuple)):
        b = torch.tensor(b, dtype=wide_dtype(x), device=x.device)
    elif isinstance(b, numbers.Real):
        b = x.new_full((), float(b), dtype=wide_dtype(x))
    factors = tensor("b", b)
    _check_broadcast("b", factors, "x", x)
    if where is None:
        return factors
    _check_broadcast("b", factors, "where", where)
    place = result_like([where, factors]).device
    return torch.where(where.to(place), factors.to(place), 0)


def logsumexp(
    x: Tensor,
    axis: Any,
    keepdims: bool,
    dtype: Any,
    b: Any,
    where: Any,
    return_sign: bool,
    out: Tensor | None,
    device: Any,
) -> Tensor | tuple[Tensor, Tensor]:
    factors = _factors(x, b, where, device is not None)
    chosen = result_dtype("logsumexp", x, dtype, out)
    if dtype is None and out is None and isinstance(b, Tensor) and (b.ndim > 0 or x.ndim == 0):
        chosen = torch.promote_types(chosen, b.dtype)
    planes = forward(
        x,
        factors,
        as_axes(axis),
        keepdims,
        chosen,
        bool(return_sign),
        device_name("logsumexp", device),
    )
    if return_sign:
        return planes[0], planes[1].detach()
    return deliver("logsumexp", planes[0], out, device is not None)
