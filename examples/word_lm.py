"""Train the word-level LSTMs of Zaremba, Sutskever and Vinyals (2014), and test their perplexity.

Backpropagation is cut off after some steps, and the state is carried on from window to window.
"""

from __future__ import annotations

import argparse
import math
import time
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.models import LSTMLanguageModel
from nnframe.utils.data import read_text

BATCH, MAX_NORM, SCORED_STEPS = 20, 5.0, 1024
State = tuple[nf.Tensor, nf.Tensor]


class Recipe(NamedTuple):
    hidden: int
    steps: int
    dropout: float
    init: float
    epochs: int
    steady_epochs: int  # at a rate of 1; each later one divides it by `decay`
    decay: float


RECIPES = {
    "small": Recipe(200, 20, 0.0, 0.1, epochs=13, steady_epochs=4, decay=2.0),
    "medium": Recipe(650, 35, 0.5, 0.05, epochs=39, steady_epochs=6, decay=1.2),
}


def read(folder: Path, split: str) -> list[str]:
    """The words of the one file that has `split` in its name, and <eos> after each line."""
    paths = [p for p in folder.iterdir() if split in p.name.lower() and p.name[0] != "."]
    if len(paths) > 1:  # the Treebank's archive has the same texts letter by letter too
        paths = [p for p in paths if ".char." not in p.name.lower()]
    if len(paths) != 1:
        raise ValueError(
            f"{folder} needs one file with {split!r} in its name, and has {len(paths)}."
        )
    lines = read_text(paths[0]).splitlines()
    words = [word for line in lines if line.strip() for word in (*line.split(), "<eos>")]
    if len(words) <= BATCH:
        raise ValueError(f"{paths[0]} has {len(words)} words, and needs more than {BATCH}.")
    return words


def windows(tokens: nf.Tensor, rows: int, steps: int) -> list[tuple[nf.Tensor, nf.Tensor]]:
    """Inputs and their successors. Each row goes on in the same row of the next window."""
    length = (len(tokens) - 1) // rows * rows
    inputs, targets = (tokens[i : i + length].view(rows, -1).split(steps, 1) for i in (0, 1))
    return [(x.clone(), y.clone()) for x, y in zip(inputs, targets)]


@nf.no_grad()
def perplexity(model: LSTMLanguageModel, tokens: nf.Tensor, rows: int) -> float:
    model.eval()
    total, count, state = tokens.new_zeros((), dtype=nf.float64), 0, None
    for x, y in windows(tokens, rows, SCORED_STEPS // rows):
        logits, state = model(x, state)
        total += F.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="sum")
        count += y.numel()
    return math.exp(float(total) / count)


def train(model: LSTMLanguageModel, recipe: Recipe, tokens: nf.Tensor, held_out: nf.Tensor) -> None:
    for name, parameter in model.named_parameters():
        nn.init.uniform_(parameter, -recipe.init, recipe.init)
        if "bias_hh" in name:  # the paper's LSTM has one bias
            nn.init.zeros_(parameter).requires_grad_(False)
    optimizer, batches = optim.SGD(model.parameters(), lr=1.0), windows(tokens, BATCH, recipe.steps)

    @nf.compile
    def step(x: nf.Tensor, y: nf.Tensor, state: State | None) -> State:
        optimizer.zero_grad()
        logits, (h, c) = model(x, state)
        (F.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="sum") / BATCH).backward()
        nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        optimizer.step()
        return h.detach(), c.detach()

    for epoch in range(1, recipe.epochs + 1):
        began, state = time.perf_counter(), None
        optimizer.param_groups[0]["lr"] = recipe.decay ** -max(epoch - recipe.steady_epochs, 0)
        model.train()
        for x, y in tqdm(batches, desc=f"epoch {epoch}", leave=False):
            state = step(x, y, state)
        score = perplexity(model, held_out, BATCH)
        print(
            f"epoch {epoch}: {time.perf_counter() - began:.1f} s, validation perplexity {score:.1f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="a folder with train, valid and test texts"
    )
    parser.add_argument("--size", choices=RECIPES, default="small")
    parser.add_argument("--epochs", type=int, help="default: the paper's, 13 or 39")
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:N; default: a GPU if there is one"
    )
    args = parser.parse_args()
    recipe = RECIPES[args.size]
    recipe = recipe if args.epochs is None else recipe._replace(epochs=args.epochs)
    nf.manual_seed(0)
    nf.set_tf32(True)
    try:
        if recipe.epochs < 1:
            raise ValueError(f"--epochs must be at least 1, not {recipe.epochs}.")
        texts, device = (
            [read(args.data, s) for s in ("train", "valid", "test")],
            nf.device(args.device),
        )
        numbers = {word: i for i, word in enumerate(sorted({*texts[0], "<unk>"}))}
        tokens, valid, test = (
            nf.tensor([numbers.get(word, numbers["<unk>"]) for word in text], device=device)
            for text in texts
        )
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")

    print(f"training on {len(tokens)} words of {len(numbers)} kinds, on {device}")
    began = time.perf_counter()
    model = LSTMLanguageModel(len(numbers), recipe.hidden, recipe.hidden, 2, recipe.dropout)
    train(model.to(device), recipe, tokens, valid)
    print(f"trained in {time.perf_counter() - began:.0f} s")
    print(f"test perplexity: {perplexity(model, test, 1):.1f}")


if __name__ == "__main__":
    main()
