import numpy as np
import pytest
import torch
from scipy.special import expit

import onepass as op

UNARY = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": expit,
    "relu": lambda x: np.maximum(x, 0),
}
BINARY = ("add", "subtract", "multiply", "divide", "minimum", "maximum")


@pytest.mark.parametrize("name", UNARY)
def test_unary(kind, rng, assert_close, name):
    for dtype in kind.floats:
        x = kind.array(rng.uniform(0.01 if name == "log" else -5, 5, (37, 61)), dtype).T
        result = getattr(op, name)(x)
        kind.assert_is(result, x, dtype)
        assert_close(kind.host(result), UNARY[name](kind.host(x)), dtype)


@pytest.mark.parametrize("name", BINARY)
def test_binary_with_broadcasting_and_scalars(kind, rng, assert_close, name):
    ours, reference = getattr(op, name), getattr(np, name)
    for dtype in kind.floats:
        a, b = (kind.array(rng.uniform(1, 5, shape), dtype) for shape in ((7, 1, 33), (5, 1)))
        for operands in ((a, b), (b, a), (a, 2.5), (3, b), (np.float64(2), a), (a, np.float16(2))):
            result = ours(*operands)
            kind.assert_is(result, a, dtype)
            hosted = (x if np.isscalar(x) else kind.host(x) for x in operands)
            assert_close(kind.host(result), reference(*hosted), dtype)


def test_operands_promote_as_in_pytorch(kind):
    for first in [*kind.floats, "int32", "bool"]:
        for second in kind.floats:
            for shapes in (((2,), (2,)), ((2,), ()), ((), (2,)), ((), ())):
                pairs = list(zip(shapes, (first, second), strict=True))
                expected = torch.result_type(
                    *(torch.ones(s, dtype=getattr(torch, d)) for s, d in pairs)
                )
                a, b = (kind.array(np.ones(shape), dtype) for shape, dtype in pairs)
                for result in (op.add(a, b), op.add(b, a)):
                    kind.assert_is(result, a, str(expected).removeprefix("torch."))
                    assert (kind.host(result) == 2).all()


def test_lists_and_integers_become_floats(kind):
    default = "float32" if kind.library in ("torch", "jax") else "float64"
    integers = kind.array([1, 3], "int32")
    kind.assert_is(op.exp(integers), integers, default)
    assert kind.host(op.divide(integers, 2)).tolist() == [0.5, 1.5]
    for result in (
        op.add(kind.array([1, 2]), [0.5, 0.25]),
        op.add([0.5, 0.25], kind.array([1, 2])),
    ):
        kind.assert_is(result, integers, default)
        assert kind.host(result).tolist() == [1.5, 2.25]


def test_plain_python_gives_numpy():
    assert op.subtract(5, [1, 2]).tolist() == [4, 3]
    assert op.subtract(5, 2) == 3
    assert op.add(np.float32(1), 2).dtype == np.float32
    assert op.add(np.float16(1), np.float32(1e5)) == 100001
    assert op.logsumexp([0, 0]).dtype == np.float64


def test_relu_clip(kind):
    x = kind.array([-1, 3, 9, np.nan])
    np.testing.assert_equal(kind.host(op.relu(x, clip=6)), [0, 3, 6, np.nan])
    for clip in (0, -1, np.nan):
        with pytest.raises(ValueError, match=r"^relu: clip must be positive"):
            op.relu(x, clip=clip)
    with pytest.raises(TypeError, match=r"^relu: clip must be a real number, got str"):
        op.relu(x, clip="6")


@pytest.mark.kinds("numpy", "torch", "cupy", "dpctl")
def test_out_may_overlap(kind):
    a = kind.array([1, 2, 4, 8])
    tail = a[1:]
    assert op.add(a[1:], a[:-1], out=tail) is tail
    assert kind.host(a).tolist() == [1, 3, 6, 12]


@pytest.mark.kinds("numpy", "torch", "cupy")
def test_the_result_keeps_the_order_of_axes(kind):
    x = kind.array(np.zeros((3, 5))).T
    strides = (lambda x: x.stride()) if kind.library == "torch" else (lambda x: x.strides)
    assert strides(op.add(1, x)) == strides(x)


def test_bad_operands(kind):
    x = kind.array(np.zeros((2, 3)))
    with pytest.raises(ValueError, match=r"^add: a has shape \(2, 3\) and b has shape \(2,\)"):
        op.add(x, kind.array([1, 2]))
    with pytest.raises(TypeError, match=r"^add: b must be float16, .* got complex64"):
        op.add(x, kind.array([1], "complex64"))
    for other in ("1", None, 1j, {}):
        with pytest.raises(TypeError, match=r"^add: b must be an array of real numbers"):
            op.add(x, other)
    with pytest.raises(TypeError, match=r"^add: b must be a number that fits a float"):
        op.add(x, 10**400)
    with pytest.raises(ValueError, match=r"^add: b cannot be made an array"):
        op.add(x, [[1], [2, 3]])
    with pytest.raises(TypeError, match=r"^add: b is a \w+ array, but a is a \w+ array"):
        op.add(x, torch.ones(3) if kind.library == "numpy" else np.ones(3))


def test_one_integer_is_not_rounded_to_16_bits(kind):
    x = kind.array([1000], "float16")
    result = op.divide(x, kind.array(100000, "int32"))
    kind.assert_is(result, x, "float16")
    assert kind.host(result) == np.float16(0.01)
