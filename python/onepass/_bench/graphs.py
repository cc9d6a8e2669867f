"""Groups of entries with the degrees of several kinds of graph."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


def _uniform(rng: np.random.Generator, entries: int) -> Any:
    return rng.integers(0, 21, entries // 8 + 1)


def _hub(rng: np.random.Generator, entries: int) -> Any:
    sizes = _uniform(rng, entries)
    sizes[len(sizes) // 5] = entries // 2
    return sizes


# Each draws more sizes than the entries need.
DEGREES: dict[str, Callable[[np.random.Generator, int], Any]] = {
    # A Pareto tail of index 1.2: the median is 3, the largest huge.
    "heavy-tailed": lambda rng, entries: 2 * (1 + rng.pareto(1.2, entries // 2 + 1)),
    "hub": _hub,
    "uniform": _uniform,
    "ones": lambda rng, entries: np.ones(entries),
    "mostly-empty": lambda rng, entries: (
        rng.integers(0, 21, 2 * entries) * (rng.random(2 * entries) < 0.1)
    ),
    # Cora with its self-loops has 4.9 edges for each node.
    "citations": lambda rng, entries: 2 + rng.geometric(1 / 2.9, entries // 2),
}


@dataclass(frozen=True)
class Graph:
    ptr: Any
    index: Any
    # Where each entry goes when they are shuffled.
    places: Any

    @property
    def groups(self) -> int:
        return len(self.ptr) - 1


@functools.lru_cache(len(DEGREES))
def draw(degrees: str, entries: int) -> Graph:
    rng = np.random.default_rng(1)
    ends = np.cumsum(DEGREES[degrees](rng, entries).astype(np.int64))
    ptr = np.concatenate([[0], ends[ends < entries], [entries]])
    return Graph(ptr, np.repeat(np.arange(len(ptr) - 1), np.diff(ptr)), _shuffle(entries))


@functools.lru_cache(2)
def _shuffle(entries: int) -> Any:
    return np.random.default_rng(2).permutation(entries)
