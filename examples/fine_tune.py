"""Fine-tunes distilgpt2 twice, with PyTorch's cross_entropy and with onepass's, and compares them.

It needs torch and transformers. With --random-weights it downloads nothing.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from real_model import MODEL, TEXT

import onepass.torch

LOSSES = {
    "PyTorch": torch.nn.functional.cross_entropy,
    "onepass": onepass.torch.cross_entropy,  # The one line that changes.
}


def load(options: argparse.Namespace) -> tuple[Any, torch.Tensor]:
    """The model, and the tokens of every step."""
    torch.manual_seed(0)
    model = None
    if not options.random_weights:
        try:
            model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
            text = torch.tensor(transformers.AutoTokenizer.from_pretrained(MODEL).encode(TEXT))
        except OSError:
            model = None
            print(f"{MODEL} cannot be downloaded, so the weights are random.")
    if model is None:
        config = transformers.GPT2Config(n_layer=options.layers, n_embd=options.width)
        model, text = transformers.GPT2LMHeadModel(config), torch.randint(config.vocab_size, (64,))
    starts = torch.randint(len(text), (options.steps, options.batch, 1))
    return model, text[(starts + torch.arange(options.length + 1)) % len(text)]


def peak_bytes(device: torch.device, work: Callable[[], object]) -> int:
    """The most memory that `work` holds in tensors at one time, beyond what there was before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for change in sorted(changes, key=lambda event: event.start_ns()):
        held += change.nbytes()
        peak = max(peak, held)
    return peak


def train(
    model: Any, batches: torch.Tensor, cross_entropy: Callable[..., torch.Tensor]
) -> tuple[list[float], float, int]:
    """The losses, a step's seconds, and its peak memory beyond weights, gradients and moments."""
    device = batches.device
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)

    def gradients(tokens: torch.Tensor) -> torch.Tensor:
        labels = tokens[:, 1:].clone()
        labels[:, : labels.shape[1] // 8] = -100  # A prompt, which is not learned.
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type != "cpu"):
            logits = model(tokens[:, :-1], use_cache=False).logits
            loss = cross_entropy(logits.flatten(0, 1), labels.flatten())
        del logits
        loss.backward()
        return loss

    losses, seconds = [], []
    for tokens in batches:
        start = time.perf_counter()
        loss = gradients(tokens)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return losses, statistics.median(seconds), peak_bytes(device, lambda: gradients(batches[0]))


def show(title: str, values: Any, form: str) -> None:
    print(f"{title:<36}" + "".join(f"{value:>12{form}}" for value in values))


def parse_options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--random-weights", action="store_true")
    parser.add_argument("--layers", type=int, default=6, help="with random weights")
    parser.add_argument("--width", type=int, default=768, help="with random weights")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, help="5 on a CPU, else 20")
    parser.add_argument("--batch", type=int, help="2 on a CPU, else 16")
    parser.add_argument("--length", type=int, help="256 on a CPU, else 1024")
    options = parser.parse_args()
    on_cpu = torch.device(options.device).type == "cpu"
    options.steps = options.steps or (5 if on_cpu else 20)
    options.batch = options.batch or (2 if on_cpu else 16)
    options.length = options.length or (256 if on_cpu else 1024)
    return options


def main() -> None:
    options = parse_options(__doc__)
    model, batches = load(options)
    model.eval()  # No dropout, so that the two runs can be compared.
    curves, seconds, peaks = zip(
        *(
            train(copy.deepcopy(model).to(options.device), batches.to(options.device), loss)
            for loss in LOSSES.values()
        ),
        strict=True,
    )

    show(f"{options.batch * options.length} tokens a step on {options.device}", LOSSES, "")
    for step, losses in enumerate(zip(*curves, strict=True), 1):
        show(f"loss at step {step}", losses, ".5f")
    show("median step, ms", [value * 1e3 for value in seconds], ".1f")
    show("peak of a step's temporaries, MB", [value / 1e6 for value in peaks], ".0f")
    gap = (torch.tensor(curves[0]) - torch.tensor(curves[1])).abs().max().item()
    if not gap <= (1e-3 if options.device == "cpu" else 2e-2) * curves[0][0]:
        raise SystemExit(f"The loss curves differ by {gap:.1e}.")
    print(f"The loss curves agree within {gap:.1e}.")


if __name__ == "__main__":
    main()
