"""OffloadAdamW's state: saved, loaded, and in the hands of Trainer and of FSDP2."""

import copy
import io

import pytest
import torch
import torch.distributed as dist
from ranks import run_file, run_rank
from torch.testing import assert_close

from onepass.torch import OffloadAdamW

pytestmark = pytest.mark.kinds("torch")


def start(device, dtype=torch.bfloat16, seed=0, optimizer=OffloadAdamW, **options):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(9, 7), torch.nn.Linear(7, 1)).to(device, dtype)
    return model, optimizer(model.named_parameters(), **options)


def train(model, optimizer, steps):
    weight = model[0].weight
    for step in steps:
        x = torch.randn(4, 9, generator=torch.Generator().manual_seed(step))
        model(x.to(weight.device, weight.dtype)).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def everything(model, optimizer):
    return model.state_dict(), optimizer.state_dict()["state"]


def through_a_file(value, **options):
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=True, **options)


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_resuming_gives_the_same_bits_whichever_loads_first(kind, dtype, order):
    whole = start(kind.device, dtype, lr=3e-4)
    train(*whole, range(3))
    saved = through_a_file([part.state_dict() for part in whole], map_location=kind.device)
    untouched = copy.deepcopy(saved[1]["state"])
    train(*whole, range(3, 6))
    resumed = start(kind.device, dtype, seed=1)
    train(*resumed, [9])
    for i in order:
        resumed[i].load_state_dict(saved[i])
    train(*resumed, range(3, 6))
    assert_same(everything(*resumed), everything(*whole))
    assert_same(saved[1]["state"], untouched)


def test_masters_survive_a_later_cast_and_a_framework_that_moves_the_state(kind):
    whole, resumed = start(kind.device, lr=3e-4), start("cpu", torch.float32, seed=1)
    train(*whole, range(3))
    resumed[1].load_state_dict(whole[1].state_dict())
    resumed[0].to(kind.device, torch.bfloat16).load_state_dict(whole[0].state_dict())
    for state in resumed[1].state.values():
        state.update({key: value.to(kind.device) for key, value in state.items()})
    for run in (whole, resumed):
        train(*run, [3])
    assert_same(everything(*resumed), everything(*whole))


def test_a_deep_copy_goes_its_own_way(kind):
    first = start(kind.device)
    train(*first, [0])
    second = copy.deepcopy(first)
    for run in (first, second):
        train(*run, [1, 2])
    assert_same(everything(*first), everything(*second))


def test_format_1_loads_and_a_master_keeps_its_digits(kind):
    """Users hold states of this form, so this test stays as it is."""
    arrays = {"master": [1.002], "exp_avg": [0.5], "exp_avg_sq": [0.25], "step": 3.0}
    state = {0: {key: torch.tensor(value) for key, value in arrays.items()}}
    group = {"lr": 0.0, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01, "params": [0]}
    group |= dict.fromkeys(("amsgrad", "maximize", "capturable", "differentiable"), False)
    group |= {"decoupled_weight_decay": True, "offload_format": 1}
    weight = torch.nn.Parameter(torch.ones(1, dtype=torch.bfloat16, device=kind.device))
    optimizer = OffloadAdamW([weight])
    optimizer.load_state_dict({"state": state, "param_groups": [group]})
    saved = through_a_file(optimizer.state_dict())
    assert saved["param_groups"] == [group]
    assert_same(saved["state"], state)
    weight.grad = torch.ones_like(weight)
    optimizer.step()
    assert_same(optimizer.state[weight]["master"], state[0]["master"])


@pytest.mark.parametrize("theirs", [torch.optim.AdamW, torch.optim.Adam])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_states_of_pytorch_load(kind, theirs, dtype):
    expected = start(kind.device, dtype, optimizer=theirs, weight_decay=0.3, fused=True)
    train(*expected, range(3))
    ours = start(kind.device, dtype, seed=1)
    if "decoupled_weight_decay" not in expected[1].defaults:  # As in PyTorch 2.6.
        ours[1].param_groups[0]["decoupled_weight_decay"] = theirs is torch.optim.AdamW
    for i in (1, 0):
        ours[i].load_state_dict(expected[i].state_dict())
    for run in (ours, expected):
        train(*run, [3])
    assert_close(ours[0].state_dict(), expected[0].state_dict())
    found, wanted = (run[1].state_dict()["state"][0] for run in (ours, expected))
    assert found["step"] == 4
    assert_close(found["exp_avg"].to(wanted["exp_avg"]), wanted["exp_avg"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda s: s["state"][3].update(exp_avg=torch.ones(2)),
            r"'1.bias' has exp_avg of shape \(2,\), not \(1,\)",
        ),
        (lambda s: s["state"][2].update(master=torch.ones(7, 1)), "'1.weight' has master of shape"),
        (lambda s: s["state"][3].pop("exp_avg_sq"), "'1.bias' has no exp_avg_sq"),
        (lambda s: s["state"][3].update(exp_avg=[0.0]), "'1.bias' has no dense array of floats"),
        (lambda s: s["state"][3].update(step=-1), "'1.bias' has step -1"),
        (lambda s: s["state"][3].update(step=torch.tensor(torch.nan)), "'1.bias' has step nan"),
        (lambda s: s["state"].update({8: {}}), "an entry 8 that is in no group"),
        (
            lambda s: s["param_groups"][0]["params"].pop(),
            r"have \[3\] parameters, and these have \[4\]",
        ),
        (lambda s: s["param_groups"][0].update(offload_format=2), "has format 2"),
        (lambda s: s["param_groups"][0].update(amsgrad=True), "amsgrad=True is not supported"),
        (lambda s: s["param_groups"][0].pop("betas"), "lack betas"),
        (lambda s: s.pop("state"), "has 'state' and 'param_groups'"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_whole(kind, spoil, message):
    source, target = start(kind.device, lr=0.1), start(kind.device, seed=1, lr=0.2)
    for run in (source, target):
        train(*run, [0])
    before = copy.deepcopy(everything(*target))
    spoil(saved := through_a_file(source[1].state_dict()))
    with pytest.raises(ValueError, match=f"^OffloadAdamW: .*{message}"):
        target[1].load_state_dict(saved)
    assert_same(everything(*target), before)
    assert target[1].param_groups[0]["lr"] == 0.2


def test_trainer_trains_and_resumes(kind, tmp_path):
    import transformers

    def run(folder, checkpoint=None):
        torch.manual_seed(0)
        config = transformers.GPT2Config(vocab_size=50, n_layer=1, n_embd=16, n_head=2)
        model = transformers.GPT2LMHeadModel(config).bfloat16()
        arguments = transformers.TrainingArguments(
            tmp_path / folder,
            max_steps=6,
            save_steps=3,
            logging_steps=1,
            learning_rate=1e-2,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            use_cpu=kind.device == "cpu",
            report_to=[],
        )
        rows = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 40
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=rows,
            optimizer_cls_and_kwargs=(OffloadAdamW, {"lr": 1e-2}),
        )
        trainer.train(resume_from_checkpoint=checkpoint)
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        assert losses[-1] < losses[0] - 0.2
        return everything(model, trainer.optimizer)

    whole = run("whole")
    assert whole[1][0]["master"].dtype == torch.float32
    assert_same(run("resumed", str(tmp_path / "whole/checkpoint-3")), whole)


def test_fsdp2_shards(kind, tmp_path):
    ranks = 2 if kind.device == "cpu" else 1  # NCCL gives each rank a GPU of its own.
    if kind.device == "cpu" and torch.__version__ < "2.7":
        pytest.skip("this PyTorch has no FSDP2 on the CPU")
    run_file(__file__, tmp_path, kind.device, ranks)


def check_shards(folder, device, ranks, rank):
    from torch.distributed import checkpoint, fsdp
    from torch.distributed.checkpoint.state_dict import (
        get_state_dict,
        set_optimizer_state_dict,
        set_state_dict,
    )

    ours, adamw = f"{folder}/ours", f"{folder}/adamw"
    mesh = dist.device_mesh.init_device_mesh(device, (ranks,))

    def sharded(seed, dtype=torch.bfloat16):
        model = fsdp.fully_shard(start(device, dtype, seed)[0], mesh=mesh)
        return model, OffloadAdamW(model.parameters(), lr=1e-2)

    def assert_like_plain(model, optimizer):
        for key, value in model.state_dict().items():
            assert_same(value.full_tensor(), plain[0].state_dict()[key])
        for key, expected in plain[1].state_dict()["state"].items():
            shards = [*expected["master"].chunk(ranks), expected["master"][:0]]
            assert_same(optimizer.state_dict()["state"][key]["master"].to_local(), shards[rank])

    # All ranks have the same batch, so the mean of their gradients is each one's.
    plain, first, second, third = start(device, lr=1e-2), sharded(0), sharded(1), sharded(2)
    for run in (plain, first):
        train(*run, range(3))
    assert_like_plain(*first)
    checkpoint.save(dict(zip("mo", get_state_dict(*first), strict=True)), checkpoint_id=ours)
    loaded = dict(zip("mo", get_state_dict(*second), strict=True))
    checkpoint.load(loaded, checkpoint_id=ours)
    set_state_dict(*second, model_state_dict=loaded["m"], optim_state_dict=loaded["o"])
    for i in (1, 0):
        third[i].load_state_dict(through_a_file(first[i].state_dict()))
    for run in (plain, second, third):
        train(*run, range(3, 6))
    assert_like_plain(*second)
    assert_like_plain(*third)

    theirs = third[0], torch.optim.AdamW(third[0].parameters())
    train(*theirs, [6])
    checkpoint.save({"o": get_state_dict(*theirs)[1]}, checkpoint_id=adamw)
    loaded = {"o": get_state_dict(*second)[1]}
    partly = checkpoint.DefaultLoadPlanner(allow_partial_load=True)
    checkpoint.load(loaded, checkpoint_id=adamw, planner=partly)
    set_optimizer_state_dict(*second, loaded["o"])
    found, wanted = (
        run[1].state_dict()["state"][0]["exp_avg"].to_local() for run in (second, theirs)
    )
    assert_same(found, wanted.float().cpu())

    model, optimizer = sharded(0, torch.float16)
    model(torch.ones(1, 9, dtype=torch.float16, device=device)).sum().backward()
    if rank == ranks - 1:
        model[0].weight.grad.to_local()[0] = torch.inf
    optimizer.step()
    assert optimizer.overflowed
    scaler = torch.amp.GradScaler(device, init_scale=2.0)
    scaler.scale(torch.ones((), device=device))
    scaler.step(optimizer)
    assert not optimizer.state


if __name__ == "__main__":
    run_rank(check_shards)
