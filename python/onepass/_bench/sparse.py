"""The cases of the sparse family. A large graph has 20 million edges for each 256 MiB."""

import functools
import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .._segments import Segments, segment_softmax
from .._sparse import sparse_softmax
from . import graphs
from .case import ITEM_BYTES, Case, Data, Job

_CHECKED_ENTRIES = 100_000
_CORA_EDGES = 13_264


def _reduceat(xp: Any, values: Any, index: Any, ptr: Any) -> Any:
    starts = ptr[:-1].clip(max=len(values) - 1)
    terms = xp.exp(values - xp.maximum.reduceat(values, starts)[index])
    return terms / xp.add.reduceat(terms, starts)[index]


def _scatter_peers(groups: int, in_order: bool) -> dict[str, Callable[..., Any]]:
    def torch_scatter(xp: Any, values: Any, index: Any, ptr: Any) -> Any:
        spread = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
        zeros = values.new_zeros((groups, *values.shape[1:]))
        tops = zeros.scatter_reduce(0, spread, values.detach(), "amax", include_self=False)
        terms = (values - tops[index]).exp()
        return terms / zeros.scatter_add(0, spread, terms)[index]

    def jax_segments(xp: Any, values: Any, index: Any, ptr: Any) -> Any:
        ops = importlib.import_module("jax.ops")
        terms = xp.exp(values - ops.segment_max(values, index, groups, in_order)[index])
        return terms / ops.segment_sum(terms, index, groups, in_order)[index]

    def pyg(by_ptr: bool, xp: Any, values: Any, index: Any, ptr: Any) -> Any:
        softmax = importlib.import_module("torch_geometric.utils").softmax
        return softmax(values, index, ptr if by_ptr else None, groups)

    peers: dict[str, Callable[..., Any]] = {"torch.compile": torch_scatter, "jax": jax_segments}
    peers["pyg"] = functools.partial(pyg, False)
    if in_order:
        peers.update({"pyg-ptr": functools.partial(pyg, True), "numpy": _reduceat})
    return peers


def _checker(
    data: Data, graph: graphs.Graph, places: Any, values: Any, grad: Any
) -> Callable[[Any], tuple[Any, Any]]:
    """Of the first groups. `places` says where the entries in their order are."""
    library = data.library
    ptr = graph.ptr[: np.searchsorted(graph.ptr, min(len(places), _CHECKED_ENTRIES)) + 1]
    index, sample = graph.index[: ptr[-1]], library.asarray(places[: ptr[-1]])

    def check(result: Any) -> tuple[Any, Any]:
        expected = _reduceat(np, library.to_float64(values[sample]), index, ptr)
        if grad is not None:
            products = expected * library.to_float64(grad[sample])
            expected = products - expected * np.add.reduceat(products, ptr[:-1])[index]
        return library.to_float64(result[sample]), expected

    return check


def segments(
    given: str, degrees: str, heads: int, dtype: str, backward: bool = False, entries: int = 0
) -> Case:
    """`given` is ptr, or for shuffled entries, index or Segments."""

    def make(data: Data) -> Job:
        library = data.library
        count = entries or _edges(data)
        graph = graphs.draw(degrees, count)
        places = np.arange(count) if given == "ptr" else graph.places
        host_index = np.empty_like(graph.index)
        host_index[places] = graph.index
        ptr, index = library.asarray(graph.ptr), library.asarray(host_index)
        shape = (count, heads) if heads > 1 else (count,)
        values = data.normal(shape, dtype)
        grad = data.normal(shape, dtype) if backward else None
        options = {"ptr": ptr} if given == "ptr" else {"index": index, "num_segments": graph.groups}
        if given == "Segments":
            options = {"segments": Segments.from_index(index, graph.groups)}
        # The fewest bytes that tell the groups: their pointers, or one index for each entry.
        pattern_bytes = 8 * (len(graph.ptr) if given == "ptr" else count)
        job = Job(
            (values, index, ptr),
            lambda values, *_: segment_softmax(values, **options),
            (3 if backward else 2) * count * heads * ITEM_BYTES[dtype] + pattern_bytes,
            _scatter_peers(graph.groups, given == "ptr"),
            _checker(data, graph, places, values, grad),
        )
        if not backward:
            return job
        values.requires_grad_()
        return replace(
            job,
            peers={name: peer for name, peer in job.peers.items() if name not in ("jax", "numpy")},
            then=lambda result: library.xp.autograd.grad(result, values, grad, True)[0],
            only_then=True,
        )

    name = f"segment_softmax {'backward' if backward else 'forward'} by {given}, {degrees}"
    name += f", {heads} heads" if heads > 1 else ", 1 head"
    return Case("sparse", name, dtype, make, entries > 0, ("torch",) if backward else ())


def _sparse_array(data: Data, layout: str, values: Any, rows: Any, columns: Any, ptr: Any) -> Any:
    library = data.library
    shape = (len(ptr) - 1, int(columns.max()) + 1)
    if library.name != "torch":
        module = importlib.import_module(
            "scipy.sparse" if library.name == "numpy" else "cupyx.scipy.sparse"
        )
        if layout == "COO":
            return module.coo_matrix((values, (rows, columns)), shape)
        return module.csr_matrix((values, columns, ptr), shape)
    if layout == "CSR":
        return library.xp.sparse_csr_tensor(ptr, columns, values, shape, check_invariants=False)
    coordinates = library.xp.stack([rows, columns])
    return library.xp.sparse_coo_tensor(
        coordinates, values, shape, check_invariants=False, is_coalesced=True
    )


def _matrix(layout: str, axis: int) -> Case:
    """A square matrix with heavy-tailed rows, whose entries are spread evenly over the columns."""

    def make(data: Data) -> Job:
        library = data.library
        graph = graphs.draw("heavy-tailed", count := _edges(data))
        sizes = np.diff(graph.ptr)[graph.index]
        steps = max(graph.groups, int(sizes.max())) // sizes
        host_columns = (np.arange(count) - graph.ptr[graph.index]) * steps + graph.places % steps
        values = data.normal((count,), "float32")
        rows, columns, ptr = map(library.asarray, (graph.index, host_columns, graph.ptr))
        a = _sparse_array(data, layout, values, rows, columns, ptr)
        places = np.arange(count)
        if axis == 0:
            sizes, places = np.bincount(host_columns), np.argsort(host_columns, kind="stable")
            graph = graphs.Graph(np.cumsum([0, *sizes]), host_columns[places], places)
        peers = _scatter_peers(graph.groups, axis == 1)
        if layout == "COO" and library.name == "torch":
            peers["torch"] = lambda xp, *_: xp.sparse.softmax(a, axis)
        check = _checker(data, graph, places, values, None)
        return Job(
            (values, rows if axis == 1 else columns, ptr),
            lambda *_: sparse_softmax(a, axis),
            8 * count + 8 * (len(graph.ptr) if layout == "CSR" and axis == 1 else count),
            peers,
            lambda result: check(result.values() if library.name == "torch" else result.data),
        )

    name = f"sparse_softmax {layout} {'rows' if axis == 1 else 'columns'}"
    return Case("sparse", name, "float32", make, needs=("torch", "numpy", "cupy"))


def _edges(data: Data) -> int:
    return data.size * 20_000_000 >> 28


def cases(size: int) -> Iterator[Case]:
    large = [degrees for degrees in graphs.DEGREES if degrees != "citations"]
    for backward in (False, True):
        for degrees in large:
            for heads in (1, 8):
                yield segments("ptr", degrees, heads, "float32", backward)
        for heads, dtype in ((3, "float32"), (16, "float32"), (1, "bfloat16"), (8, "bfloat16")):
            yield segments("ptr", "heavy-tailed", heads, dtype, backward)
        for given in ("index", "Segments"):
            for degrees in large[:4]:
                for heads in (1, 8):
                    yield segments(given, degrees, heads, "float32", backward)
            yield segments(given, "citations", 8, "float32", backward, _CORA_EDGES)
    for layout in ("COO", "CSR"):
        for axis in (1, 0):
            yield _matrix(layout, axis)
