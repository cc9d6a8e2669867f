"""Every family under many threads, in forked workers, for long, at scale and out of memory."""

import ctypes
import re
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import onepass as op
from onepass.torch import OffloadAdamW

CHAIN = op.fuse(lambda a, b: op.tanh(a * b) + a)


def calls_on(x, index):
    return [
        lambda: op.logsumexp(x, 0),
        lambda: op.softmax(x),
        lambda: op.token_logprobs(x, index),
        lambda: op.segment_softmax(x, index=index),
        lambda: op.unpack_signs(op.pack_signs(x)),
        lambda: op.SignCompressor().compress(x)[0],
        lambda: op.cast(x, "float16"),
        lambda: op.add(x, 1.0),
        lambda: CHAIN(x, x),
    ]


def stepped(x):
    weight = torch.nn.Parameter(x.bfloat16())
    weight.grad = x.flip(0).bfloat16()
    OffloadAdamW([weight], lr=0.5).step()
    return weight.detach()


def results_of(seed, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(400, 401, generator=generator).to(device)
    index = torch.randint(9, (400,), generator=generator).to(device)
    return [call().cpu() for call in (*calls_on(x, index), lambda: stepped(x))]


@pytest.mark.kinds("torch")
def test_eight_threads_get_the_bits_of_one(kind):
    seeds = list(range(4)) * 8
    expected = [results_of(seed, kind.device) for seed in range(4)] * 8
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(results_of, seeds, [kind.device] * len(seeds)))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_dataloader_workers():
    expected = [results_of(seed) for seed in range(4)]
    loader = torch.utils.data.DataLoader(
        range(4),
        None,
        num_workers=2,
        collate_fn=results_of,
        multiprocessing_context="fork",
        timeout=100,
    )
    torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)


def memory_bytes(field):
    return int(Path("/proc/self/statm").read_text().split()[field]) * resource.getpagesize()


@pytest.mark.large
@pytest.mark.kinds("numpy", "torch")
def test_a_million_calls_leave_the_memory_flat(kind):
    x, index = kind.array(np.ones((4, 8))), kind.array([0, 1, 0, 1], "int64")
    calls = calls_on(x, index)

    def state_after(rounds):
        for _ in range(rounds):
            for call in calls:
                call()
            with pytest.raises(ValueError, match="axis 5"):
                op.softmax(x, 5)
        held = torch.cuda.memory_allocated() if kind.device == "cuda" else 0
        return memory_bytes(1), sys.getrefcount(x), held

    before, after = state_after(5000), state_after(100_000)
    assert after[0] - before[0] < 1 << 20
    assert after[1:] == before[1:]


def peak_bytes(call, device):
    """What a call needs beyond what was there: results, scratch and all else."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)  # Else the call could reuse pages unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = memory_bytes(1)
    call()
    return (
        1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) - before
    )


@pytest.mark.kinds("torch")
def test_memory_grows_no_faster_than_the_job(kind):
    def peaks(rows):
        """As multiples of the input."""
        x = torch.ones(rows, 401, device=kind.device)
        index = torch.arange(rows, device=kind.device) % 9
        calls = [*calls_on(x, index), lambda: stepped(x)]
        return np.array([peak_bytes(call, kind.device) / x.nbytes for call in calls])

    peaks(5000)  # Starts the threads, and loads the code.
    usual, tenfold = peaks(5000), peaks(50_000)
    assert tenfold.max() > 0.9, "the results themselves must show"
    # Half of the input allows for huge pages, and for the kernel's lazy count of pages.
    np.testing.assert_array_less(tenfold, usual + 0.5)


def test_running_out_of_host_memory():
    subprocess.run([sys.executable, __file__], check=True, timeout=100)


def exhaust_the_host():
    x, index = np.ones(1 << 24), np.arange(1 << 24)[::-1]
    out = np.empty_like(x)
    op.add(x, x, out=out)  # Starts the threads.
    resource.setrlimit(resource.RLIMIT_AS, (memory_bytes(0) + (50 << 20), resource.RLIM_INFINITY))
    for call in (
        lambda: op.exp(x),
        lambda: op.add(x[::-1], x, out=x),
        lambda: op.segment_softmax(x, index=index, out=out),
        lambda: op.Segments.from_index(index),
    ):
        with pytest.raises(MemoryError):
            call()
        assert op.logsumexp(x) == pytest.approx(1 + 24 * np.log(2))


@pytest.mark.kinds("torch-cuda", "cupy")
def test_running_out_of_device_memory(kind):
    one = kind.array([1.0])
    vast = kind.xp.broadcast_to(one, (1 << 20, 1 << 20))
    for call in (lambda: op.exp(vast), lambda: op.softmax(vast)):
        with pytest.raises((torch.OutOfMemoryError, MemoryError)):
            call()
        assert kind.host(op.add(one, one)) == 2


if __name__ == "__main__":
    exhaust_the_host()
