"""Adam that averages its own gradients: exactly in a warm-up, and then with one bit a weight."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _broadcast_coalesced
from torch.optim.optimizer import ParamsT

from .. import _core
from .._elementwise import add, divide, subtract
from .._fuse import fuse
from ._adam import DTYPES, MOMENTS, ScaledOptimizer, adam_numbers, admit_numbers, named
from ._distributed import is_sharded
from ._exchange import (
    Exchange,
    Origin,
    Ranks,
    checked_steps,
    drop_unless_finite,
    largest_scale,
    sent,
)
from ._one_bit_saved import Saved, header

NAME = "OneBitAdam"
# Weights that are copied for the first broadcast at one time, as in DistributedDataParallel.
_BROADCAST_BYTES = 250 << 20


@fuse
def _exact_adam(weight: Any, grad: Any, mean: Any, square: Any, *rates: Any) -> Any:
    lr, beta1, beta2, eps, decay, bias1, bias2 = rates
    mean = beta1 * mean + (1 - beta1) * grad
    square = beta2 * square + (1 - beta2) * grad * grad
    step = lr / bias1 * mean / ((square / bias2) ** 0.5 + eps)
    return (1 - lr * decay) * weight - step, mean, square


def _shapes_of(weight: Tensor) -> dict[str, tuple[int, ...]]:
    """A 16-bit weight has a remainder: what rounding took from its float32 value."""
    keys = MOMENTS if weight.dtype == torch.float32 else (*MOMENTS, "remainder")
    return dict.fromkeys(keys, tuple(weight.shape))


class _Trained(NamedTuple):
    weight: Tensor
    grad: Tensor | None
    state: dict[str, Tensor]
    options: tuple[float, ...]

    @property
    def moments(self) -> tuple[Tensor, Tensor]:
        return self.state["exp_avg"], self.state["exp_avg_sq"]

    def divide_grad(self, divisor: Any, out: Tensor) -> Tensor:
        if self.grad is None:
            return out.zero_()
        return divide(self.grad, divisor, out=out)

    @contextlib.contextmanager
    def in_float32(self) -> Iterator[Tensor]:
        if (remainder := self.state.get("remainder")) is None:
            yield self.weight
            return
        yield add(self.weight, remainder, out=remainder)
        _core.copy(remainder, out=self.weight)
        subtract(remainder, self.weight, out=remainder)


class OneBitAdam(ScaledOptimizer):
    """1-bit Adam (Tang et al., 2021), for a model that is not wrapped in DistributedDataParallel.

    The first `warmup_steps` steps are those of AdamW on the ranks' mean gradient. From then on the
    variance is frozen and the momentum is compressed. The first step copies rank 0's weights to the
    others. A gradient of None counts as zeros, and a step with one that is not finite is skipped on
    all ranks. All ranks call `step` together, and each saves and loads its own state.
    """

    _origin: Origin | None = None

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        warmup_steps: int = 100,
        group: Any = None,
    ) -> None:
        self._ranks = Ranks(NAME, group)
        self.warmup_steps = checked_steps(NAME, warmup_steps, 1)
        self.steps = 0
        self._layout: list[tuple[Any, ...]] | None = None
        self._exchange: Exchange | None = None
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        admit_numbers(NAME, defaults)
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """All ranks must add the same."""
        admit_numbers(NAME, {**self.defaults, **param_group})
        super().add_param_group(param_group)
        self._layout = None

    def __getstate__(self) -> dict[str, Any]:
        own = {key: vars(self)[key] for key in ("_ranks", "warmup_steps", "steps")}
        own |= {"_origin": self._origin, "_layout": None, "_exchange": None}
        return super().__getstate__() | own

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | header(
            self._ranks, self._origin, self.steps, self.warmup_steps
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """From another rank or world size, it resets the carried errors and warns."""
        saved = Saved(self._ranks, state_dict, ("state", "param_groups"))
        warmup_steps, groups = (
            checked_steps(NAME, saved.warmup_steps, 1),
            state_dict["param_groups"],
        )
        counts = [[len(group["params"]) for group in each] for each in (groups, self.param_groups)]
        if counts[0] != counts[1]:
            raise saved.misfit(f"has groups of {counts[0]} parameters, not {counts[1]}")
        for group in groups:
            adam_numbers(NAME, group)
        keys = [key for group in groups for key in group["params"]]
        states = {}
        for key, (name, weight, _) in zip(keys, named(self.param_groups), strict=True):
            if arrays := state_dict["state"].get(key):
                shapes = _shapes_of(weight)
                if "remainder" not in arrays:
                    shapes.pop("remainder", None)
                if saved.keeps_errors and "sent" in arrays:
                    shapes |= self._ranks.carried_shapes(weight.numel())
                states[weight] = saved.copies(name, arrays, shapes, weight.device)
        saved.warn_of_reset()
        # The base class would round the state to each parameter's dtype.
        super().load_state_dict({"state": {}, "param_groups": groups})
        self.state.update(states)
        self.steps, self.warmup_steps = saved.steps, warmup_steps
        self._layout, self._origin = None, self._ranks.here

    def _step(self, scale: Any, found_inf: Any) -> None:
        if trained := self._trained():
            update = self._exact_step if self.steps < self.warmup_steps else self._one_bit_step
            update(trained, scale, found_inf)

    def _trained(self) -> list[_Trained]:
        """The parameters that require gradients, after all checks."""
        options = {id(group): adam_numbers(NAME, group) for group in self.param_groups}
        found = [entry for entry in named(self.param_groups) if entry[1].requires_grad]
        for name, weight, _ in found:
            if is_sharded(weight) or weight.dtype not in DTYPES:
                got = type(weight).__name__ if is_sharded(weight) else weight.dtype
                raise TypeError(f"{NAME}: {name} must be bfloat16, float16 or float32, got {got}")
            if any(x is not None and x.layout != torch.strided for x in (weight, weight.grad)):
                raise TypeError(f"{NAME}: {name} or its gradient is sparse, which is not supported")
            if weight.device != (first := found[0][1].device):
                raise ValueError(f"{NAME}: {name} is on {weight.device}, but the first on {first}")
        weights = [weight.detach() for _, weight, _ in found]
        layout = [(id(weight), weight.shape, weight.dtype, weight.device) for _, weight, _ in found]
        if self._layout is None:
            self._start(weights)
            self._layout = layout
        elif layout != self._layout:
            raise ValueError(
                f"{NAME}: the parameters that require gradients, or their shapes, dtypes or "
                "devices, have changed since the first step. If all ranks made that change, call "
                "optimizer.load_state_dict(optimizer.state_dict()) on each"
            )
        trained = []
        for weight, (_, parameter, group) in zip(weights, found, strict=True):
            state = self.state[parameter]
            for key, shape in _shapes_of(weight).items():
                if key not in state:
                    state[key] = weight.new_zeros(shape, dtype=torch.float32)
            trained.append(_Trained(weight, parameter.grad, state, options[id(group)]))
        return trained

    def _start(self, trained: list[Tensor]) -> None:
        """Compares the ranks' parameters, and gives those without a state rank 0's values."""
        everything = [weight for _, weight, _ in named(self.param_groups)]
        if not everything:
            return
        device = (trained or everything)[0].device
        weights = [
            x
            for x in everything
            if x.device == device and x.layout == torch.strided and not is_sharded(x)
        ]
        roles = [(weight.requires_grad, weight in self.state) for weight in weights]
        has_own = self._ranks.made((x for x in self.state.values() if "sent" in x), self._origin)
        self._ranks.agree(weights, self.steps, self.warmup_steps, has_own, roles)
        self._origin = self._ranks.here
        if new := [x.detach() for x in weights if self.steps == 0 or x not in self.state]:
            group: Any = self._ranks.group or dist.group.WORLD
            _broadcast_coalesced(group, new, _BROADCAST_BYTES, 0)
        self._exchange = None

    def _exact_step(self, trained: list[_Trained], scale: Any, found_inf: Any) -> None:
        sizes = [own.weight.numel() for own in trained]
        flat = trained[0].weight.new_empty(sum(sizes), dtype=torch.float32)
        divisor = self._ranks.size if scale is None else scale * self._ranks.size
        means = [
            own.divide_grad(divisor, part.view(own.weight.shape))
            for own, part in zip(trained, flat.split_with_sizes(sizes), strict=True)
        ]
        _spoil(flat[:1], found_inf)
        dist.all_reduce(flat, group=self._ranks.group)
        if not _core.all_finite([flat]):
            return
        self.steps += 1
        for own, mean in zip(trained, means, strict=True):
            biases = [1 - beta**self.steps for beta in own.options[1:3]]
            with own.in_float32() as weight:
                out = (weight, *own.moments)
                _exact_adam(weight, mean, *own.moments, *own.options, *biases, out=out)

    def _one_bit_step(self, trained: list[_Trained], scale: Any, found_inf: Any) -> None:
        device = trained[0].weight.device
        if self._exchange is None:
            self._exchange = Exchange(self._ranks, [own.weight.numel() for own in trained], device)
        exchange, states = self._exchange, [own.state for own in trained]
        counts = self.warmup_steps, self.steps + 1
        for own, signs in zip(trained, exchange.signs, strict=True):
            if "sent" not in own.state:
                own.state.update(self._ranks.new_carries(own.weight.numel(), device))
            grad = own.grad
            if grad is None or scale is not None:
                grad = own.divide_grad(scale, torch.empty_like(own.moments[0]))
            _core.compress_momentum(grad, own.moments, own.options + counts, sent(own.state), signs)
        _spoil(exchange.scales, found_inf)
        exchange.scatter()
        exchange.average(states, [own.moments[1] for own in trained])
        exchange.wait()
        exchange.scales.mul_(drop_unless_finite(largest_scale([exchange]), states))
        for own, signs in zip(trained, exchange.signs, strict=True):
            with own.in_float32() as weight:
                _core.apply_momentum(signs, own.moments, own.options + counts, weight)
        self.steps += 1


def _spoil(message: Tensor, found_inf: Any) -> None:
    """Tells the other ranks of an overflow that GradScaler saw, even if clipping has hidden it."""
    if isinstance(found_inf, Tensor):
        message.masked_fill_(found_inf.to(message.device) != 0, math.nan)
