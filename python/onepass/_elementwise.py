"""The 11 elementwise functions.

A plain call goes straight to its kernel. One on the stand-ins of a function that is being fused
becomes a step of its chain, and one that PyTorch differentiates or traces is a chain of one step.
"""

from __future__ import annotations

from sys import modules
from typing import TYPE_CHECKING, Any, Protocol, SupportsFloat, overload

from . import _core
from ._trace import record_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._core import _Array, _Input, _Plain


class _Unary(Protocol):
    @overload
    def __call__(self, x: _Array, *, out: _Array | None = None, device: Any = None) -> _Array: ...
    @overload
    def __call__(self, x: _Plain, *, out: Any = None, device: Any = None) -> NDArray[Any]: ...


class _Binary(Protocol):
    @overload
    def __call__(
        self, a: _Array, b: _Input, *, out: _Array | None = None, device: Any = None
    ) -> _Array: ...
    @overload
    def __call__(
        self, a: _Plain, b: _Array, *, out: _Array | None = None, device: Any = None
    ) -> _Array: ...
    @overload
    def __call__(
        self, a: _Plain, b: _Plain, *, out: Any = None, device: Any = None
    ) -> NDArray[Any]: ...


def _dispatch(name: str, operands: tuple[Any, ...], out: Any, device: Any) -> Any:
    if record := record_of(name, operands, out, device):
        return record.step(name, *operands)
    from .torch import _chains

    return _chains.single(name, operands, out, device)


def _named(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    # torch.compile keeps what it compiled with the code object, and only so much for each.
    function.__code__ = function.__code__.replace(co_name=name)
    return function


def _unary(name: str, doc: str) -> _Unary:
    kernel = getattr(_core, name)

    def function(x: Any, *, out: Any = None, device: Any = None) -> Any:
        torch = modules.get("torch")
        if torch is None or not torch.compiler.is_dynamo_compiling():
            result = kernel(x, None, out, device, False)
            if result is not NotImplemented:
                return result
        return _dispatch(name, (x,), out, device)

    named: _Unary = _named(function, name, doc)
    return named


def _binary(name: str, doc: str) -> _Binary:
    kernel = getattr(_core, name)

    def function(a: Any, b: Any, *, out: Any = None, device: Any = None) -> Any:
        torch = modules.get("torch")
        if torch is None or not torch.compiler.is_dynamo_compiling():
            result = kernel(a, b, out, device, False)
            if result is not NotImplemented:
                return result
        return _dispatch(name, (a, b), out, device)

    named: _Binary = _named(function, name, doc)
    return named


add = _binary("add", "a + b, with broadcasting and scalars.")
subtract = _binary("subtract", "a - b, with broadcasting and scalars.")
multiply = _binary("multiply", "a * b, with broadcasting and scalars.")
divide = _binary("divide", "a / b, with broadcasting and scalars.")
minimum = _binary("minimum", "The smaller of a and b; NaN if either is.")
maximum = _binary("maximum", "The larger of a and b; NaN if either is.")
exp = _unary("exp", "e to the power x.")
log = _unary("log", "The natural logarithm.")
tanh = _unary("tanh", "The hyperbolic tangent.")
sigmoid = _unary("sigmoid", "1 / (1 + exp(-x)).")


@overload
def relu(
    x: _Array, *, clip: SupportsFloat | None = None, out: _Array | None = None, device: Any = None
) -> _Array: ...
@overload
def relu(
    x: _Plain, *, clip: SupportsFloat | None = None, out: Any = None, device: Any = None
) -> NDArray[Any]: ...
def relu(x: Any, *, clip: Any = None, out: Any = None, device: Any = None) -> Any:
    """min(max(x, 0), clip). A clip must be positive; None means none."""
    torch = modules.get("torch")
    if torch is None or not torch.compiler.is_dynamo_compiling():
        result = _core.relu(x, clip, out, device, False)
        if result is not NotImplemented:
            return result
    return _dispatch("relu", (x, clip), out, device)
