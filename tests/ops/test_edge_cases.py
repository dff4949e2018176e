"""Small inputs that frameworks have got wrong. Each runs eagerly and compiled."""

import copy
import math

import numpy as np
import pytest
import torch

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim


@pytest.fixture
def evaluate(maybe_compile, backend):
    """A function's value, and the gradient of its sum, as lists."""

    def evaluate(function, values, *others, dtype=nf.float32):
        def both(x, *others):
            y = function(x.requires_grad_(), *others)
            return y, *nf.autograd.grad(y.sum(), x)

        tensors = [nf.tensor(other, device=backend) for other in others]
        results = maybe_compile(both)(nf.tensor(values, dtype=dtype, device=backend), *tensors)
        return [result.tolist() for result in results]

    return evaluate


def test_gradients_at_edge_points(evaluate):
    assert evaluate(nf.norm, [0, 0, 0]) == [0, [0, 0, 0]]
    assert evaluate(nf.std, [2, 2]) == [0, [0, 0]]
    assert evaluate(lambda x: x**0, 0) == [1, 0]
    assert evaluate(lambda x, n: x**n, 0, 0.0) == [1, 0]
    assert evaluate(nf.prod, [0, 2, 3]) == [0, [6, 0, 0]]
    assert evaluate(F.binary_cross_entropy_with_logits, [0], [1.0])[1] == [-0.5]


def test_overflow_inside_a_formula(evaluate):
    assert evaluate(F.softplus, [20, 50, 100]) == [[20, 50, 100], [1, 1, 1]]
    assert evaluate(F.elu, [1e4]) == [[1e4], [1]]
    assert evaluate(F.logsigmoid, [-1e4, 1e4]) == [[-1e4, 0], [1, 0]]
    loss, gradient = evaluate(F.cross_entropy, [[1e8, 1e8]], [0])
    assert [loss, *gradient[0]] == pytest.approx([0.693147, -0.5, 0.5])


@pytest.mark.parametrize("target", [[[0.0, 1.0, 0.0]], [1]])
def test_masked_logits(evaluate, target):
    loss, gradient = evaluate(F.cross_entropy, [[-math.inf, 0, 0]], target)
    assert [loss, *gradient[0]] == pytest.approx([0.693147, 0, -0.5, 0.5])


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_all_targets_ignored(evaluate, smoothing):
    def loss(x, y):
        return F.cross_entropy(x, y, label_smoothing=smoothing)

    assert evaluate(loss, [[1, 2]], [-100]) == [0, [[0, 0]]]


def test_repeated_indices(evaluate):
    assert evaluate(lambda x: x[[0, 0]].sum(), [1, 5]) == [2, [2, 0]]


def test_ties_and_nan_in_pooling(evaluate):
    assert evaluate(nn.MaxPool2d(2), [[[1, 2], [2, 2]]]) == [[[[2]]], [[[0, 1], [0, 0]]]]
    assert math.isnan(evaluate(nn.MaxPool2d(2), [[[1, math.nan], [2, 2]]])[0][0][0][0])


def test_too_little_data_for_a_statistic(maybe_compile, backend):
    layer = nn.BatchNorm1d(2, device=backend)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        maybe_compile(layer)(nf.ones(1, 2, device=backend))
    assert [x.tolist() for x in layer.buffers()] == [[0, 0], [1, 1], 0]


@pytest.mark.parametrize("index", [10, -1])
def test_index_out_of_range(maybe_compile, backend, index):
    layer = nn.Embedding(10, 4, device=backend)
    lookup, loss = maybe_compile(layer), maybe_compile(F.cross_entropy)
    good, bad = (nf.tensor([i], device=backend) for i in (9, index))
    with pytest.raises(IndexError, match=f"index {index} is out of range for size 10"):
        lookup(bad).tolist()
    assert nf.equal(lookup(good)[0], layer.weight[9])
    with pytest.raises(IndexError, match=f"cross_entropy: index {index}"):
        loss(nf.zeros(1, 10, device=backend), bad).item()
    assert loss(nf.zeros(1, 10, device=backend), good).item() == pytest.approx(math.log(10))


def test_half_precision(maybe_compile, backend):
    assert (
        maybe_compile(nf.mean)(nf.full((300,), 500, dtype=nf.float16, device=backend)).item() == 500
    )
    x = nf.ones(3, dtype=nf.float16, device=backend, requires_grad=True)
    x.grad = nf.zeros_like(x)
    maybe_compile(optim.Adam([x]).step)()
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("n", [1, 256])
def test_no_hidden_rounding(maybe_compile, backend, n):
    nf.set_tf32(None)
    identity = nf.eye(n, device=backend)
    assert maybe_compile(nf.matmul)(identity * 1024.5, identity)[0, 0].item() == 1024.5


@pytest.mark.parametrize(
    "data",
    [
        lambda m: [m.tensor(1e-50, dtype=m.float64), m.tensor(1.0)],
        lambda m: [[m.tensor(1, dtype=m.int32)], [m.tensor(2, dtype=m.int8)]],
        lambda m: [m.tensor(1.0).bfloat16(), 2],
        lambda m: [1, np.float64(1e-50)],
        lambda m: [[1.0], [np.float64(1e-50)]],
        lambda m: [np.float32(1), 2.0],
        lambda m: [(0.1, 1e300), [math.inf, 2.0]],
        lambda m: [0.1, m.tensor(0.1, dtype=m.float64)],
        lambda m: [np.int32(1), 2.5],
        lambda m: [True, 2, 3j],
        lambda m: [[], []],
        lambda m: m.full((2,), m.tensor(3, dtype=m.float64)).unbind(),
    ],
)
def test_a_list_gets_the_promoted_dtype_of_its_elements(data):
    ours, theirs = nf.tensor(data(nf)), torch.tensor(data(torch))
    assert (f"torch.{ours.dtype.name}", ours.tolist()) == (str(theirs.dtype), theirs.tolist())


def test_lerp_reaches_both_ends_exactly(evaluate):
    assert evaluate(lambda x, end: x.lerp(end, 1.0), [1e8], [1.0]) == [[1], [0]]
    assert evaluate(nf.lerp, [1e8, 1], [1.0, 1e8], [1.0, 0.0]) == [[1, 1], [0, 1]]


@pytest.mark.parametrize(
    "function, expected",
    [
        (lambda x: (x * 128).lerp(x * -128, 0.25), 2**14),
        (lambda x: nf.addcmul(x, x, x, value=2**-8), 2**9),
        (lambda x: nf.addcmul(x * 0, x * 2**-24, x * 2**-24, value=2**14), 2**-18),
        (lambda x: nf.addcdiv(x, x, 1 / x, value=2**-8), 2**9),
        (lambda x: nf.addmm(x, x, x, alpha=2**-8), 2**9),
        (lambda x: nf.baddbmm(x, x[None], x[None], beta=0, alpha=3 / 8), 3 * 2**13),
        (lambda x: nf.linalg.vecdot(nf.cat([x, x]), nf.cat([x, 1 - x]), dim=0), 2**8),
        (lambda x: x.ldexp(x.new_tensor(-30, dtype=nf.int64)), 2**-22),
    ],
)
def test_float16_holds_a_result_whose_steps_it_could_not(function, expected, device):
    result = function(nf.full((1, 1), 256, dtype=nf.float16, device=device))
    assert (result.dtype, result.item()) == (nf.float16, expected)


def test_ties_share_the_gradient_of_a_whole_median(evaluate):
    assert evaluate(nf.median, [1, 2, 2, 3, 4]) == [2, [0, 0.5, 0.5, 0, 0]]
    assert evaluate(nf.nanmedian, [math.nan, 2, 2, math.inf]) == [2, [0, 0.5, 0.5, 0]]
    assert evaluate(nf.median, [1, math.inf, math.inf]) == [math.inf, [0, 0.5, 0.5]]


def test_an_infinite_term_of_logaddexp_takes_the_whole_gradient(evaluate):
    assert evaluate(nf.logaddexp, [0], [math.inf]) == [[math.inf], [0]]


def test_a_number_can_be_shifted_by_a_tensor():
    assert (1 << nf.arange(3)).tolist() == [1, 2, 4]
    assert (8 >> nf.arange(3)).tolist() == [8, 4, 2]


def test_unflatten_infers_a_size_in_an_empty_tensor():
    assert nf.empty(0, 4).unflatten(1, (-1, 2)).shape == (0, 2, 2)


def test_assert_close_has_tolerances_for_complex_numbers_and_none_for_integers():
    nf.testing.assert_close([nf.tensor(1j), None], [nf.tensor(1.0000002j), None])
    with pytest.raises(AssertionError):
        nf.testing.assert_close(nf.tensor(2**60), nf.tensor(2**60 + 1))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_finfo_has_pytorchs_limits(dtype):
    ours, theirs = nf.finfo(getattr(nf, dtype)), torch.finfo(getattr(torch, dtype))
    for name in *ours._fields, "smallest_normal", "resolution":
        assert getattr(ours, name) == getattr(theirs, name)


def test_casting_a_module_leaves_its_complex_weights():
    layer = nn.Linear(1, 1, dtype=nf.complex128)
    assert layer.float().weight.dtype is nf.complex128


def test_an_optimizer_keeps_the_dict_of_a_group():
    group = {"params": (p := nn.Parameter(nf.ones(1)))}
    optimizer = optim.SGD([group], lr=0.1)
    group["lr"], p.grad = 0.5, nf.ones(1)
    optimizer.step()
    assert p.item() == 0.5


def test_the_handle_of_a_tensors_hook_is_a_context_manager():
    x = nf.ones(1, requires_grad=True)
    with x.register_hook(lambda g: g * 2):
        x.sum().backward()
    x.sum().backward()
    assert x.grad.item() == 3


def test_a_central_difference_passes_over_its_own_point(device):
    (slopes,) = nf.gradient(nf.tensor([1, math.nan, 2, 1e10, 5], device=device))
    assert slopes[1::2].tolist() == [0.5, 1.5]


def test_a_shallow_copy_is_a_new_leaf_on_the_same_memory(device):
    x = nf.nn.Parameter(nf.ones(2, device=device))
    x.note = "mine"
    y = copy.copy(x)
    y.detach().mul_(2)
    y.sum().backward()
    assert (type(y), y.note, x.tolist(), x.grad) == (type(x), "mine", [2, 2], None)
    assert copy.copy(nf.eye(2).to_sparse()).is_sparse
    assert nf.nn.parameter.is_lazy(copy.copy(nf.nn.UninitializedParameter()))


def test_a_difference_of_order_0_is_a_copy():
    x = nf.ones(2)
    assert x.diff(0).add_(1).tolist() == [2, 2] and x.tolist() == [1, 1]
