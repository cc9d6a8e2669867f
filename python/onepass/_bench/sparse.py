"""The cases of the sparse family. A large graph has 20 million edges for each 256 MiB."""

import functools
import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _segments
from .._sparse import sparse_softmax
from . import graphs
from .case import ITEM_BYTES, Case, Data, Job, Native

_CHECKED_ENTRIES = 100_000
_CORA_EDGES = 13_264


def _reduceat(xp: Any, values: Any, index: Any, ptr: Any) -> Any:
    starts = ptr[:-1].clip(max=len(values) - 1)
    terms = xp.exp(values - xp.maximum.reduceat(values, starts)[index])
    return terms / xp.add.reduceat(terms, starts)[index]


def _finish(xp: Any, name: str, shifted: Any, terms: Any, tops: Any, sums: Any, index: Any) -> Any:
    if name == "softmax":
        return terms / sums[index]
    return xp.log(sums) + tops if name == "logsumexp" else shifted - xp.log(sums)[index]


def _scatter_peers(name: str, groups: int, in_order: bool) -> dict[str, Callable[..., Any]]:
    def torch_scatter(xp: Any, values: Any, index: Any, ptr: Any) -> Any:
        spread = index.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
        zeros = values.new_zeros((groups, *values.shape[1:]))
        tops = zeros.scatter_reduce(0, spread, values.detach(), "amax", include_self=False)
        terms = (shifted := values - tops[index]).exp()
        return _finish(xp, name, shifted, terms, tops, zeros.scatter_add(0, spread, terms), index)

    def jax_segments(xp: Any, values: Any, index: Any, ptr: Any) -> Any:
        ops = importlib.import_module("jax.ops")
        tops = ops.segment_max(values, index, groups, in_order)
        terms = xp.exp(shifted := values - tops[index])
        sums = ops.segment_sum(terms, index, groups, in_order)
        return _finish(xp, name, shifted, terms, tops, sums, index)

    def pyg(by_ptr: bool, xp: Any, values: Any, index: Any, ptr: Any) -> Any:
        softmax = importlib.import_module("torch_geometric.utils").softmax
        return softmax(values, index, ptr if by_ptr else None, groups)

    peers: dict[str, Callable[..., Any]] = {"torch": torch_scatter, "jax": jax_segments}
    if name == "softmax":
        peers["pyg"] = functools.partial(pyg, False)
        if in_order:
            peers.update({"pyg-ptr": functools.partial(pyg, True), "numpy": _reduceat})
    return peers | {"torch.compile": torch_scatter}


def _checker(
    data: Data, name: str, graph: graphs.Graph, places: Any, values: Any, grad: Any
) -> Callable[[Any], tuple[Any, Any]]:
    """Of the first groups. `places` says where the entries in their order are."""
    library = data.library
    ptr = graph.ptr[: np.searchsorted(graph.ptr, min(len(places), _CHECKED_ENTRIES)) + 1]
    index, sample = graph.index[: ptr[-1]], library.asarray(places[: ptr[-1]])

    def at_entries(array: Any, by_group: bool = False) -> Any:
        return library.to_float64(array[library.asarray(index) if by_group else sample])

    def check(result: Any) -> tuple[Any, Any]:
        shares = _reduceat(np, at_entries(values), index, ptr)
        if grad is None and name == "logsumexp":
            return at_entries(result, True), at_entries(values) - np.log(shares)
        if grad is None:
            return at_entries(result), shares if name == "softmax" else np.log(shares)
        if name == "logsumexp":
            return at_entries(result), shares * at_entries(grad, True)
        terms = at_entries(grad) * (shares if name == "softmax" else 1)
        return at_entries(result), terms - shares * np.add.reduceat(terms, ptr[:-1])[index]

    return check


def segments(
    given: str,
    degrees: str,
    heads: int,
    dtype: str,
    backward: bool = False,
    entries: int = 0,
    name: str = "softmax",
) -> Case:
    """`given` is ptr, or for shuffled entries, index or Segments."""
    function = getattr(_segments, f"segment_{name}")

    def make(data: Data) -> Job:
        library = data.library
        count = entries or _edges(data)
        graph = graphs.draw(degrees, count)
        places = np.arange(count) if given == "ptr" else graph.places
        host_index = np.empty_like(graph.index)
        host_index[places] = graph.index
        ptr, index = library.asarray(graph.ptr), library.asarray(host_index)
        values = data.normal((count, heads) if heads > 1 else (count,), dtype)
        rows = graph.groups if name == "logsumexp" else count
        grad = data.normal((rows, *values.shape[1:]), dtype) if backward else None
        options = {"ptr": ptr} if given == "ptr" else {"index": index, "num_segments": graph.groups}
        if given == "Segments":
            options = {"segments": _segments.Segments.from_index(index, graph.groups)}

        def arrays() -> tuple[Any, ...]:
            saved = function(values, **options) if backward and name != "logsumexp" else values
            return options[given], saved, *[grad] * backward

        # The fewest bytes that tell the groups: their pointers, or one index for each entry.
        pattern_bytes = 8 * (len(graph.ptr) if given == "ptr" else count)
        native = Native(
            f"segment_{name}{' backward' * backward}", arrays, options.get("num_segments", -1)
        )
        job = Job(
            (values, index, ptr),
            lambda values, *_: function(values, **options),
            ((1 + backward) * count + rows) * heads * ITEM_BYTES[dtype] + pattern_bytes,
            _scatter_peers(name, graph.groups, given == "ptr"),
            _checker(data, name, graph, places, values, grad),
            native=None if given == "Segments" else native,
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

    title = f"segment_{name} {'backward' if backward else 'forward'} by {given}, {degrees}"
    title += f", {heads} heads" if heads > 1 else ", 1 head"
    return Case("sparse", title, dtype, make, entries > 0, ("torch",) if backward else ())


def _constructor(data: Data, layout: str, rows: Any, columns: Any, ptr: Any) -> Callable[..., Any]:
    """Of sparse arrays with this pattern, from their values."""
    xp, shape = data.library.xp, (len(ptr) - 1, int(columns.max()) + 1)
    if data.library.name != "torch":
        module = importlib.import_module(
            "scipy.sparse" if data.library.name == "numpy" else "cupyx.scipy.sparse"
        )
        if layout == "COO":
            return lambda values: module.coo_matrix((values, (rows, columns)), shape)
        return lambda values: module.csr_matrix((values, columns, ptr), shape)
    options = {"size": shape, "check_invariants": False}
    if layout == "CSR":
        return functools.partial(xp.sparse_csr_tensor, ptr, columns, **options)
    coordinates = xp.stack([rows, columns])
    return functools.partial(xp.sparse_coo_tensor, coordinates, is_coalesced=True, **options)


def matrix(layout: str, axis: int, degrees: str = "heavy-tailed", entries: int = 0) -> Case:
    """A square matrix, whose rows have their entries spread evenly over the columns."""

    def make(data: Data) -> Job:
        library = data.library
        graph = graphs.draw(degrees, count := entries or _edges(data))
        sizes = np.diff(graph.ptr)[graph.index]
        steps = max(graph.groups, int(sizes.max())) // sizes
        host_columns = (np.arange(count) - graph.ptr[graph.index]) * steps + graph.places % steps
        values = data.normal((count,), "float32")
        rows, columns, ptr = map(library.asarray, (graph.index, host_columns, graph.ptr))
        construct = _constructor(data, layout, rows, columns, ptr)
        a = construct(values)
        places = np.arange(count)
        if axis == 0:
            sizes, places = np.bincount(host_columns), np.argsort(host_columns, kind="stable")
            graph = graphs.Graph(np.cumsum([0, *sizes]), host_columns[places], places)
        peers = _scatter_peers("softmax", graph.groups, axis == 1)
        if layout == "COO" and library.name == "torch":
            peers["torch.sparse"] = lambda xp, *_: xp.sparse.softmax(a, axis)
        check = _checker(data, "softmax", graph, places, values, None)
        return Job(
            (values, rows if axis == 1 else columns, ptr),
            lambda *_: sparse_softmax(a, axis),
            8 * count + 8 * (len(graph.ptr) if layout == "CSR" and axis == 1 else count),
            peers,
            lambda result: check(result.values() if library.name == "torch" else result.data),
            # A peer that gives only the values has yet to make an array of them.
            lambda result: result if result.ndim == 2 else (result, construct(values)),
        )

    name = f"sparse_softmax {layout} {'rows' if axis == 1 else 'columns'}"
    return Case("sparse", name, "float32", make, entries > 0, ("torch", "numpy", "cupy"))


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
            yield matrix(layout, axis)
