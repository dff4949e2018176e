"""Train a small character-level GPT-2 on a UTF-8 text file, and let it write."""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from pydoc_data.topics import topics

from tqdm import trange

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.models import GPT2
from nnframe.utils.data import read_text

LAYERS, WIDTH, HEADS, CONTEXT = 4, 128, 4, 64
BATCH, RATE = 16, 3e-3
SHORTEST = 10 * (CONTEXT + 1)  # characters; a tenth of the text is kept for validation


def read(path: Path | None) -> str:
    text = "\n".join(topics.values()) if path is None else read_text(path)
    if len(text) < SHORTEST:
        raise ValueError(f"{path} has {len(text)} characters; training needs at least {SHORTEST}.")
    return text


def loss_of(model: GPT2, windows: nf.Tensor) -> nf.Tensor:
    """The loss of predicting each character of the windows from those before it."""
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def train(model: GPT2, tokens: nf.Tensor, steps: int) -> None:
    windows = tokens.unfold(0, CONTEXT + 1, 1)
    optimizer = optim.AdamW(model.parameters(), lr=RATE, betas=(0.9, 0.99))

    @nf.compile
    def step(batch: nf.Tensor) -> None:
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    for i in trange(steps, desc="training", leave=False):
        warm_up, decay = 10 * (i + 1) / steps, 1 - i / steps
        optimizer.param_groups[0]["lr"] = RATE * min(warm_up, decay)
        step(windows[nf.randint(len(windows), (BATCH,), device=tokens.device)])


@nf.no_grad()
def validation_loss(model: GPT2, tokens: nf.Tensor) -> float:
    windows = tokens.unfold(0, CONTEXT + 1, CONTEXT)
    total = sum(float(loss_of(model, batch)) * len(batch) for batch in windows.split(BATCH))
    return total / len(windows)


def generate(model: GPT2, prompt: nf.Tensor, length: int) -> list[int]:
    """Write half a context at a time, after the last half that is written."""
    written, half = prompt.view(1, -1), CONTEXT // 2
    while written.shape[1] < length:
        longer = model.generate(written[:, -half:], half, temperature=0.8, compile=False)
        written = nf.cat([written, longer[:, -half:]], 1)
    return list(written[0, :length].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="default: Python's own help texts")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:N; default: a GPU if there is one"
    )
    args = parser.parse_args()
    nf.manual_seed(0)
    try:
        if args.steps < 1:
            raise ValueError(f"--steps must be at least 1, not {args.steps}.")
        text, device = read(args.data), nf.device(args.device)
        alphabet = sorted(set(text))
        numbers = {character: i for i, character in enumerate(alphabet)}
        tokens = nf.tensor([numbers[character] for character in text], device=device)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")

    cut = len(tokens) * 9 // 10
    model = GPT2(len(alphabet), CONTEXT, WIDTH, LAYERS, HEADS, dropout=0.0).to(device)
    print(f"training on {cut} characters of {len(alphabet)} kinds, on {device}")
    began = time.perf_counter()
    train(model, tokens[:cut], args.steps)
    loss = validation_loss(model.eval(), tokens[cut:])
    print(f"{args.steps} steps: {time.perf_counter() - began:.1f} s")

    sample = generate(model, tokens[cut : cut + 16], 400)
    print("", "".join(alphabet[i] for i in sample), "", sep="\n")
    print(f"validation loss in nats per character: {loss:.3f}")


if __name__ == "__main__":
    main()
