import importlib

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.special import softmax

import onepass as op

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
sparse_kinds = pytest.mark.kinds("numpy", "torch", "cupy")


def make_sparse(kind, layout, rows, columns, values, shape):
    """Keeps duplicates, and the order within a row or column."""
    parts = [rows, columns]
    if layout != "coo":
        major, minor = (rows, columns) if layout == "csr" else (columns, rows)
        order = np.argsort(major, kind="stable")
        parts = [np.searchsorted(major[order], np.arange(shape[layout == "csc"] + 1)), minor[order]]
        values = values[order]
    first, second = (kind.array(part, "int64" if layout == "coo" else "int32") for part in parts)
    values = kind.array(values)
    if kind.library == "torch":
        pattern = (torch.stack([first, second]),) if layout == "coo" else (first, second)
        return getattr(torch, f"sparse_{layout}_tensor")(
            *pattern, values, shape, check_invariants=False
        )
    module = importlib.import_module(
        "cupyx.scipy.sparse" if kind.library == "cupy" else "scipy.sparse"
    )
    data = (values, (first, second)) if layout == "coo" else (values, second, first)
    return getattr(module, f"{layout}_matrix")(data, shape=shape)


def stored(kind, a):
    return kind.host(
        a.data if kind.library != "torch" else a._values() if a.is_sparse else a.values()
    )


@sparse_kinds
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("coalesced", [True, False])
def test_sparse_softmax(kind, rng, assert_close, layout, axis, coalesced):
    shape = (40, 50)
    places = rng.integers(0, 1900, 700)
    rows, columns = np.unravel_index(np.unique(places) if coalesced else places, shape)
    values = rng.integers(-4, 4, len(rows)).astype(np.float64)
    a = make_sparse(kind, layout, rows, columns, values, shape)
    before = stored(kind, a)
    result = op.sparse_softmax(a, axis)

    dense = np.full(shape, -np.inf)
    dense[rows, columns] = 0
    np.add.at(dense, (rows, columns), values)
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num(softmax(dense, axis))
    assert type(result) is type(a)
    assert getattr(result, "layout", None) == getattr(a, "layout", None)
    assert len(stored(kind, result)) == len(np.unique(places))
    assert_close(
        kind.host(result.to_dense() if kind.library == "torch" else result.toarray()), expected
    )
    logs = stored(kind, op.sparse_log_softmax(a, axis))
    assert_close(logs, np.log(stored(kind, result)))
    np.testing.assert_equal(stored(kind, a), before)


@sparse_kinds
@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_no_stored_entries(kind, layout):
    nothing = np.zeros(0, np.int64)
    for axis in (0, 1):
        result = op.sparse_softmax(
            make_sparse(kind, layout, nothing, nothing, nothing, (4, 5)), axis
        )
        assert result.shape == (4, 5)
        assert len(stored(kind, result)) == 0


@pytest.mark.kinds("torch")
@pytest.mark.parametrize("axis", [0, 1, 2, 3])
def test_coo_of_higher_rank_with_dense_axes(kind, rng, assert_close, axis):
    dense = kind.array(rng.normal(size=(5, 6, 7, 2)) * (rng.random((5, 6, 7, 1)) < 0.3))
    result = op.sparse_softmax(dense.to_sparse(3), axis)
    assert result.is_coalesced()
    expected = dense.masked_fill(dense == 0, -np.inf).softmax(axis).nan_to_num()
    assert_close(kind.host(result.to_dense()), kind.host(expected))


def test_a_csr_array_of_one_axis():
    a = scipy.sparse.csr_array(np.array([0, 3.0, 0, 3]))
    assert op.sparse_softmax(a).toarray().tolist() == [0, 0.5, 0, 0.5]


def test_a_shape_whose_product_passes_2_to_the_63():
    a = scipy.sparse.coo_array(
        ([1.0, 1.0, 5.0], ([2**39, 3, 3], [2**35, 2**35, 0])), (2**40, 2**40)
    )
    assert op.sparse_softmax(a, 0).data.tolist() == [1, 0.5, 0.5]


def test_changing_a_scipy_result_leaves_the_input_alone():
    a = scipy.sparse.csr_array(([-np.inf, 1.0], [0, 1], [0, 2]))
    op.sparse_softmax(a).eliminate_zeros()
    assert (a.indices.tolist(), a.indptr.tolist()) == ([0, 1], [0, 2])


def test_bad_sparse_arguments():
    eye = torch.eye(2)
    for a in (eye, np.eye(2), scipy.sparse.lil_array((2, 2))):
        with pytest.raises(TypeError, match=r"^sparse_softmax: a must be a sparse COO, CSR or CSC"):
            op.sparse_softmax(a)
    with pytest.raises(ValueError, match=r"^sparse_softmax: axis 2 is out of range"):
        op.sparse_softmax(eye.to_sparse(), 2)
    beyond = torch.sparse_coo_tensor([[1, 0], [0, 2]], [1.0, 1.0], (2, 2), check_invariants=False)
    with pytest.raises(ValueError, match=r"^sparse_softmax: coordinates\[1, 1\] is 2"):
        op.sparse_softmax(beyond)


def test_duplicates_are_not_summed_in_a_narrow_type():
    small = scipy.sparse.coo_array((np.int8([100, 100, 0]), ([0, 0, 0], [0, 0, 1])))
    assert op.sparse_softmax(small).data.round().tolist() == [1, 0]
    values = torch.tensor([1] * 599 + [600], dtype=torch.bfloat16)
    a = torch.sparse_coo_tensor([[0] * 599 + [1]], values, (2,), check_invariants=False)
    assert torch.equal(op.sparse_softmax(a).values(), torch.tensor([0.0, 1]).softmax(0).bfloat16())
