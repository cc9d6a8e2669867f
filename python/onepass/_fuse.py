"""Turns a Python function into a chain."""

import functools
import inspect
from collections.abc import Callable
from sys import modules
from typing import Any

from ._trace import chain_of, record_of, trace

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


# The chain as text, its count of results, and whether they are a sequence, be it of one.
_Written = tuple[str, int, bool]


def _outs(name: str, results: int, out: Any) -> tuple[Any, ...]:
    outs = tuple(out) if isinstance(out, (tuple, list)) else (out,)
    if len(outs) != results:
        raise TypeError(f"{name}: out must have {results} arrays, got {len(outs)}")
    return outs


def fuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as one pass over memory: `fused(*arrays, out=None, device=None)`.

    It may use the 11 elementwise functions, other fused functions, + - * / **, abs and numbers, and
    may return several results. It is called once, with stand-ins, so the numbers that it finds
    outside itself are constants from then on.
    """
    if not callable(function):
        raise TypeError(f"fuse: it takes a function, got {type(function).__name__}")
    name = getattr(function, "__name__", "")
    name = name if name.isidentifier() else "fuse"
    signature = inspect.signature(function)
    positional = [p for p in signature.parameters.values() if p.kind in _POSITIONAL]
    takes_more = any(p.kind == p.VAR_POSITIONAL for p in signature.parameters.values())
    traces: dict[int, _Written] = {}

    def write_down(count: int) -> _Written:
        """Parameters past `count` keep their defaults."""
        if count in traces:
            return traces[count]
        try:
            signature.bind(*range(count))
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        if count == 0:
            raise TypeError(f"{name}: a fused function needs an argument")
        inputs = [positional[i].name if i < len(positional) else f"input {i}" for i in range(count)]
        text, several = trace(name, inputs, function)
        traces[count] = text, len(chain_of(text).results), several
        return traces[count]

    # What torch.compiler.assume_constant_result does, without importing PyTorch.
    write_down._dynamo_marked_constant = True  # type: ignore[attr-defined]

    def by_position(arrays: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = positional[len(arrays) :]
        if unknown := [key for key in named if key not in [p.name for p in rest]]:
            raise TypeError(f"{name}: {unknown[0]} is not one of its remaining inputs")
        while rest[-1].name not in named:
            rest = rest[:-1]
        if missing := [p.name for p in rest if p.name not in named and p.default is p.empty]:
            raise TypeError(f"{name}: missing a required argument: {missing[0]!r}")
        return (*arrays, *[named.get(p.name, p.default) for p in rest])

    def fused(*arrays: Any, out: Any = None, device: Any = None, **named: Any) -> Any:
        if named:
            arrays = by_position(arrays, named)
        text, results, several = write_down(len(arrays))
        outs = None if out is None else _outs(name, results, out)
        result: Any = NotImplemented
        torch = modules.get("torch")
        if torch is None or not torch.compiler.is_dynamo_compiling():
            result = chain_of(text).run(arrays, outs, device, False)
        if result is NotImplemented:
            if record_of(name, arrays, out, device):
                return function(*arrays)
            from .torch import _chains

            result = _chains.run(name, text, arrays, outs, device)
        return (result,) if several and results == 1 else result

    if not takes_more:
        write_down(max(1, sum(p.default is p.empty for p in positional)))
    fused.__code__ = fused.__code__.replace(co_name=name)  # As for the 11 functions.
    return functools.wraps(function, updated=())(fused)
