"""`nf.load` of what `torch.save` wrote."""

import collections
import dataclasses
import datetime
import io
import os
import pickle
import zipfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe import nn, optim
from nnframe.errors import FileError
from tests.serialization.test_save_load import assert_same, from_torch, loaded


@pytest.fixture(params=["zip", "legacy"])
def write(request):
    return partial(from_torch, _use_new_zipfile_serialization=request.param == "zip")


class Call:
    """It is pickled as a call of the function, and then perhaps a state for the result."""

    def __init__(self, function, *args, state=None):
        self.reduced = function, args, state

    def __reduce__(self):
        return self.reduced


def rezipped(data, change):
    with zipfile.ZipFile(io.BytesIO(data)) as old:
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, change(name.partition("/")[2], old.read(name)))
        return file.getvalue()


def test_a_checkpoint_resumes(write):
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    adam = torch.optim.Adam(theirs.parameters())
    theirs(torch.randn(4, 3)).square().sum().backward()
    adam.step()
    base = torch.arange(12.0).view(3, 4)
    views = [base.t(), base[1:, 1::2], base.bfloat16(), base > 3, base[:0], theirs[0].bias]
    value = {"model": theirs.state_dict(), "adam": adam.state_dict(), "views": views, "epoch": 3}
    state = loaded(write(value))

    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    model.load_state_dict(state["model"])
    (optimizer := optim.Adam(model.parameters())).load_state_dict(state["adam"])
    assert state["model"]._metadata == value["model"]._metadata
    assert model[1].running_var.tolist() == theirs[1].running_var.tolist()
    assert optimizer.state[model[0].bias]["step"] == 1
    assert [x.tolist() for x in state["views"]] == [x.tolist() for x in views]
    assert isinstance(state["views"][-1], nn.Parameter) and state["epoch"] == 3


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_plain_values_and_numpys(write, protocol):
    values = [
        *(np.float64(0.5), np.int32(3), np.bool_(True), np.str_("né"), np.str_(""), np.dtype("f2")),
        *(np.arange(6.0).reshape(2, 3).T, np.zeros((0, 2)), np.array(["a", "bc"]), np.array(2)),
        *(np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2), np.random.get_state()),
        Namespace(rate=0.1, data=Path("a/b"), _private=[1]),
        *(b"\0\xff", b"", bytearray(b"\xfe"), {1, 2}, frozenset("a"), 1j, slice(2)),
        *(collections.Counter("aab"), collections.defaultdict(list, a=[1])),
        *(collections.deque([1], 3), datetime.datetime(2024, 2, 29, tzinfo=datetime.UTC)),
    ]
    assert_same(loaded(write(values, pickle_protocol=protocol)), values)
    assert loaded(write(np.array([1, 2], ">i4"), pickle_protocol=protocol)).tolist() == [1, 2]


def test_pytorchs_own_plain_values(write):
    devices = [torch.device(name) for name in ("cuda:1", "mps", "xpu:2")]
    assert_same(
        loaded(write([torch.bfloat16, torch.Size([2]), torch.__version__, *devices])),
        [nf.bfloat16, nf.Size([2]), str(torch.__version__), nf.device("cuda:1"), "mps", "xpu:2"],
    )


def test_tensors_from_other_devices(write):
    with mock.patch("torch.serialization.location_tag", return_value="mps:0"):
        assert loaded(write(torch.ones(2))).tolist() == [1, 1]
    with mock.patch("torch.serialization.location_tag", return_value="cuda:99"):
        data = write(torch.ones(2))
    with pytest.raises(nf.errors.DeviceError, match='map_location="cpu"'):
        loaded(data)
    assert loaded(data, map_location=lambda storage, location: storage).tolist() == [1, 1]
    rebuild = torch._utils._rebuild_device_tensor_from_numpy
    x = loaded(write(Call(rebuild, np.ones(2, "f4"), torch.bfloat16, "xla:0", False)))
    assert x.dtype is nf.bfloat16 and x.tolist() == [1, 1]


def test_the_first_way_to_rebuild_a_tensor(write):
    storage = torch.arange(6.0)._typed_storage()
    x = loaded(write(Call(torch._utils._rebuild_tensor, storage, 1, (2, 2), (1, 2))))
    assert x.tolist() == [[1, 3], [2, 4]]
    for layout in (1, (6,), (1,)), (-1, (2,), (1,)), (3, (2,), (-1,)), (0, (2, 9), (1,)):
        with pytest.raises(FileError, match="damaged"):
            loaded(write(Call(torch._utils._rebuild_tensor, storage, *layout)))


def test_tensors_keep_their_attributes(write):
    weight, plain = torch.nn.Parameter(torch.ones(2), False), torch.ones(1, requires_grad=True)
    weight._no_decay, plain.mask = True, torch.zeros(1)
    weight, plain = loaded(write([weight, plain]))
    assert type(weight) is nn.Parameter and weight._no_decay and not weight.requires_grad
    assert type(plain) is nf.Tensor and plain.requires_grad and plain.mask.tolist() == [0]


def test_the_neg_bit_and_channels_last(write):
    x, image = (
        torch.tensor([1.0, -2]),
        torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last),
    )
    negated, same, ours = loaded(write([x._neg_view(), x, image]))
    assert negated.tolist() == [-1, 2] and same.tolist() == [1, -2]
    assert ours.stride() == image.stride() and ours.tolist() == image.tolist()


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors(write):
    dense = torch.tensor([[0.0, 2], [3, 0]])
    ours = loaded(write(dense.to_sparse_csr()))
    assert ours.is_sparse_csr and ours.to_dense().tolist() == dense.tolist()
    for coo in dense.to_sparse(), dense.to_sparse().t(), dense.to_sparse(1):
        ours = loaded(write(coo))
        assert (ours.is_coalesced(), ours.dense_dim()) == (coo.is_coalesced(), coo.dense_dim())
        assert ours.to_dense().tolist() == coo.to_dense().tolist()
    with pytest.raises(FileError, match=r"sparse_csc.*to_sparse_coo"):
        loaded(write(dense.to_sparse_csc()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int32, torch.uint16])
def test_a_big_endian_file(dtype):
    def swapped(name, data):
        if name.startswith("data/"):
            return np.frombuffer(data, f"u{dtype.itemsize}").byteswap().tobytes()
        return b"big" if name == "byteorder" else data

    x = (torch.arange(4000) % 3).to(dtype)
    whole, tail = loaded(rezipped(from_torch([x, x[1:]]), swapped))
    assert whole.tolist() == x.tolist() and tail.tolist() == x[1:].tolist()


def test_checksums_count_where_there_are_any():
    x = torch.full((9,), 7, dtype=torch.uint8)
    with pytest.raises(FileError, match=r"damaged.*CRC"):
        loaded(from_torch(x).replace(b"\7" * 9, bytes(9)))
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        assert loaded(from_torch(x)).tolist() == [7] * 9


@dataclasses.dataclass
class Run:
    weight: object
    history: np.ndarray


def test_code_runs_only_on_request(write, tmp_path):
    call = Call(os.mkdir, str(made := tmp_path / "made"))
    run = Run(torch.ones(2), np.array([None, "a"]))
    for value in call, run, run.history:
        for options in {}, {"weights_only": True}:
            with pytest.raises(FileError, match=r"could run code.*weights_only=False"):
                loaded(write(value), **options)
    with pytest.raises(FileError, match="neither"):
        loaded(pickle.dumps(call))
    assert not made.exists()
    _, ours = loaded(write([call, run]), weights_only=False)
    assert made.exists() and ours.history.tolist() == [None, "a"]
    assert type(ours.weight) is nf.Tensor and ours.weight.tolist() == [1, 1]


def test_a_file_cannot_reach_inside_objects(write):
    (x := torch.nn.Parameter(torch.ones(1)))._offset = 64
    for value in [
        x,
        Call(torch.device, "cpu", state=(None, {"type": "cuda"})),
        Call(torch.nn.Parameter, torch.ones(1), state={"_offset": 64}),
        Call(Namespace, state={"__array_interface__": {}}),
        Call(np.ndarray, (1,), "O", bytes(8)),
    ]:
        with pytest.raises(FileError):
            loaded(write(value))
    assert nf.device("cpu").type == "cpu"


class Net(torch.nn.Sequential):
    pass


@pytest.mark.parametrize("weights_only", [None, False])
def test_what_trust_cannot_load_gets_other_advice(write, weights_only):
    for value, advice in [
        (Net(torch.nn.FractionalMaxPool2d(1, 1)), r"FractionalMaxPool2d.*state_dict"),
        (torch.zeros(1, dtype=torch.float8_e5m2), r"float8_e5m2.*a type that nnframe has"),
    ]:
        with pytest.raises(FileError, match=advice):
            loaded(write(value), weights_only=weights_only)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_is_named():
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), file := io.BytesIO())
    with pytest.raises(FileError, match="TorchScript"):
        loaded(file.getvalue())
