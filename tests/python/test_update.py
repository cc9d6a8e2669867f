import numpy as np
import pytest
import torch

import onepass as op


def test_cast_is_bit_equal_to_pytorch(kind, rng):
    values = rng.normal(size=20001) * 2.0 ** rng.integers(-150, 130, 20001)
    values[:4] = np.nan, np.inf, -0.0, 1 + 2**-11 + 2**-40
    for source in kind.floats:
        rounded = torch.tensor(values).to(getattr(torch, source))
        x = kind.array(rounded.double().numpy(), source)
        for target in kind.floats:
            result = op.cast(x, kind.dtype(target))
            kind.assert_is(result, x, target)
            # PyTorch 2.16 would round float64 to float16 in one step.
            wide = rounded if target == "float64" else rounded.float()
            np.testing.assert_equal(
                kind.host(result), wide.to(getattr(torch, target)).double().numpy()
            )


@pytest.mark.kinds("numpy", "torch", "cupy", "dpctl")
def test_copy_converts_and_broadcasts(kind):
    out = kind.array(np.zeros((2, 7)), "float16")
    assert op.copy(kind.array(np.arange(7)), out=out) is out
    assert kind.host(out).tolist() == [list(range(7))] * 2
    op.copy(2.5, out=out)
    assert (kind.host(out) == 2.5).all()


@pytest.mark.kinds("numpy", "torch", "cupy", "dpctl")
def test_a_wrong_out_is_left_alone(kind):
    x, out = kind.array([1, 2]), kind.array([7, 7, 7])
    with pytest.raises(ValueError, match=r"^cast: out must have shape \(2,\), got \(3,\)"):
        op.cast(x, "float32", out=out)
    with pytest.raises(TypeError, match=r"^cast: out is float32, but dtype is float16"):
        op.cast(x, "float16", out=out[:2])
    with pytest.raises(TypeError, match=r"^copy: out must be float16, .* got int32"):
        op.copy(x, out=kind.array([1, 2], "int32"))
    with pytest.raises(TypeError, match=r"^copy: out cannot have dtype int16"):
        op.copy(x, out=kind.array([1, 2], "int16"))
    assert kind.host(out).tolist() == [7, 7, 7]
