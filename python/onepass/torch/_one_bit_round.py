"""Compressed tensors on their way: one transfer, and those of a backward pass in their order."""

import math
import sys
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _core
from ._exchange import Carries, Exchange, drop_unless_finite, largest_scale, sent

# A gradient this many times as large as the last is not carried on, where clipping cannot reach.
_SPIKE = 10


class Transfer:
    """Some tensors, compressed, and then on their way."""

    def __init__(
        self, exchange: Exchange, carries: list[Carries], tensors: Sequence[Tensor]
    ) -> None:
        self.exchange, self.carries, self._tensors = exchange, carries, tensors
        for tensor, own, signs in zip(tensors, carries, exchange.signs, strict=True):
            _core.compress_signs(tensor, sent(own), signs)

    def average(self) -> None:
        self.exchange.average(self.carries)

    def finish(self) -> None:
        self.exchange.wait()
        for tensor, signs in zip(self._tensors, self.exchange.signs, strict=True):
            _core.expand_signs(signs, tensor)
        self._tensors = ()


class Round:
    """The buckets of one backward pass.

    Ranks must start collectives in one order, which callbacks on the group's threads would not
    keep. So a bucket's all-gather starts when the next bucket arrives, and the last finishes all.
    """

    def __init__(self, level: Tensor | None) -> None:
        # How large gradients have been of late: before this pass, and with it.
        self._level_before = self.level = level
        self.last_index = sys.maxsize  # Also after the last bucket, so that the next starts a pass.
        self.parameters: set[Tensor] = set()
        self.is_first = False
        self._started: list[Transfer] = []
        self._due: list[tuple[Transfer, torch.futures.Future[Tensor], Tensor]] = []

    @property
    def is_idle(self) -> bool:
        return not self._due

    def add(self, transfer: Transfer, buffer: Tensor) -> torch.futures.Future[Tensor]:
        if self._due:
            self._due[-1][0].average()
        # Only now, so that the order is the same on a rank that has called `finish` in between.
        transfer.exchange.scatter()
        future: torch.futures.Future[Tensor]
        future = torch.futures.Future(devices=None if buffer.is_cpu else [buffer.device])
        self._started.append(transfer)
        self._due.append((transfer, future, buffer))
        return future

    def finish(self) -> None:
        due, self._due = self._due, []
        if not due:
            return
        due[-1][0].average()
        for transfer, future, buffer in due:
            transfer.finish()
            future.set_result(buffer)
        size = largest_scale([transfer.exchange for transfer in self._started])
        before = (
            size.new_zeros(()) if self._level_before is None else self._level_before.to(size.device)
        )
        limit = torch.where(before > 0, _SPIKE * before, math.inf)
        self.level = torch.where(size.isfinite(), size.minimum(limit), before)
        carries = [own for transfer in self._started for own in transfer.carries]
        drop_unless_finite(size.masked_fill(size > limit, math.nan), carries)
