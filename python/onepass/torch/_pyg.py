"""The softmax of PyTorch Geometric's attention layers."""

import contextlib
import importlib
import sys
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._logsumexp import is_plain, renamed
from .._segments import BY_INDEX, BY_PTR, SOFTMAX
from . import _segments
from ._arguments import check_tensor, reduced_axes, result_dtype

_NAME = "edge_softmax"


def edge_softmax(
    src: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | None = None,
    dim: int = 0,
) -> Tensor:
    """torch_geometric.utils.softmax: softmax within the groups that `ptr` or `index` give on `dim`.

    `ptr` is used if both are given.
    """
    check_tensor(_NAME, "src", src)
    if ptr is not None and (index is None or ptr.ndim == 1):
        groups = BY_PTR, ptr if ptr.ndim == 1 else ptr.flatten(), None, 0
    elif index is not None:
        groups = BY_INDEX, index, num_nodes, 0  # type: ignore[assignment]
    else:
        raise TypeError(f"{_NAME}: give index or ptr")
    if dim != 0:
        reduced_axes(_NAME, src.shape, (dim,))
    values = src if dim == 0 else src.movedim(dim, 0)
    result: Tensor
    try:
        if is_plain(values) and type(groups[1]) is Tensor:
            result = _core.reduce_segments(SOFTMAX, values, None, groups, None, None)
        else:
            result = _segments.reduce(
                SOFTMAX, values, groups, None, result_dtype(_NAME, src, None, None)
            )
    except (TypeError, ValueError) as error:
        raise renamed(error, _NAME, values="src", num_segments="num_nodes") from None
    return result if dim == 0 else torch.movedim(result, 0, dim)


def patch_pyg() -> contextlib.ExitStack:
    """Makes PyG's layers, and later imports of torch_geometric.utils.softmax, use edge_softmax.

    To undo it, close the result, or use it in a `with` statement.
    """
    importlib.import_module("torch_geometric.nn")
    home: Any = importlib.import_module("torch_geometric.utils._softmax")
    undo = contextlib.ExitStack()
    for name, module in list(sys.modules.items()):
        is_pyg = name.startswith("torch_geometric.") and module is not home
        if is_pyg and getattr(module, "__dict__", {}).get("softmax") is home.softmax:
            vars(module)["softmax"] = edge_softmax
            undo.callback(setattr, module, "softmax", home.softmax)
    return undo
