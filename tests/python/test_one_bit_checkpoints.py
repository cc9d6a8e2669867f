"""Pickles and released checkpoints. The functions named check_* run on every rank."""

import contextlib
import copy
import gzip
import io
import pickle
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import assert_equal
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from onepass.torch import OffloadAdamW, OneBitAdam, OneBitState, compressed_all_reduce, one_bit_hook

pytestmark = pytest.mark.kinds("torch")


def gradient(step, count):
    return (torch.arange(count) * (step + 2.0) + dist.get_rank()).sin()


def reduce(state, step, count):
    return compressed_all_reduce(gradient(step, count), state)


def hook(state, step, count):
    """Leaves the state in use with a model that is gone, so that only a copy can go on."""
    wrapped = DistributedDataParallel(nn.Linear(count, 1, bias=False))
    wrapped.register_comm_hook(state, one_bit_hook)
    wrapped(gradient(step, count)).sum().backward()
    return wrapped.module.weight.grad


def descend(optimizer, step, count):
    (weight,) = optimizer.param_groups[0]["params"]
    weight.grad = gradient(step, count).to(weight.dtype)
    optimizer.step()
    return weight.detach().clone()


def new(use, count, optimizer=OneBitAdam):
    if use is not descend:
        return OneBitState(warmup_steps=0)
    weights = [nn.Parameter(torch.ones(count, dtype=torch.bfloat16))]
    return optimizer(weights, lr=0.1, **({"warmup_steps": 1} if optimizer is OneBitAdam else {}))


def after_two_steps(use, count, optimizer=OneBitAdam):
    carrier = new(use, count, optimizer)
    for step in range(2):
        carrier = copy.deepcopy(carrier)
        use(carrier, step, count)
    return carrier


def contents(carrier):
    saved = carrier.state_dict()
    steps = saved["one_bit"]["steps"] if "one_bit" in saved else None
    return copy.deepcopy([steps, *(saved.get(key) for key in ("state", "carries", "level"))])


def assert_refused(use, carrier, count, ranks):
    before = contents(carrier)
    with pytest.raises(ValueError, match=f"on ranks {ranks}, it carries the errors of another"):
        use(carrier, 2, count)
    assert_equal(contents(carrier), before)


def check_pickles_stay_with_their_ranks(use, path):
    count = 32  # Both chunks have one size.
    own = after_two_steps(use, count)
    pickles = [None, None]
    dist.all_gather_object(pickles, pickle.dumps(own))
    if dist.get_rank() == 0:
        path.write_bytes(pickles[0])
    expected = use(copy.deepcopy(own) if use is hook else own, 2, count)
    assert_equal(use(pickle.loads(pickles[dist.get_rank()]), 2, count), expected)

    first = pickle.loads(pickles[0])
    assert_refused(use, first, count, r"\[1\] of 2")
    with pytest.warns(match="errors are reset") if dist.get_rank() else contextlib.nullcontext():
        first.load_state_dict(first.state_dict())
    use(first, 2, count)
    assert first.steps == 3


def check_a_pickle_of_another_world(use, path):
    assert_refused(use, pickle.loads(path.read_bytes()), 32, r"\[0\] of 1")


@pytest.mark.parametrize("use", [reduce, hook, descend])
def test_a_pickle_is_refused_on_another_rank_or_world_size(on_ranks, use, tmp_path):
    on_ranks(2, check_pickles_stay_with_their_ranks, use, tmp_path / "first")
    on_ranks(1, check_a_pickle_of_another_world, use, tmp_path / "first")


# For each of two ranks and each of these, release 0.1.0 saved after_two_steps(use, 11, optimizer)
# in this file: the object itself and its state_dict(), and the result of a third step.
# Users hold such checkpoints, so the file stays as it is.
RELEASED = Path(__file__).with_name("checkpoints_0_1_0.pt.gz")
SAVED = {
    "reduce": (reduce, None),
    "hook": (hook, None),
    "OneBitAdam": (descend, OneBitAdam),
    "OffloadAdamW": (descend, OffloadAdamW),
}


def released(name, rank):
    file = io.BytesIO(gzip.decompress(RELEASED.read_bytes()))
    return torch.load(file, torch.get_default_device(), weights_only=False)[rank][name]


def check_released_checkpoints(name):
    use, optimizer = SAVED[name]
    whole, state_dict, expected = released(name, dist.get_rank())
    resumed = new(use, 11, optimizer)
    resumed.load_state_dict(state_dict)
    if use is descend:
        resumed.param_groups[0]["params"][0].data.copy_(whole.param_groups[0]["params"][0])
    assert_close(contents(resumed), contents(whole), rtol=0, atol=0, check_device=False)
    for carrier in whole, resumed:
        assert_close(use(carrier, 2, 11), expected)
    if optimizer is not OffloadAdamW:
        assert_refused(use, released(name, 0)[0], 11, r"\[1\] of 2")


@pytest.mark.parametrize("name", SAVED)
def test_released_checkpoints_go_on_as_they_did(on_ranks, name):
    on_ranks(2, check_released_checkpoints, name)
