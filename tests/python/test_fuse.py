import math

import numpy as np
import pytest
import torch

import onepass as op


@op.fuse
def mix(a, b, c):
    """Has a docstring."""
    return op.tanh(a * b + c) / (2 + op.sigmoid(-c)) - op.relu(b, clip=1.5) ** 2


def mix_reference(a, b, c):
    return np.tanh(a * b + c) / (2 + 1 / (1 + np.exp(c))) - np.clip(b, 0, 1.5) ** 2


def test_a_chain_with_broadcasting(kind, rng, assert_close):
    for dtype in kind.floats:
        inputs = [kind.array(rng.normal(size=s), dtype) for s in ((7, 1, 33), (5, 1), (33,))]
        result = mix(*inputs)
        kind.assert_is(result, inputs[0], dtype)
        assert_close(kind.host(result), mix_reference(*map(kind.host, inputs)), dtype)
    assert (mix.__name__, mix.__doc__) == ("mix", "Has a docstring.")


def test_every_operator(kind, rng, assert_close):
    def function(xp, a, b):
        return (
            abs(-a) + (+b) - 3,
            3 - a * 2 * np.float32(0.5),
            np.float64(2) / b + b**a + 2**a + b**-0.5 + a**3 + b**1.5,
            xp.minimum(a, 0.5) * xp.maximum(1, b) + xp.log(b) * xp.exp(a) * xp.log(2),
        )

    a, b = kind.array(rng.normal(size=99), "float64"), kind.array(rng.uniform(1, 3, 99), "float64")
    found = op.fuse(lambda a, b: function(op, a, b))(a, b)
    for ours, theirs in zip(found, function(np, kind.host(a), kind.host(b)), strict=True):
        np.testing.assert_allclose(kind.host(ours), theirs, rtol=1e-13, atol=1e-14)
    assert not np.signbit(kind.host(op.fuse(lambda x: abs(x))(kind.array([0.0, -0.0])))).any()


def test_each_result_has_its_own_type_and_shape(kind):
    half, wide = kind.array([1, 2], "float16"), kind.array([[1], [2], [3]])
    small, large, same, number = op.fuse(lambda a, b: (a + 1, a * b, a, 4))(half, wide)
    for result, dtype, expected in (
        (small, "float16", [2, 3]),
        (large, "float32", [[1, 2], [2, 4], [3, 6]]),
        (same, "float16", [1, 2]),
        (number, "float32", 4),
    ):
        kind.assert_is(result, half, dtype)
        assert kind.host(result).tolist() == expected
    assert same is not half


def test_intermediates_are_float32(kind):
    x = kind.array([300], "float16")
    assert kind.host(op.fuse(lambda a: a * a / a)(x)) == 300


def test_numbers_lists_and_integers_as_arguments(kind):
    f = op.fuse(lambda scale, x, shift: scale * x + shift)
    x = kind.array([1, 2], "float16")
    kind.assert_is(f(2, x, kind.array([1, 1], "int32")), x, "float16")
    assert kind.host(f(2, x, [0.5, 1])).tolist() == [2.5, 5]
    assert f(2, [1, 2], 1).tolist() == [3, 5]
    assert f(2, 3, 1) == 7


def test_defaults_keywords_and_any_count():
    x = np.array([-1.0, 9.0])
    leaky = op.fuse(lambda x, slope=0.5, shift=0: op.maximum(x, slope * x) + shift)
    assert leaky(x).tolist() == [-0.5, 9]
    assert leaky(x, 0.25).tolist() == [-0.25, 9]
    assert leaky(shift=1, x=x).tolist() == [0.5, 10]
    total = op.fuse(lambda *xs: [sum(xs)])
    assert [total(*[x] * n)[0].tolist() for n in (1, 16)] == [[-1, 9], [-16, 144]]
    assert op.fuse(op.add)(x, 1).tolist() == [0, 10]
    for arguments, options in ((), {}), ((x, 1, 2, 3), {}), ((x,), {"z": 1}), ((), {"shift": 1}):
        with pytest.raises(TypeError, match=r"^fuse: "):
            leaky(*arguments, **options)


def test_a_fused_function_inside_another(rng):
    a, b = rng.normal(size=(2, 50))
    np.testing.assert_equal(op.fuse(lambda x, y: mix(x, y, 1.0) * 2)(a, b), mix(a, b, 1.0) * 2)


@pytest.mark.kinds("numpy", "torch", "cupy", "dpctl")
def test_out(kind):
    a, b = kind.array([1, 2, 4]), kind.array([3, 3, 3])
    found = op.fuse(lambda a, b: (a + b, a - b))(a, b, out=(a, b))
    assert found[0] is a
    assert found[1] is b
    assert (kind.host(a).tolist(), kind.host(b).tolist()) == ([4, 5, 7], [-2, -1, 1])
    op.fuse(lambda x, y: x + y + 1)(a[1:], a[:-1], out=a[1:])
    assert kind.host(a).tolist() == [4, 10, 13]
    with pytest.raises(TypeError, match=r"^fuse: out must have 2 arrays, got 1"):
        op.fuse(lambda x: (x, x))(a, out=b)


def test_errors_name_the_function_and_its_arguments():
    with pytest.raises(ValueError, match=r"^mix: a has shape \(2,\) and c has shape \(3,\)"):
        mix(np.ones(2), 1, np.ones(3))
    with pytest.raises(TypeError, match=r"^mix: b must be an array of real numbers, got str"):
        mix(np.ones(2), "1", 1)
    with pytest.raises(TypeError, match=r"^mix: c is a PyTorch array, but a is a NumPy array"):
        mix(np.ones(2), 1, torch.ones(2))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else -x, "branches on a value"),
        (lambda x: x or 1, "branches on a value"),
        (lambda x: max(x, 0), "branches on a value"),
        (lambda x: 1 if x == 0 else x, "branches on a value"),
        (lambda x: math.sin(x), "calls something unknown"),
        (lambda x: np.sin(x), "calls something unknown, numpy.sin"),
        (lambda x: np.where(x, 1, 2), "calls something unknown, numpy.where"),
        (lambda x: torch.sin(x), "calls something unknown, torch.sin"),
        (lambda x: x.sum(), "calls something unknown, an array's .sum"),
        (lambda x: op.softmax(x), "calls something unknown, softmax"),
        (lambda x: op.cast(x, "float16"), "calls something unknown, cast"),
        (lambda x: x[0], "calls something unknown"),
        (lambda x: x % 2, "calls something unknown"),
        (lambda x: x + np.ones(3), "Pass arrays as arguments"),
        (lambda x: np.ones(3) + x, "Pass arrays as arguments"),
        (lambda x: torch.ones(3) * x, "Pass arrays as arguments"),
        (lambda x: op.exp(x, out=x), "passes out or device to exp"),
        (lambda x: None, "returns nothing"),
    ],
)
def test_what_a_chain_cannot_do(function, message):
    with pytest.raises(TypeError, match=rf"^fuse: the function .*{message}"):
        op.fuse(function)


def test_limits_are_met_at_once():
    def endless(x):
        while True:
            x = x + 1

    with pytest.raises(ValueError, match=r"^endless: the function has more than 256 operations"):
        op.fuse(endless)
    assert op.fuse(lambda x: sum(range(256), x))(np.zeros(1)) == sum(range(256))
    with pytest.raises(ValueError, match=r"^fuse: the chain has 17 results; the limit is 16"):
        op.fuse(lambda x: [x] * 17)
    with pytest.raises(ValueError, match=r"^fuse: the chain has 17 inputs; the limit is 16"):
        op.fuse(lambda *xs: sum(xs))(*np.ones((17, 2)))
    with pytest.raises(ValueError, match=r"^fuse: relu's clip must be positive"):
        op.fuse(lambda x: op.relu(x, clip=0))
