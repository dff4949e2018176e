"""The Trainer tells one split from another, and knows the same one again."""

import random
import sys
from types import SimpleNamespace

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
        lambda rows: DataLoader([(f"/images/{i}.png", 0) for i in rows]),
        lambda rows: DataLoader([(f"/fold{rows[0]}/{i}.png", 0) for i in range(9)]),
        lambda rows: DataLoader(Filtered(folder=f"/fold{rows[0]}/train")),
        lambda rows: DataLoader(Filtered(splits={"train": rows})),
        lambda rows: DataLoader(Filtered(config=SimpleNamespace(fold=rows[0]))),
        lambda rows: [{"x": X[rows[:10]], "y": 0}, {"x": X[rows[10:]], "y": 0}],
    ],
)
def test_splits_are_told_apart(make):
    first, again, other = (fingerprint(make(list(range(i, i + 20)))) for i in (0, 0, 1))
    assert same_data(first, again) and not same_data(first, other)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: DataLoader(TensorDataset(nf.tensor(x))),
        lambda x: DataLoader(Augmented(x)),
        lambda x: [(part,) for part in np.split(x, 100)],
        lambda x: DataLoader(x[:999].tolist()),
    ],
)
def test_every_element_counts(make, monkeypatch):
    monkeypatch.setattr(sys.modules[fingerprint.__module__], "CHUNK", 50)
    x = np.random.default_rng(0).standard_normal((20000, 10), np.float32)
    (edited := x.copy())[7, 3] += 1e-4
    first, again, other = (fingerprint(make(y)) for y in (x, np.asfortranarray(x), edited))
    assert same_data(first, again) and not same_data(first, other)


def test_files_are_known_by_their_contents_in_any_folder(tmp_path):
    def of(folder, text):
        (tmp_path / folder).mkdir()
        (path := tmp_path / folder / "train.txt").write_text(text)
        return fingerprint(DataLoader(Filtered(path=path)))

    first = of("first", "a")
    assert same_data(first, of("moved", "a")) and not same_data(first, of("other", "b"))


def test_it_leaves_no_trace():
    data = Augmented(table())

    def state():
        draws = random.getstate(), nf.get_rng_state().tolist(), data.rng.bit_generator.state
        return draws, data.file

    before = state()
    fingerprint(DataLoader(data))
    assert state() == before
