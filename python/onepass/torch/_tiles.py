"""The kernels of linear_token_logprobs: logits are made a tile at a time, used and dropped.

The tiles cut the longer axis, usually the vocabulary. The gradient along that axis then comes whole
from one matmul a tile, and only the smaller gradient is summed over tiles, in float32. The backward
pass makes the same tiles again and turns them into their gradients in place: four matmuls in all.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .. import _core
from . import _parts, _shards
from ._arguments import wide_dtype

# Each tile reads and writes the float32 sum once, so tiles are as large as memory can spare.
CPU_TILE_BYTES = 128 << 20
GPU_TILE_BYTES = 768 << 20
# Matmul kernels work in blocks of up to this many rows or columns, and want aligned rows.
BLOCK = 256


def _cuts_classes(hidden: Tensor, weight: Tensor) -> bool:
    return len(weight) >= len(hidden)


def _tiles(
    hidden: Tensor, weight: Tensor, bias: Tensor | None
) -> Iterator[tuple[slice, slice, Tensor]]:
    """(rows, classes, their logits), at least once. Each tile overwrites the last."""
    shorter, longer = sorted((len(hidden), len(weight)))
    budget = CPU_TILE_BYTES if hidden.is_cpu else GPU_TILE_BYTES
    step = max(budget // (max(shorter, 1) * hidden.element_size()) // BLOCK, 1) * BLOCK
    cuts_classes = _cuts_classes(hidden, weight)
    height, width = (shorter, min(step, longer)) if cuts_classes else (min(step, longer), shorter)
    buffer = hidden.new_empty((height, -(-width // BLOCK) * BLOCK))
    for start in range(0, max(longer, 1), step):
        cut, whole = slice(start, min(start + step, longer)), slice(0, shorter)
        rows, classes = (whole, cut) if cuts_classes else (cut, whole)
        logits = buffer[: rows.stop - rows.start, : classes.stop - classes.start]
        if bias is None:
            torch.mm(hidden[rows], weight[classes].T, out=logits)
        else:
            torch.addmm(bias[classes], hidden[rows], weight[classes].T, out=logits)
        yield rows, classes, logits


def statistics(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    temperature: float,
    ignore_index: int,
    entropy: bool,
    group: str | None,
) -> Tensor:
    if group is None and labels.is_cpu:
        _parts.check_range(labels, len(weight), ignore_index)
    parts = []
    for rows, classes, logits in _tiles(hidden, weight, bias):
        local, ignored = labels[rows] - classes.start, ignore_index - classes.start
        parts.append(_parts.measure(logits, local, None, temperature, ignored, entropy, False))
    if len(parts) > 1 and _cuts_classes(hidden, weight):
        part = _parts.merge(torch.stack(parts), temperature)
    else:
        part = torch.cat(parts, 1)
    if group is not None:
        part = _parts.merge(_shards.gather(part, group), temperature)
    return _parts.finish(part, labels == ignore_index, entropy, False)


def _multiply(a: Tensor, b: Tensor, into: Tensor, is_sum: bool) -> None:
    """into = a @ b, or into += a @ b. Autocast leaves calls with `out` alone."""
    if not is_sum:
        torch.mm(a, b, out=into)
    elif into.dtype == a.dtype:
        torch.addmm(into, a, b, out=into)
    elif into.is_cuda:
        torch.addmm(into, a, b, out_dtype=into.dtype, out=into)
    else:
        into += torch.mm(a, b, out=a.new_empty(into.shape))


def gradients(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    statistics: Tensor,
    grad: Tensor,
    temperature: float,
    ignore_index: int,
    needs: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    """Of hidden, weight and bias; one that is not needed is empty."""
    wide = wide_dtype(hidden)
    sums_hidden = _cuts_classes(hidden, weight)

    def room(like: Tensor, needed: bool, is_sum: bool) -> Tensor:
        shape = like.shape if needed else (0,)
        return like.new_zeros(shape, dtype=wide) if is_sum else like.new_empty(shape)

    of_hidden = room(hidden, needs[0], sums_hidden)
    of_weight = room(weight, needs[1], not sums_hidden)
    of_bias = hidden.new_zeros(len(weight) if needs[2] else 0, dtype=wide)
    for rows, classes, tile in _tiles(hidden, weight, bias):
        _core.token_statistics_backward(
            tile,
            labels[rows] - classes.start,
            statistics[:, rows],
            grad[:, rows],
            temperature=temperature,
            ignore_index=ignore_index - classes.start,
            out=tile,
        )
        if needs[0]:
            _multiply(tile, weight[classes], of_hidden[rows], sums_hidden)
        if needs[1]:
            _multiply(tile.T, hidden[rows], of_weight[classes], not sums_hidden)
        if needs[2]:
            of_bias[classes] += tile.sum(0, dtype=wide)
    del tile  # Its memory serves the conversions.
    return of_hidden.to(hidden.dtype), of_weight.to(hidden.dtype), of_bias.to(hidden.dtype)
