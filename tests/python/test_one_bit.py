"""compressed_all_reduce. The functions named check_* run on every rank."""

import math
import os
from concurrent.futures.process import BrokenProcessPool
from unittest import mock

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
from torch.testing import assert_close

from onepass.torch import OneBitState, compressed_all_reduce

pytestmark = pytest.mark.kinds("torch")


def check_the_method(group=None):
    for shape in (), (5,), (3, 7), (2, 3, 1501):
        for dtype in torch.float32, torch.bfloat16, torch.float16, torch.float64:
            state, reference = OneBitState(group), Reference()
            for _ in range(3):
                x = torch.randn(shape).to(dtype)
                expected = reference.reduce(x, group)
                assert compressed_all_reduce(x, state) is x
                assert_close(x, expected, rtol=max(torch.finfo(dtype).eps, 1e-5), atol=1e-6)
                assert_same_on_all_ranks(x, group)


def check_padding():
    assert_equal(
        compressed_all_reduce(torch.full((3, 7), 2.0), OneBitState()), torch.full((3, 7), 2.0)
    )
    assert compressed_all_reduce(torch.empty(0, 3), OneBitState()).shape == (0, 3)
    assert_equal(compressed_all_reduce(torch.ones(8), OneBitState()), torch.ones(8))


def check_layouts():
    states = [OneBitState(warmup_steps=1) for _ in range(3)]
    for _ in range(3):
        x = torch.randn(37, 130)
        frame = torch.zeros(38, 131)
        frame[1:, 1:] = x
        transposed = x.T.contiguous().T.requires_grad_()
        for view, state in zip((x, frame[1:, 1:], transposed), states, strict=True):
            compressed_all_reduce(view, state)
            assert_equal(view.detach(), x)
        assert not frame[0].any()
        assert not frame[:, 0].any()


def check_nothing_is_lost():
    x = torch.rand(1000) - 0.5
    state, total = OneBitState(), torch.zeros(1000)
    for _ in range(100):
        total += compressed_all_reduce(x.clone(), state)
    assert (total / 100 - gathered(x).mean(0)).abs().max() < 0.05


def check_warmup_and_traffic():
    state, x = OneBitState(warmup_steps=2), torch.randn(96_000)
    for _ in range(2):
        assert_close(compressed_all_reduce(x.clone(), state), gathered(x).mean(0))
    names = "all_reduce", "all_to_all_single", "all_gather_into_tensor"
    spies = {name: mock.Mock(wraps=getattr(dist, name)) for name in names}
    with mock.patch.multiple(dist, **spies), without_waiting():
        compressed_all_reduce(x, state)
    size = 96_000 // 8 + 4 * dist.get_world_size()
    sizes = [[call.args[0].nbytes for call in spy.call_args_list] for spy in spies.values()]
    assert sizes == [[], [size], [size]]


def check_steps_that_are_not_finite():
    state = OneBitState()
    for bad in math.inf, math.nan:
        compressed_all_reduce(torch.randn(100), state)
        x = torch.randn(100)
        if dist.get_rank() == dist.get_world_size() - 1:
            x[3] = bad
        assert not compressed_all_reduce(x, state).isfinite().any()
        x = torch.randn(100)
        assert_equal(*(compressed_all_reduce(x.clone(), each) for each in (state, OneBitState())))


def check_resuming():
    inputs = torch.randn(6, 1001)
    state = OneBitState(warmup_steps=1)
    for x in inputs[:3]:
        compressed_all_reduce(x.clone(), state)
    saved = through_file(state.state_dict())
    expected = [compressed_all_reduce(x.clone(), state) for x in inputs[3:]]
    for resumed in OneBitState(), state, OneBitState():
        resumed.load_state_dict(saved)
        assert_equal([compressed_all_reduce(x.clone(), resumed) for x in inputs[3:]], expected)
        assert resumed.steps == 6
    state.load_state_dict(OneBitState().state_dict())
    assert_equal(*(compressed_all_reduce(x.clone(), each) for each in (state, OneBitState())))


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize(
    "check",
    [
        check_the_method,
        check_padding,
        check_nothing_is_lost,
        check_warmup_and_traffic,
        check_steps_that_are_not_finite,
        check_resuming,
    ],
)
def test_on_any_world_size(on_ranks, check, size):
    on_ranks(size, check)


def check_a_subgroup():
    group = dist.new_group([1, 2])
    if dist.get_rank() == 0:
        with pytest.raises(TypeError, match="group must be a ProcessGroup that this rank belongs"):
            OneBitState(group)
    else:
        check_the_method(group)
    dist.barrier()


def check_another_world_size():
    alone, _ = dist.new_subgroups(1)
    state = OneBitState(alone)
    compressed_all_reduce(torch.randn(100), state)
    resumed = OneBitState()
    with pytest.warns(UserWarning, match="errors are reset.*world size 1.*world size 3"):
        resumed.load_state_dict(state.state_dict())
    assert resumed.steps == 1
    x = torch.randn(100)
    assert_equal(*(compressed_all_reduce(x.clone(), each) for each in (resumed, OneBitState())))


def check_ranks_that_disagree():
    odd = dist.get_rank() == 2
    state = OneBitState()
    with pytest.raises(ValueError, match=r"differ in the number of elements: \[8, 8, 0\]"):
        compressed_all_reduce(torch.ones(0 if odd else 8), state)
    with pytest.raises(ValueError, match=r"differ in warmup_steps: \[0, 0, 1\]"):
        compressed_all_reduce(torch.ones(8), OneBitState(warmup_steps=int(odd)))
    compressed_all_reduce(torch.ones(9), state)
    if odd:
        with pytest.raises(ValueError, match="has 8 elements, but the state carries an error of 9"):
            compressed_all_reduce(torch.ones(8), state)
    assert_equal(compressed_all_reduce(torch.ones(9), state), torch.ones(9))


@pytest.mark.parametrize(
    "check", [check_layouts, check_a_subgroup, check_another_world_size, check_ranks_that_disagree]
)
def test_on_three_ranks(on_ranks, check):
    on_ranks(3, check)


def check_bad_arguments():
    state = OneBitState()
    for x, error, message in [
        ([1.0], TypeError, "must be a plain tensor, got list"),
        (torch.ones(4, dtype=torch.int32), TypeError, "must be dense .*, got torch.int32"),
        (torch.ones(4).to_sparse(), TypeError, "must be dense .*, got torch.sparse_coo"),
        (torch.ones(1).expand(4), ValueError, "has elements that share memory"),
    ]:
        with pytest.raises(error, match=f"^compressed_all_reduce: tensor {message}"):
            compressed_all_reduce(x, state)
    with pytest.raises(TypeError, match="state must be a OneBitState, got NoneType"):
        compressed_all_reduce(torch.ones(4), None)
    with pytest.raises(ValueError, match="warmup_steps must be at least 0, got -1"):
        OneBitState(warmup_steps=-1)
    with pytest.raises(TypeError, match="warmup_steps must be an integer, got float"):
        OneBitState(warmup_steps=0.1)

    other = OneBitState()
    compressed_all_reduce(torch.randn(4), state)
    compressed_all_reduce(torch.randn(5), other)
    saved = through_file(state.state_dict())
    for wrong, message in [
        ({}, r"does not come from OneBitState.state_dict\(\)"),
        ({**saved, "one_bit": {**saved["one_bit"], "format": 2}}, "has format 2"),
        ({**saved, "carries": [{}]}, "has no float32 sent for tensor 0"),
        (other.state_dict(), "is for tensors of other sizes"),
    ]:
        with pytest.raises(ValueError, match=f"^OneBitState: the saved state {message}"):
            state.load_state_dict(wrong)
    assert_equal(through_file(state.state_dict())["carries"], saved["carries"])


def test_bad_arguments(on_ranks):
    on_ranks(1, check_bad_arguments)


def lose_the_last_rank():
    state = OneBitState()
    compressed_all_reduce(torch.ones(100), state)
    dist.barrier()
    if dist.get_rank() == 2:
        os._exit(1)
    compressed_all_reduce(torch.ones(100), state)


def test_a_rank_that_dies_gives_the_others_an_error(kind, processes):
    *others, last = processes.start(kind.device, 3, lose_the_last_rank)
    assert isinstance(last.exception(), BrokenProcessPool)
    assert [type(future.exception()) for future in others] == [RuntimeError] * 2
