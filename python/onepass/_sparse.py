"""sparse_softmax: takes sparse arrays apart for the kernels, and puts the result together."""

import copy
import operator
import sys
from typing import Any, SupportsIndex, TypeVar

from . import _core
from ._frameworks import Torch

_Sparse = TypeVar("_Sparse")


def sparse_softmax(a: _Sparse, axis: SupportsIndex = -1) -> _Sparse:
    """Softmax along an axis of a sparse array, with absent entries taken as -inf.

    `a` is a COO, CSR or CSC array of torch.sparse, scipy.sparse or cupyx.scipy.sparse. The result
    has its kind, its layout and its coalesced pattern: duplicates are summed first.
    """
    sparse = _wrap(a)
    if not isinstance(axis, SupportsIndex):
        raise TypeError(f"sparse_softmax: axis must be an integer, got {type(axis).__name__}")
    along, shape = operator.index(axis), tuple(sparse.array.shape)
    if not -len(shape) <= along < len(shape):
        raise ValueError(f"sparse_softmax: axis {along} is out of range for shape {shape}")
    along %= len(shape)
    shape = shape[: sparse.sparse_rank]
    if along >= len(shape):
        raise ValueError(f"sparse_softmax: axis {along} is a dense axis of a; it must be sparse")
    if sparse.layout == "csc":
        shape, along = shape[::-1], 1 - along

    def softmax() -> Any:
        values, pattern = sparse.parts()
        return _core.sparse_values_softmax(values, pattern, sparse.layout != "coo", shape, along)

    # The kernel's own check is the cheapest way to know, and the array's flag may be wrong.
    try:
        values = softmax()
    except _core.NotCoalesced:
        # Duplicates are summed in float32 or float64, whatever they are stored in.
        stored = sparse.parts()[0]
        dtype = _core.exp(stored[:0]).dtype
        sparse.coalesce(_core.cast(stored, "float64" if dtype.itemsize == 8 else "float32"))
        values = _core.cast(softmax(), dtype)
    result: _Sparse = sparse.with_values(values)
    return result


class _TorchSparse:
    def __init__(self, array: Any) -> None:
        self.torch = sys.modules["torch"]
        Torch(self.torch).refuse_gradient("sparse_softmax: a", array)
        self.array = array.detach()
        self.layout = str(array.layout).removeprefix("torch.sparse_")
        self.sparse_rank = array.sparse_dim()
        if self.sparse_rank + array.dense_dim() != array.dim():
            raise ValueError(f"sparse_softmax: a has batch axes, in shape {tuple(array.shape)}")

    def parts(self) -> tuple[Any, tuple[Any, ...]]:
        a = self.array
        if self.layout == "coo":
            return a._values(), a._indices().unbind()
        if self.layout == "csr":
            return a.values(), (a.crow_indices(), a.col_indices())
        return a.values(), (a.ccol_indices(), a.row_indices())

    def coalesce(self, values: Any) -> None:
        torch, a = self.torch, self.array
        if self.layout == "coo":
            self.array = self._coo(a._indices(), values, a.shape).coalesce()
            return
        ptr, minor = self.parts()[1]
        shape = (a.shape[1], a.shape[0], *a.shape[2:]) if self.layout == "csc" else a.shape
        major = torch.repeat_interleave(ptr.diff())
        summed = self._coo(torch.stack([major, minor]).long(), values, shape).coalesce()
        major, minor = summed.indices().to(ptr.dtype)
        rows = torch.arange(len(ptr), dtype=ptr.dtype, device=ptr.device)
        self.array = self._compressed(
            torch.searchsorted(major, rows).to(ptr.dtype), minor, summed.values()
        )

    def with_values(self, values: Any) -> Any:
        if self.layout == "coo":
            return self._coo(self.array._indices(), values, self.array.shape, is_coalesced=True)
        ptr, minor = self.parts()[1]
        return self._compressed(ptr, minor, values)

    # The public constructors warn about unchecked invariants, which the kernel has just checked.
    def _coo(self, indices: Any, values: Any, shape: Any, **flags: bool) -> Any:
        make = self.torch.ops.aten._sparse_coo_tensor_unsafe
        return make(indices, values, shape, dtype=values.dtype, device=values.device, **flags)

    def _compressed(self, ptr: Any, minor: Any, values: Any) -> Any:
        a = self.array
        make = self.torch.ops.aten._sparse_compressed_tensor_unsafe
        return make(
            ptr, minor, values, a.shape, dtype=values.dtype, layout=a.layout, device=a.device
        )


class _SciPySparse:
    """SciPy's arrays and matrices, and CuPy's, which follow them."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.layout = array.format
        self.sparse_rank = array.ndim

    def parts(self) -> tuple[Any, tuple[Any, ...]]:
        a = self.array
        if self.layout == "coo":
            return a.data, tuple(a.coords) if hasattr(a, "coords") else (a.row, a.col)
        if a.ndim != 2:
            raise ValueError(f"sparse_softmax: a CSR array must have two axes, got shape {a.shape}")
        return a.data, (a.indptr, a.indices)

    def coalesce(self, values: Any) -> None:
        self.array = self.with_values(values)
        self.array.has_canonical_format = False
        if self.layout != "coo":
            self.array.has_sorted_indices = False
        self.array.sum_duplicates()

    def with_values(self, values: Any) -> Any:
        # The pattern is copied, since methods such as eliminate_zeros change it in place. The
        # constructor would check it again, and refuse 16-bit values.
        result = copy.copy(self.array)
        pattern = tuple(part.copy() for part in self.parts()[1])
        result.data = values
        if self.layout != "coo":
            result.indptr, result.indices = pattern
        elif hasattr(result, "coords"):
            result.coords = pattern
        else:
            result.row, result.col = pattern
        result.has_canonical_format = True
        return result


def _wrap(a: Any) -> _TorchSparse | _SciPySparse:
    kind = type(a).__name__
    if isinstance(a, getattr(sys.modules.get("torch"), "Tensor", ())):
        kind = str(getattr(a, "layout", None))
        if kind in ("torch.sparse_coo", "torch.sparse_csr", "torch.sparse_csc"):
            return _TorchSparse(a)
    for name in ("scipy.sparse", "cupyx.scipy.sparse"):
        if (
            name in sys.modules
            and sys.modules[name].issparse(a)
            and a.format in ("coo", "csr", "csc")
        ):
            return _SciPySparse(a)
    raise TypeError(f"sparse_softmax: a must be a sparse COO, CSR or CSC array, got {kind}")
