"""Autograd for sparse tensors: two steps, each the other's gradient, lead to values and back."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._segments import COO, SOFTMAX, prepared
from .._sparse_arrays import SparseArray, TorchSparse, take_apart
from . import _segments, _softmax
from ._arguments import float_dtype


def _coordinates(sparse: SparseArray, rank: int) -> list[Tensor]:
    """On the tensor's first `rank` axes. Dense ones among them multiply the entries."""
    found = list(sparse.arrays)
    if sparse.layout != "coo":
        ptr, minor = found
        *batch, rows, _ = sparse.shape
        sizes = ptr.view(math.prod(batch), rows + 1).diff().flatten()
        lines = torch.repeat_interleave(sizes, output_size=len(minor))
        found = [*torch.unravel_index(lines, (*batch, rows)), minor]
    for extent in sparse.dense_shape[: rank - len(found)]:
        along = torch.arange(extent, device=found[0].device).repeat(len(found[0]))
        found = [*(each.repeat_interleave(extent) for each in found), along]
    return [found[sparse.pattern_axis(axis)] for axis in range(rank)]


def _is_same(a: Tensor, b: Tensor) -> bool:
    """Waits for a GPU only if they are two arrays."""
    same_view = (a.data_ptr(), a.shape, a.stride(), a.dtype) == (
        b.data_ptr(),
        b.shape,
        b.stride(),
        b.dtype,
    )
    return same_view or torch.equal(a, b)


def _values_at(tensor: Tensor, wanted: SparseArray) -> Any:
    """The values that a tensor of any layout and pattern has at the wanted entries."""
    if tensor.layout in (torch.sparse_bsr, torch.sparse_bsc):
        tensor = tensor.to_sparse()
    if tensor.layout == torch.strided:
        return tensor[tuple(_coordinates(wanted, len(wanted.shape)))]
    given = take_apart("sparse_softmax", tensor)
    if (given.layout, given.shape) == (wanted.layout, wanted.shape):
        if all(map(_is_same, given.arrays, wanted.arrays)):
            return given.values
        return _core.match_entries(given.values, given.groups(), wanted.groups())
    rank = max(len(given.shape), len(wanted.shape))
    order = [wanted.pattern_axis(axis) for axis in range(rank)]
    patterns = [
        (COO, [found[axis] for axis in order], [tensor.shape[axis] for axis in order], -1)
        for found in (_coordinates(given, rank), _coordinates(wanted, rank))
    ]
    values = _core.match_entries(given.values.flatten(0, rank - len(given.shape)), *patterns)
    return values.view(len(wanted.arrays[-1]), *wanted.dense_shape)


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, pattern: SparseArray, known: Tensor | None) -> Any:
        ctx.pattern = pattern
        ctx.save_for_backward(tensor)  # So that a change to its indices is noticed.
        return _values_at(tensor, pattern) if known is None else known.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return _with_values(grads[0].to(ctx.saved_tensors[0].dtype), ctx.pattern, False), None, None


class _WithValues(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, pattern: TorchSparse, shared: bool) -> Any:
        ctx.pattern, result = pattern, pattern.with_values(values.detach(), shared)
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        # Raises if the result has been changed, and with it values that an earlier step has saved.
        _ = ctx.saved_tensors
        return _values(grads[0], ctx.pattern, None), None, None


_values: Any = _Values.apply
_with_values: Any = _WithValues.apply


def normalize(
    function: str, reduction: int, a: Tensor, sparse: SparseArray, along: int, dtype: Any
) -> Any:
    dense_axis = along + 1 - len(sparse.shape)
    dtype = float_dtype(a) if dtype is None else dtype
    values = _values(a, sparse, sparse.values)
    if dense_axis > 0:
        softmax = _softmax.softmax if reduction == SOFTMAX else _softmax.log_softmax
        result = softmax(values, dense_axis, dtype, None)
    else:
        groups = prepared(function, sparse.groups(along), sparse.values, reduction)
        result = _segments.reduce(reduction, values, groups, None, dtype)
    sparse.values = None  # The graph keeps the pattern alone.
    return _with_values(result, sparse, True)
