"""The memory-bound operations of model training, each in one pass over memory.

Every function takes NumPy, PyTorch, CuPy or JAX arrays and returns the same kind on the same
device.
"""

from ._core import (
    __version__,
    add,
    cast,
    copy,
    divide,
    exp,
    info,
    log,
    maximum,
    minimum,
    multiply,
    pack_signs,
    relu,
    set_num_threads,
    sigmoid,
    subtract,
    tanh,
    unpack_signs,
)
from ._logsumexp import log_softmax, logsumexp, softmax, token_logprobs
from ._segments import Segments, segment_log_softmax, segment_logsumexp, segment_softmax
from ._sparse import sparse_log_softmax, sparse_softmax

__all__ = [
    "Segments",
    "__version__",
    "add",
    "cast",
    "copy",
    "divide",
    "exp",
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
    "subtract",
    "tanh",
    "token_logprobs",
    "unpack_signs",
]
