"""cross_entropy, from the statistics of each row."""

from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._logsumexp import renamed
from .._trace import chain_of, trace
from . import _shards, _tokens
from ._arguments import check_floats, check_labels, check_tensor, is_autocast, wide_dtype
from ._operator import is_traced, recorder
from ._parts import LOGPROB, TOTAL

_NAME = "cross_entropy"


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    group: Any = None,
) -> Tensor:
    """torch.nn.functional.cross_entropy for class labels, with no temporary as large as `input`.

    The classes are on axis 1, or on the only axis. The loss is computed in float32 or float64, and
    returned in the type of `input`, or in float32 under autocast.

    With `group`, `input` holds this rank's classes, which follow those of the rank before it.
    `target` and `weight` are of the whole vocabulary, and like the loss the same on every rank.
    """
    check_tensor(_NAME, "input", input)
    check_floats(_NAME, "input", input)
    if input.ndim == 0:
        raise ValueError(f"{_NAME}: input must have an axis of classes, got shape ()")
    logits = input.movedim(1, -1) if input.ndim > 2 else input
    check_tensor(_NAME, "target", target)
    if input.ndim == 1 and target.shape == (1,):
        target = target[0]
    check_labels(_NAME, "target", target, logits)
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{_NAME}: reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{_NAME}: label_smoothing must be from 0 to 1, got {label_smoothing}")
    name = _shards.name_of(_NAME, group)
    if weight is not None:
        _check_weight(weight, logits, is_sharded=name is not None)

    target = target.long()
    dtype = wide_dtype(input) if is_autocast(input) else input.dtype
    is_usual = reduction == "mean" and weight is None and label_smoothing == 0 and name is None
    try:
        if is_usual and not is_traced(logits, target):
            mean: Tensor = _record_mean(logits, target, ignore_index, dtype)
            return mean
        logprob, mean_logprob = _logprobs(
            logits, target, weight, ignore_index, bool(label_smoothing > 0), name
        )
    except (TypeError, ValueError) as error:
        raise renamed(error, _NAME, logits="input", labels="target", label="target") from None

    shares = None
    if weight is not None:
        # A label out of range has made its row NaN already.
        shares = weight.take(target.clamp(0, weight.shape[0] - 1)).to(logprob.dtype)
        shares = shares.masked_fill(target == ignore_index, 0)
        logprob = logprob * shares
    if mean_logprob is not None:
        logprob = (1 - label_smoothing) * logprob + label_smoothing * mean_logprob
    loss = 0 - (logprob if reduction == "none" else logprob.sum())
    if reduction == "mean":
        loss = loss / (target != ignore_index if shares is None else shares).sum()
    return loss.to(dtype)


def _mean(ctx: Any, logits: Tensor, labels: Tensor, ignore_index: int, dtype: torch.dtype) -> Any:
    """The plain mean as one step for autograd, where each costs more than a small kernel does."""
    statistics = _core.token_statistics(logits, labels, ignore_index=ignore_index)
    count = labels.ne(ignore_index).sum(dtype=statistics.dtype)
    sums, dtypes = (statistics, statistics[LOGPROB].sum(), count), (dtype, None)
    loss, divisor = _LOSS_AND_DIVISOR.run(sums, None, None, True, dtypes)
    ctx.save_for_backward(logits, labels, statistics, divisor)
    ctx.ignore_index = ignore_index
    return loss


def _mean_gradient(ctx: Any, grad: Tensor) -> Any:
    logits, labels, statistics, divisor = ctx.saved_tensors
    shares = grad.div(divisor).expand(1, *labels.shape)
    options = 1.0, ctx.ignore_index, None
    return _tokens.backward(logits, labels, None, statistics, shares, *options), None, None, None


# Its first input is not read. It spares the call the search for an operand that tells the device.
_LOSS_AND_DIVISOR = chain_of(
    trace(_NAME, ("input", "sum", "count"), lambda _, s, n: (0 - s / n, -n))[0]
)
_record_mean = recorder(_NAME, _mean, _mean_gradient)


def _check_weight(weight: Tensor, logits: Tensor, is_sharded: bool) -> None:
    check_tensor(_NAME, "weight", weight, logits)
    check_floats(_NAME, "weight", weight)
    if weight.ndim != 1 or (not is_sharded and weight.shape[0] != logits.shape[-1]):
        wanted = "one axis" if is_sharded else f"shape ({logits.shape[-1]},)"
        raise ValueError(f"{_NAME}: weight must have {wanted}, got shape {tuple(weight.shape)}")
    if weight.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{_NAME}: weight requires grad, but class weights have no gradient")


def _logprobs(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smooth: bool,
    group: str | None,
) -> tuple[Tensor, Tensor | None]:
    """Each label's log-probability and, for smoothing, the weighted mean over all classes."""
    classes = width = logits.shape[-1]
    weights = weight if smooth else None
    if group is not None:
        expected = None if weight is None else weight.shape[0]
        labels, start, classes = _shards.locate(labels, width, expected, ignore_index, group)
        ignore_index = _shards.IGNORED
        if weights is not None:
            ours = start + torch.arange(width, device=logits.device)
            weights = weights[ours.clamp(max=weights.shape[0] - 1)]
    options = 1.0, ignore_index, False, smooth, group
    planes = _tokens.forward.planes(TOTAL + 1 if smooth else 1, logits, labels, weights, *options)
    return planes[LOGPROB], planes[TOTAL] / classes if smooth else None
