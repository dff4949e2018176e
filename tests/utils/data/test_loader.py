"""The loader's batches, and its checks of arguments."""

import collections
import ctypes

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe.utils import data
from nnframe.utils.data import DataLoader, Subset, TensorDataset
from tests.utils.data.datasets import (
    Calls,
    Noisy,
    Stream,
    epoch,
    numbers,
    plain,
)

Pair = collections.namedtuple("Pair", "left right")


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


@pytest.mark.parametrize("kind", ["list", "array", "tensor"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_an_edit_of_a_subsets_indices_shows_in_the_next_batch(kind, is_nested):
    def epoch(library):
        make = {"list": list, "array": np.array, "tensor": library.tensor}[kind]
        tools, indices = library.utils.data, make([0, 1, 2, 3, 4, 5])
        subset = tools.Subset(tools.TensorDataset(library.arange(10)), indices)
        batches = iter(tools.DataLoader(tools.Subset(subset, range(6)) if is_nested else subset, 2))
        first = next(batches)
        indices[3], indices[4] = 9, 8
        return [x.tolist() for (x,) in (first, *batches)]

    assert epoch(nf) == epoch(torch) == [[0, 1], [2, 9], [8, 5]]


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


def test_a_write_through_a_short_lived_array_shows_in_the_next_batch():
    x = nf.zeros(64, 4)
    for i, (batch,) in enumerate(DataLoader(TensorDataset(x), 4, shuffle=True)):
        assert batch.tolist() == [[i] * 4] * 4
        x.numpy()[:] = i + 1
