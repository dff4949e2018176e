"""Making, converting, printing and storing tensors."""

import copy
import gc
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import nnframe as nf
from nnframe.core import dtypes
from tests.support.paths import FIXTURES

NAMES = [dtype.name for dtype in dtypes.REAL]


def name(x):
    return str(x.dtype).split(".")[1]


@pytest.mark.parametrize("first", NAMES)
def test_promotion_follows_pytorch(first, backend):
    def results(m, **where):
        made = {
            (n, s): m.full(s, 3, dtype=getattr(m, n), **where) for n in NAMES for s in ((), (2,))
        }
        others = [*made.values(), True, 2, 2.5]
        pairs = itertools.product([made[first, ()], made[first, (2,)]], others)
        return [(name(y), y.tolist()) for y in itertools.starmap(m.mul, pairs)]

    assert results(nf, device=backend) == results(torch)


@pytest.mark.parametrize(
    "make",
    [
        lambda m: m.tensor([1, 2]),
        lambda m: m.tensor([[1.5, 2], [3, -4]]),
        lambda m: m.tensor([1.0, float("inf"), -3.0]),
        lambda m: m.tensor([1e-6, 1.0]),
        lambda m: m.tensor([True, False]),
        lambda m: m.tensor([]),
        lambda m: m.tensor(np.arange(3.0)),
        lambda m: m.tensor([np.float32(1), np.float32(2)]),
        lambda m: m.tensor([m.tensor(1.5), m.tensor(2.0)]),
        lambda m: m.tensor(range(3), dtype=m.float16),
        lambda m: m.tensor(2.5, requires_grad=True),
        lambda m: m.Tensor([[1]]),
        lambda m: m.Tensor(2, 3).fill_(1),
        lambda m: m.LongTensor(2).zero_(),
        lambda m: m.FloatTensor([1, 2]).type(m.LongTensor),
        lambda m: m.ones(2).type("torch.IntTensor"),
        lambda m: m.ones(2).type_as(m.ones(1).byte()).new_zeros(1, 2),
        lambda m: m.arange(0, 1, 0.25),
        lambda m: m.arange(24).view(2, 3, 4),
        lambda m: m.full((2,), 7),
        lambda m: m.zeros(0, 3),
        lambda m: m.ones(2).unsqueeze_(0),
        lambda m: m.nn.Parameter(m.ones(2)),
    ],
)
def test_made_and_printed_as_in_pytorch(make):
    assert repr(make(nf)).replace("nnframe.", "torch.") == repr(make(torch))


def test_tensors_as_python_values():
    i, x = nf.tensor(1), nf.tensor(0.256, requires_grad=True)
    assert ("abc"[i], f"{x:.2f}", f"{i}", int(x), bool(x)) == ("b", "0.26", "1", 0, True)
    assert [row.tolist() for row in nf.eye(2)] == [[1, 0], [0, 1]]
    assert 2 in nf.arange(3)
    assert nf.ones(2, 3, 4).size()[1:].numel() == 12
    assert {i: "hashed by identity"}[i]
    assert isinstance(i, nf.LongTensor)
    assert i.type() == "nnframe.LongTensor"
    assert (np.float32(2) * i).item() == 2
    assert (1 / (nf.ones(()) * -0.0)).item() == -np.inf


def test_default_dtype():
    nf.set_default_dtype(nf.float64)
    made = nf.tensor(1.0), nf.arange(2) / 2, nf.nn.Linear(1, 1).weight, nf.rand(1)
    assert {x.dtype for x in made} == {nf.float64}


def test_numpy_and_dlpack_share_memory():
    array = np.zeros((2, 3), np.float32)
    x = nf.from_numpy(array[:, 1:])
    handles = [x, nf.as_tensor(array), nf.from_dlpack(torch.from_numpy(array))]
    handles += [x.numpy(), np.asarray(x), np.from_dlpack(x), torch.from_dlpack(x)]
    for handle in handles:
        handle += 1
    nf.tensor(array).zero_()
    assert array.tolist() == [[2, 7, 7]] * 2


def test_an_exported_array_keeps_its_memory():
    array = nf.full((1000,), 7.0, dtype=nf.bfloat16).numpy()
    gc.collect()
    nf.zeros(1000, dtype=nf.bfloat16)
    assert (array == 7).all()


@pytest.mark.parametrize("dtype", dtypes.REAL, ids=NAMES)
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(dtype, duplicate, device):
    x = nf.arange(6, device=device).view(2, 3).t().to(dtype).requires_grad_(dtype.is_floating_point)
    x.note = ["mine"]
    y = duplicate(x)
    assert (repr(y), y.note) == (repr(x), x.note)
    y.detach().zero_()
    assert x.any()


def test_a_deep_copy_has_the_gradient_of_a_tensor_but_not_of_a_parameter():
    x, layer = nf.ones(2, requires_grad=True), nf.nn.Linear(2, 1)
    layer(x).backward()
    twin_x, twin = copy.deepcopy((x, layer))
    assert nf.equal(twin_x.grad, x.grad) and twin.weight.grad is None


def test_pickles_of_format_1_open():
    stored = pickle.loads((FIXTURES / "pickle-1.pkl").read_bytes())
    assert stored["tensor"].dtype is nf.bfloat16
    assert stored["tensor"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert stored["model"](nf.ones(1, 1, 2, 2)).tolist() == [[2.5]]
    assert all(
        isinstance(p, nf.nn.Parameter) and p.requires_grad for p in stored["model"].parameters()
    )


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nf.tensor([[1], [1, 2]]), ValueError, "one length"),
        (lambda: nf.tensor(["a"]), TypeError, "expected numbers"),
        (lambda: nf.tensor(np.ones(2, "m8[s]")), TypeError, "timedelta64"),
        (lambda: nf.ones(2) + (1 << 70), ValueError, "64 bits"),
        (lambda: nf.zeros([1] * 33), ValueError, "at most 32"),
        (lambda: nf.zeros(1 << 40, 1 << 40), MemoryError, "64 bits"),
        (lambda: nf.zeros(1 << 50), MemoryError, None),
        (lambda: nf.zeros(2.5), TypeError, "expected integers"),
        (lambda: nf.ones(2).item(), ValueError, "not one value"),
        (lambda: nf.ones(2)[::-1], ValueError, "flip"),
        (lambda: nf.ones(2)[0, 0], IndexError, "too many indices"),
        (lambda: nf.ones(2, requires_grad=True).numpy(), RuntimeError, "detach"),
        (lambda: nf.ones(2).to("gpu"), ValueError, '"cuda"'),
        (lambda: nf.exp(torch.ones(2)), TypeError, "torch.Tensor"),
        (lambda: nf.nn.MSELoss(nf.ones(2), nf.ones(2)), TypeError, "Make it first"),
        (lambda: nf.nn.ReLU(nf.ones(2)), TypeError, r"ReLU\(\)\(x\)"),
        (lambda: nf.nn.Sequential([nf.nn.ReLU()]), TypeError, "Sequential.*Unpack"),
        (lambda: nf.nn.Linear(8 / 2, 2), TypeError, "Linear: expected integers"),
        (lambda: nf.nn.BCELoss()(nf.ones(1), nf.ones(1) * 9), ValueError, "target must lie"),
        (lambda: nf.set_num_threads(0), ValueError, "1 to 1024"),
        (lambda: nf.nn.Conv2D, AttributeError, "nearest that it has: Conv2d"),
        (lambda: nf.ones(2).unsqeeze, AttributeError, "nearest that it has: unsqueeze"),
        (lambda: nf.zeros(2, layout=nf.sparse_coo), NotImplementedError, "layout"),
    ],
)
def test_errors_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.gpu
def test_mixed_devices():
    x = nf.ones(2, device="cuda")
    assert (x * nf.tensor(3.0)).tolist() == [3, 3]
    with pytest.raises(ValueError, match=r'add: .* on cuda:0, \(2,\) on cpu.*\.to\("cuda:0"\)'):
        x + nf.ones(2)


def test_flags_work_without_a_gpu():
    flags = nf.backends.cuda.matmul, nf.backends.cudnn
    for choice, expected in ((True, [True, True]), (False, [False, False]), (None, [False, True])):
        nf.set_tf32(choice)
        assert [flag.allow_tf32 for flag in flags] == expected
    nf.backends.cudnn.benchmark = True
    assert nf.backends.cudnn.benchmark
    assert not nf.backends.mps.is_available()
    assert nf.device("auto").type == ("cuda" if nf.accelerator.is_available() else "cpu")


def test_import_brings_in_nothing_heavy():
    heavy = {"torch", "cupy", "ml_dtypes", "tqdm", "difflib"}
    heavy |= {f"nnframe.backends.{name}" for name in ("common", "cpu", "cuda.ops")}
    heavy |= {"nnframe.nn.utils.parametrize", "nnframe.optim.lr_scheduler"}
    code = f"import sys, nnframe.nn, nnframe.optim; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize(
    ("pair", "options"),
    [
        (lambda m: (m.ones(2), m.ones(2) + 1e-6), {}),
        (lambda m: (m.ones(2), m.ones(2) + 1e-4), {}),
        (lambda m: (m.ones(2), m.ones(2) + 1e-4), {"rtol": 0, "atol": 1e-3}),
        (lambda m: (m.ones(2), m.ones(1)), {}),
        (lambda m: (m.ones(2), m.ones(2).double()), {}),
        (lambda m: (m.ones(2) + 0.01, m.ones(2).bfloat16()), {"check_dtype": False}),
        (lambda m: (m.ones(1) * m.nan,) * 2, {}),
        (lambda m: (m.ones(1) * m.nan,) * 2, {"equal_nan": True}),
        (lambda m: ({"a": [m.ones(1), 2]}, {"a": [m.ones(1), 3]}), {}),
        (lambda m: ({"a": 1.0}, {"b": 1.0}), {}),
        (lambda m: ([1.0], [1.0 + 1e-6]), {}),
    ],
)
def test_assert_close_judges_as_pytorchs(pair, options):
    def verdict(m):
        try:
            return m.testing.assert_close(*pair(m), **options, msg="differs")
        except AssertionError as error:
            return str(error) == "differs" or m is torch

    assert verdict(nf) == verdict(torch)


@pytest.mark.parametrize(
    "options", [{"precision": 2}, {"sci_mode": True}, {"threshold": 3, "edgeitems": 1}]
)
def test_print_options_follow_pytorch(options):
    def shown(m):
        m.set_printoptions(**options)
        text = repr(m.tensor([0.5, 1.25, 2, 3]))
        m.set_printoptions(profile="default")
        return text.replace(" ", "")

    assert shown(nf) == shown(torch)


@pytest.mark.parametrize("convert", [nf.from_numpy, nf.as_tensor, nf.tensor])
def test_odd_arrays(convert, device):
    frozen = np.frombuffer(np.float32([1, 2, 3]).tobytes(), np.float32)
    unaligned = np.frombuffer(b"." + frozen.tobytes(), np.float32, offset=1)
    for array in (np.array([1, 2, 3], ">f4"), np.float32([3, 2, 1])[::-1], frozen, unaligned):
        assert (convert(array).to(device) * 1).tolist() == [1, 2, 3]


def test_a_read_only_source_is_never_written(maybe_compile):
    source = bytes(12)
    x = nf.from_numpy(np.frombuffer(source, np.float32))
    with pytest.raises(RuntimeError, match="read-only"):
        maybe_compile(lambda x: x[1:].add_(1))(x)
    assert source == bytes(12)
    assert not x.numpy().flags.writeable
