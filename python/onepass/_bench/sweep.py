"""Seeded random cases, for the shapes and layouts that nobody tuned for."""

import importlib
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import _core, _elementwise, _logsumexp
from . import chains, elementwise, graphs, logsumexp, losses, offload, signs, sparse
from .case import ITEM_BYTES, Case, Data, Job, Native, with_forward

_DTYPES = ("float32", "float32", "bfloat16", "bfloat16", "float16", "float64")
_LAYOUTS = ("dense", "dense", "dense", "permuted", "sliced", "stepped")
_CACHED_BYTES = 64 << 20
Formula = Callable[..., Any]


@dataclass
class _Operand:
    shape: tuple[int, ...]
    layout: str
    order: tuple[int, ...]  # Of the axes in memory.

    def __str__(self) -> str:
        layout = (
            f"in order {''.join(map(str, self.order))}"
            if self.layout == "permuted"
            else self.layout
        )
        return f"{'x'.join(map(str, self.shape))} {layout}".removesuffix(" dense")

    def make(self, data: Data, dtype: str, positive: bool) -> Any:
        def draw(*shape: int) -> Any:
            x = data.normal(shape, dtype)
            return data.library.astype(abs(x) + 0.01, dtype) if positive else x

        if self.layout == "sliced":
            return draw(*self.shape[:-1], self.shape[-1] + 1)[..., 1:]
        if self.layout == "stepped":
            return draw(*self.shape[:-1], self.shape[-1] * 2)[..., ::2]
        if self.layout == "dense":
            return draw(*self.shape)
        x = draw(*(self.shape[axis] for axis in self.order))
        return data.library.xp.moveaxis(x, tuple(range(x.ndim)), self.order)


class _Draw(random.Random):
    def count(self, most: int) -> int:
        return round(math.exp(self.uniform(math.log(10), math.log(max(most, 11)))))

    def shape(self, count: int) -> tuple[int, ...]:
        """Of about `count` elements. Some extents are powers of two, as real ones are."""
        shares = [self.expovariate(1) for _ in range(self.choice((1, 2, 2, 2, 3, 3, 4)))]
        extents = [round(count ** (share / sum(shares))) for share in shares]
        return tuple(1 << n.bit_length() - 1 if self.random() < 0.3 else n for n in extents)

    def operand(self, shape: tuple[int, ...]) -> _Operand:
        order = tuple(self.sample(range(len(shape)), len(shape)))
        layout = self.choice(_LAYOUTS)
        is_dense = layout == "permuted" and order == tuple(sorted(order))
        return _Operand(shape, "dense" if is_dense else layout, order)


def _dense(
    family: str,
    name: str,
    dtype: str,
    operands: list[_Operand],
    formulas: tuple[Formula, Formula, Formula],
    axis: int | None = None,
    backward: bool = False,
) -> Case:
    """The formulas are ours, PyTorch's and NumPy's. The first operand has the whole shape."""
    ours, in_torch, in_numpy = formulas
    rank = len(operands[0].shape)
    corner = tuple(slice(None) if i == axis else slice(-2, None) for i in range(rank))

    def make(data: Data) -> Job:
        to_float64 = data.library.to_float64
        inputs = tuple(operand.make(data, dtype, name == "log") for operand in operands)
        parts = [to_float64(x[corner]) for x in inputs]
        result = ours(*inputs)
        kept = (
            corner
            if result.ndim == rank
            else corner[1:]
            if axis is None
            else (slice(-2, None),) * result.ndim
        )
        peers = {
            **dict.fromkeys(("torch", "torch.compile"), in_torch),
            **dict.fromkeys(("jax", "cupy", "numpy"), in_numpy),
        }
        if name in elementwise.FORMULAS and ITEM_BYTES[dtype] > 2:
            peers["numexpr"] = elementwise.numexpr_of(name)
        if family == "chains" and ITEM_BYTES[dtype] > 2:
            peers["numexpr"] = chains.numexpr_of(name, dtype)
        if any(operand.layout != "dense" for operand in operands) and data.library.name != "jax":
            del peers["jax"]  # It has no strides, and would be timed on a dense copy.
        native = Native(name.partition(" to ")[0], lambda: inputs, axis or 0)
        if family == "chains":
            steps = np.array(chains.steps_of(name))
            native = Native("chain", lambda: (data.library.xp.tensor(steps), *inputs))
        read = sum(math.prod(x.shape) for x in inputs) * ITEM_BYTES[dtype]
        job = Job(
            inputs,
            ours,
            read + result.nbytes,
            peers,
            lambda y: (to_float64(y[kept]), in_numpy(np, *parts)),
            native=native,
        )
        if not backward:
            return job
        torch, grad = data.library.xp, data.normal(tuple(result.shape), dtype)
        wide = [torch.tensor(part, requires_grad=True) for part in parts]
        in_torch(torch, *wide).backward(torch.tensor(to_float64(grad[kept])))
        saved = inputs[0] if name == "logsumexp" else result
        inputs[0].requires_grad_()
        return replace(
            job,
            native=None
            if axis is None
            else Native(f"{name} backward", lambda: (saved, grad), axis),
            least_bytes=job.least_bytes + inputs[0].nbytes,
            peers=dict.fromkeys(("torch", "torch.compile"), in_torch),
            check=lambda dx: (to_float64(dx[corner]), wide[0].grad.numpy()),
            then=lambda y: torch.autograd.grad(y, inputs[0], grad, True)[0],
            only_then=True,
        )

    title = f"{name}{' backward' * backward} of {', '.join(map(str, operands))}"
    title += "" if axis is None else f" on axis {axis}"
    small = math.prod(operands[0].shape) * ITEM_BYTES[dtype] < _CACHED_BYTES
    return Case(family, title, dtype, make, small, ("torch",) if backward else ())


def _along_axis(draw: _Draw, count: int, dtype: str) -> Case:
    name = draw.choice(("logsumexp", "logsumexp", "softmax", "log_softmax"))
    operand = draw.operand(draw.shape(count))
    axis = draw.choice((len(operand.shape) - 1, draw.randrange(len(operand.shape))))

    def in_numpy(xp: Any, x: Any) -> Any:
        if xp.__name__ == "jax.numpy":
            return getattr(importlib.import_module("jax.nn"), name)(x, axis)
        total = logsumexp.by_hand(xp, x, axis)
        if name == "logsumexp":
            return total
        logs = x - xp.expand_dims(total, axis)
        return xp.exp(logs) if name == "softmax" else logs

    ours = getattr(_logsumexp, name)
    formulas = lambda x: ours(x, axis), lambda xp, x: getattr(xp, name)(x, axis), in_numpy
    return _dense("logsumexp", name, dtype, [operand], formulas, axis, draw.random() < 0.25)


def _pointwise(draw: _Draw, count: int, dtype: str) -> Case:
    shape = draw.shape(count)

    def operands(number: int) -> list[_Operand]:
        shapes = (tuple(1 if draw.random() < 0.3 else n for n in shape) for _ in range(number - 1))
        return list(map(draw.operand, (shape, *shapes)))

    if draw.random() < 0.15:
        to = draw.choice([other for other in ITEM_BYTES if other != dtype and other != "bfloat16"])
        casts = (
            lambda x: _core.cast(x, to),
            lambda xp, x: x.to(getattr(xp, to)),
            lambda xp, x: x.astype(to),
        )
        return _dense("update", f"cast to {to}", dtype, operands(1), casts)
    backward = draw.random() < 0.2
    if draw.random() < 0.3:
        name, number = draw.choice(
            (("5 operations", 3), ("12 operations", 3), ("gelu", 1), ("swiglu", 2))
        )
        formula = chains.formula_of(name)
        return _dense(
            "chains",
            name,
            dtype,
            operands(number),
            (chains.fused(name), formula, formula),
            None,
            backward,
        )
    name = draw.choice(list(elementwise.FORMULAS))
    formulas = (
        getattr(_elementwise, name),
        lambda xp, *xs: getattr(xp, name)(*xs),
        elementwise.FORMULAS[name][0],
    )
    return _dense(
        "elementwise",
        name,
        dtype,
        operands(1 + (name in elementwise.BINARY)),
        formulas,
        None,
        backward,
    )


def _tokens(draw: _Draw, count: int, dtype: str) -> Case:
    width = min(draw.randint(1000, 262144), count)
    mode = draw.choice(("", "+entropy", "+backward", "mean"))
    if mode == "mean":
        width = draw.choice((width, draw.count(min(count, 1000))))
        return losses.cross_entropy(dtype, width, max(count // width, 1))
    return losses.tokens(mode, dtype.replace("64", "32"), width, count // width)


def _groups(draw: _Draw, count: int, dtype: str) -> Case:
    given, degrees = draw.choice(("ptr", "index", "Segments")), draw.choice(list(graphs.DEGREES))
    heads = draw.choice((1, 1, 2, 4, 8, draw.randint(3, 32)))
    entries = max(min(count // heads, count // 4), 10)
    name = draw.choice(("softmax", "softmax", "softmax", "log_softmax", "logsumexp"))
    case = sparse.segments(given, degrees, heads, dtype, draw.random() < 0.3, entries, name)
    return replace(case, name=f"{case.name}, {entries} entries")


def _matrix(draw: _Draw, count: int, _: str) -> Case:
    degrees, entries = draw.choice(list(graphs.DEGREES)), max(count // 8, 10)
    case = sparse.matrix(draw.choice(("COO", "CSR")), draw.choice((0, 1)), degrees, entries)
    return replace(case, name=f"{case.name}, {degrees}, {entries} entries")


def _signs(draw: _Draw, count: int, dtype: str) -> Case:
    return draw.choice((signs.pack, signs.unpack))(dtype, count // 8 * 8)


def _compress(draw: _Draw, count: int, dtype: str) -> Case:
    return signs.compress(dtype.replace("64", "32"), count // 8 * 8)


def _offload(draw: _Draw, count: int, dtype: str) -> Case:
    """A quarter of the elements, since the state is large."""
    shares = [draw.expovariate(1) ** 3 for _ in range(round(300 ** draw.random()))]
    shapes = [draw.shape(max(round(count / 4 * share / sum(shares)), 10)) for share in shares]
    return offload.step(dtype.replace("64", "32"), shapes)


def cases(size: int, seed: int, number: int, in_python: bool = True) -> Iterator[Case]:
    """From 10 elements to `size` bytes, with each power of ten as likely as the next.

    Only C and C++ call a backward pass on its own.
    """
    draw = _Draw(seed)
    makers = (_along_axis, _pointwise, _tokens, _groups, _matrix, _signs, _compress, _offload)
    for make in draw.choices(makers, (8, 6, 2, 5, 1, 1, 1, 1), k=number):
        dtype = draw.choice(_DTYPES)
        case = make(draw, draw.count(size // ITEM_BYTES[dtype]), dtype)
        yield with_forward(case) if in_python and " backward" in case.name else case
