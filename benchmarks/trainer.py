"""What `Trainer.fit` costs beyond a bare compiled loop over the same loader."""

from __future__ import annotations

import argparse

from timing import median_times
from workloads import WORKLOADS, Training

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.utils.data import DataLoader, TensorDataset


def epoch_times(name: str, batches: int, device: str) -> list[float]:
    bare, managed = (Training("nnframe", WORKLOADS[name], device) for _ in range(2))
    x, y = bare.batch
    data = TensorDataset(nf.cat([x] * batches), nf.cat([y] * batches))
    loader, step = DataLoader(data, len(x), shuffle=True), nf.compile(bare.step)
    trainer = nf.Trainer(managed.model, F.cross_entropy, managed.optimizer, progress=False)

    def loop() -> nf.Tensor:
        for batch in loader:
            loss = step(*batch)
        return loss

    def fit() -> nf.Tensor:
        return nf.tensor(trainer.fit(loader, trainer.epoch + 1)["loss"])

    return median_times([loop, fit])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    for name, batches in ("mlp", 500), ("cnn", 20 if device == "cpu" else 500):
        loop, fit = (ms / batches for ms in epoch_times(name, batches, device))
        print(f"{name}: loop {loop:.3f} ms a step, Trainer {fit:.3f}, {fit / loop - 1:+.1%}")
