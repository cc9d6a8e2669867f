"""The cases of OffloadAdamW, and the loops that users write in its place."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .case import ITEM_BYTES, Case, Data, Job, Native

Step = Callable[[], object]


def bytes_per_parameter(dtype: str, device: str) -> int:
    """The host reads and writes the state, reads the gradient and writes the weight."""
    is_own_master = device == "cpu" and dtype == "float32"
    return 24 + ITEM_BYTES[dtype] * (1 if is_own_master else 2)


def masters_on_host(parameters: list[Any], link: Any) -> Step:
    """AdamW(fused=True) on float32 masters. Copies to and from a GPU are pinned, and of `link`."""
    torch, device = importlib.import_module("torch"), parameters[0].device

    def on_host(dtype: Any) -> list[Any]:
        pin = dtype == link
        return [torch.empty(p.shape, dtype=dtype, pin_memory=pin).copy_(p.data) for p in parameters]

    masters, grads = on_host(torch.float32), on_host(torch.float32)
    for master, grad in zip(masters, grads, strict=True):
        master.grad = grad
    narrow = on_host(link) if link not in (None, torch.float32) else None
    optimizer = torch.optim.AdamW(masters, fused=True)

    def step() -> None:
        arrivals: list[Any] = []
        for parameter, target in zip(parameters, narrow or grads, strict=True):
            target.copy_(parameter.grad.to(link), non_blocking=True)
            arrivals.append(torch.cuda.current_stream().record_event() if link else None)
        for i, arrival in enumerate(arrivals if link else ()):
            arrival.synchronize()
            if narrow:
                grads[i].copy_(narrow[i])
        optimizer.step()
        for i, parameter in enumerate(parameters):
            source = narrow[i].copy_(masters[i]) if narrow else masters[i]
            source = source if narrow else source.to(device, non_blocking=True)
            parameter.copy_(source, non_blocking=True)

    without_gradients: Step = torch.no_grad()(step)
    return without_gradients


def step(dtype: str, shapes: list[tuple[int, ...]]) -> Case:
    count = sum(map(math.prod, shapes))

    def make(data: Data) -> Job:
        library, torch = data.library, data.library.xp
        optimizer = importlib.import_module("onepass.torch").OffloadAdamW
        on_host = library.device == "cpu"

        def new_parameters() -> list[Any]:
            made = [data.normal(shape, dtype).requires_grad_() for shape in shapes]
            for parameter in made:
                parameter.grad = data.normal(parameter.shape, dtype)
            return made

        @functools.cache
        def peer_step() -> Any:
            if on_host and dtype == "float32":
                return torch.optim.AdamW(new_parameters(), fused=True).step
            return masters_on_host(new_parameters(), None if on_host else torch.float32)

        def check(_: Any) -> tuple[Any, Any]:
            last = new_parameters()[-1]
            before, grad = library.to_float64(last), library.to_float64(last.grad)
            optimizer([last], lr=1.0, weight_decay=0.0).step()
            return library.to_float64(last), before - grad / (np.abs(grad) + 1e-8)

        def arrays() -> list[Any]:
            found = []
            for weight in new_parameters():
                master = weight.detach().to("cpu", torch.float32)
                found += [weight, weight.grad, master, master * 0, master * 0]
            return found

        return Job(
            (),
            optimizer(new_parameters()).step,
            count * bytes_per_parameter(dtype, library.device),
            {"torch": lambda xp: peer_step()()},
            check,
            native=Native("adam_step", arrays),
        )

    name = f"OffloadAdamW on {count} elements in {len(shapes)} parameters"
    return Case("offload", name, dtype, make, True, ("torch",))
