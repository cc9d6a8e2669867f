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
from ._operator import Operator, is_traced, needs_gradient, recorder

# Tensors of floats, and numbers.
Operands = Sequence[Tensor | float]
# The operator takes their names, since the dispatcher turns a list of dtypes into integers.
DTypes = Sequence[Any] | None


def _merged(arrays: Sequence[Tensor], places: Sequence[int], numbers: Sequence[float]) -> Operands:
    operands: list[Tensor | float] = [*numbers]
    for place, array in zip(places, arrays):  # noqa: B905 (a keyword triples its time)
        operands[place] = array
    return operands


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


def _call(
    text: str, operands: Operands, dtypes: DTypes, device: str | None, traced: bool
) -> Sequence[Tensor]:
    results: Sequence[Tensor]
    if traced:
        places = [i for i, x in enumerate(operands) if isinstance(x, Tensor)]
        arrays = [operands[place] for place in places]
        names = None if dtypes is None else [dtype_name(dtype) for dtype in dtypes]
        results = _operator.registered(arrays, places, _numbers(operands), text, names, device)
    elif needs_gradient(*operands):
        results = _record(text, dtypes, device, *operands)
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


@functools.lru_cache(1024)
def _plan_saving(text: str, inputs: tuple[int, ...]) -> tuple[int, list[int]]:
    """A bit for each input that the gradients of `inputs` read, and the results that have none."""
    chain, wanted = chain_of(text), sum(1 << place for place in inputs)
    results = tuple(range(len(chain.results)))
    return _plan(text, results, inputs)[-1], [i for i in results if not chain.inputs_of(i) & wanted]


def _save(
    ctx: Any, text: str, operands: Operands, device: str | None, results: Sequence[Tensor]
) -> None:
    tensors = {place: x for place, x in enumerate(operands) if isinstance(x, Tensor)}
    wanted = {
        place: (x.shape, x.dtype, device and x.device)
        for place, x in tensors.items()
        if x.requires_grad
    }
    read, constant = _plan_saving(text, tuple(wanted))
    places = [place for place in tensors if read >> place & 1]
    ctx.chain = text, device, _numbers(operands), places, wanted
    ctx.save_for_backward(*map(tensors.get, places))
    ctx.set_materialize_grads(False)
    if constant:
        ctx.mark_non_differentiable(*[results[i] for i in constant])


def _gradients(ctx: Any, grads: Sequence[Tensor | None]) -> list[Tensor | None]:
    """For each operand. Autograd itself converts them to their operands' types."""
    text, device, numbers, places, wanted = ctx.chain
    saved = _merged(ctx.saved_tensors, places, numbers)
    sums: list[Any] = [None] * len(numbers)
    left = {i: grad for i, grad in enumerate(grads) if grad is not None}
    while left:
        # Results of one shape are taken together: broadcasting one would count it many times.
        last, grad = left.popitem()
        shape = grad.shape
        group = {i: left.pop(i) for i in [*left] if left[i].shape == shape} if left else {}
        group[last] = grad
        passed, derivative, computed, _ = _plan(text, tuple(group), tuple(wanted))
        operands: list[Any] = [*saved, *group.values()]
        found = [operands[value] for value in passed.values()]
        if computed:
            # Terms that are still to be summed are not rounded to a narrower input's type.
            dtypes = [wanted[i][1] if wanted[i][0] == shape else grad.dtype for i in computed]
            found += _call(derivative, operands, dtypes, device, is_traced(*operands))
        for place in reversed((*passed, *computed)):
            gradient, (own_shape, _, own_device) = found.pop(), wanted[place]
            if own_shape != shape:
                gradient = gradient.sum_to_size(own_shape)
            if own_device:
                gradient = gradient.to(own_device)
            sums[place] = gradient if sums[place] is None else sums[place] + gradient
    return sums


def _forward(ctx: Any, text: str, dtypes: DTypes, device: str | None, *operands: Any) -> Any:
    results = _evaluate(text, operands, dtypes, device)
    _save(ctx, text, operands, device, results)
    return results


_record = recorder(
    "chain", _forward, lambda ctx, *grads: (None, None, None, *_gradients(ctx, grads))
)


def _save_traced(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    arrays, ctx.given_places, numbers, text, _, device = inputs
    _save(ctx, text, _merged(arrays, ctx.given_places, numbers), device, output)


def _traced_gradients(ctx: Any, grads: list[Tensor | None]) -> tuple[Any, ...]:
    return list(map(_gradients(ctx, grads).__getitem__, ctx.given_places)), *[None] * 5


torch.library.register_autograd(_operator.registered, _traced_gradients, setup_context=_save_traced)


def _as_floats(function: str, given: Sequence[Any]) -> Operands:
    """Lists and integers become floats as they do in a plain call."""
    for x in given:
        if type(x) is not float and not (isinstance(x, Tensor) and x.is_floating_point()):
            break
    else:
        return given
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


def _route(operands: Sequence[Any]) -> tuple[bool, bool]:
    """Whether PyTorch records the call, and whether it traces it."""
    if is_traced(*operands):
        return any(isinstance(x, Tensor) for x in operands), True
    return needs_gradient(*operands), False


def run(function: str, text: str, given: Sequence[Any], outs: Any, device: Any) -> Any:
    """A fused function's call. `outs` is None, or has an entry for each result."""
    recorded, traced = _route(given)
    if not recorded:
        return chain_of(text).run(tuple(given), outs, device, True)
    return _run(function, text, given, outs, device, traced)


def _run(
    function: str, text: str, given: Sequence[Any], outs: Any, device: Any, traced: bool
) -> Any:
    dtypes = None
    if outs is not None and all(isinstance(out, Tensor) for out in outs):
        dtypes = [out.dtype for out in outs]  # So that a result is rounded once.
    results = _call(
        text, _as_floats(function, given), dtypes, device_name(function, device), traced
    )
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
    recorded, traced = _route(given)
    if not recorded:
        return getattr(_core, function)(given[0], given[-1], out, device, True)
    clip = None
    if function == "relu":
        given, clip = given[:1], given[1]
        if clip is not None and not isinstance(clip, (int, float)):
            clip = float(clip) if is_number(clip) else number_in("relu: clip", clip)
    text = single_step(function, len(given), clip)
    return _run(function, text, given, None if out is None else (out,), device, traced)
