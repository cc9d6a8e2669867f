"""Runs a function on several ranks, in processes that serve many tests, and checks across them."""

import collections
import contextlib
import datetime
import io
import math
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest
import torch
import torch.distributed as dist

TIMEOUT = datetime.timedelta(seconds=40)


def _join(store, device, size, rank, timeout=TIMEOUT):
    """NCCL takes no two ranks on one GPU, so those use gloo."""
    backend = "nccl" if (device, size) == ("cuda", 1) else "gloo"
    dist.init_process_group(backend, f"file://{store}", timeout, world_size=size, rank=rank)


def _serve(function, arguments, store, device, size, rank):
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    _join(store, device, size, rank)
    try:
        with torch.device(device):
            return function(*arguments)
    except pytest.fail.Exception as failure:  # It cannot be pickled.
        raise AssertionError(str(failure)) from failure
    finally:
        dist.destroy_process_group()


class Processes:
    def __init__(self, make_folder):
        self._make_folder = make_folder
        self._pools = {}

    def start(self, device, size, function, *arguments):
        """A future for each rank."""
        setting = self._make_folder() / "store", device, size

        def submit(rank):
            if rank not in self._pools:
                self._pools[rank] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            try:
                return self._pools[rank].submit(_serve, function, arguments, *setting, rank)
            except BrokenProcessPool:
                self._pools.pop(rank).shutdown()
                return submit(rank)

        return [submit(rank) for rank in range(size)]

    def run(self, *arguments):
        futures = self.start(*arguments)
        if errors := [error for future in futures if (error := future.exception())]:
            # A rank that fails makes the others lose their connections, with a RuntimeError.
            raise min(errors, key=lambda error: isinstance(error, RuntimeError))

    def close(self):
        for pool in self._pools.values():
            pool.shutdown()


def run_file(path, folder, device, ranks):
    """In fresh processes, for checks that change global settings. The file calls `run_rank`."""
    command = [sys.executable, path, folder, device, str(ranks)]
    processes = [subprocess.Popen([*command, str(rank)]) for rank in range(ranks)]
    try:
        assert [process.wait(timeout=200) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()


def run_rank(check):
    """Calls check(folder, device, ranks, rank) in a process of `run_file`, and ends the process."""
    folder, device, ranks, rank = *sys.argv[1:3], *map(int, sys.argv[3:])
    _join(f"{folder}/store", device, ranks, rank, 3 * TIMEOUT)
    check(folder, device, ranks, rank)
    dist.destroy_process_group()
    # What holds a group, as a DeviceMesh does, keeps gloo's threads alive. One that lets go of
    # its last tensor while the interpreter shuts down aborts the process.
    os._exit(0)


def gathered(x, group=None):
    """Every rank's x, stacked."""
    parts = x.new_empty(dist.get_world_size(group) * x.numel())
    dist.all_gather_into_tensor(parts, x.detach().flatten().contiguous(), group=group)
    return parts.view(dist.get_world_size(group), *x.shape)


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def assert_same_on_all_ranks(x, group=None):
    for other in gathered(x, group):
        assert_equal(other, x.detach())


def through_file(saved):
    file = io.BytesIO()
    torch.save(saved, file)
    file.seek(0)
    return torch.load(file, map_location="cpu", weights_only=True)


@contextlib.contextmanager
def without_waiting():
    """Makes PyTorch raise if the host waits for the GPU, as it must with gloo."""
    if dist.get_backend() != "nccl":
        yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


class Reference:
    """The whole 1-bit all-reduce of one tensor in float64, from every rank's input."""

    def __init__(self):
        self._errors = collections.defaultdict(float)

    def _compress(self, key, x):
        c = x + self._errors[key]
        sent = torch.where(c < 0, -1, 1) * c.square().mean().sqrt()
        self._errors[key] = c - sent
        return sent

    def reduce(self, x, group=None):
        rows = gathered(x, group).double().reshape(dist.get_world_size(group), -1)
        mean = sum(self._compress(rank, row) for rank, row in enumerate(rows)) / len(rows)
        chunks = mean.split(8 * math.ceil(len(mean) / 8 / len(rows)))
        parts = [self._compress(("chunk", i), chunk) for i, chunk in enumerate(chunks)]
        return torch.cat(parts).view(x.shape).to(x.dtype)
