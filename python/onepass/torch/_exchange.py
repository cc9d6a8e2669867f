"""The two collectives of a 1-bit all-reduce, and the errors that it carries.

Each tensor is cut into one chunk for each rank, and has scales and errors of its own. So its result
does not depend on which others travel with it.
"""

import dataclasses
import operator
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _core
from ._shards import name_of

# For one tensor: the values and the scale that this rank last sent, and those of the chunk that it
# averages.
Carries = dict[str, Tensor]
Pair = tuple[Tensor, Tensor]
# The rank and the world size that errors were made for. Older pickles do not have it.
Origin = tuple[int, int]

_SCALES = ("sent_scale", "owned_scale")


def checked_steps(owner: str, steps: Any, least: int) -> int:
    if isinstance(steps, bool) or not hasattr(steps, "__index__"):
        raise TypeError(f"{owner}: warmup_steps must be an integer, got {type(steps).__name__}")
    if steps < least:
        raise ValueError(f"{owner}: warmup_steps must be at least {least}, got {steps}")
    return operator.index(steps)


@dataclasses.dataclass(frozen=True)
class Ranks:
    """A process group. None is the default one, which need not exist until it is used.

    Pickles name this class by its module, so it must stay here.
    """

    owner: str
    group: Any

    def __post_init__(self) -> None:
        if self.group is not None:
            name_of(self.owner, self.group)

    @property
    def size(self) -> int:
        return dist.get_world_size(self.group)

    @property
    def own(self) -> int:
        return dist.get_rank(self.group)

    @property
    def here(self) -> Origin:
        return self.own, self.size

    def chunk_bytes(self, count: int) -> int:
        return -(-count // (8 * self.size))

    def own_chunk(self, count: int) -> range:
        length = 8 * self.chunk_bytes(count)
        return range(count)[self.own * length : (self.own + 1) * length]

    def carried_shapes(self, count: int) -> dict[str, tuple[int, ...]]:
        owned = len(self.own_chunk(count))
        return {"sent": (count,), "sent_scale": (), "owned": (owned,), "owned_scale": ()}

    @torch.inference_mode(False)
    def new_carries(self, count: int, device: torch.device) -> Carries:
        return {
            key: torch.zeros(shape, dtype=torch.float32, device=device)
            for key, shape in self.carried_shapes(count).items()
        }

    def made(self, carries: Iterable[Carries], origin: Origin | None) -> bool:
        """Whether the errors are this rank's. Without an origin, only their sizes can tell."""
        return all(
            origin in (None, self.here)
            and len(own["owned"]) == len(self.own_chunk(len(own["sent"])))
            for own in carries
        )

    def agree(
        self,
        tensors: Sequence[Tensor],
        steps: int,
        warmup_steps: int,
        has_own_errors: bool,
        roles: object = None,
    ) -> None:
        """Raises on all ranks unless they are about to exchange the same. Waits for the device."""
        sizes = tuple(tensor.numel() for tensor in tensors)
        facts = {
            "the number of elements": sum(sizes),
            "the number of tensors": len(sizes),
            "a checksum of their sizes": zlib.crc32(repr(sizes).encode()),
            "a checksum of their dtypes": zlib.crc32(repr([x.dtype for x in tensors]).encode()),
            "a checksum of which are frozen or new": zlib.crc32(repr(roles).encode()),
            "the steps taken": steps,
            "warmup_steps": warmup_steps,
        }
        own = torch.tensor([has_own_errors, *facts.values()], device=tensors[0].device)
        found = own.new_empty(self.size * len(own))
        dist.all_gather_into_tensor(found, own, group=self.group)
        have_own, *columns = found.view(self.size, -1).T.tolist()
        if strangers := [rank for rank, has_own in enumerate(have_own) if not has_own]:
            raise ValueError(
                f"{self.owner}: on ranks {strangers} of {self.size}, it carries the errors of "
                "another rank or world size. Unpickle each rank's own, or load a state_dict(), "
                "which resets errors that do not fit"
            )
        for name, values in zip(facts, columns, strict=True):
            if len(set(values)) > 1:
                raise ValueError(f"{self.owner}: the ranks differ in {name}: {values}")


def sent(carries: Carries) -> Pair:
    return carries["sent"], carries["sent_scale"]


class Exchange:
    """The messages for some tensors. A row is for one rank: all scales, then each tensor's bits.

    The caller compresses tensor i into signs[i], and calls scatter, average and wait. Then signs[i]
    holds the mean.
    """

    def __init__(self, ranks: Ranks, sizes: list[int], device: torch.device) -> None:
        self._group = ranks.group
        self._chunks = [ranks.own_chunk(size) for size in sizes]
        self._work: Any = None
        widths = [4 * len(sizes), *map(ranks.chunk_bytes, sizes)]
        widths.append(-sum(widths) % 4)

        @torch.inference_mode(False)
        def message(rows: int) -> tuple[Tensor, Tensor, list[Pair]]:
            whole = torch.zeros(rows, sum(widths), dtype=torch.uint8, device=device)
            head, *bits, _ = whole.split_with_sizes(widths, 1)
            scales = head.view(torch.float32)
            return whole.view(-1), scales, list(zip(bits, scales.unbind(1), strict=True))

        self._whole, self.scales, self.signs = message(ranks.size)
        self._received, _, self._received_signs = message(ranks.size)
        self._mean, _, self._mean_signs = message(1)

    def scatter(self) -> None:
        self._work = dist.all_to_all_single(
            self._received, self._whole, group=self._group, async_op=True
        )

    def average(self, carries: Sequence[Carries], variances: Sequence[Tensor] = ()) -> None:
        """Averages and compresses this rank's chunks, and starts to spread them."""
        self.wait()
        for i, (own, chunk) in enumerate(zip(carries, self._chunks, strict=True)):
            variance = variances[i].view(-1)[chunk.start : chunk.stop] if variances else None
            carry = own["owned"], own["owned_scale"]
            _core.average_signs(self._received_signs[i], variance, carry, self._mean_signs[i])
        self._work = dist.all_gather_into_tensor(
            self._whole, self._mean, group=self._group, async_op=True
        )

    def wait(self) -> None:
        """With NCCL it is the stream that waits, not the host."""
        work, self._work = self._work, None
        work.wait()


def largest_scale(exchanges: Sequence[Exchange]) -> Tensor:
    """Of the means. It is not finite if one of them is not."""
    return torch.cat([exchange.scales for exchange in exchanges], 1).max()


def drop_unless_finite(number: Tensor, carries: Sequence[Carries]) -> Tensor:
    """Drops all errors if the number is not finite, by spoiling their scales on the device.

    Returns the factor that did so: NaN, or else 1.
    """
    factor = number.mul(0).add_(1)
    torch._foreach_mul_([own[key] for own in carries for key in _SCALES], factor)
    return factor
