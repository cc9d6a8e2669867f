"""cross_entropy and linear_token_logprobs, against PyTorch."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import onepass as op
from onepass.torch import _tiles, cross_entropy, linear_token_logprobs


@pytest.fixture
def small_tiles(monkeypatch):
    for name, value in (("CPU_TILE_BYTES", 1), ("GPU_TILE_BYTES", 1), ("BLOCK", 8)):
        monkeypatch.setattr(_tiles, name, value)


@pytest.mark.kinds("torch")
@pytest.mark.parametrize("shape", [(7,), (6, 7), (0, 7), (2, 7, 3), (2, 7, 3, 2)])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_cross_entropy(kind, rng, shape, reduction):
    x = kind.array(rng.normal(size=shape) * 3).requires_grad_()
    rows = shape[:1] + shape[2:] if len(shape) > 1 else ()
    target = kind.array(rng.integers(7, size=rows), "int64")
    for weight in (None, kind.array(rng.random(7))):
        for smoothing, ignore_index in ((0.0, -100), (0.0, 2), (0.3, -100), (0.3, 0)):
            options = {"label_smoothing": smoothing, "ignore_index": ignore_index}
            ours = cross_entropy(x, target, weight, reduction=reduction, **options)
            theirs = F.cross_entropy(x, target, weight, reduction=reduction, **options)
            assert_close(ours, theirs, equal_nan=True)
            grad = kind.array(rng.normal(size=theirs.shape))
            expected = torch.autograd.grad(theirs, x, grad)[0].nan_to_num()
            assert_close(torch.autograd.grad(ours, x, grad)[0], expected)


@pytest.mark.kinds("torch")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_gradient_has_the_layout_of_its_logits(kind, rng, layout):
    x = kind.array(rng.normal(size=(2, 21, 9, 40))).contiguous(memory_format=layout)
    target = kind.array(rng.integers(21, size=(2, 9, 40)), "int64")
    x.requires_grad_()
    for ours, theirs in (
        (cross_entropy(x, target), F.cross_entropy(x, target)),
        (op.logsumexp(x, 1).sum(), x.logsumexp(1).sum()),
    ):
        (gradient,) = torch.autograd.grad(ours, x)
        assert gradient.stride() == x.stride()
        assert_close(gradient, torch.autograd.grad(theirs, x)[0])


@pytest.mark.kinds("torch")
def test_cross_entropy_of_sliced_bfloat16_logits(kind, rng):
    x = kind.array(rng.normal(size=(2, 4, 300)) * 4, "bfloat16").requires_grad_()
    target = kind.array([[5, -100, 299], [0, 7, -100]], "int64")
    ours = cross_entropy(x[:, :-1].mT, target)
    theirs = F.cross_entropy(x[:, :-1].mT.float(), target)
    assert_close(ours, theirs.bfloat16())
    assert_close(torch.autograd.grad(ours, x), torch.autograd.grad(theirs, x))


@pytest.mark.kinds("torch")
def test_cross_entropy_with_every_label_ignored(kind):
    x = kind.array([[math.nan, 2]]).requires_grad_()
    loss = cross_entropy(x, kind.array([-100], "int64"))
    loss.backward()
    assert loss.isnan()
    assert x.grad.tolist() == [[0, 0]]


@pytest.mark.kinds("torch")
@pytest.mark.parametrize(("tokens", "classes"), [(3, 5), (9, 30), (30, 9), (0, 20)])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.usefixtures("small_tiles")
def test_linear_token_logprobs(kind, rng, tokens, classes, dtype):
    # Small whole numbers make the logits exact in every type.
    shapes = (tokens, 1, 4), (classes, 4), (classes,)
    inputs = [kind.array(rng.integers(-2, 3, shape), dtype).requires_grad_() for shape in shapes]
    exact = [x.detach().double().requires_grad_() for x in inputs]
    labels = kind.array(rng.integers(classes, size=(tokens, 1)), "int32")
    labels[:1] = 1
    options = {"temperature": 1.5, "ignore_index": 1, "return_entropy": True}
    ours = linear_token_logprobs(*inputs[:2], labels, inputs[2], **options)
    theirs = op.token_logprobs(F.linear(*exact), labels, **options)
    assert ours[0].dtype == (torch.float64 if dtype == "float64" else torch.float32)
    assert_close(ours, theirs, check_dtype=False, rtol=1e-5, atol=1e-5)
    grads = [kind.array(rng.normal(size=(tokens, 1))) for _ in ours]
    found = torch.autograd.grad(ours, inputs, grads)
    expected = torch.autograd.grad(theirs, exact, grads)
    tolerance = {"bfloat16": 4e-2, "float32": 1e-5, "float64": 1e-12}[dtype]
    assert_close(found, expected, check_dtype=False, rtol=tolerance, atol=tolerance)


@pytest.mark.kinds("torch")
@pytest.mark.parametrize("trained", [0, 1])
@pytest.mark.usefixtures("small_tiles")
def test_linear_with_a_frozen_input_and_masked_tiles(kind, rng, trained):
    inputs = [kind.array(rng.normal(size=shape)) for shape in ((3, 4), (30, 4))]
    x = inputs[trained].requires_grad_()
    bias, labels = kind.array([-math.inf] * 20 + [0] * 10), kind.array([29, -100, 20], "int64")
    ours = sum(linear_token_logprobs(*inputs, labels, bias, return_entropy=True))
    theirs = sum(op.token_logprobs(F.linear(*inputs, bias), labels, return_entropy=True))
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours.sum(), x), torch.autograd.grad(theirs.sum(), x))


@pytest.mark.kinds("torch")
@pytest.mark.usefixtures("small_tiles")
def test_linear_sums_its_tiles_in_float32(kind):
    # After the first tile, each adds 4 to a sum that bfloat16 would leave at 1,024.
    hidden = kind.array([[256]] * 8 + [[1]] * 32, "bfloat16")
    weight = kind.array([[0], [0]], "bfloat16").requires_grad_()
    linear_token_logprobs(hidden, weight, kind.array([0] * 40, "int64")).sum().backward()
    assert weight.grad.tolist() == [[1040], [-1040]]


@pytest.mark.kinds("torch-cuda")
def test_linear_never_holds_all_logits(kind):
    hidden, weight = (
        torch.randn(size, 64, device=kind.device, dtype=torch.bfloat16, requires_grad=True)
        for size in (16_384, 151_936)
    )
    labels = torch.randint(len(weight), (len(hidden),), device=kind.device)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    linear_token_logprobs(hidden, weight, labels).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 1e9


@pytest.mark.kinds("torch")
@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range(kind, label):
    x, labels = kind.array([[1, 2, 3]] * 3), kind.array([0, label, 2], "int64")
    for name, call in (
        ("cross_entropy: .*target", lambda: cross_entropy(x, labels, x[0], reduction="none")),
        ("linear_token_logprobs: labels", lambda: linear_token_logprobs(x, x, labels)),
    ):
        if kind.device == "cpu":
            with pytest.raises(ValueError, match=f"^{name}"):
                call()
        else:
            assert call().isnan().tolist() == [False, True, False]


X, Y = torch.zeros(2, 3), torch.tensor([0, 1])


@pytest.mark.parametrize(
    ("function", "arguments", "options", "error", "message"),
    [
        (cross_entropy, (X.numpy(), Y), {}, TypeError, "input must be a tensor"),
        (cross_entropy, (X, X), {}, TypeError, "target must be int32 or int64"),
        (cross_entropy, (X, Y[:1]), {}, ValueError, r"target must have shape \(2,\)"),
        (cross_entropy, (X, Y, X[:, 0]), {}, ValueError, r"weight must have shape \(3,\)"),
        (cross_entropy, (X, Y), {"reduction": "max"}, ValueError, "reduction"),
        (cross_entropy, (X, Y), {"label_smoothing": 2}, ValueError, "label_smoothing"),
        (cross_entropy, (X, Y), {"group": 0}, TypeError, "group"),
        (linear_token_logprobs, (X, X.T, Y), {}, ValueError, "hidden must have shape"),
        (linear_token_logprobs, (X, X.double(), Y), {}, TypeError, "weight must be"),
        (linear_token_logprobs, (X, X, Y, X[0]), {}, ValueError, "bias must have shape"),
        (linear_token_logprobs, (X, X, Y[:1]), {}, ValueError, "labels must have shape"),
        (linear_token_logprobs, (X, X, Y), {"temperature": 0}, ValueError, "temperature"),
        (op.logsumexp, (X,), {"where": X}, TypeError, "where must be boolean"),
        (op.logsumexp, (X,), {"b": Y}, ValueError, "b of shape"),
        (op.logsumexp, (X, 0), {"b": 2, "out": X}, ValueError, "out must have shape"),
        (op.logsumexp, (X,), {"return_sign": True, "out": X}, TypeError, "out cannot"),
        (op.token_logprobs, (X, Y), {"return_entropy": True, "out": X}, TypeError, "out cannot"),
    ],
)
def test_errors(function, arguments, options, error, message):
    with pytest.raises(error, match=f"^{function.__name__}: {message}"):
        function(*arguments, **options)


@pytest.mark.kinds("torch")
def test_the_fine_tuning_example(kind):
    script = Path(__file__).parents[2] / "examples" / "fine_tune.py"
    options = ["--random-weights", "--layers=1", "--steps=2", "--batch=1", "--length=8"]
    command = [sys.executable, script, *options, "--width=48", f"--device={kind.device}"]
    assert "The loss curves agree" in subprocess.check_output(command, text=True)
