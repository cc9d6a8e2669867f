"""softmax and log_softmax as operators. Each keeps only its result for the backward pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _core
from ._arguments import deliver, reduced_axes, result_dtype, wide_dtype
from ._operator import Call, Operator, is_traced

# The sum of each row or group, in a shape that broadcasts over it.
Total = Callable[[Tensor], Tensor]


def _define(name: str, second: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., Tensor]:
    kernel, backward_kernel = getattr(_core, name), getattr(_core, f"{name}_backward")

    def fake(x: Tensor, axis: int, dtype: torch.dtype) -> Tensor:
        reduced_axes(name, x.shape, (axis,))
        return x.new_empty(x.shape, dtype=dtype)

    forward = Operator(
        f"{name}(Tensor x, int axis, ScalarType dtype) -> Tensor",
        lambda x, axis, dtype: kernel(x, axis, dtype=dtype),
        fake,
    )
    backward = Operator(
        f"{name}_backward(Tensor y, Tensor grad, int axis, ScalarType dtype) -> Tensor",
        lambda y, grad, axis, dtype: backward_kernel(y, grad, axis, dtype=dtype),
        lambda y, grad, axis, dtype: y.new_empty(y.shape, dtype=dtype),
    )

    def first_derivative(call: Call, grad: Tensor) -> dict[str, Tensor]:
        return {"x": backward(call.result, grad, call.axis, call.input_dtype)}

    def second_derivative(call: Call, outer: Tensor) -> dict[str, Tensor]:
        wide = wide_dtype(call.y)
        y, grad = second(
            call.y.to(wide),
            call.grad.to(wide),
            outer.to(wide),
            lambda x: x.sum(call.axis, keepdim=True),
        )
        return {"y": y, "grad": grad}

    forward.differentiate(first_derivative, saves=("result",))
    backward.differentiate(second_derivative, saves=("y", "grad"))

    def function(x: Tensor, axis: int, dtype: Any, out: Tensor | None) -> Any:
        if out is not None and not is_traced(x, out):
            return kernel(x, axis, dtype=dtype, out=out)
        return deliver(name, forward(x, axis, result_dtype(name, x, dtype, out)), out)

    return function


def softmax_second(y: Tensor, grad: Tensor, outer: Tensor, total: Total) -> tuple[Tensor, Tensor]:
    """The gradients in y and grad of y * (grad - sum(grad * y))."""
    mean_grad = total(grad * y)
    mean_outer = total(outer * y)
    return outer * (grad - mean_grad) - grad * mean_outer, y * (outer - mean_outer)


def log_softmax_second(
    y: Tensor, grad: Tensor, outer: Tensor, total: Total
) -> tuple[Tensor, Tensor]:
    """The gradients in y and grad of grad - exp(y) * sum(grad)."""
    weighted = outer * y.exp()
    return -weighted * total(grad), outer - total(weighted)


softmax = _define("softmax", softmax_second)
log_softmax = _define("log_softmax", log_softmax_second)
