"""Each family has PyTorch's densities, moments, shapes and gradients, in every precision."""

import contextlib
import pickle

import numpy as np
import pytest
import torch

import nnframe as nf
from tests.distributions.table import FAMILIES, ONE_OF_EACH, build

pytestmark = pytest.mark.filterwarnings("ignore:Singular sample")  # PyTorch's Wishart, of any
each_family = pytest.mark.parametrize("name", FAMILIES)
ATTRIBUTES = "mean mode variance stddev probs logits covariance_matrix precision_matrix scale_tril"
# PyTorch has no derivative of the incomplete gamma function for its shape.
NOT_DIFFERENTIABLE = {(name, "cdf") for name in ("Chi2", "Gamma", "InverseGamma")}


def quantities(d, value, level):
    """Return all that a distribution can compute, by name."""
    calls = {name: lambda name=name: getattr(d, name) for name in ATTRIBUTES.split()}
    calls |= {
        "log_prob": lambda: d.log_prob(value),
        "cdf": lambda: d.cdf(value),
        "icdf": lambda: d.icdf(level),
        "entropy": d.entropy,
        "enumerate_support": d.enumerate_support,
    }
    found = {}
    for name, call in calls.items():
        with contextlib.suppress(NotImplementedError):
            if name not in ATTRIBUTES.split() or hasattr(type(d), name):
                found[name] = call()
    return found


def with_gradients(m, name, values, dtype="float64", device="cpu", only=None):
    """Return a row's quantities, and the gradient of each for the parameters and the value."""
    d = build(name, m, dtype, device, leaves := [])
    value, level = (
        m.tensor(x, dtype=getattr(m, dtype), device=device) for x in (values, [[0.125], [0.75]])
    )
    leaves.append(value if d.support.is_discrete else value.requires_grad_())
    leaves = [x for x in leaves if x.requires_grad]
    if d.support is m.distributions.constraints.simplex:  # only slopes along it are defined
        value = value / value.sum(-1, True)
    found = quantities(d, value, level)
    for key, y in list(found.items()):
        is_wanted = key != "mode" and (only is None or key in only)
        if y.requires_grad and is_wanted and (name, key) not in NOT_DIFFERENTIABLE:
            weights = m.arange(1, y.numel() + 1, device=device).view(y.shape)
            total = (y * weights).sum()
            grads = m.autograd.grad(total, leaves, retain_graph=True, allow_unused=True)
            for i, (x, g) in enumerate(zip(leaves, grads)):
                found[f"gradient {i} of {key}"] = m.zeros_like(x) if g is None else g
    return found


def assert_agree(ours, theirs, tolerance):
    for key, wanted in theirs.items():
        found = ours.get(key)
        if found is None and key.startswith("gradient"):  # of a constant
            assert not wanted.nan_to_num().any(), key
            continue
        assert tuple(found.shape) == tuple(wanted.shape), key
        np.testing.assert_allclose(
            found.tolist(), wanted.tolist(), rtol=tolerance, atol=tolerance, err_msg=key
        )


def test_every_name_of_pytorchs_is_there_and_every_family_has_a_row():
    for ours, theirs in (
        (
            getattr(nf.distributions, part, nf.distributions),
            getattr(torch.distributions, part, torch.distributions),
        )
        for part in ("", "constraints", "transforms", "utils")
    ):
        assert set(ours.__all__) == set(theirs.__all__)
    classes = {name: getattr(nf.distributions, name) for name in nf.distributions.__all__}
    base = nf.distributions.Distribution
    families = {name for name, x in classes.items() if isinstance(x, type) and issubclass(x, base)}
    assert families - FAMILIES.keys() == {"Distribution", "ExponentialFamily"}


@each_family
def test_values_and_gradients_are_pytorchs(name, device):
    values = build(name, torch).sample((3,)).tolist()
    theirs = with_gradients(torch, name, values)
    if name == "Kumaraswamy":  # PyTorch's mode is no maximum of its density
        del theirs["mode"]
    # PyTorch's Bessel functions are polynomials that are good to 7 digits.
    assert_agree(
        with_gradients(nf, name, values, device=device),
        theirs,
        1e-6 if name == "VonMises" else 1e-8,
    )


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_compiled_float32_agrees_with_eager_float64(name, device):
    values = build(name, dtype="float32").sample((3,)).tolist()
    reads_a_count = name.startswith("Binomial")  # to enumerate its support
    compiled = nf.compile(with_gradients, fullgraph=not reads_a_count)
    found = compiled(nf, name, values, "float32", device, only=["log_prob"])
    assert {x.dtype for x in found.values()} <= {nf.float32, nf.int64}
    assert_agree(found, with_gradients(nf, name, values, only=["log_prob"]), 1e-4)


@each_family
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_only_rounds_the_result(name, dtype):
    half, level = build(name, dtype=dtype), nf.tensor([[0.125], [0.75]])
    value = half.sample((3,))
    exact = build(name)
    exact._validate_args = False  # a rounded sample sums to 1 only in its own precision
    found = quantities(half, value, level.to(getattr(nf, dtype)))
    assert {x.dtype for x in (value, *found.values())} <= {getattr(nf, dtype), nf.int64}
    if name.split()[0] not in ("MixtureSameFamily", "TransformedDistribution"):  # of rounded parts
        eps = nf.finfo(getattr(nf, dtype)).eps
        assert_agree(found, quantities(exact, value.double(), level.double()), eps)


def traits(d, sample_shape=()):
    support, sample = d.support, d.sample(sample_shape)
    shapes = d.batch_shape, d.event_shape, sample.shape, d.log_prob(sample).shape
    return (
        *map(tuple, shapes),
        sample.is_floating_point(),
        (d.has_rsample, d.has_enumerate_support, support.is_discrete, support.event_dim),
        sorted(d.arg_constraints),
    )


@each_family
def test_shapes_and_traits_are_pytorchs_also_after_expand(name):
    ours, theirs = (build(name, m) for m in (nf, torch))
    assert traits(ours, (3,)) == traits(theirs, (3,))
    assert {c.__name__ for c in type(theirs).__mro__} <= {c.__name__ for c in type(ours).__mro__}
    shape, value = (3, *ours.batch_shape), ours.sample()
    expanded = ours.expand(shape)
    assert type(expanded) is type(ours) and traits(expanded) == traits(theirs.expand(shape))
    assert expanded.log_prob(value).allclose(ours.log_prob(value).expand(shape))
    assert ours.sample((0,)).shape == (0, *value.shape)


@each_family
def test_a_pickle_keeps_the_distribution(name):
    d = build(name)
    copy, value = pickle.loads(pickle.dumps(d)), d.sample()
    assert nf.equal(copy.log_prob(value), d.log_prob(value)) and repr(copy) == repr(d)
