"""Batches, dense axes and gradients of sparse tensors."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import onepass as op

pytestmark = [pytest.mark.kinds("torch"), pytest.mark.filterwarnings("ignore:Sparse")]
LAYOUTS = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc


def random_sparse(kind, rng, layout, batch=(), dense=(), entries=12):
    """Every matrix has that many entries."""
    mask = rng.random((*batch, 30)).argsort() < entries
    shape = (*batch, 5, 6)
    values = rng.normal(size=(*shape, *dense)) * mask.reshape(*shape, *[1] * len(dense))
    return kind.array(values, "float64").to_sparse(layout=layout, dense_dim=len(dense))


def reference(dense, axis, log):
    absent = dense == 0
    # A line without entries would spread NaN.
    masked = dense.masked_fill(absent, -1e300)
    return (masked.log_softmax(axis) if log else masked.softmax(axis)).masked_fill(absent, 0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("batch", "dense"), [((), ()), ((2, 3), ()), ((), (4,)), ((2,), (3, 2))])
@pytest.mark.parametrize("log", [False, True])
def test_every_axis_with_every_kind_of_gradient(kind, rng, layout, batch, dense, log):
    function = op.sparse_log_softmax if log else op.sparse_softmax
    a = random_sparse(kind, rng, layout, batch, dense).requires_grad_()
    full = a.detach().to_dense().requires_grad_()
    # Autograd lets a gradient be dense, or COO, or of its own layout.
    others = [random_sparse(kind, rng, each, batch, dense, 20) for each in (LAYOUTS[0], layout)]
    for axis in range(0 if layout == torch.sparse_coo else len(batch), a.dim()):
        result, expected = function(a, axis), reference(full, axis, log)
        assert result.layout == layout
        assert_close(result.detach().to_dense(), expected)
        assert_close(function(a.detach(), axis - a.dim()), result.detach())
        for grad in (a.detach(), others[0].to_dense(), *others):
            (found,) = torch.autograd.grad(result, a, grad, retain_graph=True)
            (wanted,) = torch.autograd.grad(expected, full, grad.to_dense(), retain_graph=True)
            assert (found.layout, found._nnz()) == (layout, a._nnz())
            assert_close(found.to_dense(), wanted)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_duplicates_in_the_input_and_in_the_gradient(kind, dtype):
    def coo(indices, values):
        return torch.sparse_coo_tensor(kind.array(indices, "int64"), values, (2, 3))

    values = kind.array([1, 7, 3, 2], dtype).requires_grad_()
    result = op.sparse_softmax(coo([[0, 1, 0, 0], [2, 1, 0, 2]], values))
    assert (result.dtype, result.values().tolist()) == (values.dtype, [0.5, 0.5, 1])
    result.backward(coo([[0, 1, 0], [2, 0, 2]], kind.array([1, 9, 3], dtype)))
    assert values.grad.tolist() == [1, 0, -1, 1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_second_derivatives(kind, rng, layout):
    a, grad, outer = (random_sparse(kind, rng, layout) for _ in range(3))

    def second(function, a, grad, outer):
        (first,) = torch.autograd.grad(function(a.requires_grad_()), a, grad, create_graph=True)
        return torch.autograd.grad(first, a, outer)[0].to_dense()

    expected = second(lambda x: reference(x, 0, False), *(x.to_dense() for x in (a, grad, outer)))
    assert_close(second(lambda x: op.sparse_softmax(x, 0), a, grad, outer), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_stored_entries(kind, layout):
    a = kind.array(np.zeros((4, 5))).to_sparse(layout=layout).requires_grad_()
    for axis in (0, 1):
        for grad in (a.detach(), kind.array(np.ones((4, 5))).to_sparse(layout=layout)):
            (found,) = torch.autograd.grad(op.sparse_softmax(a, axis), a, grad)
            assert (found.shape, found._nnz()) == ((4, 5), 0)


def test_a_batch_that_is_out_of_order(kind):
    def batch(columns):
        parts = kind.array([[0, 2], [0, 2]], "int32"), kind.array(columns, "int32")
        values = kind.array([[0, -np.inf], [1, 1]])
        return torch.sparse_csr_tensor(*parts, values, (2, 1, 3), check_invariants=False)

    result = op.sparse_softmax(batch([[2, 0], [0, 1]]))
    assert result.to_dense().tolist() == [[[0, 0, 1]], [[0.5, 0.5, 0]]]
    with pytest.raises(ValueError, match=r"^sparse_softmax: a batch of matrices cannot have dup"):
        op.sparse_softmax(batch([[2, 2], [0, 1]]))
    with pytest.raises(ValueError, match=r"^sparse_softmax: columns\[1, 0\] is 3"):
        op.sparse_softmax(batch([[0, 1], [3, 1]]))
    with pytest.raises(ValueError, match=r"^sparse_softmax: axis 0 is a batch axis"):
        op.sparse_softmax(batch([[0, 1], [0, 1]]), 0)


def test_a_result_that_was_changed_has_no_gradient(kind, rng):
    a = random_sparse(kind, rng, torch.sparse_coo).requires_grad_()
    result = op.sparse_softmax(a)
    with torch.no_grad():
        result.values().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.backward(a.detach())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_gradient_has_indices_of_its_own(kind, rng, layout):
    a = random_sparse(kind, rng, layout).requires_grad_()
    before = a.detach().to_dense()
    (grad,) = torch.autograd.grad(op.sparse_softmax(a), a, before)
    grad.t_() if layout == torch.sparse_coo else grad.zero_()
    assert torch.equal(a.detach().to_dense(), before)


def test_an_input_that_was_changed_gets_no_gradient(kind):
    leaf = kind.array([[1, 2], [0, 3]]).to_sparse().requires_grad_()
    a = leaf.clone()
    loss = op.sparse_softmax(a).to_dense().square().sum()
    a.t_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sparse_axes", [1, 3])
def test_a_gradient_with_other_dense_axes(kind, rng, layout, sparse_axes):
    a = random_sparse(kind, rng, layout, dense=(4,)).requires_grad_()
    grad = random_sparse(kind, rng, layout, dense=(4,), entries=20).to_dense()
    found, expected = (
        torch.autograd.grad(op.sparse_softmax(a, 0), a, each)[0]
        for each in (grad.to_sparse(sparse_axes), grad)
    )
    assert_close(found, expected)


def test_memory_does_not_grow_with_the_shape(kind):
    def coo(indices, values):
        return torch.sparse_coo_tensor(kind.array(indices, "int64"), kind.array(values), shape)

    shape = 10**9, 10**9, 2
    a = coo([[5, 5], [7, 10**8]], np.zeros((2, 2))).requires_grad_()
    (grad,) = torch.autograd.grad(op.sparse_softmax(a, 1), a, coo([[5], [7], [1]], [4]))
    assert grad.values().tolist() == [[0, 1], [0, -1]]


def test_no_gradient_goes_to_the_wrong_entries_of_a_csr_tensor(kind):
    parts = kind.array([0, 2], "int64"), kind.array([1, 0], "int64")
    values = kind.array([1, 2]).requires_grad_()
    a = torch.sparse_csr_tensor(*parts, values, (1, 2), check_invariants=False)
    with pytest.raises(ValueError, match=r"^sparse_softmax: a has entries that are out of order"):
        op.sparse_softmax(a)
