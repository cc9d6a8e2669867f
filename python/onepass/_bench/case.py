"""What a benchmark case is, and the data that cases draw on."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .libraries import Library

ITEM_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


@dataclass
class Native:
    """A call as bench/native.cpp makes it. The arrays are tensors, and the results follow them."""

    name: str
    arrays: Callable[[], Sequence[Any]]
    number: int = 0


@dataclass
class Job:
    """Inputs, and the ways to get the result from them."""

    inputs: tuple[Any, ...]
    ours: Callable[..., Any]
    least_bytes: int
    # By the peer's name. Each is called with its array library's namespace and then the inputs.
    peers: dict[str, Callable[..., Any]]
    # From a result, a sample of it and the same sample computed in float64.
    check: Callable[[Any], tuple[Any, Any]]
    # What follows a peer's call and is timed with it, but not compiled: its backward pass.
    then: Callable[[Any], Any] | None = None
    # Whether only that is timed, and for our call too.
    only_then: bool = False
    native: Native | None = None

    def timed(self, call: Callable[[], Any], is_peer: bool) -> Callable[[], Any]:
        then = self.then
        if then is None or not (is_peer or self.only_then):
            return call
        return functools.partial(then, call()) if self.only_then else lambda: then(call())


@dataclass
class Case:
    family: str
    name: str
    dtype: str
    make: Callable[["Data"], Job]
    # Whether no floor counts: the inputs fit the caches, or cross a link.
    small: bool = False
    # The libraries that can hold the inputs, if not all.
    needs: tuple[str, ...] = ()
    suffix: str = ""
    needs_gpu: bool = False

    @property
    def title(self) -> str:
        return f"{self.name} {self.dtype}{self.suffix}"


class Data:
    """Random arrays. They share one draw, since drawing takes longer than timing."""

    def __init__(self, library: Library, size: int) -> None:
        self.library = library
        self.size = size
        self._pool: Any = None
        self._turn = 0

    def count(self, dtype: str) -> int:
        """The elements in a large input."""
        return self.size // ITEM_BYTES[dtype]

    def normal(self, shape: tuple[int, ...], dtype: str) -> Any:
        count = math.prod(shape)
        if self._pool is None or len(self._pool) < count + 64:
            drawn = np.random.default_rng(0).standard_normal(min(count, 1 << 24) + 67, np.float32)
            self._pool = self.library.xp.tile(
                self.library.asarray(3 * drawn), (count // len(drawn) + 2,)
            )
        self._turn = (self._turn + 1) % 64
        return self.library.astype(
            self._pool[self._turn : self._turn + count].reshape(shape), dtype
        )


def with_forward(case: Case) -> Case:
    """A backward case timed with its forward pass, since peers save different things there."""

    def make(data: Data) -> Job:
        job = case.make(data)
        forward, backward = job.ours, job.then
        assert backward is not None
        moved = job.inputs[0].nbytes + forward(*job.inputs).nbytes
        return replace(
            job,
            ours=lambda *inputs: backward(forward(*inputs)),
            least_bytes=job.least_bytes + moved,
            only_then=False,
        )

    return replace(case, name=case.name.replace(" backward", " +backward"), make=make)


def with_out(case: Case) -> Case:
    """The same case into a result that exists already. It is held against the floor alone."""

    def make(data: Data) -> Job:
        job = case.make(data)
        out = job.ours(*job.inputs)
        return replace(job, ours=functools.partial(job.ours, out=out), peers={})

    return replace(case, suffix=" out=", make=make, needs=("torch", "cupy", "numpy"))
