"""Tiles, and arrays on the host that are streamed through a GPU."""

import signal
import threading

import numpy as np
import pytest
import scipy.special
import torch

import onepass as op

on_a_gpu = pytest.mark.kinds("cuda", "dpctl")
chain = op.fuse(lambda a, b: op.tanh(a * b + 1))
CALLS = [op.add, op.subtract, op.multiply, op.divide, op.minimum, op.maximum, chain] + [
    lambda a, b, f=f, **options: f(a, **options)
    for f in (op.exp, op.log, op.tanh, op.sigmoid, op.relu)
]


def gpu_of(kind):
    return "oneapi" if kind.library == "dpctl" else "cuda"


def test_split_results_have_the_same_bits(kind, rng):
    a, b = kind.array(rng.normal(size=(7, 7, 7))), kind.array(rng.normal(size=(7, 1)))
    for call in CALLS:
        with op.split(max_bytes=256, max_dim=8) as report:
            found = call(a, b)
        np.testing.assert_equal(kind.host(found), kind.host(call(a, b)))
        assert report.tiles == 7
        assert report.compute_seconds > 0


def test_split_logsumexp(kind, rng, assert_close):
    x = kind.array(rng.normal(size=(50, 60)))
    for axis in (0, 1, None):
        with op.split(max_dim=16) as report:
            assert_close(
                kind.host(op.logsumexp(x, axis)), scipy.special.logsumexp(kind.host(x), axis)
            )
        assert report.tiles == 16
        assert report.merge_seconds > 0


def test_limits_only_tighten_and_stay_with_their_thread():
    x = np.ones(100)
    with op.split(max_dim=25) as outer:
        with op.split(max_dim=50) as inner:
            op.exp(x)
        with op.split(max_bytes=8e1):
            op.exp(x)
        other = threading.Thread(target=op.exp, args=(x,))
        other.start()
        other.join()
    op.exp(x)
    assert (inner.tiles, outer.tiles) == (4, 14)


def test_progress(capsys):
    seen = []
    with op.split(max_dim=4, progress=lambda done, total: seen.append((op.add(done, 0), total))):
        op.exp(np.ones(12))
    assert seen == [(1, 3), (2, 3), (3, 3)]
    with op.split(max_dim=4, progress=True):
        op.exp(np.ones(12))
    assert capsys.readouterr().err.endswith("3 of 3 tiles (100%)\n")


def interrupted(**options):
    """Stops a call of hours with a signal, as Ctrl-C does."""
    huge = np.broadcast_to(np.float32(1), (1 << 22, 1 << 22))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            op.logsumexp(huge, **options)
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_a_long_call_stops_on_a_signal():
    interrupted()


@on_a_gpu
def test_a_streamed_call_stops_and_the_next_one_works(kind):
    x = np.ones(1000, np.float32)

    def fail_on_the_third(done, total):
        if done == 3:
            raise OSError("lost")

    with pytest.raises(OSError, match="lost"), op.split(max_dim=64, progress=fail_on_the_third):
        op.add(x, x, device=gpu_of(kind))
    assert (op.add(x, x, device=gpu_of(kind)) == 2).all()
    interrupted(device=gpu_of(kind))


def test_bad_limits_and_devices():
    for options in {"max_bytes": 0}, {"max_dim": -1}:
        with (
            pytest.raises(ValueError, match=r"^split: max_\w+ must be positive"),
            op.split(**options),
        ):
            pass
    for options in {"max_bytes": "1"}, {"max_dim": 2.5}, {"progress": 3}:
        with pytest.raises(TypeError, match=r"^split: "), op.split(**options):
            pass
    x = np.ones(2)
    assert op.exp(x, device=torch.device("cpu")).shape == (2,)
    with pytest.raises(ValueError, match=r"^exp: device must be one of cpu, cuda, .* got 'gpu0'"):
        op.exp(x, device="gpu0")
    with pytest.raises(TypeError, match=r"^exp: device must be a name"):
        op.exp(x, device=0)
    with pytest.raises((ValueError, RuntimeError), match=r"^exp: "):
        op.exp(x, device="cuda:99")


@on_a_gpu
def test_host_arrays_through_a_gpu(kind, rng, tmp_path):
    a, b = rng.normal(size=(2, 700, 501)).astype(np.float32)
    np.save(tmp_path / "a.npy", a)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.float32, a.shape)
    for call in CALLS:
        expected = kind.host(call(kind.array(a), kind.array(b[0])))
        for other in b[0], kind.array(b[0]):
            found = call(mapped, other, device=gpu_of(kind))
            assert type(found) is np.ndarray
            np.testing.assert_equal(found, expected)
        assert call(kind.array(a), b[0], out=out, device=gpu_of(kind)) is out
        np.testing.assert_equal(np.asarray(out), expected)
    for options in {"axis": 0}, {"axis": None}, {"axis": 1, "b": abs(b), "where": b > 0}:
        found = op.logsumexp(mapped, **options, device=gpu_of(kind))
        np.testing.assert_allclose(found, op.logsumexp(a, **options), rtol=1e-6)
    with pytest.raises(ValueError, match=r"^add: a is on \w+:0, but device is cpu"):
        op.add(kind.array(a), b, device="cpu")


@on_a_gpu
def test_copy_between_host_and_gpu(kind, rng):
    x = rng.normal(size=(300, 1001)).astype(np.float32).T
    back = op.copy(kind.array(x, "float16"), out=np.empty(x.shape, ">f4"))
    np.testing.assert_equal(back, x.astype(np.float16))
    if kind.library != "jax":
        there = op.copy(x, out=kind.array(np.zeros(x.shape), "float16"))
        np.testing.assert_equal(kind.host(there), x.astype(np.float16))


@pytest.mark.kinds("torch-cuda")
@pytest.mark.parametrize("pinned", [False, True])
def test_copies_are_ordered_on_a_side_stream(kind, pinned):
    x = torch.randn(20_000_001, pin_memory=pinned)
    there, back = (
        torch.empty_like(x, device="cuda").bfloat16(),
        torch.empty_like(x, pin_memory=pinned),
    )
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        there.zero_()
        op.copy(x, out=there)
        torch.cuda._sleep(100_000_000)
        there *= 2
        op.copy(there, out=back)
        assert torch.equal(back, x.bfloat16().float() * 2)
        torch.cuda._sleep(100_000_000)
        back.copy_(torch.ones_like(x, device="cuda"), non_blocking=True)
        found = op.add(back, 1, device="cuda")
    assert (found == 2).all()


@pytest.mark.kinds("torch-cuda")
def test_device_memory_stays_under_the_budget(kind):
    x, row = torch.rand(1 << 12, 1 << 12), torch.rand(1 << 12, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    with op.split(max_bytes=4 << 20):
        found = op.add(x, row, device="cuda")
    assert 0 < torch.cuda.memory_stats()["requested_bytes.all.peak"] - before <= 4 << 20
    assert torch.equal(found, x + row.cpu())


@pytest.mark.kinds("torch-cuda")
def test_gradients_are_streamed_too(kind):
    x = torch.rand(50, 40, requires_grad=True)
    row = torch.rand(40, device="cuda", requires_grad=True)
    ours = op.logsumexp(chain(x, row, device="cuda"), 1, device="cuda")
    ours = ours + op.logsumexp(x, 1, b=row, device="cuda")
    theirs = (x * row.cpu() + 1).tanh().logsumexp(1) + (x.exp() * row.cpu()).sum(1).log()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), (x, row)) for y in (ours, theirs)))


@pytest.mark.kinds("torch-cuda")
def test_a_graph_can_hold_a_chain_but_no_streaming(kind):
    x, host = kind.array(np.ones(100)), torch.ones(100)
    chain(x, x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = chain(x, x)
        with pytest.raises(ValueError, match=r"^copy: .* under graph capture"):
            op.copy(host, out=x)
    x.fill_(0.5)
    graph.replay()
    assert torch.equal(result, chain(x, x))
