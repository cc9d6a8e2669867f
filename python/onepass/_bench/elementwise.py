"""The cases of the update and elementwise families."""

import functools
import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _core
from .. import _elementwise as _elementwise_functions
from .case import ITEM_BYTES, Case, Data, Job, with_out

# Each formula over a NumPy-like namespace, and in NumExpr's words.
FORMULAS: dict[str, tuple[Callable[..., Any], str]] = {
    "add": (lambda xp, a, b: a + b, "a + b"),
    "subtract": (lambda xp, a, b: a - b, "a - b"),
    "multiply": (lambda xp, a, b: a * b, "a * b"),
    "divide": (lambda xp, a, b: a / b, "a / b"),
    "minimum": (lambda xp, a, b: xp.minimum(a, b), "where(a < b, a, b)"),
    "maximum": (lambda xp, a, b: xp.maximum(a, b), "where(a > b, a, b)"),
    "exp": (lambda xp, a: xp.exp(a), "exp(a)"),
    "log": (lambda xp, a: xp.log(a), "log(a)"),
    "tanh": (lambda xp, a: xp.tanh(a), "tanh(a)"),
    "sigmoid": (lambda xp, a: 1 / (1 + xp.exp(-a)), "1 / (1 + exp(-a))"),
    "relu": (lambda xp, a: xp.maximum(a, 0), "where(a < 0, 0, a)"),
}
BINARY = tuple(FORMULAS)[:6]
_CHECKED = 1000


def numexpr_of(name: str) -> Callable[..., Any]:
    evaluate = functools.cache(lambda: importlib.import_module("numexpr").evaluate)
    return lambda xp, *arrays: evaluate()(FORMULAS[name][1], dict(zip("ab", arrays, strict=False)))


def _operands(data: Data, dtype: str, form: str) -> tuple[Any, ...]:
    count = data.count(dtype)
    if form == "with a row of 1001":
        return data.normal((count // 1001 + 1, 1001), dtype), data.normal((1001,), dtype)
    if form == "with a column":
        return data.normal((count // 768 + 1, 768), dtype), data.normal(
            (count // 768 + 1, 1), dtype
        )
    if form == "with a transpose":
        side = math.isqrt(count) + 3
        return data.normal((side, side), dtype), data.normal((side, side), dtype).T
    if form == "of slices":
        return data.normal((count + 1,), dtype)[1:], data.normal((count + 1,), dtype)[:-1]
    shape = (1000,) if form == "of 1000" else (count,)
    return data.normal(shape, dtype), data.normal(shape, dtype)


def _elementwise(name: str, dtype: str, form: str = "") -> Case:
    formula = FORMULAS[name][0]

    def make(data: Data) -> Job:
        inputs = _operands(data, dtype, form)[: 2 if name in BINARY else 1]
        if name == "log":
            inputs = (abs(inputs[0]) + 0.01,)
        to_float64 = data.library.to_float64

        def check(result: Any) -> tuple[Any, Any]:
            last = slice(-_CHECKED, None) if result.ndim == 1 else slice(-2, None)
            parts = (to_float64(x[last] if x.ndim == result.ndim else x) for x in inputs)
            return to_float64(result[last]), formula(np, *parts)

        peers = {
            **dict.fromkeys(
                ("torch", "torch.compile"), lambda xp, *arrays: getattr(xp, name)(*arrays)
            ),
            **dict.fromkeys(("jax", "cupy", "numpy"), formula),
        }
        if ITEM_BYTES[dtype] > 2:
            peers["numexpr"] = numexpr_of(name)
        elements = sum(math.prod(x.shape) for x in (inputs[0], *inputs))
        return Job(
            inputs,
            getattr(_elementwise_functions, name),
            elements * ITEM_BYTES[dtype],
            peers,
            check,
        )

    return Case("elementwise", f"{name} {form}".strip(), dtype, make, form == "of 1000")


def _cast(dtype: str, target: str, count: int = 0) -> Case:
    def make(data: Data) -> Job:
        x = data.normal((count or data.count(dtype),), dtype)
        to_float64 = data.library.to_float64
        peers = {
            **dict.fromkeys(("torch", "torch.compile"), lambda xp, x: x.to(getattr(xp, target))),
            **dict.fromkeys(("jax", "cupy", "numpy"), lambda xp, x: x.astype(target)),
        }

        def ours(x: Any, out: Any = None) -> Any:
            return _core.cast(x, target) if out is None else _core.copy(x, out=out)

        def check(result: Any) -> tuple[Any, Any]:
            return to_float64(result[-_CHECKED:]), to_float64(x[-_CHECKED:])

        return Job((x,), ours, len(x) * (ITEM_BYTES[dtype] + ITEM_BYTES[target]), peers, check)

    return Case(
        "update", f"cast{f' of {count}' if count else ''} to {target} from", dtype, make, count > 0
    )


def cases(size: int) -> Iterator[Case]:
    for dtype, target in (
        ("float32", "bfloat16"),
        ("float32", "float16"),
        ("float16", "float32"),
        ("float64", "float32"),
    ):
        yield _cast(dtype, target)
        yield with_out(_cast(dtype, target))
    yield _cast("float32", "float16", 1000)
    for dtype in ("float32", "bfloat16"):
        for name in FORMULAS:
            yield _elementwise(name, dtype)
        for name in ("add", "divide"):
            yield with_out(_elementwise(name, dtype))
        for form in ("with a row of 1001", "with a column", "with a transpose", "of slices"):
            yield _elementwise("add", dtype, form)
    for dtype in ("float16", "float64"):
        yield _elementwise("exp", dtype)
        yield _elementwise("multiply", dtype)
        yield with_out(_elementwise("multiply", dtype))
    yield _elementwise("add", "float32", "of 1000")
    yield _elementwise("exp", "float32", "of 1000")
