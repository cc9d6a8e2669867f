"""Token statistics of rows whose classes lie in several parts: tiles, or the shards of ranks.

A part has the six planes of the token_statistics kernel, taken over its own classes, and a seventh
that is 1 where it holds the label. Parts merge into a part, so tiles can merge before ranks do.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _core
from ._arguments import wide_dtype

LOGPROB, ENTROPY, TOTAL, SHIFT, LOG_SUM, WEIGHT_SUM, HAS_LABEL = range(7)
PLANES = 6


def measure(
    logits: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    temperature: float,
    ignore_index: int,
    entropy: bool,
    total: bool,
) -> Tensor:
    """A part. `labels` count from its first class, and may lie outside it."""
    has_label = (labels >= 0) & (labels < logits.shape[-1])
    part = logits.new_zeros((PLANES + 1, *labels.shape), dtype=wide_dtype(logits))
    if logits.shape[-1] == 0:
        part[SHIFT : LOG_SUM + 1] = -math.inf
        return part
    # -1 stands for ignore_index, which might be the 0 that stands for a label elsewhere.
    local = labels.masked_fill(~has_label, 0).masked_fill_(labels == ignore_index, -1)
    options: dict[str, Any] = {"entropy": entropy, "total": total, "weights": weights}
    part[:PLANES] = _core.token_statistics(
        logits, local, temperature=temperature, ignore_index=-1, **options
    )
    # Logits that are all -inf have no softmax of their own, but do no harm to the whole row.
    massless = part[LOG_SUM] == -math.inf
    part[:SHIFT].masked_fill_(massless, 0)
    part[HAS_LABEL] = has_label
    return part


def merge(parts: Tensor, temperature: float) -> Tensor:
    """One part from those that are stacked along the first axis."""
    logprob, entropy, total, shift, log_sum, weight_sum, has_label = parts.unbind(1)
    massless = log_sum == -math.inf
    top = shift.amax(0)
    log_mass = ((shift - top) / temperature + log_sum).masked_fill_(massless, -math.inf)
    whole = _core.logsumexp(log_mass, 0)
    log_share = (log_mass - whole).masked_fill_(massless, -math.inf)
    share = log_share.exp()
    planes = [
        (logprob + log_share).masked_fill_(has_label == 0, 0).sum(0),
        (share * (entropy - log_share)).masked_fill_(share == 0, 0).sum(0),
        (total + (weight_sum * log_share).masked_fill_(weight_sum == 0, 0)).sum(0),
        top,
        whole,
        weight_sum.sum(0),
        has_label.sum(0),
    ]
    return torch.stack(planes)


def finish(part: Tensor, ignored: Tensor, entropy: bool, total: bool) -> Tensor:
    """What the kernel would give for the whole rows, from the part that has all classes."""
    undefined = (part[HAS_LABEL] == 0) | (part[LOG_SUM] == -math.inf)
    statistics = part[:PLANES].masked_fill(undefined, math.nan).masked_fill_(ignored, 0)
    if not entropy:
        statistics[ENTROPY].zero_()
    if not total:
        statistics[TOTAL].zero_()
    return statistics


def check_range(labels: Tensor, classes: int, ignore_index: int) -> None:
    """For labels on the CPU. A GPU is not waited for, and gives NaN for a label in no part."""
    bad = ((labels < 0) | (labels >= classes)) & (labels != ignore_index)
    if bad.any():
        position = bad.nonzero()[0].tolist()
        raise ValueError(
            f"token_logprobs: labels{position} is {int(labels[tuple(position)])}, "
            f"which is out of range for {classes} classes and is not ignore_index"
        )
