"""`nf.save` and `nf.load`."""

import errno
import io
import json
import tracemalloc
from argparse import Namespace
from collections import Counter, OrderedDict
from functools import reduce
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe import nn
from nnframe.core import dtypes
from nnframe.errors import FileError
from nnframe.serialization import storages
from tests.support.paths import FIXTURES


def saved(value):
    nf.save(value, file := io.BytesIO())
    return file.getvalue()


def loaded(data, **options):
    return nf.load(io.BytesIO(data), **options)


def from_torch(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return file.getvalue()


def assert_same(a, b):
    assert type(a) is type(b)
    if isinstance(a, nf.Tensor):
        assert (a.dtype, a.shape, a.device) == (b.dtype, b.shape, b.device)
        assert a.requires_grad == b.requires_grad
        assert a.to_dense().tolist() == b.to_dense().tolist()
    elif isinstance(a, np.ndarray):
        np.testing.assert_array_equal(a, b, strict=True)
    elif isinstance(a, dict):
        assert_same(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        assert len(a) == len(b)
        for x, y in zip(a, b):
            assert_same(x, y)
    else:
        assert a == b if isinstance(a, set | frozenset) else repr(a) == repr(b)


def every_kind():
    return {
        "tensors": [nf.arange(6).view(2, 3).to(dtype) for dtype in dtypes.REAL],
        "shapes": (nf.tensor(1.5), nf.zeros(0, 3), nf.arange(6).view(2, 3).t()),
        "trained": [nn.Parameter(nf.ones(2)), nf.ones(1, requires_grad=True)],
        "sparse": nf.tensor(scipy.sparse.eye(4, dtype="f4")).view(4, 1, 2, 2),
        "numpy": [np.arange(3, dtype=np.uint32), np.float32(2), np.float64(3), np.array(True)],
        "plain": [None, True, 2**80, -0.0, float("nan"), float("inf"), "né\n", b"\0\1"],
        "containers": [OrderedDict(b=1, a=2), {1, 2}, frozenset(), nf.Size([2]), {(1, 2): ()}],
        "names": [nf.float16, nf.device("cuda:1"), Path("a/b")],
        1: {"a.b": nf.ones(1), "a": {"b": nf.zeros(1)}},
        "__metadata__": nf.ones(2),
    }


def test_every_kind_of_value_comes_back(tmp_path):
    nf.save(every_kind(), tmp_path / "all.pt")
    assert_same(nf.load(tmp_path / "all.pt"), every_kind())
    assert [path.name for path in tmp_path.iterdir()] == ["all.pt"]


def test_format_1_loads():
    assert_same(nf.load(FIXTURES / "saved-1.safetensors"), every_kind())


def kinds_of_format_2():
    grid = nf.arange(12.0).view(3, 4)
    return every_kind() | {
        "views": [grid, grid.t(), grid[1:, ::2], nf.arange(9)[2::3], nf.ones(1).expand(3)],
        "more": [Namespace(rate=0.1), Counter([3, 3]), 1 - 2j],
    }


def test_format_2_loads():
    for state in nf.load(FIXTURES / "saved-2.safetensors"), loaded(saved(kinds_of_format_2())):
        assert_same(state, kinds_of_format_2())
        grid, flipped, corners, *_ = views = state["views"]
        assert [x.stride() for x in views] == [(4, 1), (1, 4), (4, 2), (3,), (0,)]
        corners.zero_()
        assert grid[2].tolist() == flipped[:, 2].tolist() == [0, 9, 0, 11]


PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()


@settings(max_examples=60)
@given(
    st.recursive(
        PLAIN | st.lists(st.integers(0, 9)).map(nf.tensor),
        lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.text() | st.integers(), x),
        max_leaves=8,
    )
)
def test_random_structures_come_back(value):
    assert_same(loaded(saved(value)), value)


def test_odd_arrays_and_layouts_are_saved_in_c_order(device):
    odd = [np.array([1, 2, 3], ">f4"), np.arange(3.0)[::-1], np.arange(6).reshape(2, 3).T]
    assert [x.tolist() for x in loaded(saved(odd))] == [x.tolist() for x in odd]
    conv = nn.Conv2d(3, 4, 2).to(device)
    tensors = {"weight": conv.weight, "result": conv(nf.randn(2, 3, 4, 4, device=device))}
    for key, theirs in safetensors.torch.load(saved(tensors)).items():
        assert theirs.tolist() == tensors[key].tolist()
    assert loaded(saved(tensors))["result"].device == conv.weight.device
    assert not loaded(saved(tensors), map_location="cpu")["result"].is_cuda


def tied(library):
    model = library.nn.Sequential(library.nn.Embedding(5, 3), library.nn.Linear(3, 5))
    model[1].weight = model[0].weight
    return model


def test_ties_survive_and_weights_go_to_pytorch():
    model, other, theirs = tied(nf), tied(nf), tied(torch)
    data = saved(model.state_dict())
    state = loaded(data)
    assert state["0.weight"].data_ptr() == state["1.weight"].data_ptr()
    other.load_state_dict(state)
    theirs.load_state_dict(safetensors.torch.load(data))
    assert other[0].weight is other[1].weight
    assert other[1].weight.tolist() == model[1].weight.tolist() == theirs[1].weight.tolist()


def test_plain_safetensors_load_as_a_dict():
    theirs = {"b": torch.randn(2, 3).bfloat16(), "a": torch.arange(3)}
    ours = loaded(safetensors.torch.save(theirs))
    assert {k: x.tolist() for k, x in ours.items()} == {k: x.tolist() for k, x in theirs.items()}
    assert ours["b"].dtype is nf.bfloat16
    assert ours["a"].add_(1).tolist() == [1, 2, 3]


STEPS = {
    "t": lambda x: x.transpose(0, -1),
    "tail": lambda x: x[1:],
    "head": lambda x: x[..., :2],
    "odd": lambda x: x[..., 1::2],
    "new": lambda x: x[None],
    "wide": lambda x: x.expand(2, *x.shape),
}
CHAINS = st.lists(st.lists(st.sampled_from(list(STEPS)), max_size=3), min_size=1, max_size=4)


def views(library, chains):
    base = library.arange(60.0).view(3, 4, 5)
    return {str(i): reduce(lambda x, k: STEPS[k](x), keys, base) for i, keys in enumerate(chains)}


@settings(max_examples=40)
@given(CHAINS)
def test_any_views_come_back_as_in_pytorch(chains):
    ours, data = views(nf, chains), from_torch(views(torch, chains))
    with mock.patch.object(storages, "CHUNK", 24):
        written = saved(ours)
        twins = [loaded(written, map_location="cpu"), loaded(data)]
    for key, x in safetensors.torch.load(written).items():
        assert x.tolist() == ours[key].tolist()
    assert [x.stride() for x in twins[0].values()] == [x.stride() for x in ours.values()]
    theirs = torch.load(io.BytesIO(data))
    assert [x.stride() for x in twins[1].values()] == [x.stride() for x in theirs.values()]
    for key in (key for key, chain in zip(ours, chains) if "wide" not in chain):
        for state in theirs, *twins:
            state[key] += 100
    for twin in twins:
        assert [x.tolist() for x in twin.values()] == [x.tolist() for x in theirs.values()]


def test_views_stay_shared_on_the_way_to_another_device(device):
    flat, theirs = nf.zeros(4, device=device), torch.zeros(4)
    for data in saved([flat, flat[1:3]]), from_torch([theirs, theirs[1:3]]):
        for where in device, {"cpu": device}, lambda storage, saved_on: storage.to(device):
            whole, middle = loaded(data, map_location=where)
            middle += 1
            assert whole.tolist() == [0, 1, 1, 0] and whole.device == flat.device
        with pytest.raises(ValueError, match="must return its storage"):
            loaded(data, map_location=lambda storage, saved_on: storage.half())


def test_views_of_a_convolutions_output(device):
    y = nn.Conv2d(3, 4, 2).to(device)(nf.randn(2, 3, 4, 4, device=device)).detach()
    state = [y, y[:, 1], y[1, 2:, 1:], y.view(-1)[9:]]
    twins = loaded(saved(state))
    assert [x.stride() for x in twins] == [x.stride() for x in state]
    assert_same(twins, state)


def test_a_small_slice_leaves_its_base_behind():
    base = nf.zeros(1000, 1000)
    assert len(saved([base[0, :9], base[-1, :9], base[:20, 500]])) < 1000


def test_distinct_parameters_on_one_memory_stay_distinct():
    first = nn.Parameter(nf.zeros(2))
    a, again, b = loaded(saved([first, first, nn.Parameter(first.data)]))
    assert a is again and a is not b and a.data_ptr() == b.data_ptr()


def test_other_readers_map_a_file_of_mixed_types(tmp_path):
    state = {"": nf.ones(3, dtype=nf.bool), "h": nf.ones(3).half(), "n": nf.arange(3)[1:]}
    nf.save(state, tmp_path / "mixed")
    theirs = safetensors.torch.load_file(tmp_path / "mixed")
    assert {k: x.tolist() for k, x in theirs.items()} == {k: x.tolist() for k, x in state.items()}


def peak(function, *args, **kwargs):
    tracemalloc.start()
    try:
        function(*args, **kwargs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_values_are_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(storages, "CHUNK", 1 << 16)
    path, big = tmp_path / "big", nf.ones(1000, 1000)
    assert peak(nf.save, {"a": big, "b": big.t(), "c": np.ones(500_000)}, path) < 500_000
    assert 8_000_000 < peak(nf.load, path) < 8_500_000
    for zipped in True, False:
        torch.save(torch.ones(1_000_000), path, _use_new_zipfile_serialization=zipped)
        assert 4_000_000 < peak(nf.load, path) < 4_500_000


def test_streams_that_cannot_seek_or_hold_several_values():
    assert nf.load(mock.Mock(["read"], read=lambda: saved([1]))) == [1]
    legacy = from_torch(torch.ones(1), _use_new_zipfile_serialization=False)
    file = io.BytesIO(saved(nf.ones(2)) + legacy + saved(3))
    assert [nf.load(file).tolist(), nf.load(file).tolist(), nf.load(file)] == [[1, 1], [1], 3]


@pytest.mark.parametrize(
    "kind, most, dtype",
    [("u2", 2**16 - 1, nf.uint16), ("u4", 2**32 - 1, nf.uint32), ("u8", 2**64 - 1, nf.uint64)],
)
def test_unsigned_types_are_kept(kind, most, dtype):
    array = np.array([0, 7, most], kind)
    theirs = torch.from_numpy(array)
    whole, tail = loaded(from_torch([theirs, theirs[1:]]))
    for x in loaded(safetensors.numpy.save({"x": array}))["x"], whole:
        assert x.dtype is dtype and x.tolist() == [0, 7, most]
    tail.zero_()
    assert not whole.any()


@pytest.mark.parametrize(
    "x, name",
    [
        (torch.zeros(2, dtype=torch.float8_e4m3fn), "w as F8_E4M3"),
        (torch.zeros(2, dtype=torch.float8_e5m2), "w as F8_E5M2"),
    ],
)
def test_a_type_that_does_not_fit_is_named(x, name):
    with pytest.raises(FileError, match=f"holds {name}"):
        loaded(safetensors.torch.save({"w": x}))


@pytest.mark.parametrize(
    "entry", [{"shape": [10**12]}, {"shape": [-2]}, {"data_offsets": [4, 12]}, {"shape": [1]}]
)
def test_a_header_that_does_not_fit_the_values(entry):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | entry})
    with pytest.raises(FileError, match="damaged"):
        loaded(len(header).to_bytes(8, "little") + header.encode() + bytes(12))


@pytest.mark.parametrize("write", [safetensors.torch.save_file, torch.save])
def test_sharded_weights(write, tmp_path):
    write({"a": torch.ones(1), "c": torch.ones(3)}, tmp_path / "blob")
    (tmp_path / "one").symlink_to("blob")
    write({"b": torch.ones(2)}, tmp_path / "two")
    index = tmp_path / "model.safetensors.index.json"

    def load(**changes):
        files = {"a": "one", "b": "two", "c": "one"} | changes
        index.write_text(json.dumps({"metadata": {}, "weight_map": files}, indent=2))
        return nf.load(index)

    assert [(key, len(x)) for key, x in load().items()] == [("a", 1), ("b", 2), ("c", 3)]
    for name, message in [
        ("one", "b is in one, but it is not"),
        ("three", "needs the file three"),
        (index.name, "has a shard model.* that is neither"),
        (f"../{tmp_path.name}/two", "outside its folder"),
        (str(tmp_path / "two"), "outside its folder"),
        (None, "no index of shards"),
    ]:
        with pytest.raises(FileError, match=message):
            load(b=name)


@pytest.mark.parametrize(
    "write",
    [
        lambda: saved({"w": nf.ones(50)}),
        lambda: from_torch({"w": torch.ones(50)}),
        lambda: from_torch({"w": torch.ones(50)}, _use_new_zipfile_serialization=False),
    ],
)
def test_a_file_that_is_cut_anywhere_is_named(write, tmp_path):
    data, path = write(), tmp_path / "cut.pt"
    for length in range(0, len(data), 13):
        path.write_bytes(data[:length])
        with pytest.raises(FileError, match=r"cut\.pt is (cut off|neither)"):
            nf.load(path)


def with_metadata(version, structure):
    metadata = {"nnframe": str(version), "structure": json.dumps(structure)}
    return safetensors.numpy.save({"w": np.ones(1)}, metadata)


def test_a_newer_format_and_a_missing_device_say_what_to_do():
    with pytest.raises(FileError, match=r"format 3\. Upgrade"):
        loaded(with_metadata(3, None))
    data = with_metadata(1, {"tensor": ["w", "cuda:99", False]})
    with pytest.raises(nf.errors.DeviceError, match='map_location="cpu"'):
        loaded(data)
    assert loaded(data, map_location={"cuda:99": "cpu"}).tolist() == [1]


def test_a_failed_save_leaves_the_old_file(tmp_path):
    nf.save({"good": 1}, path := tmp_path / "a.pt")
    (loop := []).append(loop)
    for bad, message in [
        ({"a": [nf.ones(1), print]}, r"\['a'\]\[1\] cannot be saved"),
        (nn.Linear(1, 1), r"Save its \.state_dict\(\)"),
        (np.array(["a"]), "array of <U1"),
        (np.ma.masked_less([1, 2], 2), "has a mask"),
        (loop, "nested 64 deep"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            nf.save(bad, path)
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch("os.fsync", side_effect=full), pytest.raises(OSError, match=r"No space.*a\.pt"):
        nf.save({"good": 2}, path)
    assert nf.load(path) == {"good": 1}
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match=r"absent.b\.pt"):
        nf.save(1, tmp_path / "absent/b.pt")
    with pytest.raises(TypeError, match=r"expected \(value, path\)"):
        nf.save("a.pt", {})


def test_text_files_and_other_libraries_tensors_are_named(tmp_path):
    nf.save(nf.ones(2), path := tmp_path / "x")
    with path.open() as file, pytest.raises(TypeError, match='Open it with "rb"'):
        nf.load(file)
    with pytest.raises(TypeError, match='Open it with "wb"'):
        nf.save(1, io.StringIO())
    with pytest.raises(TypeError, match="another library's"):
        nf.save({"x": torch.ones(2)}, path)
