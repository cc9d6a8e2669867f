"""The statistics of rows of logits as an operator, on which all the losses are built."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _core
from . import _parts, _shards
from ._arguments import as_tensor, check_labels, deliver, wide_dtype
from ._operator import Call, Operator, is_traced
from ._parts import LOG_SUM, LOGPROB, PLANES, SHIFT, WEIGHT_SUM


def _kernel(
    logits: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    temperature: float,
    ignore_index: int,
    entropy: bool,
    total: bool,
    group: str | None,
) -> Any:
    if group is not None:
        part = _parts.measure(logits, labels, weights, temperature, ignore_index, entropy, total)
        whole = _parts.merge(_shards.gather(part, group), temperature)
        return _parts.finish(whole, labels == ignore_index, entropy, total)
    return _core.token_statistics(
        logits,
        labels,
        temperature=temperature,
        ignore_index=ignore_index,
        entropy=entropy,
        total=total,
        weights=weights,
    )


def _fake(logits: Tensor, labels: Tensor, *_: object) -> Tensor:
    check_labels("token_logprobs", "labels", labels, logits)
    return logits.new_empty((PLANES, *labels.shape), dtype=wide_dtype(logits))


def _backward_kernel(
    logits: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    statistics: Tensor,
    grad: Tensor,
    temperature: float,
    ignore_index: int,
    group: str | None,
    follows: bool = False,
) -> Any:
    return _core.token_statistics_backward(
        logits,
        labels,
        statistics,
        grad,
        temperature=temperature,
        ignore_index=ignore_index,
        weights=weights,
        follows=follows,
    )


forward = Operator(
    "token_statistics(Tensor logits, Tensor labels, Tensor? weights, float temperature, "
    "int ignore_index, bool entropy, bool total, str? group) -> Tensor",
    _kernel,
    _fake,
)
backward = Operator(
    "token_statistics_backward(Tensor logits, Tensor labels, Tensor? weights, Tensor statistics, "
    "Tensor grad, float temperature, int ignore_index, str? group) -> Tensor",
    _backward_kernel,
    lambda logits, *_: logits.new_empty(logits.shape),
    follows=True,
)


def _first_derivative(call: Call, grad: Tensor) -> dict[str, Tensor]:
    count = 3 if call.total else 2 if call.entropy else 1
    used = grad if grad.shape[0] == count else grad[:count]
    tensors = call.logits, call.labels, call.weights, call.result.detach(), used
    return {"logits": backward(*tensors, call.temperature, call.ignore_index, call.group)}


def _second_derivative(call: Call, outer: Tensor) -> dict[str, Tensor]:
    """Counts the statistics as functions of the logits. With g = call.grad, the first is

    (g[0] * (one_hot - p) - g[1] * p * (log p + entropy) + g[2] * (w - sum(w) * p)) / temperature.
    """
    statistics = call.statistics.unsqueeze(-1)
    labels = call.labels.unsqueeze(-1)
    ignored = labels == call.ignore_index
    grad = call.grad.unsqueeze(-1).masked_fill(ignored, 0)
    logits = call.logits.to(statistics.dtype).masked_fill(ignored, 0)
    outer = outer.to(statistics.dtype).masked_fill(ignored, 0) / call.temperature

    def row_sum(x: Tensor) -> Any:
        local = x.sum(-1, keepdim=True)
        return local if call.group is None else _shards.summed(local, call.group)

    def per_class(x: Tensor) -> Any:
        return x if call.group is None else _shards.spread(x, call.group)

    # Normalized again, so that this formula has the right derivatives too.
    log_p = (logits - statistics[SHIFT]) / call.temperature - statistics[LOG_SUM]
    log_p = log_p - per_class(row_sum(log_p.exp()).log())
    p = log_p.exp()
    mean = row_sum(p * outer)
    centered = outer - per_class(mean)
    classes = torch.arange(logits.shape[-1], device=logits.device)
    of_grad = [row_sum(outer.masked_fill(classes != labels, 0)) - mean]
    factor = grad[0] + grad[2] * statistics[WEIGHT_SUM] if len(grad) > 2 else grad[0]
    of_logits = per_class(factor) * centered
    if len(grad) > 1:
        log_p = log_p.masked_fill(log_p == -math.inf, 0)
        surprise = log_p - per_class(row_sum(p * log_p))
        covariance = row_sum(p * surprise * outer)
        of_grad.append(-covariance)
        of_entropy = centered * (surprise + 1) - per_class(covariance)
        of_logits = of_logits + per_class(grad[1]) * of_entropy
    if len(grad) > 2:
        of_grad.append(row_sum(centered if call.weights is None else centered * call.weights))
    return {"logits": -p * of_logits / call.temperature, "grad": torch.stack(of_grad).squeeze(-1)}


forward.differentiate(_first_derivative, saves=("logits", "labels", "weights", "result"))
backward.differentiate(
    _second_derivative, saves=("logits", "labels", "weights", "statistics", "grad")
)


def token_logprobs(
    logits: Tensor,
    labels: Any,
    temperature: float,
    ignore_index: int,
    return_entropy: bool,
    out: Tensor | None,
) -> Any:
    if out is not None and not is_traced(logits, out):
        return _core.token_logprobs(
            logits, labels, temperature=temperature, ignore_index=ignore_index, out=out
        )
    labels = as_tensor("token_logprobs", "labels", labels, logits)
    entropy = bool(return_entropy)
    options = temperature, ignore_index, entropy, False, None
    planes = forward.planes(1 + entropy, logits, labels, None, *options)
    if out is None:
        return planes if entropy else planes[LOGPROB]
    return deliver("token_logprobs", planes[LOGPROB].to(out.dtype), out)
