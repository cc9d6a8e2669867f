"""Runs the five families on built-in data, checks each result and prints its speed."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import onepass as op


def show(title: str, ours: Callable[[], Any], plain: Callable[[], Any], read: int) -> None:
    result = ours()
    np.testing.assert_allclose(result, plain(), rtol=1e-4, atol=1e-7)
    seconds, plain_seconds = (
        min(timeit.repeat(call, number=1, repeat=3)) for call in (ours, plain)
    )
    rate = (read + result.nbytes) / seconds / 1e9
    speedup = plain_seconds / seconds
    print(f"{title:<46} right {seconds * 1e3:7.1f} ms {rate:6.1f} GB/s {speedup:6.1f}x NumPy")


def main() -> None:
    info = op.info()
    print(f"onepass on NumPy arrays: {info['instruction_set']}, {info['threads']} threads")
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((640, 50257), np.float32)
    flat = logits.ravel()
    ends = np.cumsum(rng.zipf(1.8, flat.size // 4))
    ptr = np.concatenate([[0], ends[ends < flat.size], [flat.size]])

    def logsumexp() -> Any:
        top = logits.max(1)
        return top + np.log(np.exp(logits - top[:, None]).sum(1))

    def segment_softmax() -> Any:
        terms = np.exp(flat - np.maximum.reduceat(flat, ptr[:-1]).repeat(np.diff(ptr)))
        return terms / np.add.reduceat(terms, ptr[:-1]).repeat(np.diff(ptr))

    size = logits.nbytes
    show("logsumexp: 640 rows of 50,257 logits", lambda: op.logsumexp(logits, 1), logsumexp, size)
    show(
        f"sparse: softmax in {len(ptr) - 1:,} skewed groups",
        lambda: op.segment_softmax(flat, ptr=ptr),
        segment_softmax,
        size + ptr.nbytes,
    )
    show(
        "signs: pack one bit for each value",
        lambda: op.pack_signs(flat),
        lambda: np.packbits(flat >= 0),
        size,
    )
    show(
        "update: cast float32 to float16",
        lambda: op.cast(flat, "float16"),
        lambda: flat.astype(np.float16),
        size,
    )
    show("elementwise: sigmoid", lambda: op.sigmoid(flat), lambda: 1 / (1 + np.exp(-flat)), size)
    for gpu in info["devices"]:
        print(f"{gpu['name']} is ready: install PyTorch, CuPy or JAX, and run `onepass bench`.")


if __name__ == "__main__":
    main()
