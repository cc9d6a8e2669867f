"""Times one case: our call, then each peer's."""

import functools
import importlib
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .case import Case, Data, Job
from .libraries import Library, is_installed, open_library
from .native import Caller
from .timing import copy_bandwidth, seconds_per_call

# For each peer, its package and the library that holds its arrays.
PEERS = {
    "torch": ("torch", "torch"),
    "torch.compile": ("torch", "torch"),
    "torch.sparse": ("torch", "torch"),
    "torch-host": ("torch", "torch"),  # Converts on the host, where "torch" does on the GPU.
    "jax": ("jax", "jax"),
    "cupy": ("cupy", "cupy"),
    "numpy": ("numpy", "numpy"),
    "scipy": ("scipy", "numpy"),
    "numexpr": ("numexpr", "numpy"),
    "liger": ("liger_kernel", "torch"),
    "pyg": ("torch_geometric", "torch"),
    "pyg-ptr": ("torch_geometric", "torch"),
}


@dataclass
class Result:
    family: str
    case: str
    seconds: float
    least_bytes: int
    floor_seconds: float | None  # None for an input that fits the caches.
    error: float  # The largest, over the largest magnitude of the float64 result.
    peer_seconds: dict[str, float] = field(default_factory=dict)
    peer_failures: dict[str, str] = field(default_factory=dict)

    @property
    def best_peer(self) -> str | None:
        return min(self.peer_seconds, key=self.peer_seconds.__getitem__, default=None)

    @property
    def speedup(self) -> float | None:
        return min(self.peer_seconds.values()) / self.seconds if self.peer_seconds else None

    @property
    def floor_share(self) -> float | None:
        return self.floor_seconds / self.seconds if self.floor_seconds else None


class Bench:
    def __init__(
        self,
        library: Library,
        peers: list[str],
        size: int,
        threads: int,
        budget: float,
        caller: Caller | None = None,
    ) -> None:
        self.caller = caller
        self.library = library
        self.budget = budget
        self.data = Data(library, size)
        self.peers: dict[str, Library] = {}
        for peer in peers:
            package, holder = PEERS[peer]
            if is_installed(package) and (opened := open_library(holder, library.device, threads)):
                self.peers[peer] = opened
        if "numexpr" in self.peers:
            importlib.import_module("numexpr").set_num_threads(threads)
        self.bandwidth = copy_bandwidth(library, max(2 * size, 1 << 20), threads, budget)

    def can_run(self, case: Case) -> bool:
        return (
            (not case.needs or self.library.name in case.needs)
            and not (case.needs_gpu and self.library.device == "cpu")
            and self.library.has_dtype("bfloat16" if "bfloat16" in case.title else case.dtype)
            and (
                self.library.name != "numpy" or "sparse_" not in case.name or is_installed("scipy")
            )
        )

    def measure(self, case: Case, progress: Callable[[str], None]) -> Result | None:
        """None for a case that the chosen language has no call for."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            progress("onepass")
            job = case.make(self.data)
            call = job.timed(functools.partial(job.ours, *job.inputs), is_peer=False)
            found = call()
            if self.caller is not None:
                if job.native is None:
                    return None
                call = self.caller.prepare(job.native, found)
            actual, expected = job.check(found)
            del found
            seconds = seconds_per_call(call, self.library.wait, self.budget)
            error = float(np.abs(actual - expected).max() / (np.abs(expected).max() or 1))
            floor = None if case.small else job.least_bytes / self.bandwidth
            result = Result(case.family, case.title, seconds, job.least_bytes, floor, error)
            for peer in (peer for peer in job.peers if peer in self.peers):
                best = min(result.peer_seconds.values(), default=math.inf)
                if peer == "torch.compile" and best < self._least_compiled_seconds:
                    continue
                progress(peer)
                try:
                    result.peer_seconds[peer] = self._time_peer(peer, job)
                except Exception as failure:  # Peers lack dtypes, and run out of memory.
                    result.peer_failures[peer] = f"{type(failure).__name__}: {str(failure)[:200]}"
        return result

    @functools.cached_property
    def _least_compiled_seconds(self) -> float:
        """Of a call that does next to nothing. A case that is quicker is not worth compiling."""
        library = self.peers["torch.compile"]
        x, function = library.asarray(np.ones(1, np.float32)), library.xp.compile(lambda x: x + 1)
        return seconds_per_call(lambda: function(x), library.wait, self.budget)

    def _time_peer(self, peer: str, job: Job) -> float:
        library = self.peers[peer]
        same = library.name == self.library.name
        inputs = job.inputs if same else [library.adopt(x, self.library) for x in job.inputs]
        function: Callable[..., Any] = functools.partial(job.peers[peer], library.xp)
        if peer == "torch.compile":
            library.xp.compiler.reset()
            # A backward pass that may overwrite what was saved could not be repeated.
            library.xp._functorch.config.donated_buffer = not job.only_then
            function = library.xp.compile(function, dynamic=False)
        elif peer == "jax":
            function = importlib.import_module("jax").jit(function)
        call = job.timed(functools.partial(function, *inputs), is_peer=True)
        return seconds_per_call(call, library.wait, self.budget)
