"""`save_pytorch` writes what PyTorch reads, and whole layers cross in both directions."""

import io
import zipfile
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe import nn, optim
from nnframe.errors import DTypeError, FileError
from nnframe.nn.modules.registry import Registry
from nnframe.serialization import get_safe_globals, safe_globals, save_pytorch
from tests.serialization.test_save_load import assert_same, from_torch, loaded
from tests.support import layer_samples


def written(value, **options):
    save_pytorch(value, file := io.BytesIO(), **options)
    return file.getvalue()


def in_torch(data, **options):
    return torch.load(io.BytesIO(data), **options)


@pytest.fixture(params=["zip", "legacy"])
def write(request):
    return partial(written, _use_new_zipfile_serialization=request.param == "zip")


def test_dense_tensors_and_plain_values(write):
    names = "bool uint8 uint32 int8 int16 int64 float16 bfloat16 float32 float64 complex64".split()
    tensors = [nf.arange(6).view(2, 3).to(getattr(nf, name)) for name in names]
    (tagged := nf.ones(()).requires_grad_()).note = "é"
    tensors += [nf.empty(0, 2), tagged, nn.Parameter(nf.ones(2)), nf.ones(1).expand(3)]
    plain = [nf.Size([2]), nf.float16, nf.device("cpu"), nf.device("cuda:1"), {1}, b"a", 1j]
    data = write([tensors, plain])
    assert_same(loaded(data), [tensors, plain])
    theirs, their_plain = in_torch(data)
    for x, y in zip(tensors, theirs, strict=True):
        assert (str(x.dtype)[7:], x.shape, x.stride()) == (str(y.dtype)[5:], y.shape, y.stride())
        assert (x.tolist(), x.requires_grad, vars(x)) == (y.tolist(), y.requires_grad, vars(y))
        assert type(x).__name__ == type(y).__name__
    devices = [torch.device("cpu"), torch.device("cuda:1")]
    assert their_plain == [torch.Size([2]), torch.float16, *devices, {1}, b"a", 1j]


def test_views_share_their_storage_again(write):
    image = nn.Conv2d(2, 3, 1)(nf.randn(2, 2, 4, 5)).detach()  # channels-last inside
    permuted = image.contiguous(memory_format=nf.channels_last)
    rows = nf.from_numpy(np.arange(12.0).reshape(3, 4)[:, 1:])
    views = [image[1, 1:], image, image.flatten(1), permuted, rows.t(), rows.view(nf.int64)]
    for read in in_torch, loaded:
        copies = read(write(views))
        for x, y in zip(views, copies, strict=True):
            assert (x.tolist(), x.stride()) == (y.tolist(), y.stride())
        copies[1].zero_(), copies[4].zero_()
        assert [bool(x.any()) for x in copies] == [False, False, False, True, False, False]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_and_meta_tensors(write):
    dense = nf.tensor([[0.0, 1], [2, 0]])
    data = write([dense.to_sparse(), dense.to_sparse_csr(), nf.ones(2, 3, device="meta").t()])
    for coo, csr, meta in in_torch(data), loaded(data):
        assert coo.is_sparse and csr.is_sparse_csr and meta.is_meta and meta.stride() == (1, 3)
        assert coo.to_dense().tolist() == csr.to_dense().tolist() == dense.tolist()


def test_pytorch_maps_the_file(tmp_path):
    state = nn.BatchNorm1d(3).state_dict()
    save_pytorch(state, path := tmp_path / "é.pt")
    theirs = torch.load(path, mmap=True)
    assert theirs._metadata == state._metadata and theirs["running_var"].tolist() == [1, 1, 1]
    assert all(x.data_ptr() % 64 == 0 for x in theirs.values())
    assert zipfile.ZipFile(path).testzip() is None


def test_a_stream_that_cannot_seek():
    save_pytorch(nf.ones(2), SimpleNamespace(write=(chunks := []).append))
    assert in_torch(b"".join(chunks)).tolist() == [1, 1]


@pytest.mark.parametrize("bad", [lambda: 0, torch.ones(1)], ids=["lambda", "PyTorch's tensor"])
def test_a_failure_keeps_the_old_file(bad, tmp_path):
    (path := tmp_path / "model.pt").write_bytes(b"old")
    with pytest.raises(Exception, match=r"Can't pickle|PyTorch's own"):
        save_pytorch([nf.ones(1), bad], path)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"old"]
    with pytest.raises(DTypeError, match="open for text"):
        save_pytorch(1, io.StringIO())


@pytest.mark.filterwarnings("ignore")
def test_every_layer_crosses_in_both_directions():
    for name, arguments, inputs in layer_samples.samples():
        ours, theirs = (getattr(space, name)(*arguments) for space in (nn, torch.nn))
        expected = layer_samples.result(ours, inputs, nf.tensor)
        crossed = in_torch(written(ours), weights_only=False)
        found = layer_samples.result(crossed, inputs, torch.tensor)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, err_msg=name)

        expected = layer_samples.result(theirs, inputs, torch.tensor)
        assert type(crossed) is type(theirs) and vars(theirs).keys() <= vars(crossed).keys(), name
        crossed = loaded(from_torch(theirs), weights_only=False)
        found = layer_samples.result(crossed, inputs, nf.tensor)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, err_msg=name)
        assert type(crossed) is type(ours) and type(crossed._modules) is Registry


def test_containers_of_parameters_and_functions():
    model = nn.ModuleList([nn.ParameterList([nf.ones(1)]), nn.ParameterDict({"a": nf.ones(2)})])
    data = written([model, nf.tanh, nn.functional.gelu])
    theirs, tanh, gelu = in_torch(data, weights_only=False)
    assert theirs[0][0].tolist() == [1] and list(theirs[1]) == ["a"]
    assert tanh(torch.zeros(1)) == 0 and gelu is torch.nn.functional.gelu
    ours, *functions = loaded(from_torch([theirs, torch.tanh, gelu]), weights_only=False)
    assert repr(ours) == repr(model) and functions == [nf.tanh, nn.functional.gelu]
    with pytest.raises(FileError, match="no parameters"):
        loaded(from_torch(torch.nn.ParameterList([1])), weights_only=False)


@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop"])
def test_a_whole_optimizer_goes_on_in_either_library(name):
    def step(model, optimizer):
        optimizer.zero_grad()
        model.weight.square().sum().backward()
        optimizer.step()
        return model.weight.detach().numpy()

    model = nn.Linear(2, 2)
    step(model, optimizer := getattr(optim, name)(model.parameters(), lr=0.1))
    data = written([model, optimizer])
    theirs = in_torch(data, weights_only=False)
    assert type(theirs[1]) is getattr(torch.optim, name)
    back = loaded(from_torch(theirs), weights_only=False)
    expected = step(model, optimizer)
    for pair in theirs, back, loaded(data, weights_only=False):
        np.testing.assert_allclose(step(*pair), expected, rtol=1e-5)


def double(module, inputs, output):
    return 2 * output


def test_handles_and_lazy_layers_still_work():
    model = nn.Sequential(nn.LazyLinear(2), nn.Identity())
    model.handle = model[1].register_forward_hook(double)
    model, x = loaded(written(model), weights_only=False), nf.ones(1, 3)
    doubled = model(x)
    model.handle.remove()
    assert type(model[0]) is nn.Linear and nf.equal(2 * model(x), doubled)


@dataclass
class Run:
    model: nn.Module


def test_safe_globals_allow_just_their_classes(write):
    data = write(Run(nn.Linear(2, 1)))
    for allowed, missing in ([], "Run"), ([Run], "torch.nn.modules.linear.Linear"):
        with safe_globals(allowed), pytest.raises(FileError, match=f"{missing}.*safe_globals"):
            loaded(data)
    with safe_globals([(Run, f"{__name__}.Run"), nn.Linear]):
        assert loaded(data).model(nf.ones(2)).shape == (1,)
    assert get_safe_globals() == []
    with torch.serialization.safe_globals([Run, torch.nn.Linear]):
        assert type(in_torch(data).model) is torch.nn.Linear


class Theirs(torch.nn.Sequential):
    pass


def test_a_class_that_is_built_on_pytorch_is_refused():
    with pytest.raises(FileError, match="built on PyTorch's Module"):
        loaded(from_torch(Theirs(torch.nn.ReLU())), weights_only=False)


def inverse(step):
    return 1 / (step + 1)


SCHEDULES = [
    lambda s, o: s.StepLR(o, 2),
    lambda s, o: s.MultiStepLR(o, [2, 5]),
    lambda s, o: s.ExponentialLR(o, 0.9),
    lambda s, o: s.PolynomialLR(o, 8, 2),
    lambda s, o: s.LambdaLR(o, inverse),
    lambda s, o: s.MultiplicativeLR(o, inverse),
    lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2),
    lambda s, o: s.CyclicLR(o, 0.1, 0.5, 2),
    lambda s, o: s.CyclicLR(o, 0.1, 0.5, 2, mode="triangular2", cycle_momentum=False),
    lambda s, o: s.CyclicLR(o, 0.1, 0.5, 2, mode="exp_range", gamma=0.9),
    lambda s, o: s.CyclicLR(o, 0.1, 0.5, 2, scale_fn=inverse),
    lambda s, o: s.OneCycleLR(o, 0.5, 12),
    lambda s, o: s.OneCycleLR(o, 0.5, 12, three_phase=True, anneal_strategy="linear"),
    lambda s, o: s.ReduceLROnPlateau(o, patience=1),
    lambda s, o: s.SequentialLR(o, [s.LinearLR(o), s.CosineAnnealingLR(o, 9)], [5]),
    lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.ExponentialLR(o, 0.9)]),
]


@pytest.mark.filterwarnings("ignore:.*optimizer.step")
@pytest.mark.parametrize("writer", [nf, torch])
@pytest.mark.parametrize("make", SCHEDULES)
def test_a_whole_schedule_goes_on_in_either_library(make, writer):
    def steps(schedule, count):
        group, seen = schedule.optimizer.param_groups[0], []
        for _ in range(count):
            schedule.step(*[1.0] * ("Plateau" in type(schedule).__name__))
            seen += [group["lr"], group["betas"][0]]
        return seen

    optimizer = writer.optim.Adam([writer.ones(1, requires_grad=True)], 0.1)
    steps(schedule := make(writer.optim.lr_scheduler, optimizer), 3)
    (save_pytorch if writer is nf else torch.save)(schedule, file := io.BytesIO())
    expected, name = steps(schedule, 7), type(schedule).__name__
    for lib in nf, torch:
        copy = lib.load(io.BytesIO(file.getvalue()), weights_only=False)
        assert type(copy) is getattr(lib.optim.lr_scheduler, name)
        assert steps(copy, 7) == pytest.approx(expected, rel=1e-12)
        copy.load_state_dict(copy.state_dict())
