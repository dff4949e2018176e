"""Train a character-level recurrent network on a UTF-8 text file, and let it write."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from tqdm import tqdm

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import models, nn, optim
from nnframe.utils.data import read_text

BATCH, STEPS, RATE = 32, 64, 4e-3
SHORTEST = 20  # characters; a tenth of the text is kept for validation
CELLS: dict[str, Callable[[int], nn.Module]] = {
    "layer-norm-lstm": lambda width: models.LayerNormLSTM(width, width),
    "slstm": lambda width: models.SLSTM(width, width),
    "mingru": lambda width: models.MinGRU(width, width),
    "mamba": models.Mamba,
}


def read(path: Path | None) -> str:
    text = "\n".join(topics.values()) if path is None else read_text(path)
    if len(text) < SHORTEST:
        raise ValueError(f"{path} has {len(text)} characters; training needs at least {SHORTEST}.")
    return text


def windows(tokens: nf.Tensor) -> list[tuple[nf.Tensor, nf.Tensor]]:
    """Inputs and their successors. Each row goes on in the same row of the next window."""
    rows = max(1, min(BATCH, len(tokens) // STEPS))
    length = (len(tokens) - 1) // rows * rows
    inputs, targets = (tokens[i : i + length].view(rows, -1).split(STEPS, 1) for i in (0, 1))
    return list(zip(inputs, targets))


def detached(state: Any) -> Any:
    return state.detach() if isinstance(state, nf.Tensor) else tuple(map(detached, state))


@nf.no_grad()
def validation_loss(model: nn.Module, tokens: nf.Tensor) -> float:
    total, count, state = 0.0, 0, None
    for x, y in windows(tokens):
        logits, state = model(x, state)
        total += float(F.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="sum"))
        count += y.numel()
    return total / count


@nf.no_grad()
def generate(
    model: nn.Module, prompt: nf.Tensor, length: int, temperature: float = 0.8
) -> list[int]:
    written, state = [prompt.view(1, -1)], None
    for _ in range(length):
        logits, state = model(written[-1], state)
        written.append(nf.multinomial((logits[:, -1] / temperature).softmax(1), 1))
    return list(nf.cat(written, 1)[0].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="default: Python's own help texts")
    parser.add_argument("--cell", choices=["lstm", *CELLS], default="lstm")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:N; default: a GPU if there is one"
    )
    args = parser.parse_args()
    nf.manual_seed(0)
    try:
        if args.epochs < 1:
            raise ValueError(f"--epochs must be at least 1, not {args.epochs}.")
        text, device = read(args.data), nf.device(args.device)
        alphabet = sorted(set(text))
        numbers = {character: i for i, character in enumerate(alphabet)}
        tokens = nf.tensor([numbers[character] for character in text], device=device)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")

    cut = len(tokens) * 9 // 10
    batches, held_out = windows(tokens[:cut]), tokens[cut:]
    model: nn.Module
    if args.cell == "lstm":
        model = models.LSTMLanguageModel(len(alphabet)).to(device)
    else:
        model = models.RecurrentLanguageModel(CELLS[args.cell], len(alphabet)).to(device)
    optimizer = optim.Adam(model.parameters(), lr=RATE)

    @nf.compile
    def step(x: nf.Tensor, y: nf.Tensor, state: Any) -> Any:
        optimizer.zero_grad()
        logits, state = model(x, state)
        F.cross_entropy(logits.flatten(0, 1), y.flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return detached(state)

    print(f"training on {cut} characters of {len(alphabet)} kinds, on {device}")
    for epoch in range(args.epochs):
        began, state = time.perf_counter(), None
        for i, (x, y) in enumerate(tqdm(batches, desc=f"epoch {epoch + 1}", leave=False)):
            optimizer.param_groups[0]["lr"] = RATE * (1 - (epoch + i / len(batches)) / args.epochs)
            state = step(x, y, state)
        loss = validation_loss(model, held_out)
        print(f"epoch {epoch + 1}: {time.perf_counter() - began:.1f} s, validation loss {loss:.3f}")

    print("", "".join(alphabet[i] for i in generate(model, held_out[:16], 400)), "", sep="\n")
    print(f"validation loss in nats per character: {loss:.3f}")


if __name__ == "__main__":
    main()
