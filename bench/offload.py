"""The time of OffloadAdamW's step beside its peers, on the shapes of a Llama model."""

import argparse
import functools
import gc
import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from onepass._bench.libraries import open_library
from onepass._bench.offload import Step, bytes_per_parameter, masters_on_host
from onepass._bench.timing import copy_bandwidth
from onepass.torch import OffloadAdamW

Parameters = list[torch.nn.Parameter]
# Width, inner width and layers.
MODELS = {"20M": (256, 688, 4), "250M": (1024, 2816, 14), "2B": (2048, 5632, 36)}
# Parameters of 10 elements, on which only the fixed costs show.
SMALL = {"one": 1, "many": 300}


def shapes_of(model: str) -> list[tuple[int, ...]]:
    if model == "lora":  # Adapters of rank 16 on 7 matrices in each of 32 layers.
        return [(16, 4096), (4096, 16)] * 7 * 32
    if model in SMALL:
        return [(10,)] * SMALL[model]
    width, inner, layers = MODELS[model]
    layer = [*[(width, width)] * 4, (inner, width), (inner, width), (width, inner), *[(width,)] * 2]
    return [(32000, width), *layer * layers, (width,), (32000, width)]


def contenders(device: str, dtype: torch.dtype) -> dict[str, Callable[[Parameters], Step]]:
    def peer(module: str, name: str) -> Callable[[Parameters], Step]:
        return lambda parameters: getattr(importlib.import_module(module), name)(parameters).step

    found: dict[str, Callable[[Parameters], Step]] = {"onepass": lambda p: OffloadAdamW(p).step}
    if device != "cpu":
        found["pinned, cast on the GPU"] = lambda p: masters_on_host(p, torch.float32)
        found["pinned, cast on the host"] = lambda p: masters_on_host(p, dtype)
        if importlib.util.find_spec("torchao"):
            found["torchao, no masters"] = peer("torchao.optim", "CPUOffloadOptimizer")
    elif dtype != torch.float32:
        found["fused, with masters"] = lambda p: masters_on_host(p, None)
    else:
        found["fused"] = lambda p: torch.optim.AdamW(p, fused=True).step
        if importlib.util.find_spec("deepspeed"):
            found["DeepSpeed"] = peer("deepspeed.ops.adam", "DeepSpeedCPUAdam")
    return found


def seconds_per_step(make: Callable[[Parameters], Step], grads: list[Any], steps: int) -> float:
    """The median. It leaves out the backward pass, in which torchao already copies."""
    parameters = [torch.nn.Parameter(grad.flip(0)) for grad in grads]
    step = make(parameters)
    wait = torch.cuda.synchronize if grads[0].is_cuda else lambda: None
    seconds = []
    for _ in range(steps + 1):
        torch.autograd.backward(parameters, grads)
        wait()
        start = time.perf_counter()
        step()
        wait()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[*MODELS, "lora", *SMALL])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--steps", type=int, default=7)
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    # Drawing takes longer than timing, so gradients of one shape are copies.
    draw = functools.cache(lambda shape: torch.randn(shape, device=options.device).to(dtype))
    grads = [draw(shape) for shape in shapes_of(options.model)]
    count, threads = sum(grad.numel() for grad in grads), torch.get_num_threads()
    least_bytes = count * bytes_per_parameter(options.dtype, options.device)
    host = open_library("torch", "cpu", threads)
    floor = least_bytes / copy_bandwidth(host, 1 << 30, threads, 0.1)
    print(f"{count:,} {options.dtype} on {options.device}, {threads} threads")
    ours = None
    for name, make in contenders(options.device, dtype).items():
        seconds = seconds_per_step(make, grads, options.steps)
        ours = ours or seconds
        shares = f"{seconds / ours:5.2f}x {floor / seconds:4.0%} of the floor"
        print(f"{name:<26} {seconds * 1e3:9.3f} ms {shares}")
        gc.collect()


if __name__ == "__main__":
    main()
