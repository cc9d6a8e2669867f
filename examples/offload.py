"""Fine-tunes distilgpt2 in bfloat16 with OffloadAdamW, beside AdamW on float32 masters.

It stops halfway, resumes from a checkpoint, and checks that this changes no bit. It needs torch and
transformers. With --random-weights it downloads nothing.
"""

import copy
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from fine_tune import load, parse_options, show

from onepass.torch import OffloadAdamW

RATE = 5e-5


class MasterAdamW(torch.optim.AdamW):
    """The usual way: float32 copies of the parameters, and their state, on the model's device."""

    def __init__(self, parameters: Any, lr: float) -> None:
        self.pairs = [(weight.data, weight, weight.data.float()) for weight in parameters]
        super().__init__([master for *_, master in self.pairs], lr, fused=True)

    def step(self) -> None:
        for _, weight, master in self.pairs:
            master.grad = weight.grad.float()
        super().step()
        for data, _, master in self.pairs:
            data.copy_(master)
            self.state[master]["master"] = master
        self.zero_grad()


def train(model: Any, optimizer: Any, batches: torch.Tensor) -> tuple[list[float], list[float]]:
    """The losses, and the seconds of each of the optimizer's steps."""
    losses, seconds = [], []
    for tokens in batches:
        # On most CPUs, PyTorch multiplies bfloat16 matrices very slowly.
        wide = {name: p.float() for name, p in model.named_parameters() if p.is_cpu}
        inputs = {"input_ids": tokens, "labels": tokens, "use_cache": False}
        loss = torch.func.functional_call(model, wide, (), inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        losses.append(loss.item())
        start = time.perf_counter()
        optimizer.step()
        if tokens.is_cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        model.zero_grad()
    return losses, seconds


def state_megabytes(optimizer: torch.optim.Optimizer, on_host: bool) -> float:
    arrays = (array for state in optimizer.state.values() for array in state.values())
    return sum(array.nbytes for array in arrays if array.is_cpu == on_host) / 1e6


def main() -> None:
    options = parse_options(__doc__)
    original, batches = load(options)
    original = original.eval().to(options.device, torch.bfloat16)  # No dropout.
    batches = batches[..., :-1].to(options.device)
    # The fused attention kernels add up their gradients in any order.
    original.set_attn_implementation("eager")

    def start(kind: type) -> tuple[Any, Any]:
        model = copy.deepcopy(original)
        return model, kind(model.parameters(), lr=RATE)

    runs = [start(MasterAdamW), start(OffloadAdamW)]
    curves, seconds = zip(*(train(*run, batches) for run in runs), strict=True)
    show(f"bfloat16 on {options.device}", ("AdamW", "onepass"), "")
    for step, losses in enumerate(zip(*curves, strict=True), 1):
        show(f"loss at step {step}", losses, ".5f")
    show("optimizer's median step, ms", [statistics.median(each) * 1e3 for each in seconds], ".1f")
    show("its state on the GPU, MB", [state_megabytes(run[1], False) for run in runs], ".0f")
    show("its state on the host, MB", [state_megabytes(run[1], True) for run in runs], ".0f")
    gap = (torch.tensor(curves[0]) - torch.tensor(curves[1])).abs().max().item()
    if not gap <= 1e-2 * curves[0][0]:
        raise SystemExit(f"The loss curves differ by {gap:.1e}.")
    print(f"The loss curves agree within {gap:.1e}.")

    half = len(batches) // 2
    model, optimizer = start(OffloadAdamW)
    train(model, optimizer, batches[:half])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "checkpoint.pt"
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
        model, optimizer = start(OffloadAdamW)
        saved = torch.load(path, weights_only=True, mmap=True)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    train(model, optimizer, batches[half:])
    if not all(map(torch.equal, model.parameters(), runs[1][0].parameters())):
        raise SystemExit("The resumed run ends with other weights.")
    print(f"Stopped after step {half} and resumed, the run ends with the same bits.")


if __name__ == "__main__":
    main()
