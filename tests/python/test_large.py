"""More than 2**32 elements."""

import pytest
import torch

import onepass as op

COUNT = 2**32 + 77


@pytest.mark.large
@pytest.mark.kinds("torch")
def test_the_last_element_is_right(kind):
    x = torch.empty(COUNT, dtype=torch.float16, device=kind.device)
    op.copy(-100, out=x)
    x[-1] = 3
    assert op.logsumexp(x).item() == 3
    assert op.logsumexp(x[-(2**32) :].view(-1, 1024), 1)[-1].item() == 3
    assert op.logsumexp(x[-(2**32) :].view(-1, 1024), 0)[-1].item() == 3
    assert op.logsumexp(x[-(2**32) :].view(-1, 8), 1)[-1].item() == 3

    bits = op.pack_signs(x)
    assert bits[-2:].tolist() == [0, 0b00001000]
    op.unpack_signs(bits, scale=2, out=x)
    assert op.multiply(x, 2, out=x)[-2:].tolist() == [-4, 4]
    assert op.fuse(lambda a: a * a / a)(x, out=x)[-2:].tolist() == [-4, 4]

    op.segment_softmax(x, ptr=[0, 5, COUNT - 1, COUNT], out=x)
    assert x[-2:].tolist() == [0, 1]
    assert x[0].item() == pytest.approx(0.2, abs=1e-3)
