"""Compilation, autocast, inference mode, CUDA graphs and streams."""

import functools
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import onepass as op
from onepass.torch import cross_entropy, edge_softmax, linear_token_logprobs


def everything(x, weight, labels):
    logits = x @ weight.T
    return (
        op.logsumexp(x, -1),
        *op.logsumexp(x, 0, b=x, where=x > -1, return_sign=True),
        op.softmax(x.T, 0),
        op.log_softmax(x[:, 1:], dtype=torch.float64),
        *op.token_logprobs(logits[:-1], labels[1:], temperature=0.5, return_entropy=True),
        cross_entropy(logits, labels, weight[:, 0].detach().abs(), label_smoothing=0.1),
        linear_token_logprobs(x, weight, labels, weight[:, 1]),
        edge_softmax(x.T, labels.abs() % 3, num_nodes=3, dim=1),
        op.segment_log_softmax(x, index=labels.abs()),
        op.segment_logsumexp(x, index=labels.abs() % 2, num_segments=2).clamp(min=-9),
    )


def inputs(kind, rng, rows=6, classes=11):
    labels = kind.array([-100, *rng.integers(classes, size=rows - 1)], "int64")
    x, weight = (kind.array(rng.normal(size=(n, 4))).requires_grad_() for n in (rows, classes))
    return x, weight, labels


def step(function, x, weight, labels):
    results = function(x, weight, labels)
    loss = sum(result.square().sum() for result in results)
    return [result.detach() for result in results], torch.autograd.grad(loss, (x, weight))


@pytest.mark.kinds("torch")
def test_one_graph_serves_every_shape(kind, rng):
    torch.compiler.reset()
    compiled = torch.compile(everything, backend="aot_eager", fullgraph=True, dynamic=True)
    compiled(*inputs(kind, rng))
    for rows, classes in ((6, 11), (9, 11), (40, 23)):
        arguments = inputs(kind, rng, rows, classes)
        with torch.compiler.set_stance("fail_on_recompile"):
            found = step(compiled, *arguments)
        assert_close(found, step(everything, *arguments))


@pytest.mark.kinds("torch")
def test_inductor(kind, rng):
    def operators_only(x):
        return op.logsumexp(op.log_softmax(x.T[1:], 0), 1)

    x, grad = inputs(kind, rng)[0], kind.array([1, 2, 3])
    ours, eager = torch.compile(operators_only, fullgraph=True, dynamic=True)(x), operators_only(x)
    assert_close(ours, eager)
    assert_close(torch.autograd.grad(ours, x, grad), torch.autograd.grad(eager, x, grad))


@pytest.mark.kinds("torch-cuda")
def test_inductor_with_every_function(kind, rng):
    torch.compiler.reset()
    compiled, arguments = torch.compile(everything, fullgraph=True), inputs(kind, rng)
    assert_close(step(compiled, *arguments), step(everything, *arguments), rtol=1e-4, atol=1e-4)


@pytest.mark.kinds("torch")
def test_out_is_filled_in_a_compiled_function(kind):
    x, out = kind.array([0, 0]), kind.array([7, 7])
    torch.compile(lambda: op.softmax(x, out=out), backend="aot_eager", fullgraph=True)()
    assert out.tolist() == [0.5, 0.5]


def test_torch_is_imported_only_when_needed():
    code = """if True:
        import sys, onepass as op
        op.softmax([1.0]), op.logsumexp([1.0], where=[True]), op.token_logprobs([1.0], 0)
        assert "torch" not in sys.modules
        import torch
        x = torch.zeros(2)
        op.softmax(x)
        assert "onepass.torch" not in sys.modules
        compiled = torch.compile(lambda x: op.softmax(x), backend="eager", fullgraph=True)
        assert compiled(x).tolist() == [0.5, 0.5]
        sys.modules["unrelated"] = sys
        with torch.compiler.set_stance("fail_on_recompile"):
            compiled(x)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.kinds("torch")
def test_tracing_without_the_compiler(kind):
    graph = make_fx(lambda x: op.softmax(x))(kind.array([1, 2]))
    assert graph(kind.array([3, 3])).tolist() == [0.5, 0.5]


OPERATORS = {
    "logsumexp": lambda x, w, labels: (x.T, [0], False, torch.float32),
    "logsumexp_backward": lambda x, w, labels: (x, w.detach()[0], [0]),
    "weighted_logsumexp": lambda x, w, labels: (x, x.detach() ** 2, None, True, x.dtype, False),
    "softmax": lambda x, w, labels: (x.T, 0, torch.float64),
    "log_softmax_backward": lambda x, w, labels: (x, x.detach() + 1, 1, torch.float32),
    "token_statistics": lambda x, w, labels: (x @ w.T, labels, None, 0.5, -100, True, True, None),
    "linear_token_statistics": lambda x, w, labels: (x, w, None, labels, 0.5, -100, True, None),
    "segment_softmax": lambda x, w, labels: (x, labels.abs(), 1, None, 0, torch.float64),
    "segment_logsumexp": lambda x, w, labels: (x, labels * 0, 1, 1, 0, torch.float32),
    "segment_sum": lambda x, w, labels: (x, labels.abs(), 1, 101, 0, torch.float32),
    "segment_log_softmax_backward": lambda x, w, labels: (
        x,
        x + 1,
        labels.abs(),
        1,
        101,
        1,
        x.dtype,
    ),
}


@pytest.mark.kinds("torch")
@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(kind, rng, name):
    arguments = [
        value.detach().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value
        for value in OPERATORS[name](*inputs(kind, rng))
    ]
    torch.library.opcheck(getattr(torch.ops.onepass, name).default, tuple(arguments))


@pytest.mark.kinds("torch")
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_autocast_gives_the_types_that_pytorch_does(kind, rng, dtype):
    x, labels = kind.array(rng.normal(size=(3, 5)), dtype), kind.array([0, 1, 2], "int64")
    with torch.autocast(kind.device, torch.bfloat16):
        for name in ("logsumexp", "softmax", "log_softmax"):
            assert getattr(op, name)(x, 1).dtype == getattr(torch, name)(x, 1).dtype
        assert cross_entropy(x, labels).dtype == F.cross_entropy(x, labels).dtype


@pytest.mark.kinds("torch")
def test_autocast_makes_the_logits_as_a_linear_layer_does(kind, rng):
    x, weight, labels = inputs(kind, rng)
    with torch.autocast(kind.device, torch.bfloat16):
        ours = linear_token_logprobs(x.bfloat16(), weight, labels)
        theirs = op.token_logprobs(F.linear(x, weight), labels)
    assert_close(ours, theirs)
    found, expected = (torch.autograd.grad(y.sum(), (x, weight)) for y in (ours, theirs))
    assert_close(found, expected, rtol=2e-2, atol=2e-2)


@pytest.mark.kinds("torch")
def test_inference_mode(kind, rng):
    arguments = inputs(kind, rng)
    expected = everything(*arguments)
    with torch.inference_mode():
        assert_close(everything(*arguments), expected)
        assert_close(everything(*(x.clone() for x in arguments)), expected)


@pytest.mark.kinds("torch-cuda")
def test_a_cuda_graph_replays_forward_and_backward(kind, rng):
    static, fresh = inputs(kind, rng), inputs(kind, rng)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(everything, *static)
    with torch.cuda.graph(graph, stream=stream):
        captured = step(everything, *static)
    for old, new in zip(static, fresh, strict=True):
        old.detach().copy_(new.detach())
    graph.replay()
    assert_close(captured, step(everything, *fresh))


@pytest.mark.kinds("torch-cuda")
def test_a_side_stream_whose_producer_is_still_running(kind, rng):
    arguments = inputs(kind, rng)
    expected = step(everything, *arguments)
    late = [torch.zeros_like(x).requires_grad_(x.requires_grad) for x in arguments]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        for empty, x in zip(late, arguments, strict=True):
            empty.detach().copy_(x.detach())
        found = step(everything, *late)
    torch.cuda.synchronize()
    assert_close(found, expected)


@pytest.mark.kinds("torch")
def test_activation_checkpointing(kind, rng):
    checkpointed = functools.partial(checkpoint, everything, use_reentrant=False)
    arguments = inputs(kind, rng)
    assert_close(step(checkpointed, *arguments), step(everything, *arguments))


@pytest.mark.parametrize("function", [op.exp, op.softmax, op.logsumexp])
def test_a_transform_is_refused_by_name(function):
    with pytest.raises(TypeError, match=r"torch\.func's transforms are not supported"):
        torch.func.grad(lambda x: function(x).sum())(torch.ones(3))
