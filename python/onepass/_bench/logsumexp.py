"""The cases of the logsumexp family."""

import importlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._logsumexp import logsumexp
from .case import ITEM_BYTES, Case, Data, Job


def by_hand(xp: Any, x: Any, axis: int) -> Any:
    top = x.max(axis, keepdims=True)
    return xp.log(xp.exp(x - top).sum(axis)) + top.squeeze(axis)


def _case(name: str, dtype: str, shape: tuple[int, ...], axis: int) -> Case:
    """A -1 in `shape` stands for whatever makes the input large."""

    def make(data: Data) -> Job:
        rest = max(1, math.ceil(data.count(dtype) / abs(math.prod(shape))))
        x = data.normal(tuple(rest if extent < 0 else extent for extent in shape), dtype)
        count = math.prod(x.shape)

        def check(result: Any) -> tuple[Any, Any]:
            # The last few results along each axis that is kept.
            few = slice(-max(1, min(16, (1 << 18) // x.shape[axis])), None)
            part = x[tuple(slice(None) if i == axis else few for i in range(x.ndim))]
            to_float64 = data.library.to_float64
            return to_float64(result[(few,) * (x.ndim - 1)]), by_hand(np, to_float64(part), axis)

        def special(module: str) -> Any:
            return lambda xp, x: importlib.import_module(module).logsumexp(x, axis)

        peers = {
            "torch": lambda xp, x: xp.logsumexp(x, axis),
            "torch.compile": lambda xp, x: xp.logsumexp(x, axis),
            "jax": special("jax.scipy.special"),
            "cupy": lambda xp, x: by_hand(xp, x, axis),
            "numpy": lambda xp, x: by_hand(xp, x, axis),
            "scipy": special("scipy.special"),
        }
        least_bytes = (count + count // x.shape[axis]) * ITEM_BYTES[dtype]
        return Job((x,), lambda x: logsumexp(x, axis), least_bytes, peers, check)

    small = -1 not in shape and math.prod(shape) < 1 << 24
    return Case("logsumexp", f"logsumexp {name}", dtype, make, small)


def cases(size: int) -> Iterator[Case]:
    for dtype in ("bfloat16", "float32"):
        for width in (2, 7, 20, 100, 1000, 4096, 50257, 128256):
            yield _case(f"rows of {width}", dtype, (-1, width), 1)
        yield _case("one row", dtype, (size,) if size >= 1 << 24 else (-1,), 0)
        yield _case("leading axis of 4096", dtype, (4096, -1), 0)
        yield _case("leading axis, 3 columns", dtype, (-1, 3), 0)
        yield _case("middle axis of 500x257", dtype, (-1, 500, 257), 1)
        yield _case("middle axis of 19x4096", dtype, (-1, 19, 4096), 1)
    for dtype in ("float16", "float64"):
        yield _case("rows of 32000", dtype, (-1, 32000), 1)
        yield _case("leading axis of 1000", dtype, (1000, -1), 0)
    yield _case("of 1000", "float32", (1000,), 0)
    yield _case("of 64x1000", "float32", (64, 1000), 1)
    yield _case("of 8x50257", "bfloat16", (8, 50257), 1)
