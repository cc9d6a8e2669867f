"""What only PyTorch has. Importing this package registers the operators in torch.ops.onepass."""

import torch

if torch.__version__ < "2.6.0a0":  # It compares as a version, not as a string.
    raise ImportError(
        "onepass.torch, autograd and torch.compile need PyTorch 2.6 or newer, "
        f"got {torch.__version__}"
    )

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
