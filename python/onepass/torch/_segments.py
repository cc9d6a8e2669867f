"""The functions within groups of entries, as operators."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, SupportsIndex

import torch
from torch import Tensor

from .. import _core
from .._segments import BY_INDEX, BY_PTR, LOG_SOFTMAX, LOGSUMEXP, NAMES, PREBUILT, SUM, prepared
from ._arguments import as_tensor, deliver, float_dtype, wide_dtype
from ._operator import Call, Operator, is_traced, needs_gradient
from ._softmax import log_softmax_second, softmax_second

if TYPE_CHECKING:
    from .._core import _Groups

_GROUPS = "Tensor groups, int kind, SymInt? count, SymInt detail, ScalarType dtype"
# Up to this many values on a GPU, grouping them again costs less than keeping Segments does.
_SMALL = 1 << 20


def _kernel(reduction: int, values: Tensor, grad: Tensor | None, *rest: Any) -> Any:
    groups, kind, count, detail, dtype = rest
    size = (len(values), count) if kind == PREBUILT else count
    return _core.reduce_segments(reduction, values, grad, (kind, groups, size, detail), dtype, None)


def _same_groups(call: Call, dtype: torch.dtype) -> tuple[Any, ...]:
    """For a backward call, which need not wait for their check again."""
    return call.groups, call.kind, call.count, call.detail if call.kind == PREBUILT else 1, dtype


def _forward(reduction: int) -> Operator:
    def fake(values: Tensor, groups: Tensor, kind: int, count: Any, _: int, dtype: Any) -> Tensor:
        if reduction < LOGSUMEXP:
            return values.new_empty(values.shape, dtype=dtype)
        rows = groups.shape[0] - 1 if kind == BY_PTR else count
        return values.new_empty((rows, *values.shape[1:]), dtype=dtype)

    return Operator(
        f"{NAMES[reduction]}(Tensor values, {_GROUPS}) -> Tensor",
        lambda values, *rest: _kernel(reduction, values, None, *rest),
        fake,
    )


def _backward(reduction: int, second: Callable[..., dict[str, Tensor]]) -> Operator:
    backward = Operator(
        f"{NAMES[reduction]}_backward(Tensor saved, Tensor grad, {_GROUPS}) -> Tensor",
        lambda *arguments: _kernel(reduction, *arguments),
        lambda saved, *rest: saved.new_empty(saved.shape, dtype=rest[-1]),
    )
    kept = "values" if reduction == LOGSUMEXP else "result"

    def first(call: Call, grad: Tensor) -> dict[str, Tensor]:
        return {
            "values": backward(getattr(call, kept), grad, *_same_groups(call, call.input_dtype))
        }

    FORWARD[reduction].differentiate(first, saves=(kept, "groups"))
    backward.differentiate(second, saves=("saved", "grad", "groups"))
    return backward


def _second_by(formula: Callable[..., tuple[Tensor, Tensor]]) -> Callable[..., dict[str, Tensor]]:
    def second(call: Call, outer: Tensor) -> dict[str, Tensor]:
        wide = wide_dtype(call.saved)

        def total(x: Tensor) -> Any:
            """At a result of 0, the gradient of log_softmax takes its group's sum from each."""
            zeros = x.new_zeros(()).expand(x.shape)
            return x - BACKWARD[LOG_SOFTMAX](zeros, x, *_same_groups(call, wide))

        saved, grad = formula(call.saved.to(wide), call.grad.to(wide), outer.to(wide), total)
        return {"saved": saved, "grad": grad}

    return second


def _logsumexp_second(call: Call, outer: Tensor) -> dict[str, Tensor]:
    groups = _same_groups(call, wide_dtype(call.saved))

    def shares_of(totals: Tensor) -> Any:
        return BACKWARD[LOGSUMEXP](call.saved, totals, *groups)

    mean = FORWARD[SUM](shares_of(torch.ones_like(call.grad)) * outer, *groups)
    return {"saved": shares_of(call.grad) * outer - shares_of(call.grad * mean), "grad": mean}


def _sum_derivative(call: Call, grad: Tensor) -> dict[str, Tensor]:
    """Equal values each get an equal share of their segment's number."""
    groups = _same_groups(call, call.input_dtype)
    ones = torch.ones_like(call.values)
    return {"values": BACKWARD[LOGSUMEXP](ones, grad * FORWARD[SUM](ones, *groups), *groups)}


FORWARD = [_forward(reduction) for reduction in range(len(NAMES))]
_SECOND = _second_by(softmax_second), _second_by(log_softmax_second), _logsumexp_second
BACKWARD = [_backward(reduction, second) for reduction, second in enumerate(_SECOND)]
FORWARD[SUM].differentiate(_sum_derivative, saves=("values", "groups"))


def reduce(
    reduction: int, values: Tensor, groups: "_Groups", out: Tensor | None, dtype: Any = None
) -> Any:
    name = NAMES[reduction]
    kind, array, size, detail = groups
    traced = is_traced(values, array, out)
    unnumbered = reduction == LOGSUMEXP and kind == BY_INDEX and size is None
    if traced and unnumbered:
        raise TypeError(f"{name}: a traced call needs num_segments, which is the result's length")
    if kind == BY_INDEX and not traced:
        regroups = size is not None and not values.is_cpu and values.numel() <= _SMALL
        if unnumbered or (needs_gradient(values) and not regroups):
            kind, array, size, detail = prepared(name, groups, values.detach(), reduction)
    if out is not None and not traced:
        return _core.reduce_segments(
            reduction, values, None, (kind, array, size, detail), None, out
        )

    if values.ndim == 0:
        raise ValueError(f"{name}: values must have shape (entries, ...), got ()")
    if kind == PREBUILT:
        entries, size = size
        if entries != values.shape[0]:
            raise ValueError(
                f"{name}: segments has length {entries}, but values has {values.shape[0]} entries"
            )
    elif size is not None and not isinstance(size, (int, torch.SymInt)):
        if not isinstance(size, SupportsIndex):
            raise TypeError(f"{name}: num_segments must be an integer, got {type(size).__name__}")
        size = operator.index(size)
    array = as_tensor(name, ("ptr", "index", "segments")[kind], array, values)
    if dtype is None:
        dtype = out.dtype if isinstance(out, Tensor) else float_dtype(values)
    return deliver(name, FORWARD[reduction](values, array, kind, size, detail, dtype), out)
