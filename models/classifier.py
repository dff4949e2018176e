"""A recurrent classifier of sequences."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe import Tensor, nn


class LSTMClassifier(nn.Module):
    """The model maps tokens (batch, steps) to logits (batch, classes), by each row's last state."""

    def __init__(
        self,
        vocab_size: int,
        num_classes: int,
        embedding_dim: int = 64,
        hidden_size: int = 128,
        num_layers: int = 1,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, embedding_dim)
        self.lstm = nn.LSTM(
            embedding_dim, hidden_size, num_layers, dropout=dropout, bidirectional=bidirectional
        )
        self.dropout = nn.Dropout(dropout)
        self.fc = nn.Linear(hidden_size * (2 if bidirectional else 1), num_classes)

    def forward(self, tokens: Tensor, lengths: Tensor | Sequence[int] | None = None) -> Tensor:
        """The tokens past a row's entry in `lengths` are padding, and change nothing."""
        x = self.dropout(self.embedding(tokens.t()))
        last, _ = self.lstm(x, lengths=lengths, return_sequences=False)
        logits: Tensor = self.fc(self.dropout(last))
        return logits
