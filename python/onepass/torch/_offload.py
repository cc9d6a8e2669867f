"""AdamW with its state in host memory."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import ParamsT

from .. import _core
from . import _offload_state as stored
from ._adam import Group, ScaledOptimizer, named
from ._distributed import is_sharded, local, on_any_rank, sharded_like
from ._offload_state import NAME


class _Due(NamedTuple):
    """A parameter that has a gradient."""

    name: str
    parameter: torch.Tensor
    weight: torch.Tensor
    grad: torch.Tensor
    group: Group


class OffloadAdamW(ScaledOptimizer):
    """torch.optim.AdamW with float32 master weights and moments in host memory.

    Parameters are bfloat16, float16 or float32, on a GPU or the CPU. With
    decoupled_weight_decay=False it is Adam. `foreach` and `fused` make no difference.

    A step in which GradScaler finds an overflow changes nothing, and neither does one with float16
    gradients that are not all finite. `overflowed` tells whether the last step was such a one.
    """

    overflowed = False

    def __init__(
        self,
        params: ParamsT,
        lr: float | torch.Tensor = 1e-3,
        betas: tuple[float | torch.Tensor, float | torch.Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = True,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "fused": fused,
            "capturable": capturable,
            "differentiable": differentiable,
            "decoupled_weight_decay": decoupled_weight_decay,
            stored.FORMAT_KEY: stored.FORMAT,
        }
        stored.admit(defaults)
        self._checksums: dict[torch.Tensor, int] = {}
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._checksums = {}  # So the next step compares all masters with their weights.

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            stored.admit(param_group)
            for name, parameter, group in named(self.param_groups):
                if group is param_group and parameter.requires_grad:
                    stored.check_parameter(name, parameter)
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise

    def _step(self, scale: Any, found_inf: Any) -> None:
        by_device = self._due()
        self.overflowed = self._overflows(by_device) if found_inf is None else bool(found_inf)
        if not self.overflowed:
            self._update(by_device, 1.0 if scale is None else float(scale))

    def _due(self) -> list[list[_Due]]:
        by_device = defaultdict(list)
        for name, parameter, group in named(self.param_groups):
            if (grad := parameter.grad) is None:
                continue
            if grad.layout != torch.strided:
                raise TypeError(f"{NAME}: {name} has a sparse gradient, which is not supported")
            stored.check_parameter(name, parameter)
            weight = local(parameter)
            by_device[weight.device].append(
                _Due(name, parameter, weight, local(grad, parameter), group)
            )
        return list(by_device.values())

    def _overflows(self, by_device: list[list[_Due]]) -> bool:
        if not any(due.grad.dtype == torch.float16 for each in by_device for due in each):
            return False
        finite = all(_core.all_finite([due.grad for due in each]) for each in by_device)
        return on_any_rank(not finite, (due.parameter for each in by_device for due in each))

    def _states(self, dues: list[_Due]) -> dict[torch.Tensor, stored.State]:
        """New states for the parameters whose own are not ready."""
        pairs = {
            due.parameter: (due.weight, state)
            for due in dues
            if not stored.is_ready(due.weight, state := self.state.get(due.parameter, {}))
        }
        if not pairs:
            return {}
        for parameter in pairs:
            self._checksums.pop(parameter, None)
        return dict(zip(pairs, stored.on_host(list(pairs.values())), strict=True))

    def _update(self, by_device: list[list[_Due]], scale: float) -> None:
        options = {id(group): stored.options_of(group, scale) for group in self.param_groups}
        new = self._states([due for each in by_device for due in each])

        def entry(due: _Due) -> tuple[Any, ...]:
            state = new.get(due.parameter) or self.state[due.parameter]
            arrays = state.get("master"), state["exp_avg"], state["exp_avg_sq"], state["step"]
            checksum = self._checksums.pop(due.parameter, 0)
            return due.name, due.weight, due.grad, *arrays, checksum, options[id(due.group)]

        calls = [list(map(entry, each)) for each in by_device]
        if new or len(calls) > 1:
            for entries in calls:
                _core.adam_step(entries, only_check=True)
        self.state.update(new)
        for each, entries in zip(by_device, calls, strict=True):
            parameters = (due.parameter for due in each)
            self._checksums.update(zip(parameters, _core.adam_step(entries), strict=True))

    def state_dict(self) -> dict[str, Any]:
        """As AdamW's, with `master` beside the moments. The state of a DTensor is DTensors."""

        def shard(_: object, saved: dict[str, Any]) -> None:
            keys = (key for group in saved["param_groups"] for key in group["params"])
            for key, (_, parameter, _) in zip(keys, named(self.param_groups), strict=True):
                if is_sharded(parameter) and key in saved["state"]:
                    saved["state"][key] = {
                        name: sharded_like(value, parameter) if name in stored.ARRAYS else value
                        for name, value in self.state[parameter].items()
                    }

        with torch.no_grad(), self.register_state_dict_post_hook(shard, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copies a state of this class, AdamW or Adam. One that does not fit changes nothing."""
        states: dict[Any, stored.State] = {}

        # Optimizer would give the state the dtypes and devices of the parameters, so it sees none.
        def take(_: object, saved: dict[str, Any]) -> dict[str, Any]:
            groups, restored = stored.restore(self.param_groups, saved)
            states.update(restored)
            return {"state": {}, "param_groups": groups}

        with (
            torch.no_grad(),
            self.register_load_state_dict_pre_hook(take),
            self.register_load_state_dict_post_hook(
                lambda _: self.state.update(states), prepend=True
            ),
        ):
            super().load_state_dict(state_dict)
