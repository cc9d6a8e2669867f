"""Limits for tiles, the report on them, and the names of devices."""

import contextlib
import numbers
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from . import _core

Progress = Callable[[int, int], object]

# DLPack's numbers.
_CPU, _CUDA, _ROCM, _NNPA, _ONEAPI = 1, 2, 10, 12, 14
_DEVICES = {
    "cpu": _CPU,
    "cuda": _CUDA,
    "rocm": _ROCM,
    "oneapi": _ONEAPI,
    "xpu": _ONEAPI,
    "nnpa": _NNPA,
}


@dataclass
class SplitReport:
    """Sums over the calls in a `with op.split()`.

    The seconds are the calling thread's, in each stage or waiting for it. Split brings tiles to
    the device, and merge brings results back.
    """

    tiles: int = 0
    split_seconds: float = 0.0
    compute_seconds: float = 0.0
    merge_seconds: float = 0.0


@dataclass
class Scope:
    """What the binding reads. Limits of 0 are none."""

    max_bytes: int = 0
    max_dim: int = 0
    progress: Progress | None = None
    reports: tuple[SplitReport, ...] = ()

    def add(self, tiles: int, split: float, compute: float, merge: float) -> None:
        for report in self.reports:
            report.tiles += tiles
            report.split_seconds += split
            report.compute_seconds += compute
            report.merge_seconds += merge


def _tighter(name: str, given: object, outer: int) -> int:
    if given is None:
        return outer
    # 64e6 is a fine way to write a size.
    if isinstance(given, bool) or not isinstance(given, numbers.Real) or given % 1 != 0:
        raise TypeError(f"split: {name} must be a whole number, got {given!r}")
    if given < 1:
        raise ValueError(f"split: {name} must be positive, got {given}")
    return min(int(float(given)), outer or sys.maxsize)


def _show(done: int, total: int) -> None:
    if 100 * done // total != 100 * (done - 1) // total:
        line = f"\ronepass: {done} of {total} tiles ({100 * done // total}%)"
        print(line, end="\n" if done == total else "", file=sys.stderr, flush=True)


@contextlib.contextmanager
def split(
    max_bytes: int | None = None, max_dim: int | None = None, *, progress: bool | Progress = False
) -> Iterator[SplitReport]:
    """Runs this thread's elementwise calls, chains, copies and logsumexp in tiles.

    No array's share of a tile has more than `max_bytes`, or an axis longer than `max_dim`.
    `progress` is True for a line on stderr, or a function that gets the tiles done and the total
    after each tile. An inner `with` can only tighten the limits of an outer one.
    """
    if not isinstance(progress, bool) and not callable(progress):
        raise TypeError(f"split: progress must be a bool or a function, got {progress!r}")
    outer = _core.split_scope.get(Scope())
    report = SplitReport()
    token = _core.split_scope.set(
        Scope(
            _tighter("max_bytes", max_bytes, outer.max_bytes),
            _tighter("max_dim", max_dim, outer.max_dim),
            _show if progress is True else progress or outer.progress,
            (*outer.reports, report),
        )
    )
    try:
        yield report
    finally:
        _core.split_scope.reset(token)


def device_name(function: str, device: Any) -> str | None:
    if device is None or isinstance(device, str):
        return device
    if isinstance(device, getattr(sys.modules.get("torch"), "device", ())):
        return str(device)
    if isinstance(device, getattr(sys.modules.get("cupy.cuda"), "Device", ())):
        return f"cuda:{device.id}"  # type: ignore[union-attr]
    raise TypeError(f"{function}: device must be a name such as 'cuda', got {device!r}")


def parse_device(function: str, device: object, built: int) -> tuple[int, int]:
    """DLPack's type, and the index or -1. `built` is the type of this build's GPUs."""
    name = str(device_name(function, device))
    match = re.fullmatch(r"([a-z]+)(?::([0-9]{1,4}))?", name)
    if not match or match[1] not in _DEVICES:
        raise ValueError(
            f"{function}: device must be one of {', '.join(_DEVICES)}, with or without an index "
            f"as in 'cuda:1', got {name!r}"
        )
    kind = _DEVICES[match[1]]
    if kind == _CPU:
        return kind, 0
    if kind == _NNPA:
        return kind, int(match[2] or 0)
    # PyTorch and CuPy call AMD's devices cuda too.
    return _ROCM if (kind, built) == (_CUDA, _ROCM) else kind, int(match[2] or -1)
