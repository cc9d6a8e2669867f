"""The public functions of the logsumexp family.

A plain call goes straight to its kernel. A tensor that PyTorch differentiates, autocasts or traces
goes through onepass.torch, which is imported only then; torch.compile follows that import.
"""

from __future__ import annotations

import re
from sys import modules
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from . import _core
from ._frameworks import adapter_for, as_array, dtype_name

if TYPE_CHECKING:
    from ._core import _Array, _Axes, _Input


def is_tensor(x: object) -> bool:
    torch = modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def is_plain(x: Any) -> bool:
    """Whether PyTorch has no need to see an operation on x. Every call pays for this test.

    Nothing is cached: torch.compile would compile again when the cache is filled.
    """
    torch = modules.get("torch")
    if torch is None:
        return True
    if torch.compiler.is_dynamo_compiling():
        return not is_tensor(x)
    return _core.is_plain(x) or not is_tensor(x)


def renamed(error: Exception, function: str, **arguments: str) -> Exception:
    """A kernel's error, in the words of the function that the user called."""
    message = re.sub(r"^\w+: ", "", str(error))
    for old, new in arguments.items():
        message = re.sub(rf"\b{old}\b", new, message)
    return type(error)(f"{function}: {message}")


def check_out(function: str, out: Any, shape: tuple[int, ...], dtype: object) -> None:
    """For an `out` that is filled by a copy, which would broadcast and convert."""
    if not hasattr(out, "shape"):
        raise TypeError(f"{function}: out must be an array, got {type(out).__name__}")
    if tuple(out.shape) != tuple(shape):
        raise ValueError(f"{function}: out must have shape {tuple(shape)}, got {tuple(out.shape)}")
    if dtype is not None and dtype != out.dtype and dtype_name(dtype) != dtype_name(out.dtype):
        raise TypeError(
            f"{function}: out must have dtype {dtype_name(dtype)}, got {dtype_name(out.dtype)}"
        )


@overload
def logsumexp(
    x: _Array,
    axis: _Axes = None,
    *,
    keepdims: bool = False,
    dtype: object = None,
    b: _Input | None = None,
    where: _Input | None = None,
    return_sign: Literal[False] = False,
    out: _Array | None = None,
    device: Any = None,
) -> _Array: ...
@overload
def logsumexp(
    x: _Input,
    axis: _Axes = None,
    *,
    keepdims: bool = False,
    dtype: object = None,
    b: _Input | None = None,
    where: _Input | None = None,
    return_sign: bool = False,
    out: Any = None,
    device: Any = None,
) -> Any: ...
def logsumexp(
    x: Any,
    axis: _Axes = None,
    *,
    keepdims: bool = False,
    dtype: object = None,
    b: Any = None,
    where: Any = None,
    return_sign: bool = False,
    out: Any = None,
    device: Any = None,
) -> Any:
    """log(sum(b * exp(x))) over an axis, a tuple of axes or all of them, without overflow.

    `b` and the boolean `where` broadcast against x; an element is left out where either is zero.
    A negative sum gives NaN, unless `return_sign` asks for (log of its magnitude, its sign).
    With a GPU as `device`, arrays on the host are streamed through it.
    """
    if b is None and where is None and not return_sign:
        if is_plain(x):
            # Keywords take time to pass.
            if keepdims is False and dtype is None and out is None and device is None:
                return _core.logsumexp(x, axis)
            return _core.logsumexp(x, axis, keepdims=keepdims, dtype=dtype, out=out, device=device)
        from .torch import _reductions

        return _reductions.logsumexp(x, axis, keepdims, dtype, out, device)
    if return_sign and out is not None:
        raise TypeError("logsumexp: out cannot be given with return_sign, which has two results")
    if is_tensor(x):
        from .torch import _weighted

        return _weighted.logsumexp(x, axis, keepdims, dtype, b, where, return_sign, out, device)
    if where is not None:
        b = _masked(x, b, where)
    planes = _core.weighted_logsumexp(
        x,
        1 if b is None else b,
        axis,
        keepdims=keepdims,
        dtype=getattr(out, "dtype", None) if dtype is None else dtype,
        signed=bool(return_sign),
        device=device,
    )
    if out is None:
        return _first_two(planes) if return_sign else planes[0, ...]
    check_out("logsumexp", out, planes.shape[1:], dtype)
    try:
        return _core.copy(planes[0, ...], out=out)
    except (TypeError, ValueError) as error:
        raise renamed(error, "logsumexp") from None


def _first_two(planes: Any) -> tuple[Any, ...]:
    # JAX takes a tenth as long to unpack an array as to index it.
    return (*planes,)[:2] if hasattr(planes, "at") else (planes[0, ...], planes[1, ...])


def _masked(x: Any, b: Any, where: Any) -> Any:
    """b, with 0 wherever `where` is false."""
    if adapter_for("logsumexp: where", where) is None:
        where = as_array("logsumexp: where", where, "floats", x)
    if dtype_name(where.dtype) != "bool":
        raise TypeError(f"logsumexp: where must be boolean, got {dtype_name(where.dtype)}")
    if b is None:
        return where
    if adapter_for("logsumexp: b", b) is None:
        b = as_array("logsumexp: b", b, "floats", x)
    try:
        np.broadcast_shapes(b.shape, where.shape)
    except ValueError:
        raise ValueError(
            f"logsumexp: b of shape {b.shape} and where of shape {where.shape} do not broadcast"
        ) from None
    # NumPy's function hands CuPy's arrays over to CuPy.
    xp = where.__array_namespace__() if hasattr(where, "__array_namespace__") else np
    return xp.where(where, b, xp.zeros_like(b))


@overload
def softmax(
    x: _Array, axis: int = -1, *, dtype: object = None, out: _Array | None = None
) -> _Array: ...
@overload
def softmax(x: _Input, axis: int = -1, *, dtype: object = None, out: Any = None) -> Any: ...
def softmax(x: Any, axis: int = -1, *, dtype: object = None, out: Any = None) -> Any:
    """exp(x) / sum(exp(x)) along an axis. `dtype` is the result's."""
    if is_plain(x):
        if dtype is None and out is None:
            return _core.softmax(x, axis)
        return _core.softmax(x, axis, dtype=dtype, out=out)
    from .torch import _softmax

    return _softmax.softmax(x, axis, dtype, out)


@overload
def log_softmax(
    x: _Array, axis: int = -1, *, dtype: object = None, out: _Array | None = None
) -> _Array: ...
@overload
def log_softmax(x: _Input, axis: int = -1, *, dtype: object = None, out: Any = None) -> Any: ...
def log_softmax(x: Any, axis: int = -1, *, dtype: object = None, out: Any = None) -> Any:
    """x - logsumexp(x) along an axis. `dtype` is the result's."""
    if is_plain(x):
        if dtype is None and out is None:
            return _core.log_softmax(x, axis)
        return _core.log_softmax(x, axis, dtype=dtype, out=out)
    from .torch import _softmax

    return _softmax.log_softmax(x, axis, dtype, out)


@overload
def token_logprobs(
    logits: _Array,
    labels: _Input,
    *,
    temperature: float = 1.0,
    ignore_index: int = -100,
    return_entropy: Literal[False] = False,
    out: _Array | None = None,
) -> _Array: ...
@overload
def token_logprobs(
    logits: _Input,
    labels: _Input,
    *,
    temperature: float = 1.0,
    ignore_index: int = -100,
    return_entropy: bool = False,
    out: Any = None,
) -> Any: ...
def token_logprobs(
    logits: Any,
    labels: Any,
    *,
    temperature: float = 1.0,
    ignore_index: int = -100,
    return_entropy: bool = False,
    out: Any = None,
) -> Any:
    """log_softmax(logits / temperature) at each row's label, from one read of the logits.

    The classes are on the last axis, and `labels` has the shape of the others. With
    `return_entropy` the result is (log-probabilities, entropies). Both are float32, or float64 for
    float64 logits. A row whose label is `ignore_index` gives 0 and gets no gradient.
    """
    if return_entropy and out is not None:
        raise TypeError(
            "token_logprobs: out cannot be given with return_entropy, which has two results"
        )
    if not is_plain(logits):
        from .torch import _tokens

        return _tokens.token_logprobs(
            logits, labels, temperature, ignore_index, return_entropy, out
        )
    if not return_entropy:
        return _core.token_logprobs(
            logits, labels, temperature=temperature, ignore_index=ignore_index, out=out
        )
    planes = _core.token_statistics(
        logits, labels, temperature=temperature, ignore_index=ignore_index, entropy=True
    )
    return _first_two(planes)
