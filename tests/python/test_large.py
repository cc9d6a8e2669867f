"""Each family on more than 2**32 elements. A position that wraps around misses the last of them."""

import ctypes
import math
import mmap

import pytest
import torch

import onepass as op
from onepass import _core
from onepass.torch import OffloadAdamW, cross_entropy

pytestmark = [pytest.mark.large, pytest.mark.kinds("torch")]

COUNT = 2**32 + 2**12 + 77
PIECE = 4 << 20  # Bytes. Linux limits the number of mappings to about 65,000.


def zeros(device, dtype=torch.float16):
    """On the host it takes little memory: all pieces but the first and the last are the same pages.

    So its middle serves only while all of that holds one value.
    """
    if device != "cpu":
        return torch.zeros(COUNT, dtype=dtype, device=device)
    size = COUNT * dtype.itemsize
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    array = torch.frombuffer(memory, dtype=dtype)
    libc = ctypes.CDLL(None)
    map_at = libc.mmap
    map_at.restype = ctypes.c_void_p
    map_at.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
    fixed = 0x10  # MAP_FIXED, which Python lacks.
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | mmap.MAP_POPULATE | fixed
    with open(libc.memfd_create(b"piece", 0), "wb") as piece:
        piece.truncate(PIECE)
        for start in range(array.data_ptr() + PIECE, array.data_ptr() + size - 2 * PIECE, PIECE):
            assert map_at(start, PIECE, access, flags, piece.fileno(), 0) == start
    return array


def ending_in(value, device, dtype=torch.float16):
    array = zeros(device, dtype)
    array[-1] = value
    return array


def matrix(array, width):
    return array[COUNT % width :].view(-1, width)


def ends(array):
    """The element that a position of 32 bits takes for the last, and the last two."""
    return [array[(COUNT - 1) % 2**32].item(), *array[-2:].tolist()]


@pytest.fixture(autouse=True)
def return_device_memory():
    yield
    torch.cuda.empty_cache()


def test_logsumexp(kind):
    x = ending_in(100, kind.device)
    assert op.logsumexp(x).item() == 100
    for width, axis in (1024, 1), (1024, 0), (8, 1):
        rows = matrix(x, width)
        found = op.logsumexp(rows, axis)[-2:].tolist()
        assert found == pytest.approx([math.log(rows.shape[axis]), 100], rel=1e-3)


def test_softmax(kind):
    x, out = ending_in(100, kind.device), zeros(kind.device)
    op.softmax(matrix(x, 1024), out=matrix(out, 1024))
    assert ends(out) == [1 / 1024, 0, 1]
    op.log_softmax(x, out=out)
    assert ends(out) == [-100, -100, 0]
    op.log_softmax(matrix(x, 1024), 0, out=matrix(out, 1024))
    assert ends(out) == pytest.approx([-100, -math.log(COUNT // 1024), 0], rel=1e-3)


def test_losses(kind):
    x = ending_in(100, kind.device)
    assert op.token_logprobs(x[None], torch.tensor([COUNT - 1], device=kind.device)).item() == 0
    logits = matrix(x, 1024).requires_grad_()
    labels = torch.full(logits.shape[:1], 1022, device=kind.device)
    losses = cross_entropy(logits, labels, reduction="none")
    assert losses[-2:].tolist() == pytest.approx([math.log(1024), 100], rel=1e-3)
    (grad,) = torch.autograd.grad(losses.sum(), logits)
    assert grad[-2:, -2:].tolist() == [[1 / 1024 - 1, 1 / 1024], [-1, 1]]


def test_sparse_by_pointers(kind):
    x, out = ending_in(100, kind.device), zeros(kind.device)
    op.segment_softmax(x, ptr=[0, 8192, COUNT - 2, COUNT], out=out)
    assert ends(out) == [1 / 8192, 0, 1]


@pytest.mark.huge("cuda")
def test_sparse_by_index(kind):
    x, index = ending_in(100, kind.device), ending_in(1, kind.device, torch.int32)
    found = op.segment_logsumexp(x, index=index, num_segments=2)
    assert found.tolist() == pytest.approx([math.log(COUNT), 100], rel=1e-3)


def test_signs(kind):
    bits = op.pack_signs(ending_in(-1, kind.device))
    assert bits[-2:].tolist() == [0xFF, 0b11110000]
    assert ends(op.unpack_signs(bits, scale=2, out=zeros(kind.device))) == [2, 2, -2]


def new_carry(device):
    return zeros(device, torch.float32), torch.zeros((), device=device)


@pytest.mark.huge("cuda")
def test_compression(kind):
    carry = new_carry(kind.device)
    bits, scale = signs = _core.compress_signs(ending_in(-(2**15), kind.device), carry)
    assert bits[-2:].tolist() == [0xFF, 0b11110000]
    assert scale.item() == pytest.approx(2**15 / math.sqrt(COUNT))
    assert ends(carry[0]) == [0, 0, -(2**15)]
    _core.expand_signs(signs, out := zeros(kind.device))
    assert ends(out) == [0.5, 0.5, -0.5]


@pytest.mark.huge("cuda")
def test_the_mean_of_signs(kind):
    bits = torch.full((2, -(-COUNT // 8)), 0xFF, dtype=torch.uint8, device=kind.device)
    bits[0] = 0
    bits[1, -1] = 0b11110000  # The rows cancel but for the last element.
    carry, mean = new_carry(kind.device), (torch.zeros_like(bits[0]), bits.new_zeros(()).float())
    _core.average_signs((bits, torch.ones(2, device=kind.device)), None, carry, mean)
    assert mean[0][-2:].tolist() == [0xFF, 0b11110000]
    assert mean[1].item() == pytest.approx(1 / math.sqrt(COUNT))
    assert ends(carry[0]) == [0, 0, -1]


@pytest.mark.huge("cuda")
def test_one_bit_adam(kind):
    """All weights but the last are asleep."""
    moments = zeros(kind.device, torch.float32), ending_in(1, kind.device, torch.float32)
    options = 0.25, 0, 0, 0, 0, 1, 2  # lr, betas, eps, weight_decay, warmup_steps and the step.
    carry = new_carry(kind.device)
    signs = carry[0].new_empty(-(-COUNT // 8), dtype=torch.uint8), carry[0].new_zeros(())
    _core.compress_momentum(ending_in(-2, kind.device), moments, options, carry, signs)
    assert ends(carry[0]) == [0, 0, -2]
    weight = carry[0]  # It has served, and is as large.
    _core.apply_momentum(signs, moments, options, weight)
    assert ends(weight) == [0, 0, -1.5]
    assert ends(moments[0]) == [0, 0, -2]


def test_casts(kind):
    x, out = ending_in(3, kind.device), zeros(kind.device, torch.bfloat16)
    assert ends(op.cast(x, "bfloat16", out=out)) == [0, 0, 3]
    assert ends(op.copy(out, out=zeros("cpu"))) == [0, 0, 3]


@pytest.mark.parametrize("state", ["given", pytest.param("its own", marks=pytest.mark.huge)])
def test_adamw(kind, state):
    weight = torch.nn.Parameter(ending_in(1, kind.device))
    weight.grad = ending_in(math.inf, kind.device)
    optimizer = OffloadAdamW([weight], lr=0.25, betas=(0.5, 0.5), eps=1e-8, weight_decay=0)
    if state == "given":
        arrays = {key: zeros("cpu", torch.float32) for key in ("master", "exp_avg", "exp_avg_sq")}
        optimizer.state[weight] = {"step": torch.zeros(()), **arrays}
    optimizer.step()
    assert optimizer.overflowed
    weight.grad[-1] = 4
    optimizer.step()
    assert ends(weight) == [0, 0, 0.75]
    for key, last in ("master", 0.75), ("exp_avg", 2), ("exp_avg_sq", 8):
        assert ends(optimizer.state[weight][key]) == pytest.approx([0, 0, last])


def test_elementwise(kind):
    x, out = ending_in(3, kind.device), zeros(kind.device)
    assert ends(op.add(x, 2, out=out)) == [2, 2, 5]
    assert ends(op.fuse(lambda a, b: a * a - b)(x, 1.0, out=out)) == [-1, -1, 8]
    op.add(matrix(x, 1024)[:, 1:], 4, out=matrix(out, 1024)[:, 1:])
    assert ends(out) == [4, 4, 7]
