"""one_bit_hook under DistributedDataParallel. The functions named check_* run on every rank."""

import contextlib
import copy
import math
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import Reference, assert_equal, assert_same_on_all_ranks, gathered, through_file
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from onepass.torch import OneBitState, one_bit_hook

pytestmark = pytest.mark.kinds("torch")


class Model(nn.Module):
    """Its layers run in another order than they were made in, so DDP rebuilds its buckets."""

    def __init__(self, unused=False, reentrant=False):
        super().__init__()
        self.unused = nn.Linear(40, 40) if unused else None
        self.layers = nn.ModuleList(nn.Linear(21, 21) for _ in range(4))
        self.reentrant = reentrant

    def forward(self, x):
        for i in 2, 0, 3, 1:
            layer = self.layers[i]
            x = checkpoint(layer, x, use_reentrant=True) if self.reentrant and i != 2 else layer(x)
            x = x.tanh()
        return x.square().mean()


def wrap(model, state, **options):
    wrapped = DistributedDataParallel(model, bucket_cap_mb=0.001, **options)
    wrapped.register_comm_hook(state, one_bit_hook)
    return wrapped


def gradients(model):
    return [weight.grad for weight in model.parameters() if weight.grad is not None]


def check_errors_follow_their_parameters(warmup, options, model_options):
    state = OneBitState(warmup_steps=warmup)
    wrapped = wrap(Model(**model_options), state, **options)
    local = copy.deepcopy(wrapped.module)
    references = [Reference() for _ in local.parameters()]
    for step in range(4):
        for model in wrapped, local:
            model.zero_grad()
        # Steps after the second add up two batches.
        for is_last in [False, True] if step > 1 else [True]:
            x = torch.randn(5, 21)
            with contextlib.nullcontext() if is_last else wrapped.no_sync():
                wrapped(x).backward()
            local(x).backward()
        expected = [
            gathered(grad).mean(0) if step < warmup else reference.reduce(grad)
            for grad, reference in zip(gradients(local), references, strict=False)
        ]
        assert_close(gradients(wrapped), expected, rtol=1e-4, atol=1e-8)
    assert state.steps == 4


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("warmup", [0, 2])
def test_errors_follow_their_parameters(on_ranks, size, warmup):
    on_ranks(size, check_errors_follow_their_parameters, warmup, {}, {})


@pytest.mark.parametrize(
    ("options", "model_options"),
    [
        ({"gradient_as_bucket_view": True}, {}),
        ({"static_graph": True}, {}),
        ({}, {"reentrant": True}),
        ({"find_unused_parameters": True}, {"unused": True}),
        ({"find_unused_parameters": True, "skip_all_reduce_unused_params": True}, {"unused": True}),
    ],
)
def test_options_of_ddp(on_ranks, options, model_options):
    if "skip_all_reduce_unused_params" in options and torch.__version__ < "2.8":
        pytest.skip("this PyTorch lacks the option")
    on_ranks(2, check_errors_follow_their_parameters, 0, options, model_options)


def train(wrapped, batches, scaler=None):
    optimizer = torch.optim.SGD(wrapped.parameters(), 0.1)
    scaler = scaler or torch.amp.GradScaler(enabled=False)
    for x in batches:
        optimizer.zero_grad()
        scaler.scale(wrapped(x)).backward()
        scaler.step(optimizer)
        scaler.update()
    return nn.utils.parameters_to_vector(wrapped.parameters()).detach()


def check_resuming():
    batches, state = torch.randn(6, 5, 21), OneBitState(warmup_steps=1)
    wrapped = wrap(Model(), state)
    train(wrapped, batches[:3])
    saved = through_file([wrapped.state_dict(), state.state_dict()])
    expected = train(wrapped, batches[3:])
    assert_same_on_all_ranks(expected)
    fresh = OneBitState()
    for model, resumed in (wrap(Model(), fresh), fresh), (wrapped, state):
        model.load_state_dict(saved[0])
        resumed.load_state_dict(saved[1])
        assert_equal(train(model, batches[3:]), expected)
    assert copy.deepcopy(state).steps == 6


def check_grad_scaler():
    state = OneBitState(warmup_steps=0)
    wrapped = wrap(Model(), state)
    scaler = torch.amp.GradScaler(torch.get_default_device().type, init_scale=1024)
    before = train(wrapped, torch.randn(2, 5, 21), scaler)
    factor = math.inf if dist.get_rank() == 0 else 1
    with wrapped.module.layers[0].bias.register_hook(lambda grad: grad * factor):
        assert_equal(train(wrapped, torch.randn(1, 5, 21), scaler), before)
    assert scaler.get_scale() == 512
    # No error is left, not even in the buckets that were finite.
    x, fresh = torch.randn(1, 5, 21), wrap(copy.deepcopy(wrapped.module), OneBitState(None, 0))
    after = train(wrapped, x, scaler)
    assert_close(after, train(fresh, x))
    assert not torch.equal(after, before)


def check_overlap():
    wrapped = wrap(Model(), OneBitState(warmup_steps=0))
    train(wrapped, torch.randn(2, 5, 21))
    seen = []
    with mock.patch.object(
        dist, "all_gather_into_tensor", wraps=dist.all_gather_into_tensor
    ) as spy:
        wrapped.module.layers[2].weight.register_hook(lambda _: seen.append(spy.call_count))
        train(wrapped, torch.randn(1, 5, 21))
    assert 0 < seen[0] < spy.call_count


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("check", [check_resuming, check_grad_scaler, check_overlap])
def test_training(on_ranks, check, size):
    on_ranks(size, check)


def check_uneven_inputs():
    state = OneBitState(warmup_steps=1)
    wrapped = wrap(Model(), state)
    with Join([wrapped]):
        train(wrapped, torch.randn(2 + 2 * dist.get_rank(), 5, 21))
    assert state.steps == 4


def check_misuse():
    wrapped = wrap(Model(), OneBitState(warmup_steps=dist.get_rank()))
    with pytest.raises(ValueError, match=r"the ranks differ in warmup_steps: \[0, 1\]"):
        train(wrapped, torch.randn(1, 5, 21))
    state = OneBitState()
    train(wrap(Model(), state), torch.randn(1, 5, 21))
    with pytest.raises(ValueError, match="each model, needs a OneBitState of its own"):
        train(wrap(Model(), state), torch.randn(1, 5, 21))
    sparse = wrap(nn.Embedding(5, 3, sparse=True), OneBitState())
    with pytest.raises(TypeError, match="a gradient must be dense"):
        sparse(torch.tensor([1])).sum().backward()


def check_checkpointing_on_one_rank():
    wrapped = wrap(Model(reentrant=dist.get_rank() == 0), OneBitState(warmup_steps=0))
    train(wrapped, torch.randn(4, 5, 21))
    for weight in wrapped.parameters():
        assert_same_on_all_ranks(weight)


def check_a_static_graph_of_two_dtypes():
    model = nn.Sequential(nn.Linear(8, 8).bfloat16(), nn.LayerNorm(8))
    model[1].register_forward_pre_hook(lambda _, given: given[0].float())
    wrapped = wrap(model, state := OneBitState(warmup_steps=0), static_graph=True)
    for _ in range(3):
        wrapped(torch.randn(2, 8).bfloat16())[:, 0].sum().backward()
    assert state.steps == 3
    for grad in gradients(model):
        assert_same_on_all_ranks(grad)


def check_a_spike_is_sent_once():
    wrapped = wrap(nn.Linear(30, 30, bias=False), state := OneBitState(warmup_steps=0))
    norms = []
    for step in range(9):
        if step == 5:
            state.load_state_dict(through_file(state.state_dict()))
        x = torch.randn(16, 30)
        x[0, 0] += 3000 * (step in (5, 6) and dist.get_rank() == 0)
        wrapped.zero_grad()
        (wrapped(x) - x).square().mean().backward()
        norms.append(wrapped.module.weight.grad.norm().item())
    assert min(norms[5:7]) > 1000 * max(norms[:5])
    assert max(norms[7:]) < 2 * max(norms[:5])


@pytest.mark.parametrize(
    "check",
    [
        check_uneven_inputs,
        check_checkpointing_on_one_rank,
        check_a_static_graph_of_two_dtypes,
        check_a_spike_is_sent_once,
        check_misuse,
    ],
)
def test_on_two_ranks(on_ranks, check):
    on_ranks(2, check)


def test_the_example_trains_with_both_methods(kind):
    ranks = 2 if kind.device == "cpu" else 1
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", f"--nproc-per-node={ranks}"]
    options = ["--steps=60", "--warmup=9", "--width=32", "--layers=1", f"--device={kind.device}"]
    output = subprocess.check_output(
        [*torchrun, "one_bit.py", "hook", "adam", *options],
        cwd=Path(__file__).parents[2] / "examples",
        text=True,
    )
    losses = dict(re.findall(r"(\w+): held-out loss ([\d.]+)", output))
    assert losses.keys() == {"hook", "adam"}
    assert all(float(loss) < 0.75 * math.log(256) for loss in losses.values())
