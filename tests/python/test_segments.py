import copy
import pickle

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

import onepass as op


def logs_within(values, index):
    result = np.empty_like(values)
    for group in np.unique(index):
        result[index == group] = log_softmax(values[index == group], 0)
    return result


@pytest.mark.parametrize("heads", [(), (4,), (2, 3)])
def test_every_way_to_give_the_groups(kind, rng, assert_close, heads):
    sizes = rng.zipf(1.5, 200).clip(max=5000) - 1
    in_order = np.repeat(np.arange(200), sizes)
    shuffled = rng.permutation(in_order)
    for dtype, index_type in zip(kind.floats, ("int32", "int64", "int16", "int64"), strict=False):
        values = kind.array(rng.normal(0, 3, (len(in_order), *heads)), dtype)
        ptr, index = kind.array(np.cumsum([0, *sizes]), "int32"), kind.array(shuffled, index_type)
        for labels, options in (
            (in_order, {"ptr": ptr}),
            (in_order, {"segments": op.Segments.from_ptr(ptr)}),
            (shuffled, {"index": index, "num_segments": 200}),
            (shuffled, {"segments": op.Segments.from_index(index, 200)}),
        ):
            host = kind.host(values)
            logs = logs_within(host, labels)
            totals = [logsumexp(host[labels == group], 0) for group in range(200)]
            for function, expected in (
                (op.segment_softmax, np.exp(logs)),
                (op.segment_log_softmax, logs),
                (op.segment_logsumexp, totals),
            ):
                result = function(values, **options)
                kind.assert_is(result, values, dtype)
                assert_close(kind.host(result), expected, dtype)


def test_known_answers(kind):
    totals = op.segment_logsumexp(kind.array([-np.inf, 2, np.nan]), index=[0, 2, 3], num_segments=4)
    np.testing.assert_equal(kind.host(totals), [-np.inf, -np.inf, 2, np.nan])
    zeros = op.segment_softmax(kind.array(np.zeros(5000), "float16"), index=[3] * 5000)
    assert (kind.host(zeros) == np.float16(0.0002)).all()


def test_the_largest_index_gives_the_number_of_segments(kind):
    totals = op.segment_logsumexp(kind.array([1, 5]), index=[2, 0])
    assert kind.host(totals).tolist() == [5, -np.inf, 1]
    assert op.segment_logsumexp(kind.array([]), index=[]).shape == (0,)
    assert kind.host(op.segment_logsumexp(kind.array([]), ptr=[0, 0])).tolist() == [-np.inf]
    far = op.Segments.from_index(kind.array([2**40, 0, 2**40], "int64"))
    assert repr(far) == f"Segments(num_entries=3, num_segments={2**40 + 1})"
    assert kind.host(op.segment_softmax(kind.array([1, 2, 1]), far)).tolist() == [0.5, 1, 0.5]


@pytest.mark.kinds("numpy", "torch")
def test_segments_keep_nothing_of_their_index(kind):
    index = kind.array([1, 0, 1], "int64")
    segments = op.Segments.from_index(index)
    index[:] = 7
    for each in (segments, copy.deepcopy(segments), pickle.loads(pickle.dumps(segments))):
        out = kind.array([1, 2, 1])
        assert op.segment_softmax(out, each, out=out) is out
        assert out.tolist() == [0.5, 1, 0.5]


def test_bad_prebuilt_segments(kind):
    segments, values = op.Segments.from_ptr(kind.array([0, 2], "int64")), kind.array([1, 2, 3])
    with pytest.raises(ValueError, match=r"^segment_softmax: segments has length 2, but values"):
        op.segment_softmax(values, segments)
    with pytest.raises(ValueError, match=r"^segment_logsumexp: num_segments is 4, but segments"):
        op.segment_logsumexp(values, segments, num_segments=4)
    with pytest.raises(TypeError, match=r"^segment_softmax: segments must be a Segments, got list"):
        op.segment_softmax(values, [0, 0, 1])
    with pytest.raises(ValueError, match=r"^Segments.from_index: index\[1\] is -1"):
        op.Segments.from_index(kind.array([0, -1], "int64"))
    with pytest.raises(ValueError, match=r"^Segments.from_ptr: ptr\[0\] is 1"):
        op.Segments.from_ptr(kind.array([1, 2], "int64"))


def test_segments_as_lists(kind, assert_close):
    result = op.segment_softmax(kind.array([90, -200, -201]), index=[0, 1, 1])
    assert_close(kind.host(result), [1, 0.731059, 0.268941])
    assert op.segment_softmax(kind.array([]), index=[]).shape == (0,)
    assert op.segment_softmax(kind.array([]), ptr=[0, 0]).shape == (0,)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "give exactly one of ptr and index"),
        ({"ptr": [0, 3], "index": [0, 0, 0]}, TypeError, "give exactly one"),
        ({"index": [0, -1, 0]}, ValueError, r"index\[1\] is -1"),
        (
            {"index": [0, 1, 2], "num_segments": 2},
            ValueError,
            r"index\[2\] is 2, but must be less than 2",
        ),
        ({"index": [0, 1]}, ValueError, "index has length 2, but values has 3 entries"),
        ({"index": [0.0, 1.0, 1.0]}, TypeError, "index must be int32 or int64, got float"),
        ({"ptr": [0, 2, 1, 3]}, ValueError, r"ptr\[2\] is 1"),
        ({"ptr": [0, 4]}, ValueError, r"ptr\[1\] is 4, past the end"),
        (
            {"ptr": [0, 3], "num_segments": 2},
            ValueError,
            "ptr has length 2, but needs one more than the 2",
        ),
    ],
)
def test_bad_segments(kind, options, error, message):
    with pytest.raises(error, match=f"^segment_softmax: {message}"):
        op.segment_softmax(kind.array([1, 2, 3]), **options)
