"""The random numbers that data sets see, with and without workers."""

import itertools
import random

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe.utils import data
from nnframe.utils.data import DataLoader
from tests.utils.data.datasets import Calls, Noisy, Stream, draws, numbers, plain, seed_foreign


@pytest.mark.parametrize("dataset", [Noisy(), Stream()])
@pytest.mark.parametrize("persistent", [False, True])
def test_random_streams_never_repeat_and_follow_the_seed(dataset, persistent):
    def two_epochs():
        nf.manual_seed(5)
        loader = DataLoader(dataset, 2, num_workers=4, persistent_workers=persistent)
        return [x for _ in range(2) for _, *drawn in loader for x in nf.cat(drawn).tolist()]

    values = two_epochs()
    assert len(set(values)) == len(values) >= 66
    assert values == two_epochs()


def seed_script(framework=nf, seed=0):
    framework.manual_seed(seed), np.random.seed(seed), random.seed(seed)


def foreign_draws(*_):
    """Numbers that both frameworks give alike."""
    return np.random.normal(), random.random()


def seeded_program(framework, where, is_stream, workers, persistent):
    """Three epochs, of which the first is abandoned, in a loop that draws too."""
    module = framework.utils.data

    class Rows(module.IterableDataset):
        def __iter__(self):
            if where == "data set":
                seed_foreign(7)
            return map(foreign_draws, range(7))

    class Shuffled:
        def __iter__(self):
            yield from np.random.permutation(7).tolist()

    def item(i):
        if where == "data set":
            seed_foreign(i)
        return i, *foreign_draws()

    loader = module.DataLoader(
        Rows() if is_stream else Calls(item),
        2,
        sampler=None if is_stream else Shuffled(),
        num_workers=workers,
        persistent_workers=persistent,
        worker_init_fn=seed_foreign if where == "worker" else None,
    )
    seed_script(framework)
    stops = 9 if is_stream and persistent else 1, 9, 9  # PyTorch's workers race to the reset
    return [(plain(x), foreign_draws()) for n in stops for x in itertools.islice(loader, n)]


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize(
    ("where", "workers", "persistent"),
    [
        ("script", 0, False),
        ("data set", 0, False),
        ("data set", 2, False),
        ("worker", 2, False),
        ("worker", 2, True),
    ],
)
def test_a_users_seed_holds_as_in_pytorch(where, is_stream, workers, persistent):
    ours, theirs = (seeded_program(x, where, is_stream, workers, persistent) for x in (nf, torch))
    assert ours == theirs


@pytest.mark.parametrize(("workers", "world"), [(0, 1), (1, 1), (0, 2), (1, 2)])
@pytest.mark.parametrize("module", ["nnframe", "numpy", "random"])
def test_a_seeded_split_of_a_stream_does_not_leak(module, workers, world):
    seed, draw = {
        "nnframe": (nf.manual_seed, lambda: nf.rand(())),
        "numpy": (np.random.seed, np.random.random),
        "random": (random.seed, random.random),
    }[module]

    class Rows(data.IterableDataset):
        def __init__(self, train):
            self.train = train

        def __iter__(self):
            seed(0)
            return (i for i in range(40) if (draw() < 0.7) == self.train)

    loaders = [DataLoader(Rows(train), 8, num_workers=workers) for train in (True, False)]
    shares = [x for loader in loaders for rank in range(world) for x in loader.shard(rank, world)]
    assert sorted(nf.cat([x for x in shares if x is not None]).tolist()) == [*range(40)]


@pytest.mark.parametrize("world", [1, 2])
def test_a_seed_in_worker_init_fn_fixes_the_noise(world):
    loader = DataLoader(Noisy(), 6, num_workers=2, worker_init_fn=np.random.seed).shard(0, world)
    (_, ours, numpys, pythons), again = (plain(next(iter(loader)))[1] for _ in range(2))
    assert numpys == again[2] and ours != again[1] and pythons != again[3]


def test_the_order_follows_the_samplers_generator_and_workers_the_loaders():
    def run(seed, sampler_seed, loader_seed):
        first, second = (x and nf.Generator().manual_seed(x) for x in (sampler_seed, loader_seed))
        sampler = data.RandomSampler(range(11), generator=first)
        nf.manual_seed(seed)
        (batch,) = DataLoader(Noisy(), 11, sampler=sampler, generator=second, num_workers=1)
        return np.stack([batch[0].numpy(), batch[2].numpy()])

    assert (run(1, 3, None) == run(2, 3, None)).all(1).tolist() == [True, False]
    assert (run(1, None, 3) == run(2, None, 3)).all(1).tolist() == [False, True]


def test_workers_change_no_order_and_leave_the_programs_streams_alone():
    def run(dataset, workers):
        seed_script()
        loader = DataLoader(dataset, 2, True, num_workers=workers)
        return [x[0].tolist() for x in loader], plain(draws())

    assert run(numbers(), 0) == run(Noisy(), 3)
