"""The cases of the sparse family, on groups of heavy-tailed sizes."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _core
from .._sparse import sparse_softmax
from .case import ITEM_BYTES, Case, Data, Job

_CHECKED_ENTRIES = 100_000


def _reduceat(xp: Any, values: Any, index: Any, ptr: Any) -> Any:
    terms = xp.exp(values - xp.maximum.reduceat(values, ptr[:-1])[index])
    return terms / xp.add.reduceat(terms, ptr[:-1])[index]


def _scatter_peers(groups: int) -> dict[str, Callable[..., Any]]:
    def torch_scatter(xp: Any, values: Any, index: Any, ptr: Any) -> Any:
        spread = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
        zeros = values.new_zeros((groups, *values.shape[1:]))
        terms = (
            values - zeros.scatter_reduce(0, spread, values, "amax", include_self=False)[index]
        ).exp()
        return terms / zeros.scatter_add(0, spread, terms)[index]

    def jax_segments(xp: Any, values: Any, index: Any, ptr: Any) -> Any:
        ops = importlib.import_module("jax.ops")
        terms = xp.exp(values - ops.segment_max(values, index, groups)[index])
        return terms / ops.segment_sum(terms, index, groups)[index]

    def pyg(xp: Any, values: Any, index: Any, ptr: Any) -> Any:
        return importlib.import_module("torch_geometric.utils").softmax(
            values, index, num_nodes=groups
        )

    return {"torch.compile": torch_scatter, "jax": jax_segments, "pyg": pyg}


def _sparse_array(data: Data, layout: str, values: Any, rows: Any, columns: Any, ptr: Any) -> Any:
    library = data.library
    shape = (len(ptr) - 1, int(columns.max()) + 1)
    if library.name != "torch":
        module = importlib.import_module(
            "scipy.sparse" if library.name == "numpy" else "cupyx.scipy.sparse"
        )
        if layout == "coo":
            return module.coo_matrix((values, (rows, columns)), shape)
        return module.csr_matrix((values, columns, ptr), shape)
    if layout == "csr":
        return library.xp.sparse_csr_tensor(ptr, columns, values, shape, check_invariants=False)
    coordinates = library.xp.stack([rows, columns])
    return library.xp.sparse_coo_tensor(
        coordinates, values, shape, check_invariants=False, is_coalesced=True
    )


def _case(name: str, dtype: str, given: str, heads: int = 1, entries: int = 0) -> Case:
    """`given` is ptr, index, coo or csr."""

    def make(data: Data) -> Job:
        library = data.library
        count = entries or data.count(dtype) // heads
        host_ptr = data.pointers(count)
        groups, sizes = len(host_ptr) - 1, np.diff(host_ptr)
        host_index = np.repeat(np.arange(groups), sizes)
        checked_ptr = host_ptr[: np.searchsorted(host_ptr, min(count, _CHECKED_ENTRIES)) + 1]
        checked = np.arange(checked_ptr[-1])
        checked_index = host_index[checked]
        if given == "index":
            places = np.random.default_rng(2).permutation(count)
            host_index[places], checked = host_index.copy(), places[checked]
        values = data.normal((count, heads) if heads > 1 else (count,), dtype)
        ptr, index = library.asarray(host_ptr), library.asarray(host_index)
        peers = _scatter_peers(groups)
        if given != "index":
            peers["numpy"] = _reduceat

        def check(result: Any) -> tuple[Any, Any]:
            if given in ("coo", "csr"):
                result = result.values() if library.name == "torch" else result.data
            sample = library.asarray(checked)
            expected = _reduceat(np, library.to_float64(values[sample]), checked_index, checked_ptr)
            return library.to_float64(result[sample]), expected

        def ours(values: Any, index: Any, ptr: Any) -> Any:
            if given == "ptr":
                return _core.segment_softmax(values, ptr=ptr)
            if given == "index":
                return _core.segment_softmax(values, index=index, num_segments=groups)
            return sparse_softmax(a, 1)

        if given in ("coo", "csr"):
            columns = library.asarray(np.arange(count)) - ptr[index]
            a = _sparse_array(data, given, values, index, columns, ptr)
            if given == "coo" and library.name == "torch":
                peers["torch"] = lambda xp, *_: xp.sparse.softmax(a, 1)
        # The fewest bytes that tell the groups: their pointers, or one index for each entry.
        pattern_bytes = 8 * (groups + 1 if given in ("ptr", "csr") else count)
        least_bytes = 2 * count * heads * ITEM_BYTES[dtype] + pattern_bytes
        return Job((values, index, ptr), ours, least_bytes, peers, check)

    needs = ("torch", "numpy", "cupy") if given in ("coo", "csr") else ()
    return Case("sparse", name, dtype, make, entries > 0, needs)


def cases(size: int) -> Iterator[Case]:
    yield _case("segment_softmax by ptr", "float32", "ptr")
    yield _case("segment_softmax by unsorted index", "float32", "index")
    yield _case("sparse_softmax COO rows", "float32", "coo")
    yield _case("sparse_softmax CSR rows", "float32", "csr")
    yield _case("segment_softmax by ptr", "bfloat16", "ptr")
    yield _case("segment_softmax by ptr, 8 heads", "float32", "ptr", 8)
    yield _case("segment_softmax by ptr, of 1000", "float32", "ptr", entries=1000)
