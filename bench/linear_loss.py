"""Time and memory of linear_token_logprobs with its backward pass, beside compiled full logits."""

import argparse
from collections.abc import Callable
from typing import Any

import torch

from onepass._bench.timing import seconds_per_call
from onepass.torch import linear_token_logprobs


def full_logits(hidden: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return -torch.nn.functional.cross_entropy((hidden @ weight.T).float(), labels, reduction="none")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=32768)
    parser.add_argument("--features", type=int, default=4096)
    parser.add_argument("--classes", type=int, default=151936)
    sizes = parser.parse_args()
    hidden, weight = (
        torch.randn(rows, sizes.features, dtype=torch.bfloat16, device="cuda")
        .mul_(scale)
        .requires_grad_()
        for rows, scale in ((sizes.tokens, 1), (sizes.classes, sizes.features**-0.5))
    )
    labels = torch.randint(sizes.classes, (sizes.tokens,), device="cuda")
    upstream = torch.randn(sizes.tokens, device="cuda")

    def measure(name: str, logprobs: Callable[..., torch.Tensor]) -> Any:
        def step() -> Any:
            return torch.autograd.grad(logprobs(hidden, weight, labels), (hidden, weight), upstream)

        seconds = seconds_per_call(step, lambda _: torch.cuda.synchronize(), 1.0)
        torch.cuda.reset_peak_memory_stats()
        gradients = step()
        extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        print(
            f"{name:<22} {seconds * 1e3:7.1f} ms, {extra / 1e9:5.2f} GB beyond inputs and gradients"
        )
        return gradients

    ours = measure("onepass", linear_token_logprobs)
    theirs = measure("compiled full logits", torch.compile(full_logits, dynamic=False))
    for name, a, b in zip(("hidden", "weight"), ours, theirs, strict=True):
        print(f"relative difference in the gradient of {name}: {(a - b).norm() / b.norm():.1e}")


if __name__ == "__main__":
    main()
