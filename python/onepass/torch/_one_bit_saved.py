"""What the checkpoints of OneBitState and OneBitAdam share. Each rank has its own."""

import warnings
from typing import Any

import torch
from torch import Tensor

from ._exchange import Origin, Ranks

_KEY, _FORMAT = "one_bit", 1
_COUNTS = ("steps", "world_size", "rank")


def header(
    ranks: Ranks, origin: Origin | None, steps: int, warmup_steps: int | None
) -> dict[str, Any]:
    rank, size = origin or ranks.here
    counts = dict(zip(_COUNTS, (steps, size, rank), strict=True))
    return {_KEY: {"format": _FORMAT, "of": ranks.owner, "warmup_steps": warmup_steps, **counts}}


class Saved:
    """Reads a checkpoint with a header and the given keys."""

    def __init__(self, ranks: Ranks, saved: Any, keys: tuple[str, ...]) -> None:
        self._ranks = ranks
        found = saved.get(_KEY) if isinstance(saved, dict) else None
        if not isinstance(found, dict) or found.get("of") != ranks.owner:
            raise self.misfit(f"does not come from {ranks.owner}.state_dict()")
        if found.get("format") != _FORMAT:
            raise self.misfit(f"has format {found.get('format')!r}; this release reads {_FORMAT}")
        for key in _COUNTS:
            if not isinstance(found.get(key), int) or found[key] < 0:
                raise self.misfit(f"has {key} {found.get(key)!r}")
        if missing := [key for key in keys if key not in saved]:
            raise self.misfit(f"has no {missing[0]}")
        self.steps: int = found["steps"]
        self.warmup_steps: Any = found.get("warmup_steps")
        self._origin = found["rank"], found["world_size"]
        self.keeps_errors = self._origin == ranks.here

    def misfit(self, problem: str) -> ValueError:
        return ValueError(f"{self._ranks.owner}: the saved state {problem}")

    def copies(
        self,
        name: str,
        arrays: Any,
        shapes: dict[str, tuple[int, ...]],
        device: torch.device | None = None,
    ) -> dict[str, Tensor]:
        """The arrays of one tensor, checked, in memory of their own."""
        for key, shape in shapes.items():
            array = arrays.get(key) if isinstance(arrays, dict) else None
            if not isinstance(array, Tensor) or array.dtype != torch.float32:
                raise self.misfit(f"has no float32 {key} for {name}")
            if array.shape != shape:
                raise self.misfit(
                    f"has {key} of shape {tuple(array.shape)} for {name}, not {shape}"
                )
        return {
            key: arrays[key].detach().to(device, memory_format=torch.contiguous_format, copy=True)
            for key in shapes
        }

    def warn_of_reset(self) -> None:
        if not self.keeps_errors:
            warnings.warn(
                f"{self._ranks.owner}: the carried errors are reset, because the state was saved "
                f"by rank {self._origin[0]} at world size {self._origin[1]}, and this is rank "
                f"{self._ranks.own} at world size {self._ranks.size}",
                stacklevel=3,
            )
