"""Unusual arguments: what PyTorch refuses as invalid is refused, and the rest means the same."""

import math

import numpy as np
import pytest
import torch

import nnframe as nf
from tests.ops.table.rows import F


def octets(m):
    return m.ones(2, dtype=m.uint8)


def table(m):
    return m.arange(6.0).view(2, 3)


def assigned(x, key, value):
    x[key] = value
    return x


MISTAKES = [
    (lambda m: m.tensor([1, 300], dtype=m.uint8), "300 does not fit uint8"),
    (lambda m: m.tensor([math.nan], dtype=m.int32), "nan does not fit int32"),
    (lambda m: m.full((2,), -200, dtype=m.int8), "-200 does not fit int8"),
    (lambda m: m.randint(300, (2,), dtype=m.uint8), "299 does not fit uint8"),
    (lambda m: m.tensor([1]).masked_fill(m.tensor([True]), -math.inf), "does not fit int64"),
    (lambda m: assigned(octets(m), 0, 300), "300 does not fit uint8"),
    (lambda m: assigned(octets(m), slice(None), np.int64(300)), "300 does not fit uint8"),
    (lambda m: assigned(octets(m), octets(m) > 0, 300), "300 does not fit uint8"),
    (lambda m: assigned(octets(m).long(), [0], math.nan), "nan does not fit int64"),
    (lambda m: assigned(m.ones(2), 0, 1e39), "does not fit float32"),
    (lambda m: octets(m).fill_(np.int32(300)), "300 does not fit uint8"),
    (lambda m: octets(m).clamp(min=300), "300 does not fit uint8"),
    (lambda m: octets(m).where(octets(m) > 1, 300), "300 does not fit uint8"),
    (lambda m: m.ones(2).half().masked_fill(octets(m) > 0, -1e9), "does not fit float16"),
    (lambda m: m.full((2,), 1e39, dtype=m.bfloat16), "does not fit bfloat16"),
    (lambda m: m.ones(2).half().uniform_(0, 1e6), "does not fit float16"),
    (lambda m: F(m).threshold(octets(m), 2, 300), "300 does not fit uint8"),
    (lambda m: m.linspace(0, 300, 3, dtype=m.uint8), "300 does not fit uint8"),
    (lambda m: m.randperm(300, dtype=m.uint8), "299 does not fit uint8"),
    (lambda m: m.randperm(5000, dtype=m.half), "cannot hold each integer"),
    (lambda m: m.arange(0, 1, 0.3, dtype=m.long), "is 0 in int64"),
    (lambda m: m.randint(0, 1.5, (2,)), "both whole"),
    (lambda m: m.ones(2).uniform_(0, math.inf), "must be finite"),
    (lambda m: m.ones(2).normal_(0, math.nan), "std must not be negative"),
    (lambda m: m.normal(0.0, -1.0, (2,)), "std must not be negative"),
    (lambda m: m.normal(table(m), 1.0, (5,)), "leave size out"),
    (lambda m: m.where(m.tensor([True]), 1), "pass both values"),
    (lambda m: m.ones(2) << 1, "bitwise_left_shift"),
    (lambda m: octets(m).long() ** -1, "no power -1"),
    (lambda m: m.ones(3).diff(-1), "n must be"),
    (lambda m: m.tensordot(m.ones(2), m.ones(2), -1), "dims must be"),
    (lambda m: table(m).masked_fill(table(m) > 0, table(m)), "not 0-d"),
    (lambda m: table(m).index_fill(0, table(m).long() % 2, 1), "must be a vector"),
    (lambda m: table(m).scatter(0, table(m).long() % 2), "either src or value"),
    (lambda m: m.tensordot(table(m), table(m), ([0, 0], [0, 0])), "one axis twice"),
    (lambda m: table(m).flip(0, -2), "one axis twice"),
    (lambda m: table(m).rot90(1, (0, -2)), "one axis twice"),
    (lambda m: table(m).sum().flipud(), "at least 1 dims"),
    (lambda m: table(m).sum_to_size(3, 2), "does not broadcast"),
    (lambda m: m.vsplit(m.ones(2), 2), "at least 2 dims"),
    (lambda m: m.cartesian_prod(table(m)), "expected vectors"),
    (lambda m: m.block_diag(table(m)[None]), "must have 2 dims"),
    (lambda m: m.tril_indices(-1, 2), "row must be"),
    (lambda m: m.linalg.cross(table(m), m.ones(3)), "equally many dims"),
    (lambda m: m.linalg.multi_dot([table(m)]), "two or more"),
    (lambda m: m.linalg.matrix_power(m.eye(2), 1.5), "must be an integer"),
    (lambda m: m.renorm(table(m), 2, 0, -1), "maxnorm >= 0"),
    (lambda m: m.bincount(octets(m), minlength=-1), "minlength"),
    (lambda m: m.searchsorted(m.ones(3), m.ones(1), sorter=m.arange(2)), "sorter"),
    (lambda m: m.trapezoid(table(m), m.ones(2)), "an x for each"),
    (lambda m: m.trapezoid(table(m), m.ones(3), dx=2), "either dx"),
    (lambda m: m.allclose(table(m), table(m), rtol=-1.0), "cannot be negative"),
    (lambda m: F(m).pad(table(m), (1, 1), "reflect", 2.0), "takes no value"),
    (lambda m: F(m).binary_cross_entropy(table(m) / 9, m.ones(3)), "must agree"),
    (lambda m: F(m).binary_cross_entropy_with_logits(table(m), m.ones(3)), "must agree"),
    (lambda m: F(m).celu(table(m), 0.0), "alpha"),
    (lambda m: F(m).dropout1d(table(m)[None, None]), "dropout1d"),
    (lambda m: F(m).affine_grid(table(m)[None], (1, 1, 0, 2), False), "must have pixels"),
    (lambda m: F(m).batch_norm(table(m), m.ones(3), None, training=True), "or neither"),
    (lambda m: F(m).batch_norm(table(m), None, None, training=True, eps=-1.0), "eps"),
    (lambda m: F(m).instance_norm(table(m)[None], m.ones(2)), "or neither"),
    (lambda m: F(m).embedding_bag(m.arange(2)[None], table(m), mode="max", sparse=True), "max"),
    (lambda m: m.distributions.Bernoulli(0.5).log_prob(m.tensor(0.5)), "0 or 1"),
    (lambda m: m.distributions.Categorical(m.ones(3)).log_prob(m.tensor(1.5)), "integer"),
    (
        lambda m: m.distributions.MultivariateNormal(m.ones(2), m.ones(2, 2).tril() + 9 * m.eye(2)),
        "symmetric",
    ),
    (lambda m: m.distributions.MultivariateNormal(m.ones(2), scale_tril=m.ones(2, 2)), "Cholesky"),
]


@pytest.mark.parametrize(("mistake", "words"), MISTAKES)
def test_what_pytorch_refuses_is_refused(mistake, words):
    with pytest.raises((RuntimeError, TypeError, ValueError)):
        mistake(torch)
    with pytest.raises(RuntimeError, match=words):
        mistake(nf)


@pytest.mark.filterwarnings("ignore:size_average")
@pytest.mark.parametrize(
    "call",
    [
        lambda m: assigned(octets(m), 0, -1),
        lambda m: assigned(m.ones(2).half(), octets(m) > 0, -1e9),
        lambda m: m.full((2,), m.finfo(m.bfloat16).min, dtype=m.bfloat16),
        lambda m: m.full((2,), m.finfo(m.float32).max),
        lambda m: m.cat([m.ones(0), table(m).long()], 1),
        lambda m: m.ones(0).median(),
        lambda m: m.ones(7, 2).fill_diagonal_(0, wrap=True),
        lambda m: table(m).any(()),
        lambda m: table(m).byte().all(0),
        lambda m: (table(m) > 1).square(),
        lambda m: table(m).long().index_add(0, m.arange(2), table(m).long(), alpha=2.5),
        lambda m: m.addmv(m.arange(2), table(m).long(), m.arange(3), beta=0.5, alpha=2.5),
        lambda m: table(m).take_along_dim(m.tensor([[-1]]), 1),
        lambda m: m.searchsorted(m.arange(3).double() / 10, 0.1),
        lambda m: m.isin(2, table(m)),
        lambda m: m.linalg.multi_dot([m.ones(2), table(m), table(m).T, table(m), m.ones(3)]),
        lambda m: F(m).mse_loss(table(m), table(m) + 1, size_average=0),
        lambda m: F(m).relu6(table(m).long() * 2),
        lambda m: F(m).threshold(table(m).long(), 2, 9),
        lambda m: F(m).normalize(table(m), 1, out=m.ones(2, 3)),
    ],
)
def test_unusual_calls_mean_what_they_do_in_pytorch(call):
    got, want = call(nf), call(torch)
    assert str(got.dtype).split(".")[-1] == str(want.dtype).split(".")[-1]
    np.testing.assert_allclose(np.array(got.tolist(), float), want.tolist(), rtol=1e-6)
    assert tuple(got.shape) == want.shape


@pytest.mark.filterwarnings("ignore:Using a target size", "ignore:reduction")
@pytest.mark.parametrize(
    "name",
    "mse_loss l1_loss huber_loss smooth_l1_loss kl_div poisson_nll_loss hinge_embedding_loss "
    "multilabel_soft_margin_loss".split(),
)
def test_a_target_may_broadcast_unless_that_enlarges_the_prediction(name):
    def run(m, shape, other):
        x, target = (m.arange(math.prod(s)).float().view(s) for s in (shape, other))
        loss = getattr(F(m), name)(x.requires_grad_(), (target % 2 + 1) / 2)
        return [loss.item(), *m.autograd.grad(loss, x)[0].flatten().tolist()]

    for shapes in ((2, 3), (3,)), ((2, 3), (2, 1)), ((3,), ()), ((1, 1), (1,)):
        assert run(nf, *shapes) == pytest.approx(run(torch, *shapes), rel=1e-5, abs=1e-6)
    if not name.startswith("multilabel"):  # whose classes PyTorch would then seek in the wrong dim
        assert run(nf, (3,), (1, 3)) == pytest.approx(run(torch, (3,), (1, 3)), rel=1e-5, abs=1e-6)
    for shapes in ((3,), (3, 1)), ((3, 1), (3,)), ((1,), (3,)):
        with pytest.raises(ValueError, match="wrong pairs"):
            run(nf, *shapes)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("call", "values", "words"),
    [
        (lambda m, x: m.bernoulli(x), [0.5, 1.5], "between 0 and 1"),
        (lambda m, x: m.zeros_like(x).bernoulli_(x), [0.5, -1], "between 0 and 1"),
        (lambda m, x: m.normal(x, x), [1.0, -1], "std must not"),
        (lambda m, x: m.multinomial(x, 3, True), [1.0, -1], "cannot draw"),
        (lambda m, x: x.quantile(x, interpolation="lower"), [0.5, 1.1], "each q"),
        (lambda m, x: x.histc(), [0, math.nan], "must be finite"),
        (lambda m, x: x.repeat_interleave(x, output_size=3), [2, -1, 2], "negative"),
        (lambda m, x: x.repeat_interleave(x, output_size=3), [2, 2], "output_size"),
        (lambda m, x: m.linalg.cholesky(x), [[math.nan]], "positive definite"),
        (lambda m, x: F(m).embedding_bag(x, x.float()[:, None], x), [1, 1], "offsets"),
        (lambda m, x: F(m).ctc_loss(x.float().expand(3, 1, 2), x, [3], [1]), [1, 1], "joined"),
    ],
)
def test_values_that_pytorch_refuses_are_refused(call, values, words, compiled, device):
    with pytest.raises(RuntimeError):
        call(torch, torch.tensor(values))
    with pytest.raises(RuntimeError, match=words):
        x = nf.tensor(values, device=device)
        nf.compile(lambda x: call(nf, x), disable=not compiled)(x).tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda m, n: m.ones(3, 59).sum(n - 1),
        lambda m, n: m.ones(3, 59).roll(n, n - 1),
        lambda m, n: m.ones(61).chunk(n)[1],
        lambda m, n: m.ones(61).tensor_split(n)[1],
        lambda m, n: m.ones(67).repeat_interleave(n),
        lambda m, n: m.ones(71, 71).diagonal(n).exp(),
        lambda m, n: m.ones(73).unfold(0, n, n).exp(),
        lambda m, n: m.nn.functional.avg_pool1d(m.ones(1, 79), 3, n),
        lambda m, n: m.nn.GroupNorm(n, 2)(m.ones(1, 2, 83)),
        lambda m, n: m.nn.CrossEntropyLoss(ignore_index=n)(m.ones(1, 89), m.tensor([0])),
    ],
)
def test_numpys_integers_count_as_integers(call):
    """The sizes are unusual, so that no plan made for Python's integers is at hand."""
    ours, theirs = call(nf, np.int64(2)), call(torch, np.int64(2))
    assert ours.shape == theirs.shape and all(type(n) is int for n in ours.shape)
    np.testing.assert_allclose(ours.detach(), theirs.detach(), rtol=1e-5, atol=1e-4)
