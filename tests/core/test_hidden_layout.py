"""Convolutions keep channels last in memory, and no export, alias or copy may show it."""

import copy
import ctypes
import io
import pickle

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn
from nnframe.core import hidden
from tests.support.paths import FIXTURES

IMAGES = np.arange(72, dtype=np.float32).reshape(2, 3, 3, 4)
VIEWS = [
    lambda y: y,
    lambda y: y.view(-1),
    lambda y: y.view(2, -1)[1, 5:],
    lambda y: y[1].flatten(),
    lambda y: y[:, 1:].view(2, -1),
    lambda y: y[..., ::2].view(-1),
    lambda y: y.permute(0, 2, 3, 1),
    lambda y: y[1, 2, 1],
    lambda y: y.contiguous().flatten(2),
]


def features(lib=nf, device="cpu"):
    """IMAGES, as a convolution gives them."""
    weight = lib.eye(3, device=device)[..., None, None]
    return lib.nn.functional.conv2d(lib.tensor(IMAGES, device=device), weight)


def test_a_feature_map_survives_code_that_assumes_c_order():
    y = features()
    assert hidden.is_hidden(y._spec) and y.contiguous() is y
    loaded = safetensors.numpy.load(safetensors.numpy.save({"y": y.numpy()}))["y"]
    assert loaded.tolist() == IMAGES.tolist()
    assert ctypes.string_at(y.data_ptr(), 288) == IMAGES.tobytes()
    assert torch.from_dlpack(features()).is_contiguous()


ACTIONS = st.tuples(
    st.sampled_from(["view", "export", "write", "compiled write", "write outside", "index"]),
    st.integers(0, 99),
)


@settings(max_examples=150)
@given(st.lists(ACTIONS, max_size=10))
def test_views_and_exports_share_memory_as_in_pytorch(actions):
    def run(lib):
        y = features(lib)
        tensors, arrays, seen = [y], [], []
        for action, i in actions:
            x = tensors[i % len(tensors)]
            if action == "view":
                tensors.append(VIEWS[i % len(VIEWS)](y))
            elif action == "export":
                arrays.append(x.numpy())
                seen.append(x.data_ptr() - y.data_ptr())
            elif action == "write":
                x[..., -1].add_(i)
            elif action == "compiled write":
                (nf.compile if lib is nf else lambda f: f)(lambda x: x.mul_(2))(x)
            elif action == "index":
                seen.append(x[[0]].tolist())
            elif arrays:
                arrays[i % len(arrays)][0] += 1
        places = [(x.storage_offset(), x.stride()) for x in tensors]
        return seen, places, [(x + 0).tolist() for x in tensors], [a.tolist() for a in arrays]

    assert run(nf) == run(torch)


def test_a_compiled_function_sees_a_write_to_what_it_captured():
    y = features()
    total = nf.compile(lambda: y.add_(1).sum())
    total()
    (array := y.numpy())[:] = 0
    assert (total().item(), array.max(), y.max().item()) == (72, 1, 1)


@pytest.mark.gpu
def test_weights_and_features_on_a_gpu_are_exported_in_c_order():
    conv, y = nn.Conv2d(3, 4, 3, bias=False).cuda(), features(device="cuda")
    assert y.cupy().flags.c_contiguous and y.cupy().tolist() == IMAGES.tolist()
    assert hidden.is_hidden(conv.weight._spec) and conv.weight.detach().cupy().flags.c_contiguous
    step = nf.compile(lambda: conv(y).sum())
    for _ in range(3):
        step()
    conv.weight.detach().cupy()[...] = 0
    assert step().item() == conv(y).sum().item() == 0


def test_a_view_that_pytorch_refuses_never_goes_stale():
    x = nf.zeros(2, 3)
    flat = x.t().view(-1)
    assert not flat.numpy().flags.writeable and not x.numpy().flags.writeable
    with pytest.raises(ValueError, match="Use reshape"):
        nf.from_numpy(IMAGES).transpose(0, 1).view(-1)


@pytest.mark.parametrize("first", range(len(VIEWS)))
def test_results_of_a_compiled_function_stay_views_of_each_other(first, device):
    def views(x):
        y = F.conv2d(x, nf.eye(3, device=device)[..., None, None])
        return VIEWS[first](y), y.view(-1)

    def run(function):
        x = nf.tensor(IMAGES, device=device, requires_grad=True)
        a, b = function(x)
        a.mul_(2)
        b.sum().backward()
        return b.tolist(), x.grad.tolist()

    compiled = nf.compile(views)
    assert run(compiled) == run(compiled) == run(views)


def test_a_compiled_function_keeps_views_of_its_arguments(device):
    y = features(device=device)
    flat = nf.compile(lambda y: y.view(-1))(y)
    flat.zero_()
    assert not y.any()
    assert nf.compile(lambda a, b: (a.add_(1), b.sum()))(y, flat)[1].item() == 72


@pytest.mark.parametrize(
    "make",
    [
        lambda lib, x, last: x.contiguous(memory_format=last),
        lambda lib, x, last: x.to(memory_format=last).double().clone(),
        lambda lib, x, last: x.to(memory_format=last).clone(memory_format=lib.contiguous_format),
        lambda lib, x, last: lib.zeros_like(x.to(memory_format=last), dtype=lib.int32),
        lambda lib, x, last: lib.ones_like(x, memory_format=last),
        lambda lib, x, last: lib.empty(x.shape, memory_format=last),
        lambda lib, x, last: lib.nn.Conv2d(3, 2, 2).to(memory_format=last).weight,
        lambda lib, x, last: lib.nn.Conv2d(3, 2, 2).to(memory_format=last)(x),
        lambda lib, x, last: lib.nn.Conv2d(3, 2, 2)(x.to(memory_format=last)).relu(),
        lambda lib, x, last: lib.nn.BatchNorm2d(3)(x.to(memory_format=last)),
        lambda lib, x, last: lib.nn.MaxPool2d(2, 1)(x.to(memory_format=last)),
        lambda lib, x, last: lib.nn.Upsample(scale_factor=2)(x.to(memory_format=last)),
        lambda lib, x, last: lib.nn.Upsample(scale_factor=2)(x),
        lambda lib, x, last: lib.cat([x.to(memory_format=last)] * 2, 1),
    ],
)
def test_memory_formats_are_reported_as_in_pytorch(make):
    def facts(lib):
        y = make(lib, features(lib), lib.channels_last)
        return y.stride(), y.is_contiguous(), y.is_contiguous(memory_format=lib.channels_last)

    assert facts(nf) == facts(torch)


def saved(value):
    nf.save(value, file := io.BytesIO())
    return nf.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), saved])
def test_copies_keep_views_of_one_storage(copied, view, device):
    y = features(device=device)
    part, twin = copied([view(y), y])
    assert (part.stride(), twin.stride()) == (view(y).stride(), y.stride())
    twin += 1
    assert part.tolist() == view(y + 1).tolist() and y.tolist() == IMAGES.tolist()


def test_the_pickle_of_a_slice_holds_nothing_else():
    row = nf.arange(10**5).view(-1, 2)[7].expand(1000, 2)
    assert len(data := pickle.dumps(row)) < 300 and nf.equal(pickle.loads(data), row)


def test_pickles_of_format_2_open():
    flat, part = pickle.loads((FIXTURES / "pickle-2.pkl").read_bytes())
    flat += 1
    assert part.tolist() == [[2, 5], [3, 6]] and flat.dtype is nf.bfloat16


def test_bfloat16_is_shared_through_dlpack():
    ours, theirs = nf.zeros(2, dtype=nf.bfloat16), torch.zeros(2, dtype=torch.bfloat16)
    torch.from_dlpack(ours).add_(1.5)
    nf.from_dlpack(theirs).add_(2.5)
    assert (ours.tolist(), theirs.tolist()) == ([1.5, 1.5], [2.5, 2.5])


def test_the_layout_never_shows(maybe_compile, backend):
    conv = nn.Conv2d(2, 3, 2, device=backend).requires_grad_(False)
    x = nf.randn(2, 2, 4, 5, device=backend)
    y = conv(x)
    in_order = np.array(y.tolist(), np.float32)
    assert y.is_contiguous()
    assert y.stride() == (36, 12, 4, 1)
    assert (
        maybe_compile(lambda x: conv(x).view(2, -1))(x).tolist() == in_order.reshape(2, -1).tolist()
    )
    assert y.contiguous().cpu().numpy().flags.c_contiguous
    assert conv.weight.cpu().numpy().flags.c_contiguous
    assert in_order.tobytes() in pickle.dumps(y)
