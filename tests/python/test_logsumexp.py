import numpy as np
import pytest
from scipy.special import logsumexp

import onepass as op

INF = np.inf


@pytest.mark.parametrize("axis", [None, 0, -1, 1, (0, 2), [2, 1], (), np.int64(1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_matches_scipy(kind, rng, assert_close, axis, keepdims):
    for dtype in kind.floats:
        x = kind.array(rng.normal(0, 5, (5, 33, 70)), dtype)
        result = op.logsumexp(x, axis, keepdims=keepdims)
        kind.assert_is(result, x, dtype)
        axes = tuple(axis) if isinstance(axis, list) else axis
        assert_close(kind.host(result), logsumexp(kind.host(x), axes, keepdims=keepdims), dtype)


def test_result_dtype(kind, rng, assert_close):
    x = kind.array(rng.normal(size=(3, 70000)), "float16")
    for dtype, given in (("float32", kind.dtype("float32")), ("float64", "float64")):
        result = op.logsumexp(x, 1, dtype=given)
        kind.assert_is(result, x, dtype)
        assert_close(kind.host(result), logsumexp(kind.host(x), 1), dtype)


def test_sliced_logits(kind, rng, assert_close):
    x = kind.array(rng.normal(size=(3, 9, 1001)))
    assert_close(kind.host(op.logsumexp(x[:, :-1, :], -1)), logsumexp(kind.host(x)[:, :-1], -1))


def test_special_values_and_empty_input(kind, assert_close):
    x = kind.array([[-INF, -INF], [0, 0], [INF, 1], [np.nan, INF]])
    assert_close(kind.host(op.logsumexp(x, 1)), [-INF, np.log(2), INF, np.nan])
    assert kind.host(op.logsumexp(kind.array([]))) == -INF
    assert kind.host(op.logsumexp(kind.array(np.zeros((2, 0))), 1)).tolist() == [-INF, -INF]
    assert op.logsumexp(kind.array(np.zeros((2, 0))), 0).shape == (0,)
    assert kind.host(op.logsumexp(kind.array(3.5), -1)) == 3.5


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"axis": 2}, ValueError, r"axis 2 is out of range for shape \(2, 3\)"),
        ({"axis": (0, -2)}, ValueError, "axis -2 is repeated"),
        ({"axis": 1.0}, TypeError, "axis must be an integer, got float"),
        ({"axis": 10**30}, ValueError, "axis .* is out of range"),
        ({"dtype": "int32"}, TypeError, "dtype must be float16, .* got int32"),
        ({"dtype": "nonsense"}, TypeError, "dtype must be float16, .* got 'nonsense'"),
        ({"out": [0.0]}, TypeError, "out must be an array, got list"),
    ],
)
def test_bad_arguments(kind, options, error, message):
    with pytest.raises(error, match=f"^logsumexp: {message}"):
        op.logsumexp(kind.array(np.zeros((2, 3))), **options)


@pytest.mark.kinds("numpy", "torch", "cupy")
@pytest.mark.parametrize("shape", [(3001, 2500), (3, 700, 1001)])
def test_a_transposed_result_has_the_bits_of_a_straight_one(kind, shape):
    x = kind.array(np.random.default_rng(0).standard_normal(shape, np.float32))
    straight = kind.host(op.log_softmax(x, -1))
    turned = kind.host(op.log_softmax(x.swapaxes(-1, -2), -2))
    assert np.array_equal(turned.swapaxes(-1, -2), straight)


@pytest.mark.kinds("numpy", "torch", "cupy")
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_of_permuted_axes_in_many_tiles(kind, rng, axis):
    x = kind.array(rng.standard_normal((210, 190, 170), np.float32))
    straight = kind.host(op.softmax(x, axis))
    for a, b in ((0, 2), (1, 2)):
        turned = op.softmax(x.swapaxes(a, b), {a: b, b: a}.get(axis, axis))
        np.testing.assert_allclose(kind.host(turned).swapaxes(a, b), straight, rtol=1e-5)
