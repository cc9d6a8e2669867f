"""The cases of the signs family."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _core
from .._signs import SignCompressor
from .case import ITEM_BYTES, Case, Data, Job, Native, with_out

_CHECKED = 8000


def _torch_pack(xp: Any, x: Any) -> Any:
    shifts = xp.arange(7, -1, -1, dtype=xp.uint8, device=x.device)
    return ((~(x < 0)).view(-1, 8).to(xp.uint8) << shifts).sum(1, dtype=xp.uint8)


def pack(dtype: str, count: int = 0) -> Case:
    def make(data: Data) -> Job:
        x = data.normal((count or data.count(dtype),), dtype)
        to_float64 = data.library.to_float64
        peers = {
            **dict.fromkeys(("torch", "torch.compile"), _torch_pack),
            **dict.fromkeys(("jax", "cupy", "numpy"), lambda xp, x: xp.packbits(~(x < 0))),
        }

        def check(result: Any) -> tuple[Any, Any]:
            return to_float64(result[-_CHECKED // 8 :]), np.packbits(to_float64(x[-_CHECKED:]) >= 0)

        return Job(
            (x,),
            _core.pack_signs,
            len(x) * ITEM_BYTES[dtype] + len(x) // 8,
            peers,
            check,
            native=Native("pack_signs", lambda: (x,)),
        )

    return Case("signs", "pack_signs" + (f" of {count}" if count else ""), dtype, make, count > 0)


def unpack(dtype: str, count: int = 0) -> Case:
    def make(data: Data) -> Job:
        library = data.library
        host = np.random.default_rng(3).integers(
            0, 256, (count or data.count(dtype)) // 8, np.uint8
        )

        def torch_unpack(xp: Any, bits: Any) -> Any:
            shifts = xp.arange(7, -1, -1, dtype=xp.uint8, device=bits.device)
            return ((bits[:, None] >> shifts & 1).to(getattr(xp, dtype)) * 2 - 1).view(-1)

        def array_unpack(xp: Any, bits: Any) -> Any:
            return (xp.unpackbits(bits).view(xp.int8) * 2 - 1).astype(dtype)

        def ours(bits: Any, out: Any = None) -> Any:
            return _core.unpack_signs(bits, dtype=dtype, out=out)

        def check(result: Any) -> tuple[Any, Any]:
            return library.to_float64(result[-_CHECKED:]), np.unpackbits(
                host[-_CHECKED // 8 :]
            ) * 2.0 - 1

        peers = {
            **dict.fromkeys(("torch", "torch.compile"), torch_unpack),
            **dict.fromkeys(("jax", "cupy", "numpy"), array_unpack),
        }
        inputs, least_bytes = (library.asarray(host),), len(host) * (1 + 8 * ITEM_BYTES[dtype])
        return Job(
            inputs, ours, least_bytes, peers, check, native=Native("unpack_signs", lambda: inputs)
        )

    return Case("signs", "unpack_signs" + (f" of {count}" if count else ""), dtype, make, count > 0)


def _torch_compress(xp: Any, x: Any, error: Any) -> Any:
    c = error.add_(x)
    scale = xp.linalg.vector_norm(c) / len(c) ** 0.5
    bits = _torch_pack(xp, c)
    c.sub_(xp.where(c < 0, -scale, scale))
    return bits, scale


def _array_compress(xp: Any, x: Any, error: Any) -> Any:
    c = x + error
    scale, negative = xp.sqrt(c @ c / len(c)), c < 0
    return xp.packbits(~negative), scale, c - xp.where(negative, -scale, scale)


def compress(dtype: str, count: int = 0) -> Case:
    def make(data: Data) -> Job:
        shape = (count or data.count("float32"),)
        x, compressor = data.normal(shape, dtype), SignCompressor()
        to_float64 = data.library.to_float64

        def check(_: Any) -> tuple[Any, Any]:
            c = to_float64(x[-_CHECKED:]) + to_float64(compressor.error[-_CHECKED:])
            scale = float(compressor.compress(x)[1])
            return to_float64(compressor.error[-_CHECKED:]), c - np.copysign(scale, c)

        peers = {
            **dict.fromkeys(("torch", "torch.compile"), _torch_compress),
            **dict.fromkeys(("jax", "cupy", "numpy"), _array_compress),
        }
        inputs = x, data.normal(shape, "float32")  # The second is the peers' error.
        least_bytes = len(x) * (ITEM_BYTES[dtype] + 8) + len(x) // 8
        native = Native("compress_signs", lambda: (x, inputs[1].clone(), inputs[1].new_zeros(())))
        return Job(
            inputs, lambda x, _: compressor.compress(x), least_bytes, peers, check, native=native
        )

    return Case("compress", "compress" + (f" of {count}" if count else ""), dtype, make, count > 0)


def cases(size: int) -> Iterator[Case]:
    for dtype in ("float32", "bfloat16"):
        for case in (pack(dtype), unpack(dtype)):
            yield case
            yield with_out(case)
        yield compress(dtype)
    yield pack("float32", 1000)
    yield unpack("float32", 1000)
    yield compress("float32", 1000)
