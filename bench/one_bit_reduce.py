"""Time and traffic of one all-reduce, beside PyTorch's. Run it under slow_link.sh or torchrun."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook

from onepass.torch import OneBitState, compressed_all_reduce


def bytes_sent() -> int:
    """By the kernel's count, with all headers."""
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "lo")
    return int(Path(f"/sys/class/net/{interface}/statistics/tx_bytes").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    dist.init_process_group("gloo")
    source = torch.randn(int(options.megabytes * 1e6) // 4)
    x, state = source.clone(), OneBitState()
    methods: dict[str, Callable[[], object]] = {
        "float32": lambda: dist.all_reduce(x),
        "bf16 hook": lambda: bf16_compress_hook(None, SimpleNamespace(buffer=lambda: x)).wait(),
        "onepass": lambda: compressed_all_reduce(x, state),
    }
    samples: dict[str, list[tuple[float, int]]] = {name: [] for name in methods}
    for _ in range(1 + options.repeats):
        for name, method in methods.items():
            x.copy_(source)
            dist.barrier()
            before, start = bytes_sent(), time.perf_counter()
            method()
            dist.barrier()
            samples[name].append((time.perf_counter() - start, bytes_sent() - before))
    if dist.get_rank() == 0:
        for name, (_, *rest) in samples.items():
            seconds, sent = map(statistics.median, zip(*rest, strict=True))
            print(f"{name:<10} {seconds * 1e3:8.1f} ms {sent / 1e6:8.2f} MB sent")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
