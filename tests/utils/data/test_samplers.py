"""Samplers, and data sets that are joined or split."""

import collections
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe.utils import data
from nnframe.utils.data import DataLoader, TensorDataset
from tests.utils.data.datasets import (
    Calls,
    Stream,
    epoch,
    numbers,
)


def test_joined_data_sets():
    joined = Calls(int, 2) + Calls(str, 0) + Calls(lambda i: -i, 3)
    assert (list(joined), joined[-1], len(joined)) == ([0, 1, 0, -1, -2], -2, 5)
    assert [item[0] for item in Stream() + Stream()] == [*range(11)] * 2


@pytest.mark.parametrize("lengths", [[0.3, 0.3, 0.4], [0.5, 0.5], [4, 0, 7]])
def test_random_split(lengths):
    def split(seed):
        parts = data.random_split(range(11), lengths, nf.Generator().manual_seed(seed))
        return [list(part) for part in parts]

    assert [*map(len, split(1))] == [*map(len, torch.utils.data.random_split(range(11), lengths))]
    assert sorted(itertools.chain(*split(1))) == [*range(11)]
    assert split(1) == split(1) != split(2)


def test_random_samplers():
    shuffled = data.RandomSampler(range(20), num_samples=50)
    assert sorted(collections.Counter(shuffled).values()) == [2] * 10 + [3] * 10
    assert list(shuffled) != list(shuffled)
    assert len(set(data.RandomSampler(range(50), replacement=True))) < 45
    assert sorted(data.SubsetRandomSampler(nf.tensor([9, 4, 7]))) == [4, 7, 9]
    counts = np.bincount(list(data.WeightedRandomSampler(nf.tensor([1, 0, 3]), 4000)))
    np.testing.assert_allclose(counts / 4000, [0.25, 0, 0.75], atol=0.03)
    assert sorted(data.WeightedRandomSampler([1, 0, 99], 2, replacement=False)) == [0, 2]
    names = data.SubsetRandomSampler(["a", "b"])
    assert sorted(DataLoader({"a": 1, "b": 2}, None, sampler=names)) == [1, 2]


@pytest.mark.parametrize(
    "sampler",
    [
        data.RandomSampler(range(11), replacement=True, num_samples=10**12),
        data.RandomSampler(range(1000), num_samples=10**12),
        data.WeightedRandomSampler([1, 2], 10**12),
        data.SequentialSampler(range(10**12)),
    ],
)
def test_an_endless_sampler_is_lazy(sampler):
    assert 0 <= next(iter(sampler)) < 1000
    for dataset in numbers(1000), Calls(lambda i: [i]):
        assert next(iter(DataLoader(dataset, 4, sampler=sampler)))[0].shape == (4,)


@settings(max_examples=30)
@given(st.integers(1, 30), st.integers(1, 7), st.booleans(), st.integers(0, 2), st.integers(0, 4))
def test_the_size_of_a_chunk_changes_no_order(count, size, drop_last, kind, stop):
    sampler = [
        data.RandomSampler(range(4), True, count),
        data.RandomSampler(range(4), False, count),
        data.WeightedRandomSampler([1, 2, 3], count),
    ][kind]
    loader = DataLoader(numbers(), size, sampler=sampler, drop_last=drop_last)
    list(itertools.islice(batches := iter(loader), stop))
    state, rest = loader.state_dict(), epoch(batches)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(data.sampler, "CHUNK", 5)
        loader.load_state_dict(state)
        assert epoch(loader) == rest


@settings(max_examples=30)
@given(st.lists(st.integers(0, 9), max_size=30), st.integers(1, 4), st.booleans(), st.booleans())
def test_batching_by_length_visits_each_item_once(lengths, size, shuffle, drop_last):
    sampler = data.LengthBatchSampler(lengths, size, shuffle, drop_last, pool=2)
    batches = list(sampler)
    seen = list(itertools.chain(*batches))
    assert len(batches) == len(sampler)
    assert len(set(seen)) == len(seen) == len(lengths) - drop_last * (len(lengths) % size)


def test_batching_by_length_saves_padding():
    lengths = nf.randint(1, 100, (2000,))
    sampler = data.LengthBatchSampler(lengths, 16)
    loader = DataLoader(TensorDataset(lengths), batch_sampler=sampler)
    assert sum(int(x.max()) * len(x) for (x,) in loader) < 1.05 * int(lengths.sum())
    assert {*map(frozenset, sampler)} != {*map(frozenset, sampler)}


@settings(max_examples=30)
@given(st.integers(1, 12), st.integers(1, 5), st.booleans())
def test_distributed_sampler(count, world, drop_last):
    def parts(module, shuffle, epoch=0):
        samplers = [
            module.DistributedSampler(range(count), world, rank, shuffle, drop_last=drop_last)
            for rank in range(world)
        ]
        return [sampler.set_epoch(epoch) or list(sampler) for sampler in samplers]

    assert parts(data, False) == parts(torch.utils.data, False)
    assert len({*itertools.chain(*parts(data, True))}) == count - drop_last * (count % world)
    assert count < 8 or parts(data, True) != parts(data, True, 1)
