"""What the two optimizers share: the frame of a step, their parameters, and Adam's options."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

MOMENTS = ("exp_avg", "exp_avg_sq")
DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_LARGEST = torch.finfo(torch.float32).max

Group = dict[str, Any]


class ScaledOptimizer(torch.optim.Optimizer):
    """One that GradScaler leaves the division by the scale to, and the skipping of a step."""

    _step_supports_amp_scaling = True  # GradScaler then sets grad_scale and found_inf.

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters, and returns what `closure` does."""
        loss = None
        try:
            if closure is not None:
                with torch.enable_grad():
                    loss = closure()
            with torch.no_grad():
                self._step(getattr(self, "grad_scale", None), getattr(self, "found_inf", None))
        except BaseException:
            # GradScaler would leave these, and multiply the next step's scale by this one's.
            for name in ("grad_scale", "found_inf"):
                vars(self).pop(name, None)
            raise
        return loss

    def _step(self, scale: Any, found_inf: Any) -> None:
        raise NotImplementedError


def named(groups: list[Group]) -> Iterator[tuple[str, torch.Tensor, Group]]:
    """Each parameter, with its name for messages and its group."""
    index = 0
    for group in groups:
        names = group.get("param_names")
        for place, parameter in enumerate(group["params"]):
            yield f"parameter {repr(names[place]) if names else index}", parameter, group
            index += 1


def adam_numbers(owner: str, group: Group, least_lr: float = -_LARGEST) -> tuple[float, ...]:
    """lr, both betas, eps and weight_decay. Schedulers may end just below an lr of 0."""

    def number(name: str, value: Any, least: float = 0, past: float = _LARGEST) -> float:
        if not hasattr(value, "__float__"):
            raise TypeError(f"{owner}: {name} must be a number, got {value!r}")
        if not least <= (found := float(value)) < past:
            raise ValueError(
                f"{owner}: {name} must be from {least:g} to below {past:g}, got {value}"
            )
        return found

    betas = list(given) if isinstance(given := group.get("betas"), Iterable) else []
    if len(betas) != 2:
        raise TypeError(f"{owner}: betas must be two numbers, got {given!r}")
    return (
        number("lr", group.get("lr"), least_lr),
        *(number(f"betas[{i}]", betas[i], past=1) for i in range(2)),
        number("eps", group.get("eps")),
        number("weight_decay", group.get("weight_decay")),
    )


def admit_numbers(owner: str, options: Group) -> None:
    """Checks a user's options, and gives `betas` a type that loads with weights_only."""
    options["betas"] = adam_numbers(owner, options, least_lr=0)[1:3]
