"""OffloadAdamW's steps, against AdamW on float32 masters."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import Parameter
from torch.testing import assert_close

import onepass as op
from onepass.torch import OffloadAdamW, _host_memory

pytestmark = pytest.mark.kinds("torch")
DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(7)


def parameter(kind, values, dtype=torch.bfloat16):
    return Parameter(torch.as_tensor(values).to(kind.device, dtype))


def master_of(optimizer, weight):
    return optimizer.state[weight].get("master", weight.detach())


def assorted(kind, dtype):
    weights = [parameter(kind, torch.randn(shape), dtype) for shape in ((), (0, 3), (301, 257), 5)]
    images = torch.randn(6, 3, 5, 7).contiguous(memory_format=torch.channels_last)
    wide = torch.randn(9, 8).to(kind.device, dtype)
    sliced = Parameter(wide[:, :3]), Parameter(wide[:, 3:])
    return [
        *weights,
        parameter(kind, images, dtype),
        parameter(kind, torch.randn(33, 17).T, dtype),
        *sliced,
    ]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("theirs", [torch.optim.AdamW, torch.optim.Adam])
def test_it_follows_adamw_through_groups_and_a_scheduler(kind, dtype, theirs):
    weights = assorted(kind, dtype)
    masters = [Parameter(weight.detach().float().cpu().clone()) for weight in weights]
    options = {"weight_decay": 0.1, "maximize": theirs is torch.optim.Adam}
    decay = {"decoupled_weight_decay": theirs is torch.optim.AdamW}
    optimizers = OffloadAdamW(weights[:3], **options, **decay), theirs(masters[:3], **options)
    for optimizer, group in zip(optimizers, (weights, masters), strict=True):
        optimizer.add_param_group({"params": group[3:], "eps": 1e-3, "weight_decay": 0.5})
    schedulers = [torch.optim.lr_scheduler.OneCycleLR(each, 0.02, 8) for each in optimizers]
    for step in range(6):
        for i, (weight, master) in enumerate(zip(weights, masters, strict=True)):
            grad = (torch.randn(weight.shape) + 4).to(dtype)
            absent = (step + i) % 4 == 0
            weight.grad = None if absent else grad.to(kind.device)
            master.grad = None if absent else grad.float()
        with op.split(max_bytes=20000 if step % 2 else None):
            for each in (*optimizers, *schedulers):
                each.step()
    for weight, master in zip(weights, masters, strict=True):
        ours, theirs = optimizers[0].state[weight], optimizers[1].state[master]
        assert_close({key: ours[key] for key in theirs}, theirs, rtol=3e-6, atol=1e-6)
        assert_close(master_of(optimizers[0], weight), master.detach(), rtol=3e-6, atol=1e-6)
        assert torch.equal(weight.cpu(), master_of(optimizers[0], weight).to(dtype))


def test_its_defaults_are_those_of_adamw(kind):
    weights = [parameter(kind, [1.0])]
    ours, theirs = OffloadAdamW(weights).defaults, torch.optim.AdamW(weights).defaults
    assert ours.keys() ^ {*theirs, "decoupled_weight_decay"} == {"offload_format"}
    assert all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys())


def test_closures_accumulation_and_clipping(kind):
    weight = parameter(kind, [3.0, 4.0], torch.float32)
    optimizer = OffloadAdamW([weight], lr=torch.tensor(0.5), weight_decay=0)

    def closure():
        for _ in range(2):
            (loss := weight.square().sum()).backward()
        torch.nn.utils.clip_grad_norm_([weight], 1.0)
        return loss

    assert optimizer.step(closure) == 25
    assert_close(optimizer.state[weight]["exp_avg"], torch.tensor([0.06, 0.08]))
    assert_close(weight.cpu(), torch.tensor([2.5, 3.5]))


def test_a_parameter_without_a_gradient_is_left_alone(kind):
    used, unused, frozen = (parameter(kind, [1.0, 2.0]) for _ in range(3))
    optimizer = OffloadAdamW([used, unused, frozen], lr=0.1)
    optimizer.step()
    used.grad = unused.grad = torch.ones_like(used)
    optimizer.step()
    unused.grad = None
    before = copy.deepcopy((unused, optimizer.state[unused]))
    optimizer.step()
    assert_close((unused, optimizer.state[unused]), before, rtol=0, atol=0)
    assert optimizer.state[used]["step"] == 2
    assert frozen not in optimizer.state


@pytest.mark.parametrize("dtype", DTYPES)
def test_weights_that_were_written_to_are_followed(kind, dtype):
    weight = parameter(kind, torch.full((1001,), 7.0), dtype)
    weight.grad = torch.ones_like(weight)
    optimizer = OffloadAdamW([weight], lr=0)
    for value in (2.0, 3.0):
        weight.data.copy_(value)
        optimizer.step()
        assert (weight == value).all()
    optimizer.param_groups[0].update(lr=1e-4, weight_decay=0)
    optimizer.step()
    expected = master_of(optimizer, weight).clone()
    assert (expected < 3).all()
    optimizer.param_groups[0]["lr"] = 0
    weight.data[500] = expected[500] = -1
    optimizer.step()
    assert torch.equal(master_of(optimizer, weight), expected)
    assert weight[500] == -1


def test_a_model_may_change_its_dtype_layout_and_device(kind):
    model = torch.nn.Conv2d(3, 4, 3, bias=False)
    expected = model.weight.detach().clone()
    optimizer = OffloadAdamW(model.parameters(), lr=0.125, weight_decay=0)
    changes = (
        {},
        {"dtype": torch.float16},
        {"memory_format": torch.channels_last},
        {"device": kind.device},
    )
    for change in changes:
        model.to(**change)
        model.weight.grad = torch.ones_like(model.weight)
        optimizer.step()
    assert_close(model.weight.cpu().float(), expected - 0.5, rtol=0, atol=1e-3)


def test_parameters_on_the_host_and_the_device_step_together(kind):
    weights = [parameter(kind, [1.0]), Parameter(torch.ones(1)), parameter(kind, [1.0], torch.half)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    OffloadAdamW(weights, lr=0.5, weight_decay=0).step()
    assert [weight.item() for weight in weights] == pytest.approx([0.5] * 3)


def test_autograd_learns_of_the_step(kind):
    weight = parameter(kind, [1.0])
    loss = weight.square().sum()
    loss.backward(retain_graph=True)
    OffloadAdamW([weight]).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_float16_with_a_scaler_and_clipping(kind):
    weight = parameter(kind, torch.ones(400), torch.float16)
    optimizer = OffloadAdamW([weight], lr=0.25, weight_decay=0)
    scaler = torch.amp.GradScaler(kind.device)
    for overflows in (True, False):
        optimizer.zero_grad()
        scaler.scale(weight.float().sum()).backward()
        norms = [torch.linalg.vector_norm(p.grad, dtype=torch.float32) for p in [weight]]
        norm = torch.linalg.vector_norm(torch.stack(norms)) / scaler.get_scale()
        torch.nn.utils.clip_grads_with_norm_([weight], 5.0, norm)
        scaler.step(optimizer)
        scaler.update()
        assert optimizer.overflowed == overflows
        assert (weight == (1 if overflows else 0.75)).all()
    assert optimizer.state[weight]["step"] == 1
    assert_close(optimizer.state[weight]["exp_avg"], torch.full((400,), 0.025))


@pytest.mark.parametrize("bad", [torch.inf, -torch.inf, torch.nan])
def test_an_overflow_changes_nothing_without_a_scaler_too(kind, bad):
    weights = [parameter(kind, torch.randn(99), dtype) for dtype in (torch.float32, torch.float16)]
    optimizer = OffloadAdamW(weights)
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    optimizer.step()
    before = copy.deepcopy((weights, optimizer.state_dict()["state"]))
    weights[1].grad[-1] = bad
    optimizer.step()
    assert optimizer.overflowed
    assert_close((weights, optimizer.state_dict()["state"]), before, rtol=0, atol=0)


def test_the_state_is_twelve_bytes_on_the_host(kind):
    weight = parameter(kind, torch.randn(1000, 64))
    weight.grad = torch.ones_like(weight)
    optimizer = OffloadAdamW([weight])
    held = torch.cuda.memory_allocated() if weight.is_cuda else 0
    optimizer.step()
    assert held == (torch.cuda.memory_allocated() if weight.is_cuda else 0)
    arrays = optimizer.state[weight].values()
    assert all(array.is_cpu and not array.is_pinned() for array in arrays)
    assert sum(array.untyped_storage().nbytes() for array in arrays) == 12 * weight.numel() + 4


@pytest.mark.kinds("torch-cuda")
def test_it_keeps_its_place_on_a_busy_side_stream(kind):
    weight = parameter(kind, torch.zeros(30_000_001), torch.float16)
    weight.grad = torch.zeros_like(weight)
    optimizer = OffloadAdamW([weight], lr=1, betas=(0.0, 0.0), weight_decay=0)
    host = torch.empty(200_000_000, dtype=torch.uint8, pin_memory=True)
    torch.cuda.synchronize()
    for expected, grad in ((-1, 1), (0, -1), (1, -1)):
        with torch.cuda.stream(torch.cuda.Stream()):
            host.cuda(non_blocking=True)  # Keeps the link busy.
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            weight.grad.fill_(grad)
            optimizer.step()
            assert (weight == expected).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({name: True}, f"{name}=True is not")
            for name in ("amsgrad", "capturable", "differentiable")
        ),
        ({"lr": -1}, "lr must be from 0"),
        ({"eps": torch.nan}, "eps must be from 0"),
        ({"betas": (0.9, 1.0)}, r"betas\[1\] must be"),
        ({"betas": 0.9}, "betas must be two"),
        ({"weight_decay": "0.1"}, "weight_decay must be a number"),
    ],
)
def test_bad_options(kind, options, message):
    weights = [parameter(kind, [1.0]), parameter(kind, [1.0])]
    with pytest.raises((ValueError, TypeError), match=f"^OffloadAdamW: {message}"):
        OffloadAdamW(weights, **options)
    optimizer = OffloadAdamW(weights[:1])
    with pytest.raises((ValueError, TypeError), match=f"^OffloadAdamW: {message}"):
        optimizer.add_param_group({"params": weights[1:], **options})
    assert len(optimizer.param_groups) == 1


def test_bad_parameters_are_named_and_nothing_changes(kind):
    with pytest.raises(TypeError, match=r"parameter 0 must be dense .* got torch.float64"):
        OffloadAdamW([parameter(kind, [1.0], torch.float64)])
    good, table = parameter(kind, [1.0]), parameter(kind, [[1.0]])
    twin = Parameter(good.data)
    optimizer = OffloadAdamW([("good", good), ("table", table), ("twin", twin)], lr=0.5)
    good.grad, table.grad = torch.ones_like(good), torch.ones_like(table).to_sparse()
    with pytest.raises(TypeError, match="parameter 'table' has a sparse gradient"):
        optimizer.step()
    table.grad, twin.grad = None, torch.ones_like(twin)
    with pytest.raises(
        ValueError, match=r"shares memory with the weight of parameter '(good|twin)'"
    ):
        optimizer.step()
    assert good == 1
    assert not optimizer.state


def test_too_little_host_memory(kind):
    huge = Parameter(torch.zeros(1, dtype=torch.bfloat16, device=kind.device).expand(10**13))
    huge.grad = huge.detach()
    optimizer = OffloadAdamW([huge])
    with pytest.raises(MemoryError, match=r"needs 1.2e\+05 GB more of host memory, and .* are"):
        optimizer.step()
    assert not optimizer.state


def test_a_container_has_less_memory_than_its_host(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/meminfo").write_text("MemAvailable:  100 kB\n")
    (tmp_path / "proc/self/cgroup").write_text("3:cpu:/\n0::/job/task\n")
    (cgroup := tmp_path / "sys/fs/cgroup/job").mkdir(parents=True)
    (cgroup / "memory.current").write_text("4000\n")
    (cgroup / "memory.stat").write_text("anon 3000\ninactive_file 700\nactive_file 300\n")
    for limit, expected in (("max", 102400), ("5000", 2000)):
        (cgroup / "memory.max").write_text(f"{limit}\n")
        assert _host_memory.available_bytes(tmp_path) == expected


def test_a_step_that_lost_its_memory_to_another_rank_can_be_repeated(kind, monkeypatch):
    weight = parameter(kind, torch.ones(1000), torch.float16)
    optimizer, scaler = OffloadAdamW([weight]), torch.amp.GradScaler(kind.device, 1024.0)
    scaler.scale(weight.float().sum()).backward()
    monkeypatch.setattr(_host_memory, "_SLICE", 4096)
    monkeypatch.setattr(_host_memory, "available_bytes", iter([12500, 12500, 100]).__next__)
    with pytest.raises(MemoryError, match=r"^OffloadAdamW: the state needs"):
        scaler.step(optimizer)
    monkeypatch.undo()
    scaler.step(optimizer)
    assert_close(optimizer.state[weight]["exp_avg"], torch.full((1000,), 0.1))


def test_what_adamw_puts_up_with(kind):
    weight = parameter(kind, [1.0])
    frozen = Parameter(torch.ones(1, dtype=torch.uint8), requires_grad=False)
    optimizer = OffloadAdamW([weight, frozen], betas=np.array([0.5, 0.75]))
    optimizer.param_groups[0]["lr"] = -5.6e-21  # Where LinearLR can end.
    weight.grad = torch.ones_like(weight)
    optimizer.step()
    optimizer.state[weight]["note"] = optimizer.state["note"] = {"epoch": 3}
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.param_groups[0]["betas"] == (0.5, 0.75)
    assert optimizer.state[weight]["exp_avg"] == 0.5
    assert optimizer.state[weight]["note"] == optimizer.state["note"] == {"epoch": 3}
