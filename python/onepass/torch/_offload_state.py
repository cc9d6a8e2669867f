"""OffloadAdamW's options and state: what they may hold, and how they are made and restored."""

import copy
from typing import Any

import torch

from .. import _core
from ._adam import DTYPES, MOMENTS, Group, adam_numbers, admit_numbers, named
from ._distributed import is_sharded, local
from ._host_memory import zeros_like

NAME = "OffloadAdamW"
# It stands in each group, because torch.distributed.checkpoint keeps no other key.
FORMAT_KEY, FORMAT = "offload_format", 1
ARRAYS = ("master", *MOMENTS)

State = dict[str, Any]


def check_parameter(name: str, parameter: torch.Tensor) -> None:
    if parameter.dtype not in DTYPES or parameter.layout != torch.strided:
        got = parameter.dtype if parameter.layout == torch.strided else parameter.layout
        raise TypeError(f"{NAME}: {name} must be dense bfloat16, float16 or float32, got {got}")


def _check_supported(group: Group) -> None:
    for option in ("amsgrad", "capturable", "differentiable"):
        if group.get(option):
            raise ValueError(f"{NAME}: {option}=True is not supported")


def options_of(group: Group) -> tuple[Any, ...]:
    """The group's options, checked, as the step takes them."""
    _check_supported(group)
    coupled = not group["decoupled_weight_decay"]
    return *adam_numbers(NAME, group), coupled, bool(group["maximize"])


def admit(options: Group) -> None:
    admit_numbers(NAME, options)
    _check_supported(options)


def _needs_master(weight: torch.Tensor) -> bool:
    return weight.dtype != torch.float32 or not weight.is_cpu


def on_host(pairs: list[tuple[torch.Tensor, State]]) -> list[State]:
    """For each weight, a whole state in new memory, with the values of as much as is given."""
    wanted = [
        (i, key)
        for i, (weight, given) in enumerate(pairs)
        for key in (ARRAYS if "master" in given or _needs_master(weight) else MOMENTS)
    ]
    states = [
        {
            **given,
            "step": torch.tensor(float(given.get("step", 0)), dtype=torch.float32, device="cpu"),
        }
        for _, given in pairs
    ]
    for (i, key), array in zip(
        wanted, zeros_like(NAME, [pairs[i][0] for i, _ in wanted]), strict=True
    ):
        source = states[i].get(key, pairs[i][0] if key == "master" else None)
        if source is not None and not source.is_meta:
            _core.copy(source, out=array)
        states[i][key] = array
    return states


def _checked_state(name: str, parameter: torch.Tensor, saved: Any) -> State:
    """The saved state with plain tensors."""

    def misfit(problem: str) -> ValueError:
        return ValueError(f"{NAME}: the saved state of {name} {problem}")

    for key in ("step", *MOMENTS):
        if not isinstance(saved, dict) or key not in saved:
            raise misfit(f"has no {key}")
    step = saved["step"]
    step = step.item() if isinstance(step, torch.Tensor) and step.numel() == 1 else step
    if not isinstance(step, int | float) or not 0 <= step < 2**62 or step % 1:
        raise misfit(f"has step {step!r}")
    state = {key: copy.deepcopy(value) for key, value in saved.items() if key not in ARRAYS}
    for key in (key for key in ARRAYS if key in saved):
        value = saved[key]
        if not (
            isinstance(value, torch.Tensor)
            and value.is_floating_point()
            and value.layout == torch.strided
            and not value.is_meta
        ):
            raise misfit(f"has no dense array of floats for {key}")
        placed = getattr(value, "placements", None)
        if is_sharded(value) and placed != getattr(parameter, "placements", None):
            raise misfit(f"has {key} placed as {placed}, unlike the parameter")
        state[key] = local(value)
        if (found := state[key].shape) != (wanted := local(parameter).shape):
            raise misfit(f"has {key} of shape {tuple(found)}, not {tuple(wanted)}")
    return state


def restore(groups: list[Group], saved: dict[str, Any]) -> tuple[list[Group], dict[Any, State]]:
    """The groups to load, and each parameter's state, which shares no memory with `saved`."""
    if not {"state", "param_groups"} <= saved.keys():
        raise ValueError(
            f"{NAME}: a saved state has 'state' and 'param_groups', got {list(saved)[:4]}"
        )
    sizes = [[len(group["params"]) for group in each] for each in (saved["param_groups"], groups)]
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"{NAME}: the saved groups have {sizes[0]} parameters, and these have {sizes[1]}"
        )
    loaded = []
    for own, group in zip(groups, saved["param_groups"], strict=True):
        if (version := group.get(FORMAT_KEY, FORMAT)) != FORMAT:
            raise ValueError(
                f"{NAME}: the saved state has format {version!r}, and this release reads {FORMAT}"
            )
        if missing := {"lr", "betas", "eps", "weight_decay"} - group.keys():
            raise ValueError(
                f"{NAME}: the saved groups lack {', '.join(sorted(missing))}, unlike Adam's"
            )
        # Older versions of PyTorch lack the first two, and `capturable` leaves no trace in a state.
        older = {key: own[key] for key in ("decoupled_weight_decay", "maximize")}
        loaded.append({**older, **group, "capturable": False, FORMAT_KEY: FORMAT})
        options_of(loaded[-1])
    keys = [key for group in loaded for key in group["params"]]
    others = {key: copy.deepcopy(saved["state"][key]) for key in saved["state"].keys() - set(keys)}
    if stray := [key for key in others if isinstance(key, int)]:
        raise ValueError(f"{NAME}: the saved state has an entry {stray[0]} that is in no group")
    given = {
        parameter: _checked_state(name, parameter, saved["state"][key])
        for key, (name, parameter, _) in zip(keys, named(groups), strict=True)
        if saved["state"].get(key, {}) != {}
    }
    states = on_host([(local(parameter), state) for parameter, state in given.items()])
    return loaded, others | dict(zip(given, states, strict=True))
