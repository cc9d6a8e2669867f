"""sparse_softmax and sparse_log_softmax."""

import operator
from typing import Any, SupportsIndex, TypeVar

from . import _core
from ._logsumexp import renamed
from ._segments import LOG_SOFTMAX, SOFTMAX
from ._sparse_arrays import SparseArray, take_apart

_Sparse = TypeVar("_Sparse")


def sparse_softmax(a: _Sparse, axis: SupportsIndex = -1) -> _Sparse:
    """Softmax along an axis of a sparse array, with absent entries taken as -inf.

    `a` is a COO, CSR or CSC array of torch.sparse, scipy.sparse or cupyx.scipy.sparse. The result
    has its kind, its layout and its coalesced pattern: duplicates are summed first.
    """
    result: _Sparse = _normalize("sparse_softmax", SOFTMAX, a, axis)
    return result


def sparse_log_softmax(a: _Sparse, axis: SupportsIndex = -1) -> _Sparse:
    """The logarithm of sparse_softmax at the stored entries, without its underflow."""
    result: _Sparse = _normalize("sparse_log_softmax", LOG_SOFTMAX, a, axis)
    return result


def _normalize(function: str, reduction: int, a: Any, axis: SupportsIndex) -> Any:
    sparse = take_apart(function, a)
    if not isinstance(axis, (int, SupportsIndex)):
        raise TypeError(f"{function}: axis must be an integer, got {type(axis).__name__}")
    along, shape = operator.index(axis), tuple(a.shape)
    if not -len(shape) <= along < len(shape):
        raise ValueError(f"{function}: axis {along} is out of range for shape {shape}")
    if not sparse.shape:
        raise ValueError(f"{function}: a has no sparse axis, in shape {shape}")
    along = sparse.pattern_axis(along % len(shape))

    # The kernel's own check is the cheapest way to know, and the array's flag may be wrong.
    try:
        return _apply(function, reduction, a, sparse, along, None)
    except _core.NotCoalesced:
        dtype = _core.exp(sparse.values[:0], None, None, None, True).dtype
    if sparse.needs_gradient and sparse.layout != "coo" and not a.is_leaf:
        raise ValueError(
            f"{function}: a has entries that are out of order or repeated, and PyTorch would pass "
            "the gradient of such a CSR or CSC tensor on to the wrong ones; make it a COO tensor"
        )
    try:
        sparse.coalesce()
    except ValueError as error:
        raise renamed(error, function) from None
    return _apply(function, reduction, a, sparse, along, dtype)


def _apply(
    function: str, reduction: int, a: Any, sparse: SparseArray, along: int, dtype: Any
) -> Any:
    dense_axis = along + 1 - len(sparse.shape)
    if dense_axis > 0:
        _core.check_coalesced(function, len(sparse.values), sparse.groups())
    if sparse.needs_gradient:
        from .torch import _sparse

        return _sparse.normalize(function, reduction, a, sparse, along, dtype)
    if dense_axis > 0:
        kernel = _core.softmax if reduction == SOFTMAX else _core.log_softmax
        return sparse.with_values(kernel(sparse.values, dense_axis, dtype=dtype))
    values = _core.reduce_segments(
        reduction, sparse.values, None, sparse.groups(along), dtype, None
    )
    return sparse.with_values(values)
