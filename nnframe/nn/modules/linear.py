"""Layers that multiply by their weight, or look rows up in it."""

from __future__ import annotations

import math
from typing import Any, Self

from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.nn import init
from nnframe.nn.functional.activations import prelu
from nnframe.nn.functional.bags import embedding_bag
from nnframe.nn.functional.bilinear import bilinear
from nnframe.nn.functional.lookup import embedding, padding_row
from nnframe.nn.modules.module import Module
from nnframe.nn.parameter import Parameter
from nnframe.ops.checks import expect_dims
from nnframe.ops.creation import empty
from nnframe.ops.linalg import linear
from nnframe.ops.views import ints


class Affine(Module):
    """A weight, and perhaps a bias for each of the outputs."""

    def __init__(
        self, shape: tuple[int, ...], outputs: int, bias: bool, device: Any, dtype: Any
    ) -> None:
        super().__init__()
        self.weight = Parameter(empty(ints(type(self).__name__, shape), device=device, dtype=dtype))
        self.bias = Parameter(self.weight.new_empty(outputs)) if bias else None
        self._apply(lambda x: x)
        self.reset_parameters()

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self._fan_in() or math.inf)
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)


class Linear(Affine):
    """`input @ weight.T + bias`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        super().__init__((out_features, in_features), out_features, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class Bilinear(Affine):
    """Output k is `input1 @ weight[k] @ input2 + bias[k]`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = out_features, in1_features, in2_features
        self.out_features, self.in1_features, self.in2_features = shape
        super().__init__(shape, out_features, bias, device, dtype)

    def _fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        inputs = f"in1_features={self.in1_features}, in2_features={self.in2_features}"
        return f"{inputs}, out_features={self.out_features}, bias={self.bias is not None}"


class _Table(Module):
    """A trained vector for each index."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is not None and _weight.shape != shape:
            raise ShapeError(f"Embedding: the weight must be {shape}, not {tuple(_weight.shape)}.")
        table = empty(shape, device=device, dtype=dtype) if _weight is None else _weight
        self.weight = Parameter(table, requires_grad=not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any
    ) -> Self:
        """A layer on this table. Further arguments are the constructor's, after the sizes."""
        expect_dims("from_pretrained", 2, embeddings=embeddings)
        kwargs.update(_weight=embeddings, _freeze=freeze)
        return cls(len(embeddings), embeddings.shape[1], *args, **kwargs)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return (
            f"{self.num_embeddings}, {self.embedding_dim}{padding}" + ", sparse=True" * self.sparse
        )


class Embedding(_Table):
    """Looks up the vector of each index."""

    def forward(self, input: Tensor) -> Tensor:
        options = (self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq)
        return embedding(input, self.weight, *options, self.sparse)


class EmbeddingBag(_Table):
    """The sum, the mean or the maximum of the vectors of each bag of indices."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
        _freeze: bool = False,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, _freeze, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        rest = per_sample_weights, self.include_last_offset, self.padding_idx
        return embedding_bag(input, self.weight, offsets, *options, *rest)


class PReLU(Module):
    """A leaky ReLU whose slope is trained: one for all, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.weight = Parameter(empty(num_parameters, device=device, dtype=dtype).fill_(init))

    def forward(self, input: Tensor) -> Tensor:
        return prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
