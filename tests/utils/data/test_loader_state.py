"""A loader's state resumes an epoch, on one rank or several."""

import itertools
import random

import numpy as np
import pytest

import nnframe as nf
from nnframe.utils import data
from nnframe.utils.data import DataLoader, Subset
from nnframe.utils.data.rng_state import global_generators, restore, snapshot
from tests.support.paths import FIXTURES
from tests.utils.data.datasets import Noisy, Stream, draws, epoch, numbers, plain, seed_foreign


class OwnSampler(data.Sampler):
    def __iter__(self):
        for _ in range(11):
            yield int(np.random.randint(4) + random.randrange(4) + nf.randint(4, ()))


class Reshuffled(data.IterableDataset):
    """Its order depends on all three global generators, throughout the epoch."""

    def __iter__(self):
        rest = [*range(5 if data.get_worker_info() else 11)]
        while rest:
            yield rest.pop(int(sum(draws()) * 1000) % len(rest)), *draws()


class Wrapping(data.Sampler):
    def __init__(self):
        self.generator = private()

    def __iter__(self):
        return iter(data.RandomSampler(range(11), generator=self.generator))


class Keeping(Noisy):
    """It draws from generators of its own, as an item or as an index."""

    def __init__(self):
        self.rngs = np.random.default_rng(1), np.random.RandomState(2), random.Random(3)

    def __getitem__(self, i):
        return i, *(rng.random() for rng in self.rngs)

    def __iter__(self):
        return (int(sum(self[i][1:]) * 3) for i in range(11))


def private():
    return nf.Generator().manual_seed(3)


LOADERS = {
    "tensors": lambda: DataLoader(numbers(), 3, shuffle=True),
    "items": lambda: DataLoader(Noisy(), 3, shuffle=True),
    "workers": lambda: DataLoader(Noisy(), 3, shuffle=True, num_workers=2),
    "stream": lambda: DataLoader(Stream(), 3),
    "streams": lambda: DataLoader(Stream(), 3, num_workers=2),
    "generator": lambda: DataLoader(numbers(), 3, shuffle=True, generator=private()),
    "sampler's generator": lambda: DataLoader(
        Noisy(), 3, sampler=data.WeightedRandomSampler(range(11), 10, generator=private())
    ),
    "own sampler": lambda: DataLoader(numbers(), 3, sampler=OwnSampler()),
    "lengths": lambda: DataLoader(
        Noisy(), batch_sampler=data.LengthBatchSampler([1, 2] * 5, 3, generator=private())
    ),
}
PERSISTENT = {"num_workers": 2, "persistent_workers": True}
LOADERS |= {
    "persistent": lambda: DataLoader(Noisy(), 3, shuffle=True, **PERSISTENT),
    "seeded workers": lambda: DataLoader(Noisy(), 3, worker_init_fn=seed_foreign, **PERSISTENT),
    "shuffled stream": lambda: DataLoader(Reshuffled(), 3),
    "persistent streams": lambda: DataLoader(Reshuffled(), 3, **PERSISTENT),
    "own sampler, items": lambda: DataLoader(Noisy(), 3, sampler=OwnSampler()),
    "own sampler, workers": lambda: DataLoader(Noisy(), 3, sampler=OwnSampler(), num_workers=1),
    "kept generators": lambda: DataLoader(Subset(Keeping(), range(11)), 3, sampler=Keeping()),
    "workers' kept generators": lambda: DataLoader(Keeping(), 3, **PERSISTENT),
    "own sampler's generator": lambda: DataLoader(numbers(), 3, sampler=Wrapping()),
}


@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.parametrize("stop", [0, 1, 4, 5])
def test_resuming_gives_the_unbroken_run(kind, stop, tmp_path):
    def trained(batches):
        """The loop draws too, at times more than a Mersenne Twister holds."""
        return [(plain(x), plain(draws()), np.random.rand(200)[0]) for x in batches]

    loader = LOADERS[kind]()
    epoch(loader)
    batches = iter(loader)
    trained(itertools.islice(batches, stop))
    nf.save([loader.state_dict(), snapshot(global_generators())], tmp_path / "state")
    expected = trained(batches), trained(loader)
    assert len(expected[0]) == max(4 - stop, 0)

    resumed, (state, generators) = LOADERS[kind](), nf.load(tmp_path / "state")
    resumed.load_state_dict(state)
    restore(global_generators(), generators)
    assert resumed.state_dict() == state
    begun = trained(itertools.islice(resumed, 1))
    again = LOADERS[kind]()  # a run can break twice
    again.load_state_dict(resumed.state_dict())
    assert (begun + trained(again), trained(again)) == expected


def test_other_workers_go_on_in_the_same_order_with_new_numbers():
    loader, other = (DataLoader(Noisy(), 3, shuffle=True, num_workers=n) for n in (2, 1))
    first = next(batches := iter(loader))
    other.load_state_dict(loader.state_dict())
    rest = list(other)
    assert [x[0].tolist() for x in rest] == [x[0].tolist() for x in batches]
    assert len({value for x in (first, *rest) for value in x[2].tolist()}) == 11


@pytest.mark.parametrize("kind", ["items", "workers"])
def test_rank_0s_state_does_not_give_other_ranks_its_numbers(kind, monkeypatch):
    loader, other = LOADERS[kind](), LOADERS[kind]()
    next(batches := iter(loader))
    state, ours = loader.state_dict(), next(batches)
    monkeypatch.setattr(nf.distributed, "rank", lambda: 1)
    other.load_state_dict(state)
    theirs = next(iter(other))
    assert [nf.equal(a, b) for a, b in zip(ours, theirs)] == [True, False, False, False]


def test_a_state_from_before_the_first_epoch_starts_one():
    loader = DataLoader(numbers(), 3)
    loader.load_state_dict(loader.state_dict())
    assert len(list(loader)) == 4


def test_a_state_fits_other_settings_only_between_epochs():
    loader, other = DataLoader(numbers(), 3), DataLoader(numbers(), 2)
    next(batches := iter(loader))
    with pytest.raises(ValueError, match="4 batches in an epoch, and this one has 6"):
        other.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="format 3"):
        other.load_state_dict(loader.state_dict() | {"format": 3})
    list(batches)
    other.load_state_dict(loader.state_dict())
    assert (len(list(other)), len(list(other))) == (0, 6)


def test_a_stored_state_keeps_its_meaning():
    loader = DataLoader(numbers(), 3, shuffle=True)
    state = {"format": 1, "generator": None, "seed": 7, "batches": 2, "length": 4, "streams": 0}
    loader.load_state_dict(state)
    assert [x.tolist() for (x,) in loader] == [[8, 7, 2], [5, 9]]


@pytest.mark.parametrize("version", [1, 2])
def test_stored_states_give_the_rest_of_their_epochs(version):
    """Each was taken after one batch of a second epoch, and is stored with the other batches."""
    for kind, run in nf.load(FIXTURES / f"loader-{version}.safetensors").items():
        (loader := LOADERS[kind]()).load_state_dict(run["state"])
        first = next(iter(loader))
        (again := LOADERS[kind]()).load_state_dict(loader.state_dict())
        assert [[x.tolist() for x in batch] for batch in (first, *again)] == run["rest"], kind
        assert len(list(again)) == 4


@pytest.mark.parametrize("kind", ["items", "persistent", "seeded workers", "shuffled stream"])
def test_ranks_draw_their_own_numbers_and_all_resume_from_rank_0s_state(kind):
    def run(rank):
        nf.manual_seed(0)
        first = epoch(view := LOADERS[kind]().shard(rank, 2))
        head = plain(next(batches := iter(view)))
        return view.state_dict(), [*first, head], epoch(batches)

    (state, *left), (_, *right) = run(0), run(1)
    noise = [x for part in left + right for _, batch in part for y in batch[1:] for x in y[2]]
    assert len(set(noise)) == len(noise) == 66
    (resumed := LOADERS[kind]().shard(1, 2)).load_state_dict(state)
    assert epoch(resumed) == right[1]


def test_draws_in_collate_fn_do_not_part_the_ranks_streams():
    def collate(items):
        return [(item[0], draws()) for item in items]

    def rows(rank):
        loader = DataLoader(Reshuffled(), 3, collate_fn=collate, generator=private())
        return [row for batch in loader.shard(rank, 2) for row, _ in batch]

    assert sorted(rows(0) + rows(1)) == [*range(11)]


@pytest.mark.parametrize("kind", LOADERS)
def test_shards_make_up_each_batch_and_resume_on_any_number_of_ranks(kind):
    two = LOADERS[kind]().shard(1, 2)
    next(iter(two))

    def rest(view):
        view.load_state_dict(two.state_dict())
        return [None if batch is None else batch[0].tolist() for batch in view]

    shares = [rest(LOADERS[kind]().shard(rank, 4)) for rank in range(4)]
    joined = [[x for share in batch if share for x in share] for batch in zip(*shares)]
    assert joined == rest(LOADERS[kind]())
    assert all(None in batch and [] not in batch for batch in zip(*shares))
