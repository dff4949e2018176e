"""`nf.save` and `nf.load`."""

import errno
import io
import json
import os
import pickle
from collections import OrderedDict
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
from nnframe import nn, optim
from nnframe.core import dtypes
from nnframe.errors import FileError

FIXTURE = Path(__file__).parent / "fixtures/saved-1.safetensors"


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
        "tensors": [nf.arange(6).view(2, 3).to(dtype) for dtype in dtypes.ALL],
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
    assert_same(nf.load(FIXTURE), every_kind())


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


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pytorch_checkpoint_loads(zipped):
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    adam = torch.optim.Adam(theirs.parameters())
    theirs(torch.randn(4, 3)).square().sum().backward()
    adam.step()
    base = torch.arange(12.0).view(3, 4)
    views = [base.t(), base[1:, 1::2], base.bfloat16(), base > 3, base[:0], theirs[0].bias]
    value = {"model": theirs.state_dict(), "adam": adam.state_dict(), "views": views, "epoch": 3}
    state = loaded(from_torch(value, _use_new_zipfile_serialization=zipped))

    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    model.load_state_dict(state["model"])
    (optimizer := optim.Adam(model.parameters())).load_state_dict(state["adam"])
    assert model[1].running_var.tolist() == theirs[1].running_var.tolist()
    assert optimizer.state[model[0].bias]["step"] == 1
    assert [x.tolist() for x in state["views"]] == [x.tolist() for x in views]
    assert isinstance(state["views"][-1], nn.Parameter) and state["epoch"] == 3


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_loading_runs_no_code(tmp_path):
    trap = Trap(tmp_path / "sprung")
    for data in (from_torch(trap), from_torch(trap, _use_new_zipfile_serialization=False)):
        with pytest.raises(FileError, match=r"holds a \w+.mkdir.*state_dict"):
            loaded(data, weights_only=False)
    with pytest.raises(FileError, match="neither"):
        loaded(pickle.dumps(trap))
    assert not trap.path.exists()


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
    with pytest.raises(FileError, match=r"format 2\. Upgrade"):
        loaded(with_metadata(2, None))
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
