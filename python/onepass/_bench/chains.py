"""The cases of fused chains."""

import importlib
import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _elementwise
from .._fuse import fuse
from .._trace import trace
from .case import ITEM_BYTES, Case, Data, Job, with_out

# In words that Python and NumExpr both read. Semicolons part the results.
_CHAINS = {
    "2 operations": "a * b + c",
    "5 operations": "tanh(a * b + c) * a - b",
    "12 operations": "(tanh(a * b + c) * 0.5 + exp(a * 0.25) * c - b) / (c * c + 1.0)",
    "logarithms": "log(a * a + 1.0) * b / (log(c * c + 2.0) + a * a)",
    "40 operations": "(" * 20 + "a" + " * 0.5 + 0.25) * 0.75 - b)" * 10,
    "gelu": "0.5 * a * (1.0 + tanh(0.79788456 * (a + 0.044715 * a * a * a)))",
    "swiglu": "a / (1.0 + exp(-a)) * b",
    "adam": "a - 0.001 * (0.9 * b + 0.1 * d) / (sqrt(0.999 * abs(c) + 0.001 * d * d) + 0.0001); "
    "0.9 * b + 0.1 * d; 0.999 * abs(c) + 0.001 * d * d",
}
_CHECKED = 1000


def _names(name: str) -> list[str]:
    return sorted(set(re.findall(r"\b[a-d]\b", _CHAINS[name])))


def formula_of(name: str) -> Callable[..., Any]:
    """The chain as a function of a NumPy-like namespace and the inputs."""
    text = re.sub(r"\b(tanh|exp|log)\(", r"xp.\1(", _CHAINS[name]).replace(";", ",")
    formula: Callable[..., Any] = eval(
        f"lambda xp, {', '.join(_names(name))}: ({text})", {"sqrt": lambda x: x**0.5}
    )
    return formula


def fused(name: str) -> Callable[..., Any]:
    formula = formula_of(name)
    return fuse(lambda *inputs: formula(_elementwise, *inputs))


def steps_of(name: str) -> list[list[float]]:
    formula = formula_of(name)
    text, _ = trace(name, _names(name), lambda *inputs: formula(_elementwise, *inputs))
    steps: list[list[float]] = json.loads(text)[2]
    return steps


def numexpr_of(name: str, dtype: str) -> Callable[..., Any]:
    # Its literals are doubles, which would widen the result, so they become variables.
    numbers = re.findall(r"\d+\.\d+", _CHAINS[name])
    known = {f"k{i}": np.dtype(dtype).type(number) for i, number in enumerate(numbers)}
    texts = re.sub(r"\d+\.\d+", lambda found: f"k{numbers.index(found[0])}", _CHAINS[name])

    def peer(xp: Any, *arrays: Any) -> Any:
        variables = known | dict(zip(_names(name), arrays, strict=True))
        evaluate = importlib.import_module("numexpr").evaluate
        return [evaluate(text.strip(), variables) for text in texts.split(";")]

    return peer


def _inputs(data: Data, count: int, dtype: str, form: str) -> tuple[Any, ...]:
    size = int(form[3:]) if form[3:].isdigit() else data.count(dtype)
    side = math.isqrt(size) + 3
    if form == "with rows of 1001":
        rows = [data.normal((1001,), dtype) for _ in range(count - 1)]
        return data.normal((size // 1001 + 1, 1001), dtype), *rows
    if form == "of halves":
        whole = data.normal((size // 1024 + 1, 1024 * count), dtype)
        return tuple(whole[:, 1024 * i : 1024 * (i + 1)] for i in range(count))
    if form == "with a transpose":
        squares = [data.normal((side, side), dtype) for _ in range(count)]
        return *squares[:-1], squares[-1].T
    return tuple(data.normal((size,), dtype) for _ in range(count))


def _chain(name: str, dtype: str, form: str = "", backward: bool = False) -> Case:
    formula, results = formula_of(name), _CHAINS[name].count(";") + 1

    def make(data: Data) -> Job:
        inputs = _inputs(data, len(_names(name)), dtype, form)
        to_float64 = data.library.to_float64
        last = slice(-_CHECKED if inputs[0].ndim == 1 else -2, None)
        parts = [to_float64(x[last] if x.ndim == inputs[0].ndim else x) for x in inputs]

        def check(result: Any) -> tuple[Any, Any]:
            if results > 1:
                return to_float64(result[0][last]), formula(np, *parts)[0]
            return to_float64(result[last]), formula(np, *parts)

        def check_gradient(gradients: Any) -> tuple[Any, Any]:
            # A step along the imaginary axis gives the derivative without cancelling.
            slope = formula(np, parts[0] + 1e-30j, *parts[1:]).imag * 1e30
            return to_float64(gradients[0][last]), slope * to_float64(grad[last])

        peers = dict.fromkeys(("torch", "torch.compile", "jax", "cupy", "numpy"), formula)
        if ITEM_BYTES[dtype] > 2:
            peers["numexpr"] = numexpr_of(name, dtype)
        elements = sum(math.prod(x.shape) for x in (*inputs, *[inputs[0]] * results))
        job = Job(inputs, fused(name), elements * ITEM_BYTES[dtype], peers, check)
        if not backward:
            return job
        grad = data.normal(inputs[0].shape, dtype)
        for x in inputs:
            x.requires_grad_()
        return replace(
            job,
            least_bytes=(2 * len(inputs) + 1) * len(grad) * ITEM_BYTES[dtype],
            peers=dict.fromkeys(("torch", "torch.compile"), formula),
            check=check_gradient,
            then=lambda result: data.library.xp.autograd.grad(result, inputs, grad, True),
            only_then=True,
        )

    title = f"{'backward ' if backward else ''}{name} {form}".strip()
    return Case("chains", title, dtype, make, form[3:].isdigit(), ("torch",) if backward else ())


def cases(size: int) -> Iterator[Case]:
    for name in _CHAINS:
        yield _chain(name, "float32")
    for name in ("2 operations", "12 operations"):
        yield with_out(_chain(name, "float32"))
    for name in ("12 operations", "gelu", "swiglu"):
        yield _chain(name, "bfloat16")
    yield _chain("5 operations", "float64")
    yield _chain("swiglu", "bfloat16", "of halves")
    for form in ("with rows of 1001", "with a transpose", "of 1000", "of 100000"):
        yield _chain("5 operations", "float32", form)
    yield _chain("12 operations", "float32", "of 100000")
    yield _chain("5 operations", "float32", backward=True)
