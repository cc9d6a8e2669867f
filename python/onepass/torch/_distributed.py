"""Parameters that may be DTensors, as FSDP2 leaves them. Call these without gradients enabled."""

import sys
from collections.abc import Iterable
from typing import Any

import torch


def is_sharded(tensor: torch.Tensor) -> bool:
    if type(tensor) in (torch.Tensor, torch.nn.Parameter):
        return False
    # Importing the module takes long, and without it there are no DTensors.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: Any, like: Any = None) -> torch.Tensor:
    """This rank's part of the tensor, sharded as `like` is."""
    if is_sharded(tensor):
        if like is not None and tensor.placements != like.placements:
            tensor = tensor.redistribute(placements=like.placements)
        tensor = tensor.to_local()
    part: torch.Tensor = tensor
    return part


def sharded_like(part: torch.Tensor, parameter: torch.Tensor) -> torch.Tensor:
    """A DTensor around `part`, which stays on the host as with from_local it would not."""
    whole = torch.empty_like(parameter, dtype=part.dtype, device="cpu")
    local(whole).set_(part)  # type: ignore[call-overload]
    return whole


def on_any_rank(flag: bool, parameters: Iterable[Any]) -> bool:
    """Whether the flag is set on a rank that holds a part of one of the parameters."""
    for mesh in dict.fromkeys(p.device_mesh for p in parameters if is_sharded(p)):
        count = torch.tensor(int(flag), device=mesh.device_type)
        for group in mesh.get_all_groups():
            torch.distributed.all_reduce(count, group=group)
        flag = bool(count)
    return flag
