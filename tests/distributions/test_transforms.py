"""Transforms, constraints and the registries between them behave as PyTorch's do."""

import contextlib
import math

import pytest
import torch

import nnframe as nf
from nnframe import distributions
from nnframe.distributions import constraints, utils
from tests.support.compare import assert_close

TRANSFORMS = [
    *(
        lambda d, x, name=name: getattr(d, f"{name}Transform")()
        for name in """Abs CorrCholesky Exp LowerCholesky PositiveDefinite Sigmoid Softmax Softplus
            StickBreaking Tanh""".split()
    ),
    lambda d, x: d.AffineTransform(x[0], -x[1, 0], event_dim=1),
    lambda d, x: d.AffineTransform(1, -2.5),
    lambda d, x: d.CatTransform([d.ExpTransform(), d.TanhTransform()], -1, [1, 2]),
    lambda d, x: d.CatTransform(
        [d.IndependentTransform(d.ExpTransform(), 1), d.TanhTransform()], -1, [2, 1]
    ),
    lambda d, x: d.ComposeTransform([d.ExpTransform(), d.PowerTransform(x[0])]),
    lambda d, x: d.ComposeTransform(
        [d.TanhTransform(), d.StickBreakingTransform(), d.ExpTransform()]
    ),
    lambda d, x: d.CumulativeDistributionTransform(d.Normal(x[0], 2)),
    lambda d, x: d.ComposeTransform([d.SigmoidTransform(), d.SoftplusTransform().inv]),
    lambda d, x: d.IndependentTransform(d.SigmoidTransform(), 2),
    lambda d, x: d.ReshapeTransform((3, 3), (9,)),
    lambda d, x: d.StackTransform([d.ExpTransform(), d.SigmoidTransform()], 0),
    lambda d, x: d.identity_transform,
]
CONSTRAINTS = [
    *(
        lambda c, name=name: getattr(c, name)
        for name in """boolean corr_cholesky lower_cholesky lower_triangular nonnegative
            nonnegative_integer one_hot positive positive_definite positive_integer
            positive_semidefinite real real_vector simplex square symmetric unit_interval""".split()
    ),
    lambda c: c.cat([c.positive, c.less_than(0.5)], -1, [2, 1]),
    lambda c: c.greater_than(0.5),
    lambda c: c.greater_than_eq(0.5),
    lambda c: c.half_open_interval(0, 1),
    lambda c: c.independent(c.interval(-1, 0.75), 2),
    lambda c: c.integer_interval(1, 2),
    lambda c: c.multinomial(2),
    lambda c: c.stack([c.positive, c.real, c.unit_interval], 1),
]
MATRICES = [
    [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    [[1, 0, 0], [0.6, 0.8, 0], [0, -0.6, 0.8]],
    [[2, 0.5, 0.5], [0.5, 0.25, 0.25], [0.5, 0.25, 3]],
    [[1, 2, 0], [2, 1, 0], [0, 0, 1]],
    [[1, 0, 0], [0, 0, 0], [0, 0, 1]],
]


def points(m, device="cpu"):
    return m.arange(18.0, device=device).double().add(0.5).sin().view(2, 3, 3).requires_grad_()


def results(m, make, device="cpu"):
    x = points(m, device)
    t = make(m.distributions, x)
    y = t(x)
    found = [y, t.inv(y)]
    with contextlib.suppress(NotImplementedError):
        found += t.log_abs_det_jacobian(x, y), t.inv.log_abs_det_jacobian(y, x)
    return [*found, *m.autograd.grad(sum(z.sin().sum() for z in found), x)]


@pytest.mark.parametrize("make", TRANSFORMS)
def test_transforms_are_pytorchs(make, maybe_compile, device):
    found = maybe_compile(results)(nf, make, device)
    for ours, theirs in zip(found, results(torch, make), strict=True):
        assert_close(ours, theirs, 1e-9)


@pytest.mark.parametrize("make", TRANSFORMS)
def test_transforms_have_pytorchs_traits(make):
    def traits(m):
        t = make(m.distributions, x := points(m))
        shape = t.forward_shape(x.shape)
        found = [t.bijective, t.codomain.event_dim, tuple(shape), tuple(t.inverse_shape(shape))]
        with contextlib.suppress(NotImplementedError):
            found.append(m.as_tensor(t.sign).tolist())
        return found

    t = make(distributions, x := points(nf))
    assert traits(nf) == traits(torch)
    assert t.codomain.check(t(x)).all() and t.inv.inv == t != distributions.ExpTransform().inv


@pytest.mark.parametrize("make", CONSTRAINTS)
def test_constraints_and_the_transforms_to_them_are_pytorchs(make):
    def found(m):
        d = m.distributions
        c = make(d.constraints)
        x = m.tensor(MATRICES)
        batches = x.split(1) if m is torch else [x]  # one asymmetric matrix ends PyTorch's check
        answers = [c.is_discrete, m.cat([c.check(batch) for batch in batches]).tolist()]
        for registry in d.biject_to, d.transform_to:
            with contextlib.suppress(NotImplementedError):
                y = registry(c)(points(m))
                assert c.check(y).all()
                answers.append(
                    pytest.approx(y.flatten().tolist()) if m is torch else y.flatten().tolist()
                )
        return answers

    assert found(nf) == found(torch)


def test_definiteness_is_judged_at_any_scale_and_nan_is_outside():
    matrices = nf.tensor(
        [[[1e-20, 0.5], [0.5, 1e20]], [[1e-20, 2], [2, 1e20]], [[math.nan, 0], [0, 1]]]
    )
    assert constraints.positive_definite.check(matrices).tolist() == [True, False, False]


def test_a_cache_inverts_a_saturated_transform():
    plain, x = distributions.TanhTransform(), nf.tensor([30.0])
    for cached in plain.with_cache(), distributions.ComposeTransform([plain], cache_size=1):
        assert cached.inv(cached(x)) is x
    assert plain.inv(plain(x)).item() == math.inf


def test_a_transform_and_a_constraint_of_ones_own():
    class Cube(distributions.Transform):
        domain = codomain = constraints.real
        bijective, sign = True, 1

        def _call(self, x):
            return x**3

        def _inverse(self, y):
            return y ** (1 / 3)

        def log_abs_det_jacobian(self, x, y):
            return (3 * x * x).log()

    cubed = distributions.TransformedDistribution(distributions.Uniform(1, 3), Cube(cache_size=1))
    assert cubed.log_prob(nf.tensor(8.0)).exp().item() == pytest.approx(1 / 24)
    assert cubed.cdf(nf.tensor(8.0)).item() == pytest.approx(0.5)
    registry = distributions.constraint_registry.ConstraintRegistry()
    registry.register(constraints.real)(lambda constraint: Cube())
    assert registry(constraints.real)(nf.tensor(2.0)).item() == 8


@pytest.mark.parametrize("diag", [-2, -1, 0])
def test_a_triangle_goes_to_a_vector_and_back(diag):
    vector = utils.tril_matrix_to_vec(x := points(nf), diag)
    assert_close(vector, torch.distributions.utils.tril_matrix_to_vec(points(torch), diag))
    assert nf.equal(utils.vec_to_tril_matrix(vector, diag), x.tril(diag))
