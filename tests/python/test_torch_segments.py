"""Gradients of the segment functions, Segments under the compiler, and PyG."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import onepass as op
from onepass.torch import edge_softmax, patch_pyg

pytestmark = pytest.mark.kinds("torch")
FUNCTIONS = op.segment_softmax, op.segment_log_softmax, op.segment_logsumexp


def pyg(name):
    return importlib.import_module(f"torch_geometric.{name}")


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("given", ["ptr", "index", "segments"])
def test_derivatives(kind, rng, function, given):
    index = kind.array([2, 0, 2, 1, 2, 0], "int64")
    groups = {"ptr": [0, 1, 4, 6], "index": index, "segments": op.Segments.from_index(index)}
    values = kind.array(rng.normal(size=(6, 2)), "float64").requires_grad_()

    def call(values):
        return function(values, **{given: groups[given]})

    def gradient(values):
        return torch.autograd.grad(call(values).square().sum(), values, create_graph=True)[0]

    assert gradcheck(call, values)
    assert gradgradcheck(call, values)
    assert gradgradcheck(gradient, values, fast_mode=True)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(("entries", "heads"), [(3000, 1), (150_000, 8), (1_100_000, 1)])
def test_gradients_have_the_same_bits_in_every_run(kind, rng, function, entries, heads):
    index = kind.array(rng.zipf(1.3, entries) % (entries // 10), "int64")
    values = kind.array(rng.normal(0, 3, (entries, heads)))
    grad = kind.array(rng.normal(size=(entries, heads)))

    def run(values, **groups):
        values = values.clone().requires_grad_()
        result = function(values, **groups)
        return result, torch.autograd.grad(result, values, grad[: len(result)].to(result))[0]

    first = run(values, index=index)
    assert all(map(torch.equal, first, run(values, index=index)))
    exact = run(values.double(), segments=op.Segments.from_index(index))
    assert_close(first, exact, check_dtype=False, rtol=1e-5, atol=1e-5)


def test_a_group_of_minus_infinity_gives_logsumexp_no_gradient(kind):
    for groups in {"ptr": [0, 2, 2, 4]}, {"index": [0, 0, 2, 2]}, {"index": [2, 2, 0, 0]}:
        values = kind.array([-np.inf, -np.inf, 0, 0]).requires_grad_()
        totals = op.segment_logsumexp(values, **groups)
        totals.backward(torch.where(totals.isinf(), np.nan, 1))
        assert values.grad.tolist() == [0, 0, 0.5, 0.5]


def test_segments_from_inference_mode_serve_training(kind):
    with torch.inference_mode():
        segments = op.Segments.from_ptr(kind.array([0, 2], "int64"))
    values = kind.array([0, 0]).requires_grad_()
    op.segment_logsumexp(values, segments).backward()
    assert values.grad.tolist() == [0.5, 0.5]


def test_autocast_widens_only_what_pyg_would(kind):
    values, index = kind.array([0, 0], "bfloat16"), kind.array([0, 0], "int64")
    with torch.autocast(kind.device, torch.bfloat16):
        assert op.segment_softmax(values, index=index).dtype == torch.bfloat16
        assert edge_softmax(values, index).dtype == pyg("utils").softmax(values, index).dtype


@pytest.mark.kinds("torch-cuda")
def test_a_bad_index_in_a_cuda_graph_makes_the_gradient_nan(kind):
    values, index = kind.array([0, 0, 0]).requires_grad_(), kind.array([1, 0, 1], "int64")

    def gradient():
        totals = op.segment_logsumexp(values, index=index, num_segments=2)
        return torch.autograd.grad(totals.sum(), values)[0]

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        gradient()
    with torch.cuda.graph(graph, stream=stream):
        captured = gradient()
    graph.replay()
    assert captured.tolist() == [0.5, 1, 0.5]
    index[1] = 2
    graph.replay()
    assert captured.isnan().all()


def test_no_entries(kind):
    values = kind.array(np.zeros((0, 3))).requires_grad_()
    for function in FUNCTIONS:
        function(values, index=kind.array([], "int64"), num_segments=2).sum().backward()
        assert values.grad.shape == (0, 3)


def test_one_graph_serves_all_segments(kind, rng):
    def attend(values, segments):
        return op.segment_logsumexp(op.segment_softmax(values, segments), segments).exp().sum()

    torch.compiler.reset()
    compiled = torch.compile(attend, backend="aot_eager", fullgraph=True, dynamic=True)
    for turn, (entries, count) in enumerate([(50, 7), (90, 10)]):
        segments = op.Segments.from_index(
            kind.array(np.arange(entries) // 9 if turn else np.arange(entries) % count, "int64")
        )
        values = kind.array(rng.normal(size=(entries, 3))).requires_grad_()
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            found = compiled(values, segments)
        expected = attend(values, segments)
        assert_close(found, expected)
        assert_close(torch.autograd.grad(found, values), torch.autograd.grad(expected, values))


def test_bad_arguments_with_a_gradient(kind):
    values = kind.array([1, 2, 3]).requires_grad_()
    with pytest.raises(ValueError, match=r"^segment_softmax: index\[2\] is 5, but must be less"):
        op.segment_softmax(values, index=[0, 1, 5], num_segments=2)
    with pytest.raises(ValueError, match=r"^segment_softmax: index has length 2, but values has 3"):
        op.segment_softmax(values, index=[0, 1])
    with pytest.raises(ValueError, match=r"^segment_softmax: values requires grad"):
        op.segment_softmax(values, ptr=[0, 3], out=values.detach().clone())
    with pytest.raises(ValueError, match=r"^edge_softmax: index\[0\] is -1"):
        edge_softmax(values, kind.array([-1, 0, 0], "int64"))
    with pytest.raises(TypeError, match=r"^edge_softmax: give index or ptr"):
        edge_softmax(values)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_edge_softmax_is_that_of_pyg(kind, rng, dim):
    src = kind.array(rng.normal(size=(6, 6, 6))).requires_grad_()
    index, ptr = kind.array([0, 0, 2, 2, 2, 3], "int64"), kind.array([0, 2, 2, 5, 6], "int64")
    wrapped = pyg("index").Index(index.flip(0), dim_size=4)
    for groups in (index.flip(0),), (index, None, 4), (None, ptr), (index, ptr, 4), (wrapped,):
        ours = edge_softmax(src, *groups, dim=dim)
        # With ptr, PyG itself has no other dim unless torch-scatter is installed.
        theirs = pyg("utils").softmax(src.movedim(dim, 0), *groups).movedim(0, dim)
        assert_close(ours, theirs)
        assert_close(edge_softmax(src.detach(), *groups, dim=dim), theirs)
        assert_close(*(torch.autograd.grad(y, src, src.detach()) for y in (ours, theirs)))


@pytest.mark.parametrize(
    "name", ["GATConv", "GATv2Conv", "TransformerConv", "SuperGATConv", "GeneralConv", "AGNNConv"]
)
def test_attention_layers_use_it_when_patched(kind, rng, name):
    torch.manual_seed(0)
    options = {"in_channels": 5, "out_channels": 4, "heads": 3} if name != "AGNNConv" else {}
    options |= {"attention": True} if name == "GeneralConv" else {}
    layer = getattr(pyg("nn"), name)(**options).to(kind.device).eval()
    x = kind.array(rng.normal(size=(20, 5))).requires_grad_()
    edges = kind.array(rng.integers(20, size=(2, 90)), "int64")

    def step():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            y = layer(x, edges)
        used = any(event.key == "SegmentSoftmax" for event in profile.events())
        return used, y, torch.autograd.grad(y.square().sum(), x)

    with patch_pyg():
        ours = step()
    theirs = step()
    assert (ours[0], theirs[0]) == (True, False)
    assert_close(ours[1:], theirs[1:], rtol=1e-4, atol=1e-5)


def test_the_example_trains_alike(kind):
    script = Path(__file__).parents[2] / "examples" / "graph_attention.py"
    command = [sys.executable, script, "--skewed=3000", "--epochs=20", f"--device={kind.device}"]
    assert "the losses agree" in subprocess.check_output(command, text=True)
