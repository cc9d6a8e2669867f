"""Large float32 arrays on the host, for state that lasts."""

import contextlib
import itertools
import mmap
from collections.abc import Sequence
from pathlib import Path

import torch

_LINE = 16  # Elements in a cache line, at which each array starts.
# A container's limit, its use, and the key of the files that it could drop: cgroup 2, then 1.
_CGROUPS = (
    ("memory.max", "memory.current", "memory.stat", ""),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        "total_",
    ),
)


def _table(path: Path) -> dict[str, int]:
    return {row[0]: int(row[1]) for row in map(str.split, path.read_text().splitlines())}


def available_bytes(root: Path = Path("/")) -> int:
    """What can be written to before Linux, which grants more than it has, kills the process."""
    system = _table(root / "proc/meminfo")
    room = system["MemAvailable:"] << 10
    cgroup = root / "sys/fs/cgroup"
    for limit, used, details, prefix in _CGROUPS:
        # There is no limit if the files are absent, or say "max".
        with contextlib.suppress(OSError, ValueError, KeyError):
            free = int((cgroup / limit).read_text()) - int((cgroup / used).read_text())
            stat = _table(cgroup / details)
            room = min(room, free + stat[f"{prefix}inactive_file"] + stat[f"{prefix}active_file"])
    return room + (system["SwapFree:"] << 10)


def zeros_like(function: str, models: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Arrays with the shapes and axis orders of the models, side by side on huge pages.

    Each has a storage of its own, so that it is saved without the others.
    """
    sizes = (-(-model.numel() // _LINE) * _LINE * 4 for model in models)
    *offsets, needed = itertools.accumulate(sizes, initial=0)
    shortage = f"{function}: the state needs {needed / 1e9:.3g} GB more of host memory"
    if needed > (room := available_bytes()):
        raise MemoryError(f"{shortage}, and {max(room, 0) / 1e9:.3g} GB are available")
    try:
        memory = mmap.mmap(-1, max(needed, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"{shortage}: {error.strerror}") from None
    with contextlib.suppress(OSError):  # A kernel without huge pages is slower, and as right.
        memory.madvise(mmap.MADV_HUGEPAGE)

    def place(model: torch.Tensor, offset: int) -> torch.Tensor:
        if model.numel() == 0:
            return torch.zeros(model.shape, dtype=torch.float32, device="cpu")
        flat = torch.frombuffer(memory, dtype=torch.float32, count=model.numel(), offset=offset)
        return flat.as_strided(model.shape, torch.empty_like(model, device="meta").stride())

    return list(map(place, models, offsets))
