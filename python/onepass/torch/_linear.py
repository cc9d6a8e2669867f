"""linear_token_logprobs: its arguments, its operators and their derivatives."""

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

import torch
from torch import Tensor

from .._logsumexp import renamed
from . import _shards, _tiles, _tokens
from ._arguments import check_floats, check_labels, check_tensor, is_autocast, wide_dtype
from ._operator import Call, Operator
from ._parts import PLANES

_NAME = "linear_token_logprobs"


def _fake(hidden: Tensor, *_: object) -> Tensor:
    return hidden.new_empty((PLANES, hidden.shape[0]), dtype=wide_dtype(hidden))


def _fake_gradients(hidden: Tensor, weight: Tensor, *others: Any) -> tuple[Tensor, ...]:
    needs: Sequence[bool] = others[-1]
    shapes = hidden.shape, weight.shape, weight.shape[:1]
    return tuple(
        hidden.new_empty(shape if needed else (0,))
        for shape, needed in zip(shapes, needs, strict=True)
    )


forward = Operator(
    "linear_token_statistics(Tensor hidden, Tensor weight, Tensor? bias, Tensor labels, "
    "float temperature, int ignore_index, bool entropy, str? group) -> Tensor",
    _tiles.statistics,
    _fake,
)
backward = Operator(
    "linear_token_statistics_backward(Tensor hidden, Tensor weight, Tensor? bias, Tensor labels, "
    "Tensor statistics, Tensor grad, float temperature, int ignore_index, bool[] needs) "
    "-> (Tensor, Tensor, Tensor)",
    _tiles.gradients,
    _fake_gradients,
)


def _derivative(call: Call, grad: Tensor) -> dict[str, Tensor]:
    names = "hidden", "weight", "bias"
    hidden, weight, bias, group = call.hidden, call.weight, call.bias, call.group
    rest = call.result.detach(), grad[: 2 if call.entropy else 1]
    options = call.temperature, call.ignore_index
    if torch.is_grad_enabled():
        # A graph of the gradient would keep every tile, so it may as well have the whole logits.
        hidden = hidden if group is None else _shards.spread(hidden, group)
        logits = torch.nn.functional.linear(hidden, weight, bias)
        of_logits = _tokens.backward(logits, call.labels, None, *rest, *options, group)
        found = of_logits @ weight, of_logits.T @ hidden, of_logits.sum(0)
    else:
        needs = [name in call.needs for name in names]
        found = backward(hidden, weight, bias, call.labels, *rest, *options, needs)
    gradients = dict(zip(names, found, strict=True))
    if group is not None and "hidden" in call.needs:
        gradients["hidden"] = _shards.summed(gradients["hidden"], group)
    return gradients


forward.differentiate(_derivative, saves=("hidden", "weight", "bias", "labels", "result"))


def _operand(name: str, value: Tensor, hidden: Tensor | None) -> Tensor:
    """As autocast would hand it to a linear layer."""
    check_tensor(_NAME, name, value, hidden)
    check_floats(_NAME, name, value)
    if is_autocast(value):
        value = value.to(torch.get_autocast_dtype(value.device.type))
    if hidden is not None and value.dtype != hidden.dtype:
        raise TypeError(f"{_NAME}: {name} must be {hidden.dtype} like hidden, got {value.dtype}")
    return value


@overload
def linear_token_logprobs(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None = None,
    *,
    temperature: float = 1.0,
    ignore_index: int = -100,
    return_entropy: Literal[False] = False,
    group: Any = None,
) -> Tensor: ...
@overload
def linear_token_logprobs(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None = None,
    *,
    temperature: float = 1.0,
    ignore_index: int = -100,
    return_entropy: bool,
    group: Any = None,
) -> Any: ...
def linear_token_logprobs(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None = None,
    *,
    temperature: float = 1.0,
    ignore_index: int = -100,
    return_entropy: bool = False,
    group: Any = None,
) -> Any:
    """token_logprobs(linear(hidden, weight, bias), labels), without ever holding all logits.

    `hidden` is (..., features), `weight` is (classes, features) and `labels` is (...).

    With `group`, `weight` and `bias` hold this rank's classes, which follow those of the rank
    before it. `hidden` and `labels` are the same on every rank, and so are the results and the
    gradient of `hidden`.
    """
    hidden = _operand("hidden", hidden, None)
    weight = _operand("weight", weight, hidden)
    if hidden.ndim == 0 or weight.ndim != 2 or weight.shape[1] != hidden.shape[-1]:
        raise ValueError(
            f"{_NAME}: hidden must have shape (..., features) and weight (classes, features), "
            f"got {tuple(hidden.shape)} and {tuple(weight.shape)}"
        )
    if bias is not None:
        bias = _operand("bias", bias, hidden)
        if bias.shape != weight.shape[:1]:
            raise ValueError(
                f"{_NAME}: bias must have shape ({weight.shape[0]},), got {tuple(bias.shape)}"
            )
    check_labels(_NAME, "labels", labels, hidden)
    if not 0 < temperature < math.inf:
        raise ValueError(f"{_NAME}: temperature must be positive and finite, got {temperature}")
    name = _shards.name_of(_NAME, group)

    rows, flat = hidden.reshape(labels.numel(), hidden.shape[-1]), labels.reshape(-1).long()
    entropy = bool(return_entropy)
    try:
        if name is not None:
            flat = _shards.locate(flat, weight.shape[0], None, ignore_index, name)[0]
            ignore_index = _shards.IGNORED
        options = temperature, ignore_index, entropy, name
        planes = forward.planes(1 + entropy, rows, weight, bias, flat, *options)
    except (TypeError, ValueError) as error:
        raise renamed(error, _NAME) from None
    results = tuple(plane.view(labels.shape) for plane in planes)
    return results if entropy else results[0]
