"""OneBitAdam. The functions named check_* run on every rank."""

import copy
import math

import pytest
import torch
import torch.distributed as dist
from ranks import (
    Reference,
    assert_equal,
    assert_same_on_all_ranks,
    gathered,
    through_file,
    without_waiting,
)
from torch import nn
from torch.testing import assert_close

from onepass.torch import OneBitAdam

pytestmark = pytest.mark.kinds("torch")


def make_weights(dtype=torch.float32):
    """They differ between the ranks until the first step."""
    arrays = torch.randn(()), torch.randn(0), torch.randn(7), torch.randn(67, 70).T
    return [nn.Parameter(array.to(dtype)) for array in arrays]


def step(optimizer, weights, gradients):
    for weight, grad in zip(weights, gradients, strict=True):
        weight.grad = None if grad is None else grad.to(weight.dtype)
    optimizer.step()


def draw(weights):
    return [torch.randn(weight.shape) for weight in weights]


def check_the_method():
    options = {"lr": 0.01, "betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.1}
    weights = make_weights()
    twins = [nn.Parameter(gathered(weight)[0]) for weight in weights]
    ours, exact = (
        OneBitAdam(weights, warmup_steps=3, **options),
        torch.optim.AdamW(twins, **options),
    )
    for _ in range(3):
        gradients = draw(weights)
        step(ours, weights, gradients)
        step(exact, twins, [gathered(grad).mean(0) for grad in gradients])
        assert_close(weights, twins)

    references = [Reference() for _ in weights]
    frozen = [ours.state[weight]["exp_avg_sq"].clone() for weight in weights]
    for count in 4, 5, 6:
        gradients = draw(weights)
        with without_waiting():
            step(ours, weights, gradients)
        for twin, grad, reference in zip(twins, gradients, references, strict=True):
            state = exact.state[twin]
            size = (state["exp_avg_sq"] / (1 - 0.95**3)).sqrt() + 1e-3
            mean = reference.reduce((state["exp_avg"].lerp(grad, 0.2) / size).clamp(-3, 3))
            state["exp_avg"] = mean * size
            twin.data = twin.data * (1 - 0.01 * 0.1) - 0.01 / (1 - 0.8**count) * mean
        assert_close(weights, twins)
    assert_equal([ours.state[weight]["exp_avg_sq"] for weight in weights], frozen)
    for weight in weights:
        assert_same_on_all_ranks(weight)


def check_a_row_that_wakes_late():
    """Only the last rank ever uses row 5, and none uses row 6."""
    table, target = nn.Embedding(7, 30), torch.ones(30)
    optimizer = OneBitAdam(table.parameters(), lr=0.02, warmup_steps=5)

    def train(rows):
        optimizer.zero_grad()
        (table(torch.tensor(rows)) - target).square().sum().backward()
        optimizer.step()
        return table.weight.detach().clone()

    start = train([0, 1, 2, 3, 4])
    for _ in range(20):
        assert_equal((before := train([0, 1, 2, 3, 4]))[5:], start[5:])
    for _ in range(300):
        after = train([0, 5] if dist.get_rank() == dist.get_world_size() - 1 else [0])
        assert (after - before).abs().max() < 3 * 0.02
        before = after
    assert (after[5] - target).norm() < 0.1 * (start[5] - target).norm()
    assert_equal(after[6], start[6])
    assert_same_on_all_ranks(after)


def check_resuming(dtype=torch.float32, warmup=2):
    weights = make_weights(dtype)
    optimizer = OneBitAdam(weights, lr=0.01, warmup_steps=warmup)
    batches = [draw(weights) for _ in range(6)]
    batches[0][2] = batches[1][2] = None  # It wakes in the step before the save.
    for gradients in batches[:3]:
        step(optimizer, weights, gradients)
    saved = through_file([weights, optimizer.state_dict()])
    for gradients in batches[3:]:
        step(optimizer, weights, gradients)
    expected = copy.deepcopy(weights)
    others = make_weights(dtype)
    for own, resumed in (others, OneBitAdam(others)), (weights, optimizer):
        for weight, value in zip(own, saved[0], strict=True):
            weight.data.copy_(value)
        resumed.load_state_dict(saved[1])
        for gradients in batches[3:]:
            step(resumed, own, gradients)
        assert_equal(own, expected)


def check_overflows_are_skipped():
    weights = make_weights()
    twins = copy.deepcopy(weights)
    optimizer, plain = (OneBitAdam(each, warmup_steps=2) for each in (weights, twins))
    scaler = torch.amp.GradScaler(torch.get_default_device().type, init_scale=1024)
    # The overflow at 3 comes when there are no errors to drop, and clipping hides it.
    for count in range(7):
        gradients, overflows = draw(weights), count in (1, 3, 4)
        if overflows and dist.get_rank() == 0:
            gradients[2][1] = math.inf
        optimizer.zero_grad()
        scaler.scale(sum((w * g).sum() for w, g in zip(weights, gradients, strict=True))).backward()
        if count == 3:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_value_(weights, 100)
        scaler.step(optimizer)
        scaler.update()
        before = copy.deepcopy(twins)
        step(plain, twins, gradients)
        assert_close(weights, twins)
        assert torch.equal(twins[3], before[3]) == overflows
        assert twins[2].isfinite().all()


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("check", [check_the_method, check_resuming, check_overflows_are_skipped])
def test_on_any_world_size(on_ranks, check, size):
    on_ranks(size, check)


@pytest.mark.parametrize("size", [1, 3])
def test_a_row_that_wakes_late(on_ranks, size):
    on_ranks(size, check_a_row_that_wakes_late)


@pytest.mark.parametrize(("dtype", "warmup"), [(torch.bfloat16, 2), (torch.float16, 4)])
def test_resuming_with_16_bits(on_ranks, dtype, warmup):
    on_ranks(3, check_resuming, dtype, warmup)


def check_small_steps_add_up_in_16_bits():
    weights = [nn.Parameter(torch.ones(9, dtype=torch.bfloat16))]
    optimizer = OneBitAdam(weights, lr=1e-3, warmup_steps=50)
    for _ in range(100):
        step(optimizer, weights, [torch.ones(9)])
    assert_close(weights[0].float(), torch.full((9,), 0.9), rtol=0, atol=3e-3)


def check_a_variance_that_is_far_too_low():
    weights = [nn.Parameter(torch.zeros(100))]
    optimizer = OneBitAdam(weights, lr=0.01, warmup_steps=30)
    for count in range(31):
        before = weights[0].detach().clone()
        step(optimizer, weights, [torch.randn(100) * (1e-6 if count < 30 else 1)])
    assert (weights[0] - before).abs().max() < 4 * 0.01


def check_a_step_that_raised_can_be_repeated():
    weights = [nn.Parameter(torch.ones(9))]
    optimizer = OneBitAdam(weights)
    scaler = torch.amp.GradScaler(torch.get_default_device().type, init_scale=1024)
    scaler.scale(weights[0].sum()).backward()
    optimizer.param_groups[0]["eps"] = -1
    with pytest.raises(ValueError, match="eps must be from 0"):
        scaler.step(optimizer)
    assert not {"grad_scale", "found_inf"} & vars(optimizer).keys()
    optimizer.param_groups[0]["eps"] = 1e-8
    scaler.step(optimizer)
    assert_close(optimizer.state[weights[0]]["exp_avg"], torch.full((9,), 0.1))


def check_another_world_size():
    weights = make_weights()
    alone = OneBitAdam(weights, warmup_steps=1, group=dist.new_subgroups(1)[0])
    for _ in range(2):
        step(alone, weights, draw(weights))
    resumed = OneBitAdam(weights)
    with pytest.warns(UserWarning, match="errors are reset.*world size 1.*world size 2"):
        resumed.load_state_dict(through_file(alone.state_dict()))
    state = alone.state[weights[3]]
    assert_equal(resumed.state[weights[3]], {key: state[key] for key in ("exp_avg", "exp_avg_sq")})
    resumed.load_state_dict(through_file(resumed.state_dict()))
    step(resumed, weights, draw(weights))
    assert (resumed.steps, resumed.warmup_steps) == (3, 1)


def check_misuse():
    with pytest.raises(ValueError, match=r"differ in the number of elements: \[3, 4\]"):
        OneBitAdam([nn.Parameter(torch.ones(3 + dist.get_rank()))]).step()
    for options, message in [
        ({"lr": -1}, "lr must be from 0"),
        ({"betas": (0.9, 1)}, r"betas\[1\] must be from 0 to below 1"),
        ({"warmup_steps": 0}, "warmup_steps must be at least 1"),
    ]:
        with pytest.raises(ValueError, match=f"^OneBitAdam: {message}"):
            OneBitAdam(make_weights(), **options)
    with pytest.raises(TypeError, match=r"parameter 0 must be .*, got torch.float64"):
        OneBitAdam(make_weights(torch.float64)).step()

    weights = make_weights()
    optimizer = OneBitAdam(weights)
    step(optimizer, weights, draw(weights))
    before = copy.deepcopy((weights, optimizer.state_dict()["state"]))
    with pytest.raises(ValueError, match="does not come from OneBitAdam"):
        optimizer.load_state_dict(torch.optim.Adam(weights).state_dict())
    with pytest.raises(
        ValueError, match=r"has exp_avg of shape \(\) for parameter 0, not \(70, 67"
    ):
        OneBitAdam(weights[::-1]).load_state_dict(optimizer.state_dict())
    with pytest.raises(TypeError, match="parameter 2 or its gradient is sparse"):
        step(optimizer, weights, [None, None, torch.ones(7).to_sparse(), None])
    optimizer.zero_grad()
    weights[0].requires_grad_(False)
    with pytest.raises(ValueError, match="have changed since the first step"):
        optimizer.step()
    assert_equal((weights, optimizer.state_dict()["state"]), before)


def check_frozen_and_added_weights():
    weights = make_weights()
    frozen, added = nn.Parameter(torch.randn(5), requires_grad=False), make_weights()
    optimizer = OneBitAdam([*weights, frozen], warmup_steps=2)
    for _ in range(3):
        step(optimizer, weights, draw(weights))
    optimizer.add_param_group({"params": added})
    step(optimizer, weights + added, draw(weights + added))
    before = added[2].detach().clone()
    for _ in range(3):
        step(optimizer, weights + added, draw(weights + added))
    assert (added[2] != before).any()
    optimizer.param_groups[0]["lr"] = -1e-20  # Where a linear schedule can end.
    optimizer.load_state_dict(through_file(optimizer.state_dict()))
    step(optimizer, weights, draw(weights))
    for weight in (*weights, frozen, *added):
        assert_same_on_all_ranks(weight)

    saved = optimizer.state_dict()
    saved["one_bit"]["steps"] += dist.get_rank()
    optimizer.load_state_dict(saved)
    with pytest.raises(ValueError, match="the ranks differ in the steps taken"):
        optimizer.step()
    pair = [nn.Parameter(torch.ones(3), requires_grad=i == dist.get_rank()) for i in range(2)]
    with pytest.raises(ValueError, match="the ranks differ in a checksum of which are frozen"):
        OneBitAdam(pair).step()


@pytest.mark.parametrize(
    "check",
    [
        check_frozen_and_added_weights,
        check_small_steps_add_up_in_16_bits,
        check_a_variance_that_is_far_too_low,
        check_a_step_that_raised_can_be_repeated,
        check_another_world_size,
        check_misuse,
    ],
)
def test_on_two_ranks(on_ranks, check):
    on_ranks(2, check)
