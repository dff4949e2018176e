"""The Trainer tells one split from another, and knows the same one again."""

import random

import numpy as np
import pytest

import nnframe as nf
from nnframe.training.checkpoint.fingerprint import fingerprint, same_data
from nnframe.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

X = np.random.default_rng(0).standard_normal((40, 3), np.float32)


def table(rows=slice(None)):
    return TensorDataset(nf.tensor(X[rows]), nf.zeros(40)[rows])


class Augmented(Dataset):
    def __init__(self, part):
        self.part, self.rng, self.file = part, np.random.default_rng(), None

    def __len__(self):
        return len(self.part)

    def __getitem__(self, i):
        self.file = "open"
        x, y = self.part[i]
        return x + self.rng.random(), y + random.random() + nf.rand(())


class Computed(Dataset):
    def __init__(self, rows):
        self.find = lambda i: rows[i]

    def __len__(self):
        return 20

    def __getitem__(self, i):
        return X[self.find(i)], np.random.random()


class Stream(IterableDataset):
    def __init__(self, rows):
        self.start = rows[0]


class Filtered(IterableDataset):
    def __init__(self, **settings):
        vars(self).update(settings)


class Shuffling:
    def __init__(self, rows):
        self.rows = random.sample(rows, len(rows))

    def __iter__(self):
        return iter(self.rows)


@pytest.mark.parametrize(
    "make",
    [
        lambda rows: DataLoader(table(rows), random.randint(1, 9), shuffle=True),
        lambda rows: DataLoader(Subset(table(), rows)),
        lambda rows: DataLoader(table(), sampler=SubsetRandomSampler(rows)),
        lambda rows: DataLoader(Augmented(Subset(table(), rows))),
        lambda rows: DataLoader(ConcatDataset([table(), Augmented(table(rows))])),
        lambda rows: DataLoader(Computed(rows)),
        lambda rows: DataLoader(Stream(rows)),
        lambda rows: DataLoader(Filtered(kept=set(rows))),
        lambda rows: DataLoader(Filtered(start=rows[0] / 40)),
        lambda rows: DataLoader(Filtered(split_seed=rows[0])),
        lambda rows: DataLoader(table(), sampler=Shuffling(rows)),
        lambda rows: DataLoader(table(), sampler=np.random.permutation(rows)),
        lambda rows: DataLoader(table(), sampler=nf.tensor(rows)),
        lambda rows: DataLoader(table(), batch_sampler=[rows[:7], rows[7:]]),
        lambda rows: DataLoader(table(), None, sampler=BatchSampler(rows, 4, False)),
        lambda rows: DataLoader(table(), sampler=WeightedRandomSampler(np.bincount(rows), 9)),
        lambda rows: DataLoader([(f"/{random.random()}/{i}.png", 0) for i in rows]),
        lambda rows: [{"x": X[rows[:10]], "y": 0}, {"x": X[rows[10:]], "y": 0}],
    ],
)
def test_splits_are_told_apart(make):
    first, again, other = (fingerprint(make(list(range(i, i + 20)))) for i in (0, 0, 1))
    assert same_data(first, again) and not same_data(first, other)


def test_rounding_is_no_difference_but_one_row_is():
    x = np.random.default_rng(0).standard_normal((5000, 10), np.float32)
    (edited := x.copy())[77] = x[78]
    first, rounded, other = (fingerprint([(y,)]) for y in (x, np.nextafter(x, 9), edited))
    assert same_data(first, rounded) and not same_data(first, other)


def test_it_leaves_no_trace():
    data = Augmented(table())

    def state():
        draws = random.getstate(), nf.get_rng_state().tolist(), data.rng.bit_generator.state
        return draws, data.file

    before = state()
    fingerprint(DataLoader(data))
    assert state() == before
