"""What only PyTorch has. Importing this package registers the operators in torch.ops.onepass."""

from . import _chains, _reductions, _softmax, _weighted  # noqa: F401
from ._cross_entropy import cross_entropy
from ._linear import linear_token_logprobs
from ._offload import OffloadAdamW
from ._one_bit import OneBitState, compressed_all_reduce, one_bit_hook
from ._one_bit_adam import OneBitAdam
from ._pyg import edge_softmax, patch_pyg

__all__ = [
    "OffloadAdamW",
    "OneBitAdam",
    "OneBitState",
    "compressed_all_reduce",
    "cross_entropy",
    "edge_softmax",
    "linear_token_logprobs",
    "one_bit_hook",
    "patch_pyg",
]
