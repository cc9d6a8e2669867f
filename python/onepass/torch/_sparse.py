"""Autograd for sparse tensors: two steps, each the other's gradient, lead to values and back."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import _core
from .._segments import COO, SOFTMAX
from .._sparse_arrays import SparseArray, take_apart
from . import _segments, _softmax
from ._arguments import float_dtype

if TYPE_CHECKING:
    from .._core import _Groups


def _coordinates(sparse: SparseArray, like: SparseArray) -> tuple[Tensor, ...]:
    """Of each entry, with the axes in the order of the pattern of `like`."""
    found = sparse.arrays
    if sparse.layout != "coo":
        ptr, minor = sparse.arrays
        *batch, rows, _ = sparse.shape
        sizes = ptr.view(math.prod(batch), rows + 1).diff().flatten()
        lines = torch.repeat_interleave(sizes, output_size=len(minor))
        found = *torch.unravel_index(lines, (*batch, rows)), minor
    swapped = (sparse.layout == "csc") != (like.layout == "csc")
    return (*found[:-2], found[-1], found[-2]) if swapped else found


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
    if tensor.layout == torch.strided or tensor.dim() - tensor.dense_dim() != len(wanted.shape):
        dense = tensor.to_dense()
        if wanted.layout == "csc":
            dense = dense.transpose(len(wanted.shape) - 2, len(wanted.shape) - 1)
        return dense[_coordinates(wanted, wanted)]
    given = take_apart("sparse_softmax", tensor)
    if given.layout != wanted.layout:
        patterns = [(COO, _coordinates(each, wanted), wanted.shape, -1) for each in (given, wanted)]
        return _core.match_entries(given.values, *patterns)
    if all(map(_is_same, given.arrays, wanted.arrays)):
        return given.values
    return _core.match_entries(given.values, given.groups(), wanted.groups())


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, pattern: SparseArray, known: Tensor | None) -> Any:
        ctx.pattern, ctx.dtype = pattern, tensor.dtype
        return _values_at(tensor, pattern) if known is None else known.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return _with_values(grads[0].to(ctx.dtype), ctx.pattern), None, None


class _WithValues(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, pattern: SparseArray) -> Any:
        ctx.pattern, result = pattern, pattern.with_values(values.detach())
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        # Raises if the result has been changed, and with it values that an earlier step has saved.
        _ = ctx.saved_tensors
        return _values(grads[0], ctx.pattern, None), None


_values: Any = _Values.apply
_with_values: Any = _WithValues.apply


def normalize(
    reduction: int, a: Tensor, sparse: SparseArray, groups: "_Groups", dense_axis: int, dtype: Any
) -> Any:
    values = _values(a, sparse, sparse.values)
    sparse.values = None  # The graph keeps the pattern alone.
    dtype = float_dtype(a) if dtype is None else dtype
    if dense_axis > 0:
        function = _softmax.softmax if reduction == SOFTMAX else _softmax.log_softmax
        return _with_values(function(values, dense_axis, dtype, None), sparse)
    return _with_values(_segments.reduce(reduction, values, groups, None, dtype), sparse)
