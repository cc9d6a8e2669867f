"""What only PyTorch has. Importing this package registers the operators in torch.ops.onepass."""

from . import _reductions, _softmax, _weighted  # noqa: F401
from ._cross_entropy import cross_entropy
from ._linear import linear_token_logprobs

__all__ = ["cross_entropy", "linear_token_logprobs"]
