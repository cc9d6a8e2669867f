"""The memory-bound operations of model training, each in one pass over memory.

Every function takes NumPy, PyTorch, CuPy or JAX arrays and returns the same kind on the same
device.
"""

from ._core import __version__, cast, copy, info, pack_signs, set_num_threads, unpack_signs
from ._elementwise import (
    add,
    divide,
    exp,
    log,
    maximum,
    minimum,
    multiply,
    relu,
    sigmoid,
    subtract,
    tanh,
)
from ._fuse import fuse
from ._logsumexp import log_softmax, logsumexp, softmax, token_logprobs
from ._segments import Segments, segment_log_softmax, segment_logsumexp, segment_softmax
from ._signs import SignCompressor
from ._sparse import sparse_log_softmax, sparse_softmax
from ._split import SplitReport, split

__all__ = [
    "Segments",
    "SignCompressor",
    "SplitReport",
    "__version__",
    "add",
    "cast",
    "copy",
    "divide",
    "exp",
    "fuse",
    "info",
    "log",
    "log_softmax",
    "logsumexp",
    "maximum",
    "minimum",
    "multiply",
    "pack_signs",
    "relu",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "set_num_threads",
    "sigmoid",
    "softmax",
    "sparse_log_softmax",
    "sparse_softmax",
    "split",
    "subtract",
    "tanh",
    "token_logprobs",
    "unpack_signs",
]
