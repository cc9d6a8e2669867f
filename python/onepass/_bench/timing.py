"""The one timing helper, and the copy bandwidth that floors are made from."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .libraries import Library

_SAMPLES = 5


def seconds_per_call(call: Callable[[], Any], wait: Callable[[Any], Any], budget: float) -> float:
    """The median of batches of back-to-back calls, which together take about `budget` seconds."""

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls - 1):
            call()
        wait(call())
        return (time.perf_counter() - start) / calls

    batch(1)
    estimate = batch(1)
    if estimate > budget:
        return estimate
    if estimate < budget / 100:
        estimate = batch(10)
    calls = max(1, int(budget / _SAMPLES / estimate))
    return statistics.median(batch(calls) for _ in range(_SAMPLES))


def copy_bandwidth(library: Library, size: int, threads: int, budget: float) -> float:
    """Bytes read plus written in a second, by the best copy between arrays that exist already."""
    times = []
    if library.name in ("torch", "cupy"):
        source = library.asarray(np.ones(size // 4, np.float32))
        target = source + 1
        copy = target.copy_ if library.name == "torch" else lambda x: library.xp.copyto(target, x)
        times.append(seconds_per_call(lambda: copy(source), library.wait, budget))
    elif library.device != "cpu":
        source = library.asarray(np.ones(size // 4, np.float32))
        times.append(seconds_per_call(source.copy, library.wait, budget))
    if library.device == "cpu":
        # The C library's memcpy, on all threads. It bypasses the caches, and often wins.
        parts = [
            (np.ones(size // threads, np.uint8), np.ones(size // threads, np.uint8))
            for _ in range(threads)
        ]

        def copy_often(part: tuple[Any, Any]) -> None:
            for _ in range(_SAMPLES):
                np.copyto(*part)

        with ThreadPoolExecutor(threads) as pool:
            times.append(
                seconds_per_call(lambda: pool.map(copy_often, parts), list, 3 * budget) / _SAMPLES
            )
    return 2 * size / min(times)
