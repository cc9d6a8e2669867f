"""Streams, graphs and devices, on CUDA."""

import numpy as np
import pytest
import torch

import onepass as op

on_torch_cuda = pytest.mark.kinds("torch-cuda")


@pytest.mark.kinds("torch-cuda", "cupy")
def test_a_side_stream_whose_producer_is_still_running(kind):
    x = kind.array(np.zeros((4, 100000)))
    index = kind.array([1, 0, 1, 0], "int64")
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    current = (
        torch.cuda.stream(side)
        if kind.library == "torch"
        else kind.xp.cuda.ExternalStream(side.cuda_stream)
    )
    with current:
        for _ in range(2):  # The first round loads the kernels, which waits for the device.
            with torch.cuda.stream(side):
                torch.cuda._sleep(100_000_000)
            x += 1
            results = op.logsumexp(x, 1), op.add(x, x), op.segment_softmax(x, index=index)
    side.synchronize()
    for result, expected in zip(results, (2 + np.log(100000), 4, 0.5), strict=True):
        np.testing.assert_allclose(kind.host(result), expected, rtol=1e-6)


@on_torch_cuda
def test_graph_capture(kind):
    x, index, ptr = (
        kind.array(np.zeros(100000)),
        kind.array(np.arange(100000) % 4, "int64"),
        kind.array([0, 100000], "int64"),
    )

    def calls():
        return (
            op.logsumexp(x),
            op.segment_softmax(x, index=index, num_segments=4),
            op.segment_softmax(x, ptr=ptr),
        )

    calls()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = calls()
    x.normal_()
    graph.replay()
    for result, expected in zip(results, calls(), strict=True):
        assert torch.equal(result, expected)

    index[7] = ptr[1] = 10**9
    graph.replay()
    assert results[1].isnan().all()
    assert results[2].isnan().all()


@on_torch_cuda
def test_a_call_that_is_queued_before_its_check_writes_nothing(kind):
    x, out = kind.array(np.zeros(100000)), kind.array(np.ones(100000))
    for bad in {"ptr": [0, 9, 5, 100000]}, {"index": [0] * 99999 + [3], "num_segments": 3}:
        with pytest.raises(ValueError, match=r"^segment_softmax: (ptr|index)\["):
            op.segment_softmax(x, out=out, **bad)
    assert (out == 1).all()


@on_torch_cuda
def test_prebuilt_segments_never_wait(kind):
    x, segments = kind.array([1, 2, 1]), op.Segments.from_index(kind.array([1, 0, 1], "int64"))
    for _ in range(2):  # The first round loads the kernels, which waits for the device.
        torch.cuda._sleep(500_000_000)
        results = op.segment_softmax(x, segments), op.segment_logsumexp(x, segments)
    assert not torch.cuda.current_stream().query()
    assert results[0].tolist() == [0.5, 1, 0.5]


@on_torch_cuda
def test_devices_do_not_mix(kind):
    x = kind.array([1, 2])
    assert op.subtract(torch.tensor(5.0), x).tolist() == [4, 3]
    with pytest.raises(ValueError, match=r"^add: b is on cpu, but a is on cuda:0"):
        op.add(x, torch.ones(2))
    with pytest.raises(ValueError, match=r"^exp: out is on cpu, but x is on cuda:0"):
        op.exp(x, out=torch.ones(2))


@on_torch_cuda
def test_each_gpu_works_while_the_first_is_current(kind):
    for index in range(torch.cuda.device_count()):
        result = op.logsumexp(torch.zeros(100000, device=f"cuda:{index}"))
        assert (result.device.index, torch.cuda.current_device()) == (index, 0)
        assert result.item() == pytest.approx(np.log(100000))
