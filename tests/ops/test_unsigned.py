"""uint16, uint32 and uint64, against NumPy, which has every op for them, and PyTorch's files."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch

import nnframe as nf
from nnframe.errors import ArgumentError, DTypeError
from nnframe.serialization import save_pytorch
from tests.ops.test_raw_memory import hidden

NAMES = pytest.mark.parametrize("name", ["uint16", "uint32", "uint64"])


def values(name):
    top = np.iinfo(name).max
    edges = [1, 2, 3, 7, top // 2, top // 2 + 1, top // 2 + 2, top - 1, top, top // 3]
    ties = [top // 2 + 1 + (top >> 25) + k for k in (1, 2)]  # for uint64, in float32
    return np.array([*edges, *ties], name)


def arithmetic(x, y):
    large = 256**x.itemsize - 5
    compared = x == y, x != y, x < y, x >= y, x == large, x < large, x > 3, x < 2.5
    divided = x // y, x % y, x // 7, x % large, x >> 3, x << 2
    return *compared, *divided, x + y, x - y, x * y, x * large, x**3, -x, x & y, x | 9, x ^ y, ~x


def same(found, wanted):
    described = [[(y.dtype.name, y.tolist()) for y in each] for each in (found, wanted)]
    assert described[0] == described[1]


@NAMES
def test_elementwise_ops(name, device, maybe_compile):
    x = nf.tensor(a := values(name), device=device)
    same(maybe_compile(arithmetic)(x[:, None], x), arithmetic(a[:, None], a))


@NAMES
def test_order_and_indexing(name, device):
    a = values(name).reshape(3, 4)
    x, rows, middle = nf.tensor(a, device=device), [2, 0, 2], int(a[1, 1])
    found = x.max(), x.amin(1), x.argmax(0), x.sort().values, x.unique(), x.clamp(3, middle)
    same(found, (a.max(), a.min(1), a.argmax(0), np.sort(a), np.unique(a), a.clip(3, middle)))
    found = x[rows], x[x > 3], x.flip(1), nf.cat([x, x.flip(0)]), nf.where(x > 3, x, middle)
    same(
        found, (a[rows], a[a > 3], a[:, ::-1], np.vstack([a, a[::-1]]), np.where(a > 3, a, middle))
    )
    found = x.sum(0), x.sum(1, dtype=x.dtype), x.double().max(), x.any(), nf.vmap(nf.max)(x)
    same(found, (a.sum(0, "int64"), a.sum(1, name), a.astype(float).max(), a.any(), a.max(1)))
    for y in x, a:
        y[[0, 2], [1, 3]], y[1] = middle + 5, middle
        y += 3
        y[0] //= 2
    assert x.tolist() == a.tolist() and x[1, 1].item() == middle + 3


@NAMES
def test_conversions(name, device):
    x, dtype = nf.tensor(a := values(name), device=device), getattr(nf, name)
    others = "bool uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64 complex64".split()
    same([x.to(getattr(nf, other)) for other in others], [a.astype(other) for other in others])
    floats, signed = np.array([0.9, 300.5, 0.75 * 256.0**a.itemsize], "float32"), np.array([-2, 5])
    found = [nf.tensor(b, device=device).to(dtype) for b in (floats, signed, signed > 0)]
    same(found, [b.astype(name) for b in (floats, signed, signed > 0)])
    top, options = nf.iinfo(dtype).max, {"dtype": dtype, "device": device}
    made = nf.tensor([1, top], **options), nf.full((1,), top, **options), nf.arange(2, **options)
    assert nf.cat(made).tolist() == [1, top, top, 0, 1]
    assert x.view(nf.int16).tolist() == a.view("int16").tolist()


@NAMES
def test_exchange(name, tmp_path):
    x, theirs = nf.from_numpy(a := values(name)), torch.from_numpy(a)
    torch.save(theirs, tmp_path / "a.pt")
    safetensors.torch.save_file({"x": theirs}, tmp_path / "a.safetensors")
    nf.save({"x": x}, tmp_path / "b.safetensors")
    save_pytorch(x, tmp_path / "b.pt")
    copies = [
        torch.load(tmp_path / "b.pt").numpy(),
        *(x.numpy(), np.from_dlpack(x), nf.from_dlpack(theirs), nf.tensor(list(a))),
        *(copy.deepcopy(x), pickle.loads(pickle.dumps(x)), nf.load(tmp_path / "a.pt")),
        *(nf.load(tmp_path / f"{stem}.safetensors")["x"] for stem in "ab"),
        safetensors.torch.load_file(tmp_path / "b.safetensors")["x"].numpy(),
    ]
    same(copies, [a] * len(copies))
    assert repr(x[7:9]) == repr(theirs[7:9]).replace("torch", "nnframe")


def test_a_hidden_layout_does_not_show(device):
    y = hidden(nf, nf.arange(96.0, device=device).view(2, 4, 3, 4))
    for x in y.to(nf.uint16), nf.empty_like(y, dtype=nf.uint16).copy_(y):
        assert x.storage().tolist() == list(range(0, 192, 2))
        assert x.data_ptr() and (x + 1).flatten().tolist() == list(range(1, 192, 2))


def test_floats_keep_their_gradient():
    x = nf.tensor([3, 2**63], dtype=nf.uint64)
    w = nf.ones(2, requires_grad=True)
    (w * x + w.clone().mul_(x) + w * 2**63 + nf.cat([x, w])[2:]).sum().backward()
    assert w.grad.tolist() == [2.0**63, 3 * 2.0**63]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x + x.long(), DTypeError, "no common type"),
        (lambda x: x > -1, ArgumentError, "-1 does not fit"),
        (lambda x: x.long() + 2**63, ArgumentError, "does not fit"),
        (lambda x: x.long().copy_(2**63), ArgumentError, "does not fit"),
        (lambda x: x + 2**64, ArgumentError, "does not fit"),
        (lambda x: nf.tensor([2**63]), DTypeError, "int64"),
        (lambda x: nf.ones(3)[x], DTypeError, "fit int64"),
        (lambda x: nf.ones(3, 3)[x, x], DTypeError, "fit int64"),
        (lambda x: x.scatter_reduce(0, x.long(), x, "amax"), DTypeError, "unsigned"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(nf.ones(2, dtype=nf.uint64))
