"""Chains as one operator, whose derivative is the same operator on another chain."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _core
from .._frameworks import as_array, dtype_name, is_number, number_in
from .._split import device_name
from .._trace import chain_of, derivative_of, single_step
from ._arguments import check_tensor, deliver, result_like
from ._operator import Operator, is_traced, needs_gradient

# Tensors of floats, and numbers.
Operands = Sequence[Tensor | float]
# By name, since the dispatcher turns a list of dtypes into integers.
DTypes = Sequence[str] | None


def _merged(arrays: Sequence[Tensor], places: Sequence[int], numbers: Sequence[float]) -> Operands:
    by_place = dict(zip(places, arrays, strict=True))
    return [by_place.get(place, number) for place, number in enumerate(numbers)]


def _numbers(operands: Operands) -> list[float]:
    """What `_merged` takes: a tensor's place holds 0."""
    return [0.0 if isinstance(x, Tensor) else x for x in operands]


def _evaluate(
    text: str, operands: Operands, dtypes: DTypes, device: str | None, contiguous: bool = False
) -> tuple[Tensor, ...]:
    results = chain_of(text).run(tuple(operands), None, device, True, dtypes, contiguous)
    return results if isinstance(results, tuple) else (results,)


def _promoted(arrays: Sequence[Tensor]) -> torch.dtype:
    deciding = [x for x in arrays if x.ndim > 0] or arrays
    return functools.reduce(torch.promote_types, [x.dtype for x in deciding])


def _fake(
    arrays: list[Tensor],
    places: list[int],
    numbers: list[float],
    text: str,
    dtypes: DTypes,
    device: str | None,
) -> list[Tensor]:
    chain = chain_of(text)
    like = result_like(arrays)
    results = []
    for i in range(len(chain.results)):
        used = [
            x for x, place in zip(arrays, places, strict=True) if chain.inputs_of(i) >> place & 1
        ]
        shape = torch.broadcast_shapes(*[x.shape for x in used])  # type: ignore[no-untyped-call]
        dtype = getattr(torch, dtypes[i]) if dtypes else _promoted(used or arrays)
        results.append(like.new_empty(shape, dtype=dtype))
    return results


# The compiler may change an input's strides, so a result cannot follow them.
_operator = Operator(
    "chain(Tensor[] arrays, int[] places, Scalar[] numbers, str text, str[]? dtypes, "
    "str? device) -> Tensor[]",
    lambda arrays, places, numbers, text, dtypes, device: list(
        _evaluate(text, _merged(arrays, places, numbers), dtypes, device, contiguous=True)
    ),
    _fake,
)


def _call(text: str, operands: Operands, dtypes: DTypes, device: str | None) -> Sequence[Tensor]:
    results: Sequence[Tensor]
    if is_traced(*operands):
        places = [i for i, x in enumerate(operands) if isinstance(x, Tensor)]
        arrays = [operands[place] for place in places]
        results = _operator.registered(arrays, places, _numbers(operands), text, dtypes, device)
    elif needs_gradient(*operands):
        results = _Chain.apply(text, dtypes, device, *operands)  # type: ignore[no-untyped-call]
    else:
        results = _evaluate(text, operands, dtypes, device)
    return results


@functools.lru_cache(1024)
def _plan(
    text: str, results: tuple[int, ...], inputs: tuple[int, ...]
) -> tuple[dict[int, int], str, list[int], int]:
    """The gradients of `inputs` from those of `results`.

    Returns the inputs whose gradient is an operand of the derivative, with that operand; the
    derivative for the others that have a gradient; those; and a bit for each operand that is read.
    """
    whole = chain_of(derivative_of(text, results, inputs))
    passed, computed, read = {}, [], 0
    for i, (place, value) in enumerate(zip(inputs, whole.results, strict=True)):
        read |= whole.inputs_of(i)
        if value < len(whole.names):
            passed[place] = value
        elif whole.inputs_of(i):
            computed.append(place)
    return passed, derivative_of(text, results, computed), computed, read


def _save(
    ctx: Any, text: str, operands: Operands, device: str | None, results: Sequence[Tensor]
) -> None:
    ctx.text, ctx.device = text, device
    ctx.wanted = {
        i: (x.shape, x.dtype, x.device)
        for i, x in enumerate(operands)
        if isinstance(x, Tensor) and x.requires_grad
    }
    read = _plan(text, tuple(range(len(results))), tuple(ctx.wanted))[-1]
    ctx.places = [i for i, x in enumerate(operands) if isinstance(x, Tensor) and read >> i & 1]
    ctx.numbers = _numbers(operands)
    ctx.save_for_backward(*[operands[place] for place in ctx.places])
    ctx.set_materialize_grads(False)
    chain, wanted = chain_of(text), sum(1 << place for place in ctx.wanted)
    ctx.mark_non_differentiable(
        *[y for i, y in enumerate(results) if not chain.inputs_of(i) & wanted]
    )


def _term_dtype(grad: Tensor, shape: torch.Size, dtype: torch.dtype, _: torch.device) -> str:
    """Terms that are still to be summed are not rounded to a narrower input's type."""
    return dtype_name(dtype if shape == grad.shape else grad.dtype)


def _gradients(ctx: Any, grads: Sequence[Tensor | None]) -> dict[int, Tensor]:
    """Results of one shape are taken together: broadcasting one would count it many times."""
    saved = _merged(ctx.saved_tensors, ctx.places, ctx.numbers)
    left = {i: grad for i, grad in enumerate(grads) if grad is not None}
    sums: dict[int, Tensor] = {}
    while left:
        first = next(iter(left.values()))
        group = {i: left.pop(i) for i in list(left) if left[i].shape == first.shape}
        passed, text, computed, _ = _plan(ctx.text, tuple(group), tuple(ctx.wanted))
        operands: list[Any] = [*saved, *group.values()]
        found = {place: operands[value] for place, value in passed.items()}
        if computed:
            dtypes = [_term_dtype(first, *ctx.wanted[place]) for place in computed]
            found.update(zip(computed, _call(text, operands, dtypes, ctx.device), strict=True))
        for place, gradient in found.items():
            shape, dtype, device = ctx.wanted[place]
            gradient = gradient.sum_to_size(shape).to(device, dtype)
            sums[place] = sums[place] + gradient if place in sums else gradient
    return sums


class _Chain(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, text: str, dtypes: DTypes, device: str | None, *operands: Any) -> Any:
        results = _evaluate(text, operands, dtypes, device)
        _save(ctx, text, operands, device, results)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        return None, None, None, *map(_gradients(ctx, grads).get, range(len(ctx.numbers)))


def _save_traced(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    arrays, ctx.given_places, numbers, text, _, device = inputs
    _save(ctx, text, _merged(arrays, ctx.given_places, numbers), device, output)


def _traced_gradients(ctx: Any, grads: list[Tensor | None]) -> tuple[Any, ...]:
    return list(map(_gradients(ctx, grads).get, ctx.given_places)), *[None] * 5


torch.library.register_autograd(_operator.registered, _traced_gradients, setup_context=_save_traced)


def _as_floats(function: str, given: Sequence[Any]) -> Operands:
    """Lists and integers become floats as they do in a plain call."""
    tensors = [x for x in given if isinstance(x, Tensor)]
    floats = [x for x in tensors if x.is_floating_point()]
    lead = ([x for x in floats if x.ndim > 0 or not x.is_cpu] or floats or tensors)[0]
    dtype = lead.dtype if lead.is_floating_point() else torch.get_default_dtype()
    operands: list[Tensor | float] = []
    for x in given:
        if isinstance(x, (int, float)):
            operands.append(x)
            continue
        if torch.compiler.is_dynamo_compiling():
            # It shows NumPy's scalars as arrays.
            if isinstance(x, (list, tuple, np.ndarray)):
                x = torch.as_tensor(x, device=None if isinstance(x, np.ndarray) else lead.device)
        elif isinstance(x, (list, tuple)):
            x = as_array(f"{function}: an operand", x, "floats", lead)
        elif is_number(x):
            operands.append(float(x))
            continue
        check_tensor(function, "an operand of a call that PyTorch records", x)
        if not x.is_floating_point() and not x.is_complex():
            is_single = x.ndim == 0 and lead.ndim > 0
            x = x.to(torch.promote_types(dtype, torch.float32) if is_single else dtype)
        operands.append(x)
    return operands


def _is_recorded(operands: Sequence[Any]) -> bool:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    return len(tensors) > 0 and (is_traced(*tensors) or needs_gradient(*tensors))


def run(function: str, text: str, given: Sequence[Any], outs: Any, device: Any) -> Any:
    """A fused function's call. `outs` is None, or has an entry for each result."""
    if not _is_recorded(given):
        return chain_of(text).run(tuple(given), outs, device, True)
    dtypes = None
    if outs is not None and all(isinstance(out, Tensor) for out in outs):
        dtypes = [dtype_name(out.dtype) for out in outs]  # So that a result is rounded once.
    results = _call(text, _as_floats(function, given), dtypes, device_name(function, device))
    if outs is not None:
        # The operands may be broadcast further, to the shape of `out`.
        results = [
            deliver(
                function, y.expand_as(out) if torch.is_tensor(out) else y, out, device is not None
            )
            for y, out in zip(results, outs, strict=True)
        ]
    return results[0] if len(results) == 1 else tuple(results)


def single(function: str, given: tuple[Any, ...], out: Any, device: Any) -> Any:
    """A call of one of the 11 functions. The second of relu's operands is its clip."""
    if not _is_recorded(given):
        return getattr(_core, function)(given[0], given[-1], out, device, True)
    clip = None
    if function == "relu":
        given, clip = given[:1], given[1]
        if clip is not None and not isinstance(clip, (int, float)):
            clip = float(clip) if is_number(clip) else number_in("relu: clip", clip)
    text = single_step(function, len(given), clip)
    return run(function, text, given, None if out is None else (out,), device)
