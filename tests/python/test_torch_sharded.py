"""A vocabulary sharded over gloo ranks. Each rank runs this file, and checks its own results."""

import itertools
import math
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from ranks import run_file, run_rank
from torch.testing import assert_close

import onepass as op
from onepass.torch import _tiles, cross_entropy, linear_token_logprobs

CLASSES = 23


@pytest.mark.kinds("torch")
@pytest.mark.parametrize("ranks", [2, 3])
def test_uneven_shards(kind, tmp_path, ranks):
    run_file(__file__, tmp_path, kind.device, ranks)


def derivatives(results, inputs):
    """The results, and the first derivatives of a loss: without and with a graph."""
    loss = sum(result.sin().sum() for result in results)
    plain = torch.autograd.grad(loss, inputs, retain_graph=True)
    return results, plain, torch.autograd.grad(loss, inputs, create_graph=True)


def check_cross_entropy(ours, labels, group):
    whole = (torch.randn(5, CLASSES) * 3).requires_grad_()
    shard = whole.detach()[:, ours].requires_grad_()
    weights = None, torch.rand(CLASSES)
    for weight, smoothing, ignored in itertools.product(weights, (0.0, 0.2), (-100, 0)):
        target = labels.masked_fill(labels == -100, ignored)
        options = {"label_smoothing": smoothing, "ignore_index": ignored}
        found = derivatives([cross_entropy(shard, target, weight, group=group, **options)], shard)
        expected = derivatives([F.cross_entropy(whole, target, weight, **options)], whole)
        assert_close(found[0], expected[0])
        assert_close(found[1][0], expected[1][0][:, ours])
        second = torch.autograd.grad(found[2][0].square().sum(), shard)[0]
        assert_close(second, torch.autograd.grad(expected[2][0].square().sum(), whole)[0][:, ours])

    bad = torch.tensor([0, CLASSES, 1, 2, 3])
    if bad.is_cpu:
        with pytest.raises(ValueError, match=r"^cross_entropy: target\[1\] is 23"):
            cross_entropy(shard, bad, group=group)
    else:
        assert cross_entropy(shard, bad, reduction="none", group=group).isnan().sum() == 1

    with mock.patch.object(
        dist, "all_gather_into_tensor", wraps=dist.all_gather_into_tensor
    ) as spy:
        cross_entropy(shard, labels, group=group).backward()
    assert sum(call.args[1].numel() for call in spy.call_args_list) == 1 + 7 * len(labels)


def check_linear(ours, labels, group):
    whole = [torch.randn(5, 4), torch.randn(CLASSES, 4), torch.randn(CLASSES)]
    whole[2][-3:] = -math.inf
    cuts = slice(None), ours, ours
    shard = [x[cut].clone().requires_grad_() for x, cut in zip(whole, cuts, strict=True)]
    whole = [x.requires_grad_() for x in whole]

    def assert_same(found, expected):
        assert_close(found, [x[cut] for x, cut in zip(expected, cuts, strict=True)])

    options = {"temperature": 0.8, "return_entropy": True}
    results = linear_token_logprobs(*shard[:2], labels, shard[2], group=group, **options)
    found = derivatives(results, shard)
    expected = derivatives(op.token_logprobs(F.linear(*whole), labels, **options), whole)
    assert_close(found[0], expected[0])
    assert_same(found[1], expected[1])
    assert_same(
        torch.autograd.grad(found[2][0].square().sum(), shard),
        torch.autograd.grad(expected[2][0].square().sum(), whole),
    )


def check_compiled(ours, labels, group):
    def loss(x, weight):
        logprobs = linear_token_logprobs(x, weight, labels, group=group)
        return logprobs.sum() + cross_entropy(x @ weight.T, labels, group=group)

    inputs = torch.randn(5, 4).requires_grad_(), torch.randn(CLASSES, 4)[ours].requires_grad_()
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    found, expected = compiled(*inputs), loss(*inputs)
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found, inputs), torch.autograd.grad(expected, inputs))


def check_all(_, device, ranks, rank):
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    if device != "cpu":
        torch.set_default_device(device)
    torch.manual_seed(0)
    _tiles.CPU_TILE_BYTES, _tiles.GPU_TILE_BYTES, _tiles.BLOCK = 1, 1, 8
    labels = torch.tensor([0, 19, -100, 3, 4])
    # The shard from 20 on is masked in check_linear, and that from 4 to 4 is empty.
    for bounds in [(0, 4, CLASSES)] if ranks == 2 else [(0, 1, 20, CLASSES), (0, 4, 4, CLASSES)]:
        ours = slice(bounds[rank], bounds[rank + 1])
        check_cross_entropy(ours, labels, dist.group.WORLD)
        check_linear(ours, labels, dist.group.WORLD)
    if ranks == 2:
        check_compiled(ours, labels, dist.group.WORLD)
    dist.barrier()


if __name__ == "__main__":
    run_rank(check_all)
