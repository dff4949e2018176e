"""Recurrent language models."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnframe import Tensor, nn
from nnframe.errors import ShapeError

State = tuple[Tensor, Tensor]


def _check_tokens(model: nn.Module, tokens: Tensor) -> None:
    if tokens.ndim != 2:
        raise ShapeError(
            f"{type(model).__name__}: tokens must have 2 dims, not the shape {tuple(tokens.shape)}."
        )


class LSTMLanguageModel(nn.Module):
    """The model maps tokens (batch, steps) to next-token logits (batch, steps, vocabulary)."""

    def __init__(
        self,
        vocab_size: int,
        embedding_dim: int = 64,
        hidden_size: int = 256,
        num_layers: int = 2,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, embedding_dim)
        self.lstm = nn.LSTM(embedding_dim, hidden_size, num_layers, dropout=dropout)
        self.dropout = nn.Dropout(dropout)
        self.decoder = nn.Linear(hidden_size, vocab_size)

    def forward(self, tokens: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Return the logits, and the state from which the next call can continue."""
        _check_tokens(self, tokens)
        outputs, last = self.lstm(self.dropout(self.embedding(tokens.t())), state)
        return self.decoder(self.dropout(outputs.transpose(0, 1))), last


class RecurrentLanguageModel(nn.Module):
    """The same for any recurrent layer, each with a norm before it and a residual around it.

    `layer(width)` makes one that is called like `MinGRU`, and keeps the width.
    """

    def __init__(
        self,
        layer: Callable[[int], nn.Module],
        vocab_size: int,
        width: int = 128,
        num_layers: int = 2,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(num_layers))
        self.layers = nn.ModuleList(layer(width) for _ in range(num_layers))
        self.decoder = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocab_size))

    def forward(
        self, tokens: Tensor, state: Sequence[Sequence[Tensor]] | None = None
    ) -> tuple[Tensor, list[Sequence[Tensor]]]:
        """Return the logits, and each layer's state."""
        _check_tokens(self, tokens)
        x, lasts = self.embedding(tokens), []
        for i, (norm, layer) in enumerate(zip(self.norms, self.layers)):
            y, last = layer(norm(x), state[i] if state else None)
            x = x + y
            lasts.append(last)
        return self.decoder(x), lasts
