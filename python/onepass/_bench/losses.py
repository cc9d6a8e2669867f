"""The cases of softmax and of the language-model losses."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _core, _logsumexp
from .case import ITEM_BYTES, Case, Data, Job, Native, with_out

_CHECKED_ROWS = 4


def _log_softmax(xp: Any, x: Any) -> Any:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(-1, keepdims=True))


def _logits(data: Data, dtype: str, rows: int, width: int) -> Any:
    return data.normal((rows or -(-data.count(dtype) // width), width), dtype)


def _title(name: str, rows: int, width: int) -> str:
    return f"{name} of {rows}x{width}" if rows else f"{name} rows of {width}"


def _softmax(name: str, dtype: str, width: int, rows: int = 0) -> Case:
    def make(data: Data) -> Job:
        x = _logits(data, dtype, rows, width)

        def plain(xp: Any, x: Any) -> Any:
            return xp.exp(_log_softmax(xp, x)) if name == "softmax" else _log_softmax(xp, x)

        def check(result: Any) -> tuple[Any, Any]:
            to_float64 = data.library.to_float64
            return to_float64(result[-_CHECKED_ROWS:]), plain(np, to_float64(x[-_CHECKED_ROWS:]))

        peers = {
            **dict.fromkeys(("torch", "torch.compile"), lambda xp, x: getattr(xp, name)(x, -1)),
            "jax": lambda xp, x: getattr(importlib.import_module("jax.nn"), name)(x),
            "numpy": plain,
        }
        return Job(
            (x,), getattr(_logsumexp, name), 2 * len(x) * width * ITEM_BYTES[dtype], peers, check
        )

    return Case("losses", _title(name, rows, width), dtype, make, rows > 0)


def _torch_logprobs(xp: Any, logits: Any, labels: Any, entropy: bool = False) -> Any:
    logs = xp.log_softmax(logits, -1, dtype=xp.float32)
    chosen = logs.gather(-1, labels[:, None])[:, 0]
    return (chosen, -(logs.exp() * logs).sum(-1)) if entropy else chosen


def _liger_logprobs(xp: Any, logits: Any, labels: Any, reduction: str = "none") -> Any:
    loss = importlib.import_module("liger_kernel.ops.cross_entropy").LigerCrossEntropyFunction
    return loss.apply(logits, labels, None, -100, 0.0, 0.0, reduction)[0]


def tokens(mode: str, dtype: str, width: int, rows: int = 0) -> Case:
    """`mode` is empty, +entropy, +backward or backward."""

    def make(data: Data) -> Job:
        library = data.library
        logits = _logits(data, dtype, rows, width)
        host_labels = np.random.default_rng(4).integers(0, width, len(logits))
        labels = library.asarray(host_labels)
        logs = _log_softmax(np, library.to_float64(logits[-_CHECKED_ROWS:]))
        chosen = np.arange(width) == host_labels[-_CHECKED_ROWS:, None]
        entropy = mode == "+entropy"
        peers: dict[str, Callable[..., Any]] = dict.fromkeys(
            ("torch", "torch.compile"),
            lambda xp, x, labels: _torch_logprobs(xp, x, labels, entropy),
        )
        if not entropy and library.device != "cpu":
            peers["liger"] = _liger_logprobs

        def forward(logits: Any, labels: Any) -> Any:
            return _logsumexp.token_logprobs(logits, labels, return_entropy=entropy)

        def check(result: Any) -> tuple[Any, Any]:
            last = library.to_float64((result[0] if entropy else result)[-_CHECKED_ROWS:])
            return last, chosen - np.exp(logs) if "backward" in mode else logs[chosen]

        size = len(logits) * width * ITEM_BYTES[dtype]
        ones = library.asarray(np.ones((1, len(logits)), np.float32))
        if mode == "backward":
            saved = _core.token_statistics(logits, labels)
            return Job(
                (logits, labels, saved, ones), _core.token_statistics_backward, 2 * size, {}, check
            )
        if mode == "+backward":
            logits.requires_grad_()
            upstream = ones[0]

            def backward(result: Any) -> Any:
                return library.xp.autograd.grad(result, logits, upstream.to(result.dtype))[0]

            return Job(
                (logits, labels),
                lambda *inputs: backward(forward(*inputs)),
                3 * size,
                peers,
                check,
                backward,
            )
        native = None if entropy else Native("token_logprobs", lambda: (logits, labels))
        return Job((logits, labels), forward, size, peers, check, native=native)

    name = _title(f"token_logprobs {mode}".strip(), rows, width)
    return Case("losses", name, dtype, make, rows > 0, ("torch",) if mode == "+backward" else ())


def cross_entropy(dtype: str, width: int, rows: int) -> Case:
    """The mean loss, and its gradient."""

    def make(data: Data) -> Job:
        torch, logits = data.library.xp, _logits(data, dtype, rows, width).requires_grad_()
        labels = data.library.asarray(np.random.default_rng(4).integers(0, width, rows))
        loss = importlib.import_module("onepass.torch").cross_entropy

        def backward(result: Any) -> Any:
            return torch.autograd.grad(result, logits)[0]

        def check(result: Any) -> tuple[Any, Any]:
            shares = np.exp(_log_softmax(np, data.library.to_float64(logits[-1])))
            shares[int(labels[-1])] -= 1
            return data.library.to_float64(result[-1]), shares / rows

        peers: dict[str, Callable[..., Any]] = dict.fromkeys(
            ("torch", "torch.compile"), lambda xp, *xs: xp.nn.functional.cross_entropy(*xs)
        )
        if data.library.device != "cpu":
            peers["liger"] = functools.partial(_liger_logprobs, reduction="mean")
        return Job(
            (logits, labels),
            lambda *xs: backward(loss(*xs)),
            3 * logits.nbytes,
            peers,
            check,
            backward,
        )

    return Case(
        "losses", _title("cross_entropy +backward", rows, width), dtype, make, True, ("torch",)
    )


def cases(size: int) -> Iterator[Case]:
    for dtype, width in (("bfloat16", 50257), ("bfloat16", 151936), ("float32", 32000)):
        for mode in ("", "+entropy", "+backward"):
            yield tokens(mode, dtype, width)
        yield with_out(tokens("backward", dtype, width))
    for dtype in ("bfloat16", "float32"):
        for width in (8, 100, 1024, 8192, 50257, 262144):
            yield _softmax("softmax", dtype, width)
        yield _softmax("log_softmax", dtype, 128256)
    for rows in (1, 8):
        yield tokens("", "bfloat16", 128000, rows)
        yield _softmax("softmax", "bfloat16", 128000, rows)
