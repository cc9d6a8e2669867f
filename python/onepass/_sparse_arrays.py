"""Takes the sparse arrays of each library apart for the kernels, and puts results together."""

from __future__ import annotations

import copy
import sys
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from . import _core
from ._segments import COO, CSR

if TYPE_CHECKING:
    from ._core import _Groups

_LAYOUTS = ("coo", "csr", "csc")


class SparseArray(ABC):
    """Values of shape (entries, ...), and the flat arrays of a COO or CSR pattern.

    CSC is the CSR of the transpose, so `shape`, that of the pattern, has its last axes swapped.
    """

    needs_gradient = False

    def __init__(
        self, layout: str, shape: tuple[int, ...], values: Any, arrays: tuple[Any, ...]
    ) -> None:
        self.layout, self.values, self.arrays = layout, values, arrays
        self.dense_shape = tuple(values.shape[1:])
        self.shape = (*shape[:-2], shape[-1], shape[-2]) if layout == "csc" else shape

    def pattern_axis(self, axis: int) -> int:
        rows = len(self.shape) - 2
        return 2 * rows + 1 - axis if self.layout == "csc" and 0 <= axis - rows < 2 else axis

    def groups(self, axis: int = -1) -> _Groups:
        return COO if self.layout == "coo" else CSR, self.arrays, self.shape, axis

    def coalesce(self) -> None:
        """Duplicates are summed in float32 or float64, whatever they are stored in."""
        values, arrays, count = _core.coalesce(self.values, self.groups())
        whole = 0 if self.layout == "coo" else 1
        self.values = values[:count]
        self.arrays = (*arrays[:whole], *(array[:count] for array in arrays[whole:]))

    @abstractmethod
    def with_values(self, values: Any) -> Any:
        """An array of the same kind and layout. The pattern must be coalesced."""


class TorchSparse(SparseArray):
    def __init__(self, array: Any, layout: str) -> None:
        self.torch = torch = sys.modules["torch"]
        self.needs_gradient = array.requires_grad and torch.is_grad_enabled()
        self.size, self.torch_layout = array.shape, array.layout
        array = array.detach() if array.requires_grad else array
        shape = tuple(self.size)[: len(self.size) - array.dense_dim()]
        if layout == "coo":
            self.indices = array._indices()
            super().__init__(layout, shape, array._values(), self.indices.unbind())
            return
        arrays = (
            (array.crow_indices(), array.col_indices())
            if layout == "csr"
            else (array.ccol_indices(), array.row_indices())
        )
        self.entries_shape = arrays[1].shape
        values = array.values()
        if len(shape) > 2:
            values, arrays = values.flatten(0, len(shape) - 2), tuple(map(torch.flatten, arrays))
        super().__init__(layout, shape, values, arrays)

    def coalesce(self) -> None:
        super().coalesce()
        if self.layout == "coo":
            self.indices = self.torch.stack(self.arrays)
            self.arrays = self.indices.unbind()
        elif len(self.values) != self.entries_shape.numel():
            self.entries_shape = (*self.entries_shape[:-1], len(self.values))

    # The public constructors warn about unchecked invariants, which the kernel has just checked.
    def with_values(self, values: Any, shared: bool = True) -> Any:
        def own(array: Any) -> Any:
            return array if shared else array.clone()

        aten, options = self.torch.ops.aten, {"dtype": values.dtype, "device": values.device}
        if self.layout == "coo":
            make = aten._sparse_coo_tensor_unsafe.default
            return make(own(self.indices), values, self.size, is_coalesced=True, **options)
        ptr, minor = self.arrays
        if len(self.shape) > 2:
            ptr, minor = (
                ptr.view(*self.shape[:-2], self.shape[-2] + 1),
                minor.view(self.entries_shape),
            )
            values = values.unflatten(0, self.entries_shape)
        make = aten._sparse_compressed_tensor_unsafe.default
        return make(own(ptr), own(minor), values, self.size, layout=self.torch_layout, **options)


class SciPySparse(SparseArray):
    """SciPy's arrays and matrices, and CuPy's, which follow them."""

    def __init__(self, array: Any) -> None:
        self.array, shape = array, tuple(array.shape)
        if array.format == "coo":
            arrays = tuple(array.coords) if hasattr(array, "coords") else (array.row, array.col)
            super().__init__("coo", shape, array.data, arrays)
            return
        arrays = array.indptr, array.indices
        super().__init__(array.format, (1, *shape)[-2:], array.data, arrays)

    def pattern_axis(self, axis: int) -> int:
        return super().pattern_axis(axis + len(self.shape) - self.array.ndim)

    def with_values(self, values: Any) -> Any:
        # The pattern is copied, since methods such as eliminate_zeros change it in place. The
        # constructor would check it again, and refuse 16-bit values.
        result = copy.copy(self.array)
        pattern = tuple(part.copy() for part in self.arrays)
        result.data = values
        if self.layout != "coo":
            result.indptr, result.indices = pattern
        elif hasattr(result, "coords"):
            result.coords = pattern
        else:
            result.row, result.col = pattern
        result.has_canonical_format = True
        return result


def take_apart(function: str, a: Any) -> SparseArray:
    kind = type(a).__name__
    if isinstance(a, getattr(sys.modules.get("torch"), "Tensor", ())):
        kind = str(getattr(a, "layout", None))
        if (layout := kind.removeprefix("torch.sparse_")) in _LAYOUTS:
            return TorchSparse(a, layout)
    for name in ("scipy.sparse", "cupyx.scipy.sparse"):
        if name in sys.modules and sys.modules[name].issparse(a) and a.format in _LAYOUTS:
            return SciPySparse(a)
    raise TypeError(f"{function}: a must be a sparse COO, CSR or CSC array, got {kind}")
