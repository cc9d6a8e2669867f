import numpy as np
import pytest

import onepass as op


def test_round_trip(kind, rng):
    for dtype in kind.floats:
        x = kind.array(rng.normal(size=(37, 61)), dtype).T
        bits = op.pack_signs(x)
        kind.assert_is(bits, x, "uint8")
        positive = kind.host(x).ravel() >= 0
        np.testing.assert_equal(kind.host(bits), np.packbits(positive))
        result = op.unpack_signs(bits, positive.size, dtype=dtype, scale=0.25)
        kind.assert_is(result, x, dtype)
        np.testing.assert_equal(kind.host(result), np.where(positive, 0.25, -0.25))


def test_defaults(kind):
    bits = op.pack_signs(kind.array([0, -0.0, -2, 3, -1, -1, -1, 5]))
    assert kind.host(bits).tolist() == [0xD1]
    result = op.unpack_signs(bits)
    kind.assert_is(result, bits, "float32")
    assert kind.host(result).tolist() == [1, 1, -1, 1, -1, -1, -1, 1]
    assert kind.host(op.unpack_signs(bits, 1, scale=kind.array(3))).tolist() == [3]
    assert op.unpack_signs(op.pack_signs(kind.array([]))).shape == (0,)
    assert op.unpack_signs([0xD1], 3).tolist() == [1, 1, -1]


@pytest.mark.kinds("numpy", "torch", "cupy", "dpctl")
def test_out_gives_count_and_dtype(kind):
    out = kind.array(np.zeros((2, 3)), "float16")
    op.unpack_signs(kind.array([0xD1], "uint8"), out=out)
    assert kind.host(out).tolist() == [[1, 1, -1], [1, -1, -1]]
    with pytest.raises(ValueError, match=r"^unpack_signs: out must have shape \(5,\)"):
        op.unpack_signs(kind.array([0xD1], "uint8"), 5, out=out)


def test_bad_arguments(kind):
    bits = kind.array([1, 2], "uint8")
    with pytest.raises(ValueError, match=r"^unpack_signs: count is 17, but bits holds only 16"):
        op.unpack_signs(bits, 17)
    with pytest.raises(ValueError, match=r"^unpack_signs: count must not be negative"):
        op.unpack_signs(bits, -1)
    with pytest.raises(TypeError, match=r"^unpack_signs: bits must be uint8, got float32"):
        op.unpack_signs(kind.array([1]))
