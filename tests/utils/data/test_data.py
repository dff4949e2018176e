"""Data sets, samplers and the loader."""

import collections
import copy
import ctypes
import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe.utils import data
from nnframe.utils.data import DataLoader, Subset, TensorDataset
from nnframe.utils.data.streams import global_generators, restore, snapshot
from tests.support.paths import FIXTURES

Pair = collections.namedtuple("Pair", "left right")


def plain(value):
    """Batches of either framework, in a form that `==` compares."""
    if isinstance(value, nf.Tensor | torch.Tensor):
        return str(value.dtype).split(".")[1], tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return type(value), {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [plain(part) for part in value]
    return value


def epoch(loader):
    return [plain(batch) for batch in loader]


def draws():
    return nf.rand((), dtype=nf.float64), np.random.random(), random.random()


class Noisy(data.Dataset):
    def __len__(self):
        return 11

    def __getitem__(self, i):
        return i, *draws()


class Stream(data.IterableDataset):
    """Worker 0 ends sooner than the others."""

    def __iter__(self):
        info = data.get_worker_info()
        for i in range(3 + 4 * info.id if info else 11):
            yield i, *draws()


class Calls(data.Dataset):
    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, i):
        return self.function(i)


class OwnSampler(data.Sampler):
    def __iter__(self):
        for _ in range(11):
            yield int(np.random.randint(4) + random.randrange(4) + nf.randint(4, ()))


def numbers(count=11):
    return TensorDataset(nf.arange(count))


@settings(max_examples=30)
@given(st.integers(0, 12), st.none() | st.integers(1, 5), st.booleans(), st.booleans())
def test_batches_are_pytorchs(count, batch_size, drop_last, subset):
    def batches(framework):
        module, x = framework.utils.data, framework.arange(count * 6.0).view(count, 3, 2)
        dataset = module.TensorDataset(x.transpose(1, 2), x[:, 0, 0].long(), x[:, 1] > 9)
        if subset:
            dataset = module.Subset(module.Subset(dataset, range(count)[::-1]), [-1, 0, 0][:count])
        loader = module.DataLoader(dataset, batch_size, drop_last=drop_last and bool(batch_size))
        return len(loader), epoch(loader)

    assert batches(nf) == batches(torch)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("batch_size", [None, 3])
def test_nested_items_are_collated_as_in_pytorch(workers, batch_size):
    def loader(framework, workers):
        def item(i):
            x = framework.full((2, 3), i / 2, dtype=framework.bfloat16).t()
            arrays = Pair(np.full(2, i, np.float32), np.int16(i))
            return {"x": x, "none": x[:0], "n": (i, i / 3, i > 1), "name": f"#{i}", "np": arrays}

        return framework.utils.data.DataLoader(Calls(item), batch_size, num_workers=workers)

    assert epoch(loader(nf, workers)) == epoch(loader(torch, 0))


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([{"x": nf.ones(2)}, {"x": nf.ones(3)}], r"item\['x'\] has the shape \(2,\).*\(3,\)"),
        ([(0, [1]), (0, [1, 2])], r"item\[1\] has the length 1.*pad_sequence"),
        ([{"a": 1}, {"b": 1}], "has the keys"),
        ([(1,), None], "NoneType in item 1"),
        ([[object()]], r"item\[0\] is of type object"),
        ([np.array(["a"])], "array of <U1"),
        ([], "empty"),
    ],
)
def test_items_that_make_no_batch(items, words):
    with pytest.raises(RuntimeError, match=words):
        data.default_collate(items)


def test_tensors_of_any_layout_are_collated(device):
    x = nf.arange(18.0, device=device).view(2, 3, 3)
    for items in [*x], [x[0], x[1].t()], [x[0].long(), x[1]], [*x[:, 1, 1]], [*x[:, ::2]]:
        assert plain(data.default_collate(items)) == plain(nf.stack(items))
    data.default_collate([*x.requires_grad_()]).sum().backward()
    assert x.grad.min() == 1


@settings(max_examples=50)
@given(st.integers(-5, 4) | st.slices(5).filter(lambda cut: (cut.step or 1) > 0), st.booleans())
def test_a_row_is_the_view_that_any_other_index_gives(key, transposed):
    x = nf.arange(30.0)[1:26].view(5, 5) if transposed else nf.arange(15.0).view(5, 3)
    x = x.t() if transposed else x
    quick, usual = x[key], x[key, ...]
    assert (quick._spec, quick._offset) == (usual._spec, usual._offset)
    assert quick._base is usual._base


def test_tensors_are_gathered_where_they_are(device, monkeypatch):
    monkeypatch.setattr(TensorDataset, "__getitem__", None)
    x = nf.arange(40.0, device=device).view(20, 2)
    part, _ = data.random_split(TensorDataset(x, nf.arange(20)), [0.75, 0.25])
    for options in {"shuffle": True, "num_workers": 2}, {"sampler": list(range(15))}:
        batches = list(DataLoader(part, 4, **options))
        assert all(a.device == x.device and b.device.type == "cpu" for a, b in batches)
        assert all(nf.equal(a, x[b]) for a, b in batches)
        assert sorted(nf.cat([b for _, b in batches]).tolist()) == sorted(part.indices)
    batches[0][0].zero_()
    assert x.sum() == 780


@pytest.fixture(params=[None, 128, 1 << 20])
def block(request, monkeypatch):
    """With a size, the CPU too cuts its batches from blocks, as a GPU does."""
    if request.param:
        monkeypatch.setattr(data.gather, "BLOCK", request.param)
        monkeypatch.setattr(data.gather, "_launched", data.gather._from_blocks)


def test_batches_are_independent_of_each_other(device, block):
    x, w = nf.arange(70.0, device=device), nf.ones((), device=device, requires_grad=True)
    sum((batch.mul_(2) * w).sum() for (batch,) in DataLoader(TensorDataset(x), 16)).backward()
    assert w.grad == 2 * x.sum() == 4830


def add_outside(dataset):
    x = dataset.tensors[0]
    (x.cupy() if x.is_cuda else x.numpy())[...] += 1


WRITES = {
    "in place": lambda dataset: dataset.tensors[0].add_(1),
    "compiled": lambda dataset: nf.compile(lambda x: x.add_(1))(dataset.tensors[0]),
    "another library": add_outside,
    "data": lambda dataset: setattr(dataset.tensors[0], "data", dataset.tensors[0] + 1),
    "tensors": lambda dataset: setattr(dataset, "tensors", (dataset.tensors[0] + 1,)),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_shows_in_the_next_batch(write, device, block):
    dataset = TensorDataset(nf.zeros(64, device=device))
    for i, (batch,) in enumerate(DataLoader(Subset(dataset, range(64)), 16, shuffle=True)):
        assert batch.tolist() == [i] * 16
        WRITES[write](dataset)
    assert i == 3


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1), (2, 1, 0)])
def test_a_write_that_no_tensor_sees_shows_in_the_next_batch(axes, block):
    array, x, seen = np.zeros((4, 4, 4), "f4"), nf.zeros(4, 4, 4), []
    address, columns = x.data_ptr(), (y.permute(axes) for y in (nf.from_numpy(array), x))
    for a, b in DataLoader(TensorDataset(*columns), 2):
        seen += a.sum().item(), b.sum().item()
        array += 1
        ctypes.memmove(address, array.ctypes.data, array.nbytes)
    assert seen == [0, 0, 32, 32]


def test_rows_of_any_layout_are_gathered(device):
    x, rows = nf.arange(120.0, device=device).view(5, 2, 3, 4), [3, -1, 0, 0, 1]
    views = x[..., 1:], x[..., ::2], x.permute(0, 3, 1, 2), x[:, :1].expand(5, 3, 3, 4), x[:, :0]
    columns = *views, x[:, 1, 1, 1], x.flatten()[1:9].unfold(0, 4, 1)
    batches = zip(*DataLoader(Subset(TensorDataset(*columns), rows), 2))
    for column, parts in zip(columns, batches, strict=True):
        assert nf.equal(nf.cat(parts), column[rows]) and parts[0].is_contiguous()


def test_sparse_rows_are_gathered():
    x = nf.rand(5, 2, 3) * (nf.rand(5, 2, 3) < 0.4)
    x[0] = 0
    batches = DataLoader(Subset(TensorDataset(x.to_sparse_csr()), [4, 0, 2]), 2)
    assert nf.equal(nf.cat([batch.to_dense() for (batch,) in batches]), x[[4, 0, 2]])


def test_gradients_flow_through_batches():
    x = nf.ones(5, 2, requires_grad=True)
    sum(batch.sum() for (batch,) in DataLoader(Subset(TensorDataset(x), [0, 0, 3]), 2)).backward()
    assert x.grad[:, 0].tolist() == [2, 0, 0, 1, 0]


def test_overrides_are_not_bypassed():
    class Doubled(TensorDataset):
        def __getitem__(self, i):
            return super().__getitem__(i)[0] * 2

    class Negated(Subset):
        def __getitem__(self, i):
            return -super().__getitem__(i)[0]

    class Backwards(data.SequentialSampler):
        def __iter__(self):
            return reversed(range(3))

    class Many(Calls):
        def __getitems__(self, indices):
            return [len(indices)] * len(indices)

    class Mixed(TensorDataset, Many):
        pass

    class Forwarding(Calls):
        def __getattr__(self, name):
            return getattr(Subset(numbers(), [0, 1, 2]), name)

    def first(dataset, **options):
        return next(iter(DataLoader(dataset, 3, **options)))

    assert first(Subset(Doubled(nf.arange(3)), [2, 1])).tolist() == [4, 2]
    assert first(Negated(numbers(), [2, 1])).tolist() == [-2, -1]
    assert first(numbers(), sampler=Backwards([]))[0].tolist() == [2, 1, 0]
    assert first(Subset(Many(None), [0, 1])).tolist() == [2, 2]
    assert first(numbers(), collate_fn=len) == 3
    assert first(Mixed(nf.arange(3))).tolist() == [3, 3, 3]
    assert first(Forwarding(lambda i: -i)).tolist() == [0, -1, -2]
    (patched := numbers()).__getitems__ = lambda indices: [7] * len(indices)
    assert first(patched).tolist() == first(Subset(patched, [0, 1, 2])).tolist() == [7, 7, 7]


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


def seed_foreign(seed):
    np.random.seed(seed), random.seed(seed)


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


def test_worker_info_and_init():
    seen = []

    def item(i):
        info = data.get_worker_info()
        return info.id, info.num_workers, len(info.dataset), nf.get_num_threads(), *seen

    loader = DataLoader(Calls(item, 4), None, num_workers=2, worker_init_fn=seen.append)
    assert list(loader) == [[0, 2, 4, 1, 0], [1, 2, 4, 1, 1]] * 2
    assert data.get_worker_info() is None


def test_persistent_workers_stay_until_the_loader_goes():
    loader = DataLoader(Calls(lambda i: os.getpid()), None, num_workers=2, persistent_workers=True)
    assert set(loader) == set(loader) == {child.pid for child in multiprocessing.active_children()}
    assert len(list(zip(loader, loader, copy.copy(loader)))) == 8
    del loader
    assert not multiprocessing.active_children()


def test_spawned_workers_and_large_messages():
    indices = [list(range(100_000))] * 3
    loader = DataLoader(
        range(100_000), batch_sampler=indices, num_workers=1, multiprocessing_context="spawn"
    )
    assert [batch.tolist() for batch in loader] == indices


class Unpicklable(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (lambda: {}["label"], KeyError, "(?s)label.*worker 1.*test_data.py"),
        (lambda: throw(Unpicklable(1, 2)), RuntimeError, "Unpicklable: 1 and 2"),
        (lambda: throw(BrokenPipeError("of the data")), BrokenPipeError, "of the data"),
        (lambda: next(iter(())), RuntimeError, "StopIteration"),
        (threading.Lock, TypeError, "cannot pickle"),
        (lambda: sys.exit(3), RuntimeError, "worker 1.*with code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), RuntimeError, "signal 9.*out of memory"),
    ],
)
def test_a_workers_fault_reaches_the_user(fault, kind, words):
    batches = iter(DataLoader(Calls(lambda i: fault() if i == 3 else i), None, num_workers=2))
    assert list(itertools.islice(batches, 3)) == [0, 1, 2]
    with pytest.raises(kind, match=words):
        next(batches)
    del batches
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_goes_on_after_a_bad_item(workers):
    loader = DataLoader(Calls(lambda i: 6 // (i - 1), 4), None, num_workers=workers)
    batches = iter(loader)
    assert (next(batches), len(batches)) == (-6, 4)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert (next(batches), loader.state_dict()["batches"], list(batches)) == (6, 3, [3])


def test_a_stuck_worker_times_out_and_a_failing_init_is_reported():
    with pytest.raises(RuntimeError, match="timed out"):
        list(DataLoader(Calls(lambda i: time.sleep(600)), num_workers=1, timeout=0.05))
    with pytest.raises(ZeroDivisionError):
        list(DataLoader(Noisy(), num_workers=1, worker_init_fn=lambda i: 1 / i))
    next(iter(DataLoader(Noisy(), num_workers=2)))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(("end", "code"), [("os.kill(os.getpid(), 9)", -9), ("break", 0)])
def test_workers_end_with_the_program(end, code):
    program = f"""
import os, signal
from nnframe.utils.data import DataLoader
signal.signal(signal.SIGTERM, print)
for batch in (batches := iter(DataLoader(range(99), num_workers=2))):
    {end}
"""  # `run` returns only when no process is left that holds the pipes
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (code, b"")


@pytest.mark.gpu
@pytest.mark.parametrize("dataset", [Noisy, numbers])
def test_pinned_batches(dataset):
    for batch in DataLoader(dataset(), 4, num_workers=2, pin_memory=True):
        assert all(x.is_pinned() for x in batch)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: DataLoader(numbers(), 0), "batch_size must be an integer of at least 1, not 0"),
        (lambda: DataLoader(numbers(), num_workers=-1), "num_workers"),
        (lambda: DataLoader(numbers(), shuffle=True, sampler=[0]), "leave shuffle out"),
        (lambda: DataLoader(numbers(), 2, batch_sampler=[[0]]), "leave out batch_size"),
        (lambda: DataLoader(Stream(), shuffle=True), "its own order"),
        (lambda: DataLoader(iter([1])), "subclass IterableDataset"),
        (lambda: DataLoader([], shuffle=True), "empty"),
        (lambda: DataLoader(numbers(), pin_memory_device="cuda"), "pin_memory_device"),
        (lambda: DataLoader(numbers()).shard(2, 2), "no rank 2"),
        (lambda: list(DataLoader(Subset(numbers(), [11]))), "index 11 is out of range"),
        (lambda: list(DataLoader(Subset(numbers(), [0.5]))), "must be integers"),
        (lambda: TensorDataset(nf.ones(2), nf.ones(3, 1)), r"\(2,\), \(3, 1\)"),
        (lambda: TensorDataset(np.ones(2)), "ndarray"),
        (lambda: data.random_split(range(5), [2, 2]), "add up"),
        (lambda: data.WeightedRandomSampler([1, -1], 1), "none below 0"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(RuntimeError, match=words):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.DataLoader([1], prefetch_factor=2),
        lambda m: m.DataLoader([1], persistent_workers=True),
        lambda m: m.DataLoader([1], multiprocessing_context="spawn"),
        lambda m: m.DataLoader([1], drop_last="no"),
        lambda m: m.DataLoader([1], 2.0),
        lambda m: iter(m.DataLoader([1], timeout=1)),
        lambda m: setattr(m.DataLoader([1]), "batch_size", 2),
        lambda m: setattr(m.DataLoader([1]), "sampler", [0]),
        lambda m: setattr(m.DataLoader([1]), "dataset", [2]),
        lambda m: m.RandomSampler([1], 5),
        lambda m: m.RandomSampler([1], num_samples=0),
        lambda m: m.WeightedRandomSampler([1], 1, None),
        lambda m: m.WeightedRandomSampler([[1]], 1),
        lambda m: m.BatchSampler([1], 1, 0),
        lambda m: m.DistributedSampler([1], 2, 2),
        lambda m: list(m.ChainDataset([[1]])),
        lambda m: m.random_split(range(5), [2.5, 3.5]),
        lambda m: m.random_split(range(5), [1.5, -0.5]),
    ],
)
def test_what_pytorch_refuses_is_refused(call):
    with pytest.raises((ValueError, TypeError, AssertionError)) as theirs:
        call(torch.utils.data)
    with pytest.raises(nf.errors.Error) as ours:
        call(data)
    assert isinstance(ours.value, theirs.type) or theirs.type is AssertionError
