"""The 1-bit all-reduce: of one tensor, and as a hook of DistributedDataParallel."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket

from .._elementwise import divide
from .._frameworks import FLOATS, dtype_name
from ._distributed import is_sharded
from ._exchange import (
    Carries,
    Exchange,
    Origin,
    Ranks,
    checked_steps,
    drop_unless_finite,
    largest_scale,
)
from ._one_bit_round import Round, Transfer
from ._one_bit_saved import Saved, header

# Compressed gradients cost the most loss early in training, while they change fast.
_HOOK_WARMUP_STEPS = 400


def _moved(carries: Carries, device: torch.device) -> Carries:
    return {key: array.to(device) for key, array in carries.items()}


class OneBitState:
    """What compressed_all_reduce carries for one tensor, or one_bit_hook for one model.

    The first `warmup_steps` reductions are exact: by default 400 with the hook, and none with
    compressed_all_reduce. `steps` counts all so far. Each rank saves and loads its own state.
    """

    _origin: Origin | None = None

    def __init__(self, group: Any = None, warmup_steps: int | None = None) -> None:
        self._ranks = Ranks("OneBitState", group)
        self.warmup_steps = self._checked(warmup_steps)
        self.steps = 0
        self._carries: list[Carries] = []  # In the order in which the tensors were first met.
        self._forget_use()

    def _checked(self, steps: Any) -> int | None:
        return None if steps is None else checked_steps(self._ranks.owner, steps, 0)

    def _forget_use(self, level: Tensor | None = None) -> None:
        self._places: dict[Any, int] = {}
        self._exchanges: dict[int, tuple[list[int], Exchange]] = {}
        self._round = Round(level)
        self._is_agreed = False

    def __getstate__(self) -> dict[str, Any]:
        own = {key: vars(self)[key] for key in ("_ranks", "warmup_steps", "steps", "_carries")}
        return {**own, "_origin": self._origin, "level": self._round.level}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_use(vars(self).pop("level"))

    def state_dict(self) -> dict[str, Any]:
        """As with a module, the tensors are the state's own and not copies."""
        return {
            **header(self._ranks, self._origin, self.steps, self.warmup_steps),
            "sizes": self._sizes(),
            "carries": [dict(own) for own in self._carries],
            "level": self._round.level,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """From another rank or world size, it resets the carried errors and warns."""
        ranks = self._ranks
        saved = Saved(ranks, state_dict, ("sizes", "carries", "level"))
        warmup_steps, sizes = self._checked(saved.warmup_steps), state_dict["sizes"]
        if len(sizes) != len(state_dict["carries"]):
            raise saved.misfit("does not have one error for each tensor")
        if self._places and sizes and sizes != self._sizes():
            raise saved.misfit("is for tensors of other sizes than those this state is used with")
        carries = [
            saved.copies(f"tensor {i}", own, ranks.carried_shapes(size))
            if saved.keeps_errors
            else ranks.new_carries(size, torch.device("cpu"))
            for i, (size, own) in enumerate(zip(sizes, state_dict["carries"], strict=True))
        ]
        level = state_dict["level"]
        level = (
            None if level is None else saved.copies("the hook", state_dict, {"level": ()})["level"]
        )
        saved.warn_of_reset()
        if self._places:  # It stays with its tensors, whose buckets may have a new order by now.
            device = self._carries[0]["sent"].device
            carries = [_moved(own, device) for own in carries]
            carries = carries or [ranks.new_carries(size, device) for size in self._sizes()]
        self._carries, self._origin = carries, ranks.here
        self.steps, self.warmup_steps, self._round = saved.steps, warmup_steps, Round(level)
        self._is_agreed = False

    def _sizes(self) -> list[int]:
        return [len(own["sent"]) for own in self._carries]

    def _locate(
        self,
        function: str,
        keys: Sequence[Any],
        tensors: Sequence[Tensor],
        warmup: int,
        grows: bool,
    ) -> list[int]:
        """Where the tensors' errors are. Tensors that are new are first compared across ranks."""
        is_new = any(key not in self._places for key in keys)
        new = iter(range(len(self._places), sys.maxsize))
        places = [self._places[key] if key in self._places else next(new) for key in keys]
        if max(places) >= len(self._carries) and not grows:
            raise ValueError(
                f"{function}: the state was first used with other tensors. Each tensor, or each "
                "model, needs a OneBitState of its own"
            )
        if is_new or not self._is_agreed:
            has_own = self._is_agreed or self._ranks.made(self._carries, self._origin)
            self._ranks.agree(tensors, self.steps, warmup, has_own)
            self._is_agreed, self._origin = True, self._ranks.here
        for place, tensor in zip(places, tensors, strict=True):
            if place < len(self._carries) and len(self._carries[place]["sent"]) != tensor.numel():
                raise ValueError(
                    f"{function}: a tensor has {tensor.numel()} elements, but the state carries "
                    f"an error of {len(self._carries[place]['sent'])} for it"
                )
        if is_new:
            for place, tensor in zip(places, tensors, strict=True):
                if place == len(self._carries):
                    self._carries.append(self._ranks.new_carries(tensor.numel(), tensor.device))
                self._carries[place] = _moved(self._carries[place], tensor.device)
            self._places.update(zip(keys, places, strict=True))
        return places

    def _start(self, slot: int, places: list[int], tensors: Sequence[Tensor]) -> Transfer:
        if slot not in self._exchanges or self._exchanges[slot][0] != places:
            sizes = [tensor.numel() for tensor in tensors]
            self._exchanges[slot] = places, Exchange(self._ranks, sizes, tensors[0].device)
        return Transfer(self._exchanges[slot][1], [self._carries[i] for i in places], tensors)

    def _warmup(self, default: int) -> int:
        return default if self.warmup_steps is None else self.warmup_steps


def _check(function: str, name: str, tensor: Any, state: Any) -> None:
    if not isinstance(state, OneBitState):
        raise TypeError(f"{function}: state must be a OneBitState, got {type(state).__name__}")
    if not isinstance(tensor, Tensor) or is_sharded(tensor):
        raise TypeError(f"{function}: {name} must be a plain tensor, got {type(tensor).__name__}")
    if tensor.layout != torch.strided or dtype_name(tensor.dtype) not in FLOATS:
        got = tensor.dtype if tensor.layout == torch.strided else tensor.layout
        raise TypeError(f"{function}: {name} must be dense {', '.join(FLOATS)}, got {got}")


def _start_exact(tensor: Tensor, out: Tensor, ranks: Ranks) -> Any:
    """Divides first, so that the sum of 16-bit values does not overflow."""
    divide(tensor, ranks.size, out=out)
    return dist.all_reduce(out, group=ranks.group, async_op=True)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def compressed_all_reduce(tensor: Tensor, state: OneBitState) -> Tensor:
    """Replaces the tensor with the same approximate mean on all ranks, and returns it.

    What a call loses is added to the next, so each tensor needs a state of its own.
    """
    function = "compressed_all_reduce"
    _check(function, "tensor", tensor, state)
    x = tensor.detach()
    if x.numel() > 0 and any(
        n > 1 and step == 0 for n, step in zip(x.shape, x.stride(), strict=True)
    ):
        raise ValueError(f"{function}: tensor has elements that share memory: strides {x.stride()}")
    warmup = state._warmup(0)
    places = state._locate(function, [None], [x], warmup, grows=not state._carries)
    if x.device != (device := state._carries[0]["sent"].device):
        raise ValueError(f"{function}: tensor is on {x.device}, but the state is on {device}")
    if state.steps < warmup:
        mean = x if x.is_contiguous() else x.new_empty(x.shape)
        _start_exact(x, mean, state._ranks).wait()
        x.copy_(mean)
    else:
        transfer = state._start(0, places, [x])
        transfer.exchange.scatter()
        transfer.average()
        transfer.finish()
        drop_unless_finite(largest_scale([transfer.exchange]), transfer.carries)
    state.steps += 1
    return tensor


def one_bit_hook(state: OneBitState, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """For DistributedDataParallel.register_comm_hook(OneBitState(), one_bit_hook)."""
    function = "one_bit_hook"
    buffer = bucket.buffer()
    _check(function, "a gradient", buffer, state)
    # A pass is told by its start, because DDP may skip the last bucket as unused. In the first
    # pass of a static graph, all buckets have the index 0.
    parameters, current = bucket.parameters(), state._round
    if bucket.index() < current.last_index or current.parameters.intersection(parameters):
        current = Round(current.level)
        current.is_first = not state._carries
    gradients, warmup = bucket.gradients(), state._warmup(_HOOK_WARMUP_STEPS)
    places = state._locate(function, parameters, gradients, warmup, current.is_first)
    if current is not state._round:
        state._round = current
        state.steps += 1
    current.last_index = sys.maxsize if bucket.is_last() else bucket.index()
    current.parameters.update(parameters)
    if state.steps <= warmup:
        summed = _start_exact(buffer, buffer, state._ranks).get_future()
        mean: torch.futures.Future[Tensor] = summed.then(lambda done: done.value()[0])
        return mean
    # For the same reason, the end of the pass finishes what is due, before DDP waits for it.
    # Outside a node of the graph, as in that first pass, DDP waits at once.
    is_final = bucket.is_last() or torch._C._current_autograd_node() is None
    if current.is_idle and not is_final:
        torch.autograd.Variable._execution_engine.queue_callback(current.finish)
    future = current.add(state._start(bucket.index(), places, gradients), buffer)
    if is_final:
        current.finish()
    return future
