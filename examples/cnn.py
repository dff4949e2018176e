"""Train a convolutional network on a folder of IDX files, such as Fashion-MNIST or MNIST."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from tqdm import tqdm

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import optim
from nnframe.models import ConvNet
from nnframe.utils.data import read_idx_folder

BATCH, RATE = 64, 1.5e-3


def load(folder: Path, train: bool, device: nf.device) -> tuple[nf.Tensor, nf.Tensor]:
    images, labels = read_idx_folder(folder, train)
    return images.to(device).unsqueeze(1) / 127.5 - 1, labels.to(device)


@nf.no_grad()
def accuracy(model: ConvNet, images: nf.Tensor, labels: nf.Tensor) -> float:
    model.eval()
    guesses = nf.cat([model(batch).argmax(1) for batch in images.split(250)])
    return float((guesses == labels).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sample = Path(__file__).parent / "fashion-sample"
    parser.add_argument(
        "--data", type=Path, default=sample, help="default: a small sample of Fashion-MNIST"
    )
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:N; default: a GPU if there is one"
    )
    args = parser.parse_args()
    nf.manual_seed(0)
    try:
        if args.epochs < 1:
            raise ValueError(f"--epochs must be at least 1, not {args.epochs}.")
        device = nf.device(args.device)
        (images, labels), test = load(args.data, True, device), load(args.data, False, device)
        if test[0].shape[1:] != images.shape[1:] or min(images.shape[2:]) < 4:
            sizes = f"{tuple(images.shape[2:])} and {tuple(test[0].shape[2:])}"
            raise ValueError(
                f"training and test images must have one size, at least 4x4, not {sizes}."
            )
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")

    model = ConvNet(images.shape[1:], int(labels.max()) + 1, dropout=0.25).to(device)
    optimizer = optim.Adam(model.parameters(), lr=RATE)

    @nf.compile
    def step(batch: nf.Tensor) -> nf.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images[batch]), labels[batch])
        loss.backward()
        optimizer.step()
        return loss.detach()

    print(f"training on {len(images)} images, on {device}")
    for epoch in range(args.epochs):
        model.train()
        began, total = time.perf_counter(), nf.zeros((), device=device)
        batches = nf.randperm(len(images), device=device).split(BATCH)
        for i, batch in enumerate(tqdm(batches, desc=f"epoch {epoch + 1}", leave=False)):
            optimizer.param_groups[0]["lr"] = RATE * (1 - (epoch + i / len(batches)) / args.epochs)
            total += step(batch) * len(batch)
        loss, seconds = float(total) / len(images), time.perf_counter() - began
        score = accuracy(model, *test)
        print(f"epoch {epoch + 1}: {seconds:.1f} s, loss {loss:.3f}, test accuracy {score:.3f}")


if __name__ == "__main__":
    main()
