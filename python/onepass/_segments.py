"""Functions within groups of entries, and Segments. Calls are routed as in _logsumexp.py."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from . import _core
from ._logsumexp import is_plain

if TYPE_CHECKING:
    from ._core import _Array, _Groups, _Input

# In the order of onepass::Reduction.
SOFTMAX, LOG_SOFTMAX, LOGSUMEXP, SUM = range(4)
NAMES = "segment_softmax", "segment_log_softmax", "segment_logsumexp", "segment_sum"

# The kernels take groups as a tuple of a kind and three more:
BY_PTR = 0  # ptr, num_segments, whether it has been checked before
BY_INDEX = 1  # index, and the same
PREBUILT = 2  # storage, (entries, segments), contents
COO = 3  # coordinates, shape, axis
CSR = 4  # (ptr, columns), shape, axis


class Segments:
    """Groups of entries that were checked and sorted once, for any number of calls.

    Those calls never wait for the device. It lives on the device of its pointers or index, and
    keeps no reference to them.
    """

    num_entries: int
    num_segments: int

    def __init__(self, storage: Any, num_entries: int, num_segments: int, contents: int) -> None:
        """Use from_ptr or from_index."""
        self.num_entries, self.num_segments = num_entries, num_segments
        self._storage, self._contents = storage, contents

    @classmethod
    def from_ptr(cls, ptr: _Input) -> Segments:
        """Segment i holds the entries from ptr[i] up to ptr[i + 1]."""
        return cls._make("Segments.from_ptr", (BY_PTR, ptr, None, 0))

    @classmethod
    def from_index(cls, index: _Input, num_segments: SupportsIndex | None = None) -> Segments:
        """Entry i belongs to segment index[i]. By default, the largest of them is the last."""
        return cls._make("Segments.from_index", (BY_INDEX, index, num_segments, 0))

    @classmethod
    def _make(cls, function: str, groups: _Groups) -> Segments:
        # Autograd could not save a tensor that was made in inference mode.
        torch = sys.modules.get("torch")
        with contextlib.nullcontext() if torch is None else torch.inference_mode(False):
            return cls(*_core.make_segments(function, groups))

    def __repr__(self) -> str:
        return f"Segments(num_entries={self.num_entries}, num_segments={self.num_segments})"

    def _groups(self) -> _Groups:
        return PREBUILT, self._storage, (self.num_entries, self.num_segments), self._contents


def prepared(function: str, groups: _Groups, values: Any, reduction: int) -> _Groups:
    """The groups as Segments that hold only what this call and its gradient need."""
    return Segments(*_core.make_segments(function, groups, values, reduction))._groups()


def _reduce(
    reduction: int, values: Any, segments: Any, ptr: Any, index: Any, count: Any, out: Any
) -> Any:
    if (segments is None) + (ptr is None) + (index is None) != 2:
        raise TypeError(f"{NAMES[reduction]}: give exactly one of ptr and index, or segments")
    groups: _Groups
    if segments is None:
        groups = (BY_INDEX, index, count, 0) if ptr is None else (BY_PTR, ptr, count, 0)
    elif not isinstance(segments, Segments):
        raise TypeError(
            f"{NAMES[reduction]}: segments must be a Segments, got {type(segments).__name__}; "
            "an array goes by the keyword ptr or index"
        )
    elif count is not None and count != segments.num_segments:
        raise ValueError(
            f"{NAMES[reduction]}: num_segments is {count}, but segments has {segments.num_segments}"
        )
    else:
        groups = segments._groups()
    if not is_plain(values):
        from .torch import _segments

        return _segments.reduce(reduction, values, groups, out)
    if reduction == LOGSUMEXP and index is not None and count is None:
        groups = prepared(NAMES[reduction], groups, values, reduction)
    return _core.reduce_segments(reduction, values, None, groups, None, out)


@overload
def segment_softmax(
    values: _Array,
    segments: Segments | None = None,
    *,
    ptr: _Input | None = None,
    index: _Input | None = None,
    num_segments: SupportsIndex | None = None,
    out: _Array | None = None,
) -> _Array: ...
@overload
def segment_softmax(
    values: _Input,
    segments: Segments | None = None,
    *,
    ptr: _Input | None = None,
    index: _Input | None = None,
    num_segments: SupportsIndex | None = None,
    out: Any = None,
) -> Any: ...
def segment_softmax(
    values: Any,
    segments: Segments | None = None,
    *,
    ptr: _Input | None = None,
    index: _Input | None = None,
    num_segments: SupportsIndex | None = None,
    out: Any = None,
) -> Any:
    """Softmax within groups along axis 0 of `values`, which has shape (entries, ...).

    The groups are given by one of `segments`, `ptr` (their boundaries) and `index` (each entry's
    group, in any order).
    """
    return _reduce(SOFTMAX, values, segments, ptr, index, num_segments, out)


@overload
def segment_log_softmax(
    values: _Array,
    segments: Segments | None = None,
    *,
    ptr: _Input | None = None,
    index: _Input | None = None,
    num_segments: SupportsIndex | None = None,
    out: _Array | None = None,
) -> _Array: ...
@overload
def segment_log_softmax(
    values: _Input,
    segments: Segments | None = None,
    *,
    ptr: _Input | None = None,
    index: _Input | None = None,
    num_segments: SupportsIndex | None = None,
    out: Any = None,
) -> Any: ...
def segment_log_softmax(
    values: Any,
    segments: Segments | None = None,
    *,
    ptr: _Input | None = None,
    index: _Input | None = None,
    num_segments: SupportsIndex | None = None,
    out: Any = None,
) -> Any:
    """The logarithm of segment_softmax, without its underflow."""
    return _reduce(LOG_SOFTMAX, values, segments, ptr, index, num_segments, out)


@overload
def segment_logsumexp(
    values: _Array,
    segments: Segments | None = None,
    *,
    ptr: _Input | None = None,
    index: _Input | None = None,
    num_segments: SupportsIndex | None = None,
    out: _Array | None = None,
) -> _Array: ...
@overload
def segment_logsumexp(
    values: _Input,
    segments: Segments | None = None,
    *,
    ptr: _Input | None = None,
    index: _Input | None = None,
    num_segments: SupportsIndex | None = None,
    out: Any = None,
) -> Any: ...
def segment_logsumexp(
    values: Any,
    segments: Segments | None = None,
    *,
    ptr: _Input | None = None,
    index: _Input | None = None,
    num_segments: SupportsIndex | None = None,
    out: Any = None,
) -> Any:
    """The logsumexp of each group, with shape (segments, ...). An empty group gives -inf.

    The groups are given as for segment_softmax.
    """
    return _reduce(LOGSUMEXP, values, segments, ptr, index, num_segments, out)
