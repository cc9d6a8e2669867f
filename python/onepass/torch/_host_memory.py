"""Large float32 arrays on the host, for state that lasts."""

import contextlib
import itertools
import mmap
from collections.abc import Sequence
from pathlib import Path

import torch

_LINE = 16  # Elements in a cache line, at which each array starts.
_SLICE = 1 << 30  # Bytes that are taken between two looks at what is left.
# By a cgroup's controller, which is empty in version 2: its limit, its use, and its keys' prefix.
_CGROUPS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _table(path: Path) -> dict[str, int]:
    return {row[0]: int(row[1]) for row in map(str.split, path.read_text().splitlines())}


def available_bytes(root: Path = Path("/")) -> int:
    """What can be written to before Linux, which grants more than it has, kills the process."""
    room = _table(root / "proc/meminfo")["MemAvailable:"] << 10
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, own = line.split(":", 2)
        for level in (Path(own), *Path(own).parents):
            folder = root / "sys/fs/cgroup" / controller / level.relative_to("/")
            # There is no limit if the files are absent, or say "max".
            with contextlib.suppress(OSError, ValueError, KeyError):
                limit, used, prefix = _CGROUPS[controller]
                free = int((folder / limit).read_text()) - int((folder / used).read_text())
                stat = _table(folder / "memory.stat")
                room = min(
                    room, free + stat[f"{prefix}inactive_file"] + stat[f"{prefix}active_file"]
                )
    return room


def _claim(function: str, needed: int) -> mmap.mmap:
    """Memory that is really there. Other ranks on the machine may be claiming theirs meanwhile."""
    shortage = f"{function}: the state needs {needed / 1e9:.3g} GB more of host memory"

    def check(taken: int) -> None:
        if needed > (room := taken + available_bytes()):
            raise MemoryError(f"{shortage}, and {max(room, 0) / 1e9:.3g} GB are available")

    check(0)
    try:
        memory = mmap.mmap(-1, needed, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"{shortage}: {error.strerror}") from None
    with contextlib.suppress(OSError):  # A kernel without huge pages is slower, and as right.
        memory.madvise(mmap.MADV_HUGEPAGE)
    for index, part in enumerate(torch.split(torch.frombuffer(memory, dtype=torch.uint8), _SLICE)):
        if index > 0:
            check(index * _SLICE)
        part.zero_()
    return memory


def zeros_like(function: str, models: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Arrays with the shapes and axis orders of the models, side by side on huge pages.

    Each has a storage of its own, so that it is saved without the others.
    """
    sizes = (-(-model.numel() // _LINE) * _LINE * 4 for model in models)
    *offsets, needed = itertools.accumulate(sizes, initial=0)
    memory = _claim(function, max(needed, 1))

    def place(model: torch.Tensor, offset: int) -> torch.Tensor:
        if model.numel() == 0:
            return torch.zeros(model.shape, dtype=torch.float32, device="cpu")
        flat = torch.frombuffer(memory, dtype=torch.float32, count=model.numel(), offset=offset)
        return flat.as_strided(model.shape, torch.empty_like(model, device="meta").stride())

    return list(map(place, models, offsets))
