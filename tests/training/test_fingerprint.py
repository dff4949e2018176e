"""The Trainer tells one split from another, and knows the same one again."""

import random
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nnframe as nf
from nnframe.training.checkpoint import hasher, items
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
def test_splits_are_told_apart(make, tmp_path):
    for outputs in (), (tmp_path,):
        first, again, other = (fingerprint(make([*range(i, i + 20)]), *outputs) for i in (0, 0, 1))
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
    monkeypatch.setattr(hasher, "CHUNK", 50)
    x = np.random.default_rng(0).standard_normal((20000, 10), np.float32)
    (edited := x.copy())[7, 3] += 1e-4
    first, again, other = (fingerprint(make(y)) for y in (x, np.asfortranarray(x), edited))
    assert same_data(first, again) and not same_data(first, other)


@pytest.mark.parametrize(
    "make",
    [
        lambda rows: DataLoader(Filtered(source=lambda: iter(X[rows]))),
        lambda rows: DataLoader(Filtered(source=partial(np.take, X, rows))),
        lambda rows: DataLoader(range(20), collate_fn=lambda batch: X[rows[batch]]),
    ],
)
def test_what_functions_hold_counts_for_a_checkpoint(make, tmp_path):
    first, again, other = (fingerprint(make(np.arange(i, i + 20)), tmp_path) for i in (0, 0, 1))
    assert same_data(first, again) and not same_data(first, other)


def test_files_are_known_by_their_contents_in_any_folder(tmp_path):
    def of(folder, text):
        (tmp_path / folder).mkdir()
        (path := tmp_path / folder / "train.txt").write_text(text)
        return fingerprint(DataLoader(Filtered(path=path)))

    first = of("first", "a")
    assert same_data(first, of("moved", "a")) and not same_data(first, of("other", "b"))


def test_it_leaves_no_trace(tmp_path):
    data = Augmented(table())

    def state():
        draws = random.getstate(), nf.get_rng_state().tolist(), data.rng.bit_generator.state
        return draws, data.file

    before = state()
    fingerprint(DataLoader(data), tmp_path)
    assert state() == before


class Numbered(Dataset):
    """It lists no file, and augments what it reads."""

    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return 40

    def __getitem__(self, i):
        return np.fromfile(self.folder / f"{i}.bin", np.uint8) + random.random(), 0


def mapped(folder):
    (whole := folder / "all").write_bytes(b"".join(x.read_bytes() for x in listed(folder)))
    return DataLoader(Filtered(rows=np.memmap(whole, np.uint8, "r", shape=(40, 30))))


def listed(folder):
    return sorted(folder.glob("*.bin"))


@pytest.mark.parametrize(
    "make",
    [
        lambda folder: DataLoader([(str(x), 0) for x in listed(folder)]),
        lambda folder: DataLoader(Numbered(folder)),
        lambda folder: DataLoader(Numbered(folder), num_workers=1),
        lambda folder: DataLoader(Numbered(folder), sampler=[3, 13, 20]),
        lambda folder: DataLoader(Filtered(path="13.bin")),
        lambda folder: DataLoader(Filtered(folder=folder)),
        lambda folder: DataLoader(Filtered(pattern=f"{folder}/*.bin")),
        lambda folder: DataLoader(Filtered(root=".")),
        lambda folder: DataLoader(Filtered(root=Path())),
        lambda folder: DataLoader(Filtered(roots=[folder])),
        mapped,
    ],
)
def test_every_byte_on_disk_counts_for_a_checkpoint(make, tmp_path, monkeypatch):
    monkeypatch.setattr(hasher, "MAPPED", 100)
    monkeypatch.setattr(hasher, "FILE_BYTES", 4)
    monkeypatch.setattr(items, "RUN", 16)
    monkeypatch.chdir(tmp_path)
    (run := tmp_path / "run").mkdir()
    for i in range(40):
        (tmp_path / f"{i}.bin").write_bytes(bytes([i] * 30))
    first = fingerprint(make(tmp_path), run)
    (run / "log.csv").write_text("epoch")
    assert same_data(first, fingerprint(make(tmp_path), run))
    (tmp_path / "13.bin").write_bytes(bytes([13] * 15 + [0] + [13] * 14))
    assert not same_data(first, fingerprint(make(tmp_path), run))


def test_a_separator_names_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loader = DataLoader(Filtered(decimal=".", joiner="/"))
    first = fingerprint(loader, tmp_path / "run")
    (tmp_path / "notes.txt").write_text("new")
    assert same_data(first, fingerprint(loader, tmp_path / "run"))


class Numbers(IterableDataset):
    def __init__(self, root):
        self.root = root

    def __iter__(self):
        return iter([(nf.ones(1), nf.ones(1))])


@pytest.mark.parametrize("root, run", [(".", "run"), (".", "."), ("run/data", "run")])
def test_a_run_may_lie_among_its_data(root, run, tmp_path, monkeypatch):
    def fit(epochs):
        model, log = nf.nn.Linear(1, 1), nf.training.CSVLog("log.csv")
        options = {"checkpoint": run, "callbacks": [log], "compile": False}
        trainer = nf.Trainer(model, nf.nn.L1Loss(), nf.optim.SGD(model.parameters()), **options)
        return trainer.fit(DataLoader(Numbers(root)), epochs)

    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    Path(root).mkdir(parents=True, exist_ok=True)
    (shards := tmp_path / "shards").mkdir()
    Path(root, "linked").symlink_to(shards)
    (shards / "loop").symlink_to(shards)
    (shards / "1.txt").write_text("1")
    fit(1)
    Path("train.py").write_text("edited")
    assert fit(2).epochs == 2
    (shards / "1.txt").write_text("2")
    with pytest.raises(nf.errors.FileError, match="other data"):
        fit(3)
