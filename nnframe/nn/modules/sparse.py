"""Layers that look up rows of their weight."""

from __future__ import annotations

from typing import Any, Self

from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.nn import init
from nnframe.nn.functional.embedding import padding_row
from nnframe.nn.modules.module import Module
from nnframe.nn.modules.signature import F
from nnframe.nn.modules.utils import settings
from nnframe.nn.parameter import Parameter
from nnframe.ops.checks import expect_dims
from nnframe.ops.creation import empty


def _add_table(
    layer: Embedding | EmbeddingBag, given: Tensor | None, freeze: bool, device: Any, dtype: Any
) -> None:
    """Register the given table as the layer's weight, or draw a new one."""
    shape = layer.num_embeddings, layer.embedding_dim
    if given is not None and given.shape != shape:
        raise ShapeError(
            f"{type(layer).__name__}: the weight must be {shape}, not {tuple(given.shape)}."
        )
    table = empty(shape, device=device, dtype=dtype) if given is None else given
    layer.weight = Parameter(table, requires_grad=not freeze)
    if given is None:
        layer.reset_parameters()


def _sizes_of(embeddings: Tensor) -> dict[str, Any]:
    expect_dims("from_pretrained", 2, embeddings=embeddings)
    return dict(zip(("num_embeddings", "embedding_dim"), embeddings.shape))


class Embedding(Module):
    """Looks up a trained vector for each index."""

    weight: Tensor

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
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        _add_table(self, _weight, _freeze, device, dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """Return a layer whose weight shares this table's memory."""
        return cls(
            **_sizes_of(embeddings),
            _weight=embeddings,
            _freeze=freeze,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
        )

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return F.embedding(input, self.weight, *options, self.sparse)

    def extra_repr(self) -> str:
        unusual = settings(
            self,
            padding_idx=None,
            max_norm=None,
            norm_type=2,
            scale_grad_by_freq=False,
            sparse=False,
        )
        return f"{self.num_embeddings}, {self.embedding_dim}, {unusual}".removesuffix(", ")


class EmbeddingBag(Module):
    """Computes the sum, the mean or the maximum of the vectors of each bag of indices."""

    weight: Tensor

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
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.mode, self.include_last_offset = mode, include_last_offset
        _add_table(self, _weight, False, device, dtype)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """Return a layer whose weight shares this table's memory."""
        layer = cls(
            **_sizes_of(embeddings),
            _weight=embeddings,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            mode=mode,
            sparse=sparse,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
        )
        layer.weight.requires_grad_(not freeze)
        return layer

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        rest = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *options, *rest)

    def extra_repr(self) -> str:
        parts = [
            f"{self.num_embeddings}, {self.embedding_dim}",
            settings(self, max_norm=None, norm_type=2, scale_grad_by_freq=False),
            f"mode={self.mode!r}",
            settings(self, padding_idx=None),
        ]
        return ", ".join(filter(None, parts))
