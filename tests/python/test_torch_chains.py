"""Fused functions and the 11 operations under autograd and torch.compile."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import onepass as op
import onepass.torch
from onepass._trace import trace

pytestmark = pytest.mark.kinds("torch")
UNARY = ("exp", "log", "tanh", "sigmoid", "relu")
BINARY = ("add", "subtract", "multiply", "divide", "minimum", "maximum")


def formula(xp, a, b, c):
    return xp.tanh(a * b + c) / (1 + a**2), xp.sigmoid(b) * b + abs(c) ** 1.5


fused = op.fuse(lambda a, b, c: formula(op, a, b, c))


def leaves(kind, rng, *shapes, dtype="float64"):
    return [kind.array(rng.uniform(0.2, 2, shape), dtype).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_gradients_of_the_operations(kind, rng, name):
    inputs = leaves(kind, rng, (3, 1, 4), (2, 4))[: 1 if name in UNARY else 2]
    assert torch.autograd.gradcheck(getattr(op, name), inputs)
    assert torch.autograd.gradgradcheck(getattr(op, name), inputs)


def test_edges_are_as_in_pytorch(kind):
    x = kind.array([-1, 0, 3, 6, 9, np.inf]).requires_grad_()
    other = kind.array([0, 0, 3, 9, 6, 1]).requires_grad_()
    for ours, theirs in (
        (op.relu(x), x.relu()),
        (op.log(op.relu(x)), x.relu().log()),
        (op.relu(x, clip=6), torch.nn.functional.relu6(x)),
        (op.maximum(x, other), torch.maximum(x, other)),
        (op.minimum(3, x), torch.minimum(kind.array(3), x)),
        (op.fuse(lambda a: abs(a))(x), x.abs()),
    ):
        assert_close(
            *(torch.autograd.grad(y.sum(), (x, other), allow_unused=True) for y in (ours, theirs))
        )


def test_results_of_several_shapes(kind, rng):
    inputs = leaves(kind, rng, (3, 4), (4,), ())
    assert torch.autograd.gradcheck(fused, inputs)
    assert torch.autograd.gradgradcheck(fused, inputs)


def test_mixed_types_numbers_and_inputs_without_a_gradient(kind, rng):
    (a,), (b,) = leaves(kind, rng, (5, 8), dtype="bfloat16"), leaves(kind, rng, 8, dtype="float32")
    ours, theirs = fused(a, b, 0.5)[0], formula(torch, a.float(), b, torch.tensor(0.5))[0]
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(y.sum(), (a, b)) for y in (ours, theirs)))
    assert [y.requires_grad for y in fused(a, b.detach(), 1)] == [True, False]
    assert op.multiply(a, kind.array([2] * 8, "int64")).dtype == torch.bfloat16
    single = torch.tensor(2.0, requires_grad=True)
    op.multiply(single, b.detach()).sum().backward()
    assert_close(single.grad, b.sum().cpu())


def test_terms_are_summed_before_they_are_rounded(kind):
    weight = kind.array([1], "float16").requires_grad_()
    op.multiply(kind.array([1e5, -1e5, 1]), weight).sum().backward()
    assert weight.grad.item() == 1


def test_only_what_the_derivative_reads_is_saved(kind, rng):
    a, b = leaves(kind, rng, 3, 3)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        op.add(a, b)
        assert not saved
        op.multiply(a.detach(), b)
    assert [x.data_ptr() for x in saved] == [a.data_ptr()]


def test_out_is_refused_where_a_gradient_is_needed(kind, rng):
    (x,) = leaves(kind, rng, 3)
    out = torch.zeros_like(x)
    with pytest.raises(ValueError, match=r"^exp: out cannot be given when an argument requires"):
        op.exp(x, out=out)
    assert not out.any()
    with torch.no_grad():
        assert op.exp(torch.nn.Parameter(x), out=out) is out


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile_makes_one_graph_for_all_shapes(kind, rng, backend):
    def function(a, b, out):
        first, second = fused(a.T, b, 0.5)
        op.exp(a.detach(), out=out)
        return op.relu(op.subtract(1, first), clip=0.9) + op.exp(second)

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows, columns in (5, 3), (17, 9):
            inputs = leaves(kind, rng, (columns, rows), columns, dtype="float32")
            out = torch.empty_like(inputs[0])
            found = compiled(*inputs, out)
            assert_close(out, inputs[0].exp())
            expected = function(*inputs, out)
            assert_close(found, expected)
            assert_close(*(torch.autograd.grad(y.sum(), inputs) for y in (found, expected)))


def test_compile_takes_every_kind_of_operand(kind):
    scaled = op.fuse(lambda a, scale=2: a * scale + 1)

    def function(x):
        mean = op.divide(x, x.shape[0], device=x.device)
        return scaled(mean, 3), op.multiply(x, np.sqrt(4.0)), op.add(x[:2], [1, 2])

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for count in 4, 8:
            x = kind.array(np.arange(count))
            assert_close(compiled(x), (x / count * 3 + 1, x * 2, kind.array([1, 3])))


@pytest.mark.parametrize("dtypes", [None, ["float64", "float32"]])
def test_opcheck(kind, rng, dtypes):
    text, _ = trace("f", ["a", "b", "c"], lambda a, b, c: formula(op, a, b, c))
    arrays = [*leaves(kind, rng, (3, 4), dtype="float32"), *leaves(kind, rng, ())]
    torch.library.opcheck(
        torch.ops.onepass.chain.default, (arrays, [1, 2], [0.5, 0.0, 0.0], text, dtypes, None)
    )
