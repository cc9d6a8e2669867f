"""The exchanges for a vocabulary that is sharded, in rank order, over a process group.

Operators take a group by its name, which a compiled graph can hold.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import _parts
from ._operator import Operator

# What `locate` makes of an ignored label, and of one in another shard.
IGNORED = -2
ELSEWHERE = -1


def name_of(function: str, group: Any) -> str | None:
    if group is None:
        return None
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"{function}: group must be a ProcessGroup that this rank belongs to, "
            f"got {type(group).__name__}"
        )
    return group.group_name


def _resolve(group: Any) -> "dist.ProcessGroup":
    return torch._C._distributed_c10d._resolve_process_group(group)


def gather(x: Tensor, group: str) -> Tensor:
    """Every rank's x, stacked."""
    ranks = _resolve(group)
    stacked = x.new_empty((ranks.size(), *x.shape))
    if x.numel() > 0:
        dist.all_gather_into_tensor(stacked.view(-1), x.contiguous().view(-1), group=ranks)
    return stacked


def add_up(x: Tensor, group: str) -> Tensor:
    """Replaces x with its sum over the ranks."""
    dist.all_reduce(x, group=_resolve(group))
    return x


def _locate(
    labels: Tensor, width: int, expected: int | None, ignore_index: int, group: str
) -> tuple[Tensor, Tensor, Tensor]:
    """The labels counted from this shard's first class, that class, and the number of classes.

    All stay on the device. `expected` is the length of the class weights, if there are any.
    """
    labels = labels.long().contiguous()
    widths = gather(labels.new_full((), width), group)
    start, classes = widths[: _resolve(group).rank()].sum(), widths.sum()
    local = labels - start
    elsewhere = (local < 0) | (local >= width)
    if labels.is_cpu:
        if expected is not None and expected != classes:
            raise ValueError(
                f"cross_entropy: weight must have shape ({int(classes)},), for the classes of "
                f"all ranks, got ({expected},)"
            )
        _parts.check_range(labels, int(classes), ignore_index)
    elif expected is not None:
        elsewhere |= classes != expected
    local.masked_fill_(elsewhere, ELSEWHERE).masked_fill_(labels == ignore_index, IGNORED)
    return local, start, classes


locate = Operator(
    "locate_shard(Tensor labels, SymInt width, SymInt? expected, int ignore_index, str group) "
    "-> (Tensor, Tensor, Tensor)",
    _locate,
    lambda labels, *_: tuple(
        labels.new_empty(shape, dtype=torch.int64) for shape in (labels.shape, (), ())
    ),
)


def _copy(x: Tensor, group: str) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


# A value that all ranks hold counts once. So a sum over the ranks passes its gradient on as it is,
# and a value that is spread to all shards gets the sum of their gradients.
summed = Operator(
    "sum_over_ranks(Tensor x, str group) -> Tensor",
    lambda x, group: add_up(_copy(x, group), group),
    _copy,
)
spread = Operator("spread_to_ranks(Tensor x, str group) -> Tensor", _copy, _copy)
summed.differentiate(lambda call, grad: {"x": spread(grad, call.group)}, saves=())
spread.differentiate(lambda call, grad: {"x": summed(grad, call.group)}, saves=())
