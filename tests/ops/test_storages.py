"""Storages and `set_`, against PyTorch, on plain and on hidden layouts."""

import copy
import pickle

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe.errors import (
    ArgumentError,
    AutogradError,
    DeviceError,
    DTypeError,
    FileError,
    ShapeError,
    TraceError,
)
from tests.ops.test_raw_memory import agree, hidden

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
SOURCES = pytest.mark.parametrize("source", [hidden, lambda m, x: x * 2], ids=["hidden", "plain"])


@SOURCES
def test_a_storage_shows_the_elements_in_the_order_of_the_strides(source, device):
    def facts(m, device):
        y = source(m, m.arange(96.0, device=device).view(2, 4, 3, 4))
        part, flat = y[1, 2:], y.view(-1)
        raw, typed = part.untyped_storage(), part.storage()
        before = raw.tolist(), list(typed), raw[7], typed[-2], raw[4:12].tolist()
        typed[5], raw[3] = -1.0, 64
        raw[40:48].fill_(0)
        return (
            (before, y.tolist(), flat.tolist(), raw.nbytes(), len(raw), typed.size()),
            (raw is flat.untyped_storage(), typed.untyped() is raw, raw.device == y.device),
            [x.data_ptr() - raw.data_ptr() for x in (y, part, flat[9:], typed, raw[8:])],
            (y.is_set_to(flat.view(y.shape)), y.is_set_to(y.clone()), y[0].is_set_to(y[1])),
            (m.is_storage(raw), m.is_storage(y), y[:0].data_ptr(), raw.cpu().clone().tolist()),
        )

    assert facts(nf, device) == facts(torch, "cpu")


@SOURCES
@pytest.mark.parametrize("compiles", [False, True])
def test_set_makes_views_that_follow_writes(source, compiles, device):
    def function(m, x):
        y = source(m, x)
        window = x.new_empty(0).set_(y.untyped_storage(), 5, (3, 2), (13, 2))
        words = x.new_empty(0, dtype=m.int32).set_(y.untyped_storage())
        alias, later = x.new_empty(0).set_(y[1]), x.new_empty(0).set_(y[1], 2, (4,))
        before = window + 1
        window.mul_(3)
        y[1] += 1
        twin = m.zeros_like(y)
        twin.untyped_storage().copy_(y.untyped_storage())
        return before, y * 1, window * 1, words + 0, alias * 1, later * 1, twin, x.clone().set_()

    agree(function, device, compiles)


@SOURCES
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_storage_is_still_its_tensors(source, duplicate):
    y = source(nf, nf.randn(2, 4, 3, 4))
    part, typed = duplicate((y[1], y.storage()))
    assert typed.tolist() == y.flatten().tolist()
    typed.fill_(7)
    assert part.eq(7).all() and not y.eq(7).any()


def test_files_are_mapped(tmp_path):
    path = tmp_path / "values"
    nf.from_file(path, True, 3, dtype=nf.int16).add_(nf.tensor([1, 2, 3]))
    private = nf.UntypedStorage.from_file(path, shared=False, nbytes=6)
    x, y = (nf.asarray(private[i : i + 2], dtype=nf.uint8).view(nf.int16) for i in (2, 4))
    assert x.untyped_storage().data_ptr() == private.data_ptr() + 2 != y.storage().data_ptr()
    assert x.add_(5).tolist() == [7] and nf.asarray(private, dtype=nf.int16).tolist() == [1, 7, 3]
    assert np.fromfile(path, "int16").tolist() == [1, 2, 3]
    with pytest.raises(FileError, match="6 bytes"):
        nf.UntypedStorage.from_file(path, nbytes=7)


def test_misaligned_bytes_are_read_from_a_copy():
    odd = nf.UntypedStorage(b"\0" + np.arange(40.0).tobytes())[1:]
    for x in nf.asarray(odd).view(nf.float64), nf.asarray(odd, dtype=nf.float64):
        assert x.data_ptr() % 8 == 0 and x.tolist() == list(range(40))


@pytest.mark.parametrize("order", ["big", "little"])
def test_from_buffer(order):
    ours, theirs = (
        m.UntypedStorage.from_buffer(bytes(range(11)), order, 2, 1, dtype=m.int32).tolist()
        for m in (nf, torch)
    )
    assert ours == theirs


def test_a_meta_storage_has_a_size_and_no_address():
    storage = nf.empty(3, 2, device="meta")[1].untyped_storage()
    assert (storage.nbytes(), storage.data_ptr(), len(storage[4:])) == (24, 0, 20)


def test_a_write_to_a_storage_is_noticed_by_the_tape():
    y = nf.ones(2, requires_grad=True).exp()
    y.untyped_storage().fill_(0)
    with pytest.raises(AutogradError):
        y.sum().backward()


def test_a_storage_is_freed_and_grows_under_its_tensors(device, maybe_compile):
    def resized(m, x):
        y, found = x * 2, []
        part, storage = y[1:], y.storage()
        storage.resize_(1000)
        found.append(len(storage))
        found.append(y.new_empty(0).set_(storage, 1, (2,)).tolist())
        storage.resize_(2)
        found.append(storage.tolist())
        storage.resize_(0)
        found += [len(storage), storage.data_ptr()]
        storage.resize_(4)
        y.copy_(x + 5)
        return [*found, (part + 1).tolist(), len(x.new_empty(0).set_(storage, 2, (5,)).storage())]

    ours = maybe_compile(resized)(nf, nf.arange(4.0, device=device))
    assert ours == resized(torch, torch.arange(4.0))


def test_set_takes_its_sources_history():
    x, old = nf.arange(4.0, requires_grad=True), nf.ones(3, requires_grad=True)
    source = x * x
    whole, part = (old * 2).set_(source), nf.zeros(1).set_(source, 1, (2,), (2,))
    whole[0].mul_(5)
    (source.sum() + 10 * part.sum()).backward()
    assert x.grad.tolist() == [0, 22, 4, 66] and old.grad is None
    assert not (old * 2).set_(nf.ones(2)).requires_grad


@pytest.mark.parametrize("name", ["uint16", "uint32", "uint64", "complex64", "complex128"])
def test_type_names_are_pytorchs(name):
    found, wanted = (m.zeros(1, dtype=getattr(m, name)).type() for m in (nf, torch))
    assert found == wanted.replace("torch", "nnframe")
    assert nf.zeros(1).type(found).dtype is getattr(nf, name)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x.set_(nf.from_numpy(x.numpy()), 2, (3,)), ShapeError, "cannot grow"),
        (lambda x: x.set_(x.storage(), -1, (3,)), ArgumentError, "negative"),
        (lambda x: x.set_(x.storage(), 1), ArgumentError, "need a size"),
        (lambda x: x.set_(x.long()), DTypeError, "int64"),
        (lambda x: x.set_(x.to("meta")), DeviceError, "meta"),
        (lambda x: x.requires_grad_().set_(nf.ones(2)), AutogradError, "no_grad"),
        (lambda x: x.untyped_storage().copy_(nf.UntypedStorage(3)), ShapeError, "16 bytes"),
        (lambda x: x.storage().copy_(x.int().storage()), DTypeError, "int32"),
        (lambda x: x.untyped_storage().resize_(0).size() + x, ShapeError, "resized to 0"),
        (lambda x: nf.from_numpy(x.numpy()).storage().resize_(0), ShapeError, "shared"),
        (lambda x: x.storage().resize_(-1), ArgumentError, "negative"),
        (lambda x: (y := x.requires_grad_() * 2).set_(y[1:]), AutogradError, "of itself"),
        (lambda x: x.untyped_storage()[::2], ArgumentError, "step"),
        (lambda x: nf.vmap(nf.Tensor.untyped_storage)(x), TraceError, "vmap"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(nf.ones(4))
