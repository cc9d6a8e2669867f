"""Passes distilgpt2's tensors through the five families, beside PyTorch.

It needs torch and transformers. With --random-weights it downloads nothing.
"""

import argparse
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch.utils.benchmark import Timer

import onepass as op

MODEL = "distilbert/distilgpt2"
TEXT = (
    "A training step spends much of its time moving numbers and not multiplying them. The logits "
    "are read, and read again; gradients are copied, rounded and sent to other machines. Each of "
    "those passes costs as much as the memory takes to deliver it, however little is computed. "
)


def load(random_weights: bool, batch: int, length: int) -> tuple[Any, torch.Tensor]:
    if random_weights:
        torch.manual_seed(0)
        config = transformers.GPT2Config(n_layer=6)
        return transformers.GPT2LMHeadModel(config), torch.randint(
            config.vocab_size, (batch, length)
        )
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
        tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(MODEL).encode(TEXT))
    except OSError as error:
        raise SystemExit(
            f"{error}\n\n--random-weights runs the same architecture without a download."
        ) from error
    return model, tokens[torch.arange(batch * length) % len(tokens)].view(batch, length)


def run_model(model: Any, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
    """The tensors of one forward and backward pass."""
    seen: dict[str, torch.Tensor] = {}
    block = model.transformer.h[-1]
    for name, module in (("qkv", block.attn.c_attn), ("activations", block.mlp.c_fc)):
        module.register_forward_hook(lambda _, __, output, name=name: seen.update({name: output}))
    output = model(tokens, labels=tokens)
    output.loss.backward()
    query, key, _ = (
        seen.pop("qkv").unflatten(-1, (3, model.config.n_head, -1)).permute(2, 0, 3, 1, 4)
    )
    embedding = model.transformer.wte.weight
    seen |= {
        "logits": output.logits,
        "scores": query @ key.mT / query.shape[-1] ** 0.5,
        "weights": embedding,
        "gradients": embedding.grad,
        "bias": block.mlp.c_fc.bias,
    }
    return {name: tensor.detach() for name, tensor in seen.items()}


def compare(
    title: str, ours: Callable[[], torch.Tensor], theirs: Callable[[], torch.Tensor]
) -> None:
    torch.testing.assert_close(ours(), theirs(), rtol=1e-5, atol=1e-6)
    new, old = (
        Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads())
        .blocked_autorange()
        .median
        for call in (ours, theirs)
    )
    print(f"{title:<48} agrees {old * 1e3:9.3f} ms {new * 1e3:9.3f} ms {old / new:7.1f}x")


def compare_families(seen: dict[str, torch.Tensor]) -> None:
    logits = seen["logits"][:, :-1, :]
    compare(
        "logsumexp of the shifted logits",
        lambda: op.logsumexp(logits, -1),
        lambda: logits.logsumexp(-1),
    )

    # Each token attends to the 64 before it, and to the first.
    scores = seen["scores"]
    mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril().triu(-64)
    mask[:, 0] = True
    masked = scores.sparse_mask(mask.expand_as(scores).to_sparse())
    compare(
        "sparse softmax of masked attention scores",
        lambda: op.sparse_softmax(masked).values(),
        lambda: torch.sparse.softmax(masked, -1).values(),
    )

    gradients = seen["gradients"]
    shifts = torch.arange(7, -1, -1, dtype=torch.uint8, device=gradients.device)
    bits = op.pack_signs(gradients)
    compare(
        "packed signs of the embedding's gradient",
        lambda: op.pack_signs(gradients),
        lambda: ((gradients >= 0).view(-1, 8).byte() << shifts).sum(1, dtype=torch.uint8),
    )
    compare(
        "unpacked signs",
        lambda: op.unpack_signs(bits),
        lambda: (bits[:, None] >> shifts & 1).view(-1) * 2.0 - 1,
    )

    weights = seen["weights"]
    compare(
        "embedding weights cast to bfloat16",
        lambda: op.cast(weights, torch.bfloat16),
        weights.bfloat16,
    )

    activations, bias = seen["activations"], seen["bias"]
    compare(
        "activations plus a bias", lambda: op.add(activations, bias), lambda: activations + bias
    )
    compare("tanh of the activations", lambda: op.tanh(activations), activations.tanh)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random-weights", action="store_true")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=512)
    arguments = parser.parse_args()
    model, tokens = load(arguments.random_weights, arguments.batch, arguments.length)
    seen = run_model(model.eval().to(arguments.device), tokens.to(arguments.device))
    print(f"{f'{tokens.numel()} tokens on {arguments.device}':<55} {'PyTorch':>12} {'onepass':>12}")
    compare_families(seen)


if __name__ == "__main__":
    main()
