"""Arguments and result types, worked out in Python for calls that a kernel does not see first."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._frameworks import FLOATS, float_code
from .._logsumexp import check_out

Axes = Sequence[int] | None


def check_tensor(function: str, name: str, value: object, like: Tensor | None = None) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{function}: {name} must be a tensor, got {type(value).__name__}")
    if like is not None and value.device != like.device:
        raise ValueError(f"{function}: {name} must be on {like.device}, got {value.device}")


def check_floats(function: str, name: str, value: Tensor) -> None:
    if value.dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        raise TypeError(
            f"{function}: {name} must be float16, bfloat16, float32 or float64, got {value.dtype}"
        )


def check_labels(function: str, name: str, labels: Tensor, rows: Tensor) -> None:
    """`rows` has one more axis than the labels, its last."""
    check_tensor(function, name, labels, rows)
    if labels.is_floating_point() or labels.is_complex() or labels.dtype == torch.bool:
        raise TypeError(f"{function}: {name} must be int32 or int64, got {labels.dtype}")
    if rows.ndim == 0 or labels.shape != rows.shape[:-1]:
        raise ValueError(
            f"{function}: {name} must have shape {tuple(rows.shape[:-1])}, "
            f"got {tuple(labels.shape)}"
        )


def as_tensor(function: str, name: str, value: Any, like: Tensor) -> Tensor:
    """A tensor as it is; a list, a NumPy array or a number on the device of `like`."""
    if isinstance(value, (list, tuple, np.ndarray, np.generic)):
        return torch.tensor(value, device=like.device)
    if isinstance(value, (int, float)):
        return torch.full((), value, device=like.device)
    check_tensor(function, name, value, like)
    tensor: Tensor = value
    return tensor


def as_axes(axis: Any) -> Axes:
    if axis is None:
        return None
    return tuple(axis) if isinstance(axis, (tuple, list, range)) else (axis,)


def reduced_axes(function: str, shape: Sequence[int], axes: Axes) -> list[int]:
    if axes is None:
        return list(range(len(shape)))
    for axis in axes:
        if not -max(len(shape), 1) <= axis < max(len(shape), 1):
            raise ValueError(f"{function}: axis {axis} is out of range for shape {tuple(shape)}")
    found = [axis % len(shape) for axis in axes if shape]
    if len(set(found)) != len(found):
        raise ValueError(f"{function}: axis {tuple(axes)} names an axis twice")
    return found


def reduced_shape(shape: Sequence[int], axes: Axes, keepdims: bool) -> list[int]:
    gone = reduced_axes("logsumexp", shape, axes)
    return [1 if i in gone else n for i, n in enumerate(shape) if keepdims or i not in gone]


def sum_over(x: Tensor, axes: Axes) -> Tensor:
    """Keeps the axes. To Tensor.sum, no axes would mean all of them."""
    gone = reduced_axes("logsumexp", x.shape, axes)
    return x.sum(gone, keepdim=True) if gone else x


def float_dtype(x: Tensor) -> torch.dtype:
    return x.dtype if x.is_floating_point() else torch.get_default_dtype()


def wide_dtype(x: Tensor) -> torch.dtype:
    """The type that the kernels compute in."""
    return torch.float64 if float_dtype(x) == torch.float64 else torch.float32


def is_autocast(x: Tensor) -> bool:
    """Whether autocast is on for the device of x, and would convert it."""
    device = "cpu" if x.is_cpu else "cuda" if x.is_cuda else x.device.type  # That is slow.
    eligible = x.is_floating_point() and x.dtype != torch.float64 and device != "meta"
    return eligible and torch.is_autocast_enabled(device)


def result_dtype(function: str, x: Tensor, dtype: Any, out: Tensor | None) -> torch.dtype:
    """Autocast gives PyTorch's softmax and logsumexp float32 results, except on the CPU."""
    if dtype is None and isinstance(out, Tensor):
        dtype = out.dtype
    if dtype is None:
        return torch.float32 if not x.is_cpu and is_autocast(x) else float_dtype(x)
    if isinstance(dtype, torch.dtype):
        return dtype
    named: torch.dtype = getattr(
        torch, dtype if dtype in FLOATS else FLOATS[float_code(function, dtype)]
    )
    return named


def result_like(tensors: Sequence[Tensor]) -> Tensor:
    """One that lies where the result does: on the host if any is streamed from there."""
    on_host = [x for x in tensors if x.is_cpu and x.ndim > 0]
    return (on_host or [x for x in tensors if not x.is_cpu] or tensors)[0]


def deliver(function: str, result: Tensor, out: Tensor | None, streams: bool = False) -> Tensor:
    """Operators change no argument, so `out` is filled by a copy."""
    if out is None:
        return result
    check_tensor(function, "out", out, None if streams else result)
    check_out(function, out, result.shape, result.dtype)
    if result.requires_grad or (out.requires_grad and torch.is_grad_enabled()):
        raise ValueError(f"{function}: out cannot be given when an argument requires grad")
    return out.copy_(result)
