"""AdamW with its state in host memory."""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch.nn import Parameter
from torch.optim.optimizer import ParamsT

from .. import _core
from . import _offload_state as stored
from ._adam import ScaledOptimizer, named
from ._distributed import is_sharded, local, on_any_rank, sharded_like
from ._offload_state import NAME


class _Due(NamedTuple):
    """The parameters on one device that have gradients.

    It has a column for each fact, because an object for each parameter would cost more time than
    the update of a small one.
    """

    names: list[str]
    parameters: list[torch.Tensor]
    weights: list[torch.Tensor]
    grads: list[torch.Tensor]
    options: list[tuple[Any, ...]]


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

    def _due(self) -> list[_Due]:
        by_device: dict[int, _Due] = defaultdict(lambda: _Due([], [], [], [], []))
        options = {id(group): stored.options_of(group) for group in self.param_groups}
        for name, parameter, group in named(self.param_groups):
            if (grad := parameter.grad) is None:
                continue
            if grad.layout != torch.strided:
                raise TypeError(f"{NAME}: {name} has a sparse gradient, which is not supported")
            stored.check_parameter(name, parameter)
            weight = parameter
            if type(parameter) is not Parameter and is_sharded(parameter):
                weight, grad = local(parameter), local(grad, parameter)
            names, parameters, weights, grads, own_options = by_device[weight.get_device()]
            names.append(name)
            parameters.append(parameter)
            weights.append(weight)
            grads.append(grad)
            own_options.append(options[id(group)])
        return list(by_device.values())

    def _overflows(self, by_device: list[_Due]) -> bool:
        if torch.float16 not in {grad.dtype for due in by_device for grad in due.grads}:
            return False
        finite = all(_core.all_finite(due.grads) for due in by_device)
        return on_any_rank(not finite, (each for due in by_device for each in due.parameters))

    def _update(self, by_device: list[_Due], scale: float) -> None:
        def step(due: _Due, states: dict[Any, stored.State], only_check: bool) -> list[int]:
            return _core.adam_step(*due, states, self._checksums, scale, only_check)

        # A single call checks all before it writes. Otherwise all calls are rehearsed first.
        if len(by_device) == 1 and not step(by_device[0], self.state, only_check=False):
            return
        if unready := {
            due.parameters[i]: (due.weights[i], self.state.get(due.parameters[i], {}))
            for due in by_device
            for i in step(due, self.state, only_check=True)
        }:
            new = dict(zip(unready, stored.on_host(list(unready.values())), strict=True))
            for due in by_device:
                step(due, {**self.state, **new}, only_check=True)
            for parameter in new:
                self._checksums.pop(parameter, None)
            self.state.update(new)
        for due in by_device:
            step(due, self.state, only_check=False)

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
