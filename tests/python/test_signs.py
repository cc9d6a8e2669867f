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


def test_compressor_feeds_its_error_back(kind, rng):
    for dtype in kind.floats:
        compressor, error = op.SignCompressor(), np.zeros((61, 137), np.float32)
        assert compressor.error is None
        results = []
        for _ in range(3):
            x = kind.array(rng.normal(size=(137, 61)), dtype).T
            c = kind.host(x).astype(np.float32) + error
            bits, scale = compressor.compress(x)
            kind.assert_is(bits, x, "uint8")
            kind.assert_is(scale, x, "float32")
            kind.assert_is(compressor.error, x, "float32")
            size = np.float32(kind.host(scale))
            assert size == pytest.approx(np.sqrt(np.mean(np.square(c, dtype=float))), rel=1e-6)
            error = c - np.where(c < 0, -size, size)
            np.testing.assert_equal(kind.host(compressor.error), error)
            results.append((bits, scale, np.packbits(c >= 0), size))
        for bits, scale, expected_bits, size in results:
            np.testing.assert_equal(kind.host(bits), expected_bits)
            assert kind.host(scale) == size


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_compressor_recovers_from_a_step_that_is_not_finite(kind, bad):
    compressor = op.SignCompressor()
    compressor.compress(kind.array([1, -7]))
    assert not np.isfinite(kind.host(compressor.compress(kind.array([bad, 1]))[1]))
    assert kind.host(compressor.error).tolist() == [0, 0]
    bits, scale = compressor.compress(kind.array([-2, 2]))
    assert kind.host(op.unpack_signs(bits, 2, scale=scale)).tolist() == [-2, 2]


def test_compressor_takes_empty_arrays_and_numbers(kind):
    bits, scale = op.SignCompressor().compress(kind.array(np.zeros((0, 3))))
    assert (bits.shape, kind.host(scale)) == ((0,), 0)
    bits, scale = op.SignCompressor().compress(kind.array(-2))
    assert (kind.host(bits).tolist(), kind.host(scale)) == ([0], 2)


def test_a_refused_input_costs_the_compressor_nothing(kind):
    compressor = op.SignCompressor()
    with pytest.raises(TypeError, match=r"^compress_signs: x must be an array of real numbers"):
        compressor.compress("text")
    compressor.compress(kind.array([1, -7]))
    with pytest.raises(ValueError, match=r"x has 3 elements, but the carried error has 2"):
        compressor.compress(kind.array([1, 2, 3]))
    np.testing.assert_allclose(kind.host(compressor.error), [-4, -2], rtol=1e-6)


@pytest.mark.kinds("torch")
def test_the_scale_of_a_long_array_does_not_drift(kind):
    x = kind.xp.full((4096 * 4096 + 4097,), 0.1, device=kind.device)
    x[-1] = -400
    bits, scale = op.SignCompressor().compress(x)
    assert float(scale) == pytest.approx(np.sqrt(0.01 + 400**2 / len(x)), rel=1e-6)
    assert bits[-2:].tolist() == [255, 0]
