"""The cases of tensors on the host that pass through a GPU. Each is four large inputs in size."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _core, _elementwise
from .._logsumexp import logsumexp
from .case import Case, Data, Job
from .chains import formula_of, fused

_ROW = 4096
_CHECKED_ROWS = 2


def _host_rows(data: Data, pinned: bool) -> Any:
    rows = data.normal((max(4 * data.count("float32") // _ROW, 2), _ROW), "float32")
    return data.library.xp.empty_like(rows, device="cpu", pin_memory=pinned).copy_(rows)


def _case(name: str, memory: str, make: Callable[[Data], Job]) -> Case:
    return Case("streaming", f"{name}, {memory}", "float32", make, True, ("torch",), needs_gpu=True)


def _round_trip(name: str, memory: str, stays: bool = False) -> Case:
    """A pinned input has a pinned `out`. One that `stays` is done on the CPU, for comparison."""
    formula: Callable[..., Any]
    ours: Callable[..., Any]
    if name == "logsumexp":
        formula = lambda xp, x: xp.log(xp.exp(x).sum(1)) if xp is np else x.logsumexp(1)  # noqa: E731
        ours = lambda x, **options: logsumexp(x, 1, **options)  # noqa: E731
    elif name == "exp":
        formula, ours = lambda xp, x: xp.exp(x), _elementwise.exp
    else:
        formula, ours = formula_of(name), fused(name)

    def make(data: Data) -> Job:
        library = data.library
        x = _host_rows(data, memory == "pinned")
        shape = x.shape[:1] if name == "logsumexp" else x.shape
        out = library.xp.empty(shape, pin_memory=True) if memory == "pinned" else None

        def peer(xp: Any, x: Any) -> Any:
            result = formula(xp, x.to(library.device, non_blocking=True))
            return result.cpu() if out is None else out.copy_(result)

        def check(result: Any) -> tuple[Any, Any]:
            last = slice(-_CHECKED_ROWS, None)
            return library.to_float64(result[last]), formula(np, library.to_float64(x[last]))

        return Job(
            (x,),
            lambda x: ours(x, out=out, device=None if stays else library.device),
            x.nbytes + 4 * shape.numel(),
            {} if stays else {"torch": peer},
            check,
        )

    return _case(f"{name} {'on the CPU' if stays else 'through the GPU'}", memory, make)


def _copy(memory: str, upwards: bool) -> Case:
    def make(data: Data) -> Job:
        library = data.library
        host = _host_rows(data, memory == "pinned")
        there = host.to(library.device).bfloat16()
        halfway = library.xp.empty_like(there, device="cpu", pin_memory=True)
        source, out = (host, there) if upwards else (there, host)
        expected = library.to_float64(there[-_CHECKED_ROWS:])
        out.zero_()
        peers = {
            "torch": lambda xp, x: out.copy_(x.to(library.device, non_blocking=True).float()),
            "torch-host": lambda xp, x: out.copy_(halfway.copy_(x)),
        }
        return Job(
            (source,),
            lambda x: _core.copy(x, out=out),
            host.nbytes,
            peers,
            lambda result: (library.to_float64(result[-_CHECKED_ROWS:]), expected),
        )

    return _case(f"copy {'to' if upwards else 'from'} the GPU's bfloat16", memory, make)


def cases(size: int) -> Iterator[Case]:
    for memory in ("pageable", "pinned"):
        for name in ("exp", "gelu", "logsumexp"):
            yield _round_trip(name, memory)
            yield _round_trip(name, memory, stays=True)
        yield _copy(memory, upwards=True)
        yield _copy(memory, upwards=False)
