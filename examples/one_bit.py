"""Trains a small language model on several ranks, with one bit for each gradient element.

    torchrun --nproc-per-node 2 one_bit.py hook adam

`ddp`, `bf16` and `powersgd` are PyTorch's own methods, for comparison.
"""

import argparse
import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from small_model import Model, draw, load_text
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

from onepass.torch import OneBitAdam, OneBitState, one_bit_hook

METHODS = ("ddp", "bf16", "powersgd", "hook", "adam")
RAMP_STEPS = 30
REPORTS = 15


def prepare(
    method: str, model: torch.nn.Module, warmup: int | None
) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    given = {} if warmup is None else {"warmup_steps": warmup}
    if method == "adam":
        return model, OneBitAdam(model.parameters(), lr=3e-3, **given)
    wrapped = DistributedDataParallel(model)
    if method == "hook":
        wrapped.register_comm_hook(OneBitState(**given), one_bit_hook)
    elif method == "bf16":
        # Under its own name, DDP refuses this hook in a build without NCCL.
        wrapped.register_comm_hook(
            None, lambda _, bucket: default_hooks.bf16_compress_hook(_, bucket)
        )
    elif method == "powersgd":
        state = powerSGD_hook.PowerSGDState(None, 4, start_powerSGD_iter=max(warmup or 100, 2))
        wrapped.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return wrapped, torch.optim.Adam(model.parameters(), lr=3e-3, fused=True)


def train(method: str, options: argparse.Namespace, device: str) -> list[tuple[float, float]]:
    """Seconds of training and the held-out loss, from time to time."""
    torch.manual_seed(options.seed)
    model = Model(options.width, options.layers).to(device)
    trained, optimizer = prepare(method, model, options.warmup)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / RAMP_STEPS, 1, 2 - 2 * step / options.steps)
    )
    text, held_out = load_text()
    generator = torch.Generator().manual_seed(options.seed)
    ranks, curve, seconds = dist.get_world_size(), [], 0.0
    for steps in torch.arange(options.steps).tensor_split(min(REPORTS, options.steps)):
        start = time.perf_counter()
        for _ in steps:
            rows = draw(text, options.batch * ranks, generator)[dist.get_rank() :: ranks]
            optimizer.zero_grad()
            trained(rows.to(device)).backward()
            optimizer.step()
            schedule.step()
        next(model.parameters()).cpu()  # Waits for a GPU.
        seconds += time.perf_counter() - start
        with torch.no_grad():
            curve.append((seconds, float(model(held_out.to(device)))))
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="+", choices=METHODS)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--warmup", type=int, help="exact steps; by default each method's own")
    parser.add_argument("--batch", type=int, default=8, help="rows for each rank")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=Path, help="a file to add each curve to, as a line of JSON")
    options = parser.parse_args()
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if options.device == "cuda" else "gloo")
    for method in options.methods:
        curve = train(method, options, options.device)
        if dist.get_rank() == 0:
            print(f"{method}: held-out loss {curve[-1][1]:.4f} after {curve[-1][0]:.1f} s")
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps({"method": method, "curve": curve}), file=log)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
