"""A run with Adam, dropout, batch norm, shuffling, augmentation and a schedule.

    python trainer_run.py FOLDER DEVICE [SIGNAL STEP]

sends itself the signal after that many updates.
"""

import os
import random
import sys

import numpy as np

import nnframe as nf
from nnframe import nn, optim
from nnframe.utils.data import DataLoader, TensorDataset


class Noisy:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        return self.x[i] + 0.1 * (np.random.random() + random.random()), self.y[i]


def make(folder, device="cpu", callbacks=(), seed=0, workers=0, **options):
    nf.use_deterministic_algorithms(True)
    nf.manual_seed(0)
    x = nf.randn(22, 4)
    y = (x[:, 0] > 0).long()
    nf.manual_seed(seed), np.random.seed(seed), random.seed(seed)
    model = nn.Sequential(
        nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 2)
    ).to(device)
    optimizer = optim.Adam(model.parameters())
    trainer = nf.Trainer(
        model,
        nn.CrossEntropyLoss(),
        optimizer,
        scheduler=optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=40),
        metrics=["accuracy"],
        checkpoint=folder,
        callbacks=[nf.training.BestWeights(), *callbacks],
        progress=False,
        **options,
    )
    train = DataLoader(Noisy(x, y), 4, shuffle=True, num_workers=workers)
    return trainer, train, DataLoader(TensorDataset(x, y), 8)


class At(nf.training.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, trainer):
        if trainer.step == self.step:
            self.action()


if __name__ == "__main__":
    folder, device, *fault = sys.argv[1:]
    os.setpgrp()  # a terminal sends Ctrl-C to the workers too
    faults = [At(int(fault[1]), lambda: os.killpg(0, int(fault[0])))] if fault else []
    trainer, train, validation = make(folder, device, faults, workers=1, checkpoint_every=4)
    trainer.fit(train, 3, validation)
