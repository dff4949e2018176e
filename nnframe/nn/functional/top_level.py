"""Functions of layers that PyTorch's top level has with other arguments than `nn.functional`."""

from __future__ import annotations

from nnframe.core.tensor import Tensor
from nnframe.nn import functional


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return functional.dropout(input, p, train)


def embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    padding = None if padding_idx < 0 else padding_idx
    return functional.embedding(indices, weight, padding, None, 2.0, scale_grad_by_freq, sparse)
