"""device="nnpa", for a package that was built against the model."""

import ctypes

import ml_dtypes
import numpy as np
import pytest
import torch

import onepass as op

EXACT = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0),
}
HALF_ULP = 2.0**-10


@pytest.fixture(autouse=True)
def model():
    # The module's handle also finds what it is linked with.
    library = ctypes.CDLL(op._core.__file__)
    library.zdnn_model_reset.argtypes = [ctypes.c_uint32, ctypes.c_uint64]
    library.zdnn_model_inject.argtypes = [ctypes.c_char_p, ctypes.c_int64, ctypes.c_int]
    library.zdnn_model_count.restype = ctypes.c_int64
    library.zdnn_model_reset(32768, 4 << 30)
    op.set_num_threads(3)
    return library


def operand(shape, seed=0):
    """Positive numbers that every dtype holds."""
    return np.random.default_rng(seed).integers(1, 256, shape) / 64


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("shape", [(3, 5), (40000, 2, 2), (2, 40000, 2), (2, 2, 40000)])
def test_the_11_operations_agree_with_float64(name, shape):
    operands = [operand(shape, seed) for seed in range(getattr(EXACT[name], "nin", 1))]
    whole = getattr(op, name)(*operands, device="nnpa")
    np.testing.assert_allclose(whole, EXACT[name](*operands), rtol=HALF_ULP)
    with op.split(max_bytes=64000, max_dim=max(shape) // 2) as report:
        np.testing.assert_array_equal(getattr(op, name)(*operands, device="nnpa"), whole)
    assert report.tiles > 1


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, ">f4", np.int32])
def test_dtypes_broadcasts_and_scalars(dtype):
    a, b = np.arange(12).reshape(3, 4).T.astype(dtype), np.arange(3).astype(dtype)
    for operands in [(a, b), (2, a), (a, np.array(2, dtype)), (a[:0], b)]:
        result, on_cpu = op.subtract(*operands, device="nnpa"), op.subtract(*operands)
        np.testing.assert_array_equal(result, on_cpu, strict=True)


def test_it_runs_only_when_asked_for(model):
    x = np.float32([1.0001])
    assert "zdnn" in op.info()["backends"]
    assert op.multiply(x, 1) == x
    assert model.zdnn_model_count(b"zdnn_mul") == 0
    assert op.multiply(x, 1, out=x, device="nnpa:0") is x
    assert x == 1


def test_a_chain_is_transformed_once_each_way(model):
    a, b = operand((5, 70)), operand(70, 1)
    fused = op.fuse(lambda a, b: (op.tanh(a * b + a), abs(b)))
    y, z = fused(a, b, device="nnpa")
    np.testing.assert_allclose(y, np.tanh(a * b + a), rtol=4 * HALF_ULP)
    np.testing.assert_array_equal(z, b)
    assert model.zdnn_model_count(b"zdnn_transform_origtensor") == 2


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_gradients_run_there_too(model, backend):
    fused = op.fuse(lambda a, b: op.relu(a * b, clip=6) + op.maximum(a, b) ** 0.5 + a**b)

    def gradients(device):
        def function(a, b):
            return fused(a, b, device=device)

        run = torch.compile(function, backend=backend, fullgraph=True) if backend else function
        inputs = [
            torch.tensor(operand(50, seed) // 0.25 / 4 + 1).requires_grad_() for seed in (0, 1)
        ]
        y = run(*inputs).sum()
        model.zdnn_model_reset(32768, 4 << 30)
        return torch.autograd.grad(y, inputs)

    expected = gradients(None)
    torch.testing.assert_close(gradients("nnpa"), expected, rtol=8 * HALF_ULP, atol=0)
    assert model.zdnn_model_count(b"zdnn_mul") > 0


def test_what_is_out_of_range_is_nan():
    result = op.divide([1, 1, 1e10, np.inf, 1], [0, 1e-12, 1e10, 1, 4], device="nnpa")
    np.testing.assert_array_equal(result, [np.nan] * 4 + [0.25])


def test_a_failure_names_the_operation_and_the_tile(model):
    op.set_num_threads(1)
    model.zdnn_model_inject(b"zdnn_tanh", 3, 0x100005)
    fused = op.fuse(lambda x: op.tanh(x + x))
    done = []
    with op.split(max_dim=2, progress=lambda *counts: done.append(counts)):
        with pytest.raises(RuntimeError, match=r"^fuse: zdnn_tanh failed on tile 3 of 4 .*100005"):
            fused(np.zeros(8), device="nnpa")
        assert done == [(1, 4), (2, 4)]
        np.testing.assert_array_equal(fused(np.zeros(8), device="nnpa"), 0)


def test_refusals(model):
    x = np.ones(3)
    for tensor in x, torch.ones(3, requires_grad=True):
        with pytest.raises(ValueError, match=r"^logsumexp: .* only the 11 elementwise functions"):
            op.logsumexp(tensor, device="nnpa")
    with pytest.raises(ValueError, match=r"^exp: there is only nnpa:0"):
        op.exp(x, device="nnpa:1")
    model.zdnn_model_reset(0, 0)
    with pytest.raises(RuntimeError, match=r"^exp: this machine has no NNPA accelerator"):
        op.exp(x, out=x, device="nnpa")
    np.testing.assert_array_equal(x, 1)
