"""A recurrent language model."""

from __future__ import annotations

from nnframe import Tensor, nn
from nnframe.errors import ShapeError

State = tuple[Tensor, Tensor]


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
        if tokens.ndim != 2:
            raise ShapeError(
                f"LSTMLanguageModel: tokens must have 2 dims, not the shape {tuple(tokens.shape)}."
            )
        outputs, last = self.lstm(self.dropout(self.embedding(tokens.t())), state)
        return self.decoder(self.dropout(outputs.transpose(0, 1))), last
