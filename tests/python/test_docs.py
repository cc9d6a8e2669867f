"""The code samples of the docs run, given the names that they take for granted."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
import torch.distributed as dist

import onepass as op
import onepass.torch
from onepass.torch._operator import Operator

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def losses(_):
    tokens = torch.randint(11, (2, 5))
    return {
        "logits": torch.randn(2, 5, 11),
        "tokens": tokens,
        "labels": tokens,
        "hidden": torch.randn(2, 5, 3),
        "lm_head": torch.nn.Linear(3, 11),
        "Operator": Operator,
        "kernel": torch.square,
    }


def arrays(device):
    np.save("activations.npy", x := np.ones((3, 4), np.float32))
    there = torch.ones(3, 4, device=device)
    return {
        **dict.fromkeys(("x", "a", "b", "gate", "bias", "host_float32", "another_memmap"), x),
        "scale_on_gpu": there if there.is_cuda else x,
        "gpu_bfloat16": there.bfloat16(),
        "fused": op.fuse(lambda *inputs: sum(inputs) * 2),
    }


def graph(_):
    matrix = scipy.sparse.eye_array(3, format="csr")
    return {"scores": np.ones((3, 2)), "targets": [1, 0, 1], "nodes": 2, "matrix": matrix}


def training(device):
    model = torch.nn.Linear(3, 1).to(device, torch.bfloat16)
    loss = model.weight.sum()
    return {
        "model": model,
        "loss": loss,
        "max_norm": 1.0,
        "scaler": torch.amp.GradScaler(device, enabled=False),
    }


def one_rank(device):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    return {"model": torch.nn.Linear(3, 1).to(device), "rank": 0, "x": np.ones(5)}


@pytest.fixture(autouse=True)
def no_group_left():
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


GIVEN = {
    "pytorch": losses,
    "fuse": arrays,
    "split": arrays,
    "nnpa": arrays,
    "sparse": graph,
    "offload": training,
    "one_bit": one_rank,
}


def samples_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def check_signatures(listing):
    """A listing of calls with their defaults is no program. Its keywords must exist."""
    for name, arguments in re.findall(
        r"([\w.]+)\((.*?)\)(?=\s*(?:#|$))", listing, re.DOTALL | re.MULTILINE
    ):
        function = eval(name, {**vars(onepass.torch), "op": op})
        known = (
            str(function.__doc__)
            if "nanobind" in repr(type(function))
            else inspect.signature(function).parameters
        )
        assert all(keyword in known for keyword in re.findall(r"(\w+)=", arguments)), name


def is_listing(sample):
    try:
        ast.parse(sample)
    except SyntaxError:
        return True
    return "axis=-1)\nop." in sample or "=None" in sample


@pytest.mark.kinds("torch")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if samples_of(page)], ids=lambda page: page.stem
)
def test_samples(kind, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # What the sample does to PyG would outlast the test.
    patch_pyg = onepass.torch.patch_pyg
    monkeypatch.setattr(onepass.torch, "patch_pyg", lambda: patch_pyg().close())
    names = {"op": op, "torch": torch, **GIVEN.get(page.stem, lambda _: {})(kind.device)}
    for sample in samples_of(page):
        if is_listing(sample):
            check_signatures(sample)
        else:
            exec(re.sub('"cuda"|"nnpa"', repr(kind.device), sample), names)
