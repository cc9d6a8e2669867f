"""What the Python wrappers add to the kernels, for every array library."""

import numpy as np
import pytest
import scipy.special

import onepass as op


def test_b_where_and_return_sign(kind, rng, assert_close):
    x, b = rng.normal(size=(4, 5)), np.array([1, -2, np.nan, 0.5, 3])
    where = np.array([True, True, False, True, True])
    expected = scipy.special.logsumexp(x[:, where], 1, b[where], return_sign=True)
    x = kind.array(x, "float64")
    for mask in (kind.array(where, "bool"), where.tolist()):
        found = op.logsumexp(x, 1, b=kind.array(b, "float64"), where=mask, return_sign=True)
        for ours, theirs in zip(found, expected, strict=True):
            kind.assert_is(ours, x, "float64")
            assert_close(kind.host(ours), theirs)


def test_a_number_as_b_does_not_widen_the_result(kind, assert_close):
    x = kind.array([0, 0, 9], "float16")
    result = op.logsumexp(x, b=3, where=[True, True, False])
    kind.assert_is(result, x, "float16")
    assert_close(kind.host(result), np.log(6), "float16")


@pytest.mark.kinds("numpy", "torch", "cupy")
def test_out_with_where(kind, assert_close):
    out = kind.array([7])
    assert op.logsumexp(kind.array([[1, 9]]), 1, where=[True, False], out=out) is out
    assert_close(kind.host(out), [1])


def test_return_entropy(kind, assert_close):
    logprobs, entropy = op.token_logprobs(
        kind.array([[1, 1]] * 2), kind.array([0, -100], "int32"), return_entropy=True
    )
    assert_close(kind.host(logprobs), [-np.log(2), 0])
    assert_close(kind.host(entropy), [np.log(2), 0])
