"""What the op table does not reach: `out=`, users' ops, distributions, and large or odd inputs."""

import inspect
import math
import re
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe.core import op
from nnframe.ops.linalg import cdist as distance
from tests.support.paths import ROOT

gpu = pytest.mark.gpu


def assert_close(ours, theirs, tolerance=1e-6):
    assert tuple(ours.shape) == tuple(theirs.shape)
    np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=tolerance, atol=tolerance)


def test_every_function_is_named_in_a_test():
    """Under one of its spellings."""
    words = {
        w
        for path in (ROOT / "tests").rglob("*.py")
        for w in re.findall(r"\w+", path.read_text("utf-8"))
    }
    functions = [(name, getattr(m, name)) for m in (nf, nf.linalg) for name in m.__all__]
    ops = [
        (name, f.__wrapped__)
        for name, f in functions
        if inspect.isfunction(f) and hasattr(f, "__wrapped__")
    ]
    named = {function for name, function in ops if name in words}
    assert [name for name, function in ops if function not in named] == []


@pytest.mark.parametrize("compiled", [False, True])
def test_out(compiled, device):
    x = nf.tensor([[1.0, 5], [4, 2]], device=device)
    wide, values, indices = x.double() * 0, x[0] * 0, nf.zeros(2, dtype=nf.long, device=device)

    def write():
        assert nf.add(x, 1, out=wide) is wide
        assert nf.max(x, 1, out=(values, indices)).indices is indices
        nf.matmul(x, x, out=x)

    nf.compile(write, disable=not compiled)()
    assert (wide.tolist(), values.tolist(), indices.tolist()) == ([[2, 6], [5, 3]], [5, 4], [1, 0])
    assert x.tolist() == [[21, 15], [12, 24]]
    empty = nf.empty(0, dtype=nf.long, device=device)
    assert nf.ones(2, 1, out=empty).tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda out: nf.exp(nf.ones(2, requires_grad=True), out=out), "no gradient"),
        (lambda out: nf.sort(nf.ones(2), out=out), "2 results"),
        (
            lambda out: nf.sort(nf.ones(2), out=(out, nf.ones(2).bool())),
            "cannot be written into bool",
        ),
    ],
)
def test_a_refused_out_is_left_alone(call, words):
    with pytest.raises(nf.errors.Error, match=words):
        call(out := nf.zeros(2))
    assert out.tolist() == [0, 0]


def test_out_of_another_shape_is_resized_in_its_memory_if_that_is_enough(device):
    memory = nf.zeros(5, device=device)
    with pytest.warns(UserWarning, match="resized from"):
        assert nf.neg(nf.ones(2, 2, device=device), out=memory[:]).shape == (2, 2)
        assert nf.ones(7, out=(small := memory[:2])) is small
    assert (memory.tolist(), small.tolist()) == ([-1, -1, -1, -1, 0], [1] * 7)


SPECIAL = [0.0, -0.0, 1, -1, -2, 1e-20, 0.999999, -0.3, -7.5, 40, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("name", "erfinv digamma lgamma sinc logit signbit nan_to_num".split())
def test_special_functions_at_the_edges(name, device):
    ours, theirs = (
        nf.tensor(SPECIAL, dtype=nf.float64, device=device),
        torch.tensor(SPECIAL, dtype=torch.float64),
    )
    np.testing.assert_allclose(
        getattr(ours, name)().tolist(), getattr(theirs, name)().tolist(), 1e-10, 1e-15
    )


@pytest.mark.parametrize("name", "logaddexp xlogy fmax fmin".split())
def test_pairs_at_the_edges(name, device):
    ours, theirs = nf.tensor(SPECIAL, device=device), torch.tensor(SPECIAL)
    assert_close(
        getattr(nf, name)(ours[:, None], ours), getattr(torch, name)(theirs[:, None], theirs)
    )


def test_nan_in_running_values_and_order_statistics(device):
    values = [[1, math.nan, 3, 0], [2, 2, 1, 5], [math.nan] * 4]
    ours, theirs = nf.tensor(values, device=device), torch.tensor(values)
    for call in (
        lambda x: x.cummax(1).indices,
        lambda x: x.cummin(1).values,
        lambda x: x.median(1).values,
        lambda x: x.nanmedian(1).values,
        lambda x: x.quantile(0.5, 1),
        lambda x: x.nanquantile(0.5, 1),
    ):
        assert_close(call(ours), call(theirs))


@pytest.mark.parametrize("shape", [(1, 300_001, 1), (3, 1000, 37), (5000, 3, 2), (2, 70, 600)])
def test_long_running_sums(shape, device):
    values = np.random.default_rng(0).integers(-9, 30, shape)
    for dtype in nf.int64, nf.float32:
        x = nf.tensor(values, dtype=dtype, device=device).requires_grad_(dtype.is_floating_point)
        np.testing.assert_array_equal(x.cumsum(1).numpy(force=True), values.cumsum(1))
    x.cumsum(1).backward(x.detach())
    np.testing.assert_array_equal(x.grad.cpu(), values[:, ::-1].cumsum(1)[:, ::-1])
    assert nf.ones(5000, dtype=nf.float16, device=device).cumsum(0)[-1] == 5000


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("reduce", ["amax", "amin", "prod", "sum"])
def test_many_values_meet_at_few_places(reduce, dtype, device):
    rng = np.random.default_rng(0)
    index = rng.integers(0, 99, 6000)
    values = rng.integers(-99, 99, 6000) if reduce[0] == "a" else rng.choice([-1, 1], 6000)
    ours, theirs = (
        m.ones(101, device=where)
        .to(x.dtype)
        .scatter_reduce(0, m.tensor(index, device=where), x, reduce, include_self=False)
        for m, where in ((nf, device), (torch, "cpu"))
        for x in [m.tensor(values, device=where).to(getattr(m, dtype))]
    )
    assert ours.tolist() == theirs.tolist()


def test_a_product_with_zeros_has_its_gradient(device):
    for m, where in (torch, "cpu"), (nf, device):
        x = m.tensor([2.0, 0, 3, 0, 0, 5], device=where, requires_grad=True)
        index = m.tensor([0, 0, 1, 1, 1], device=where)
        m.scatter_reduce(x[5:].expand(2), 0, index, x[:5], "prod").sum().backward()
        assert x.grad.tolist() == [0, 10, 0, 0, 0, 0]


def test_edge_points(device):
    x = nf.tensor([0.0, 4], device=device, requires_grad=True)
    assert nf.autograd.grad(x.norm(0.5), x)[0].tolist() == pytest.approx([0, 1])
    assert (x / 0).detach()[1:].quantile([1], interpolation="lower").tolist() == [math.inf]
    assert nf.einsum("ii", nf.eye(3, device=device).bool()).item() == 3


def test_take_can_clip_and_wrap(device):
    x, index = nf.arange(4, device=device), nf.tensor([-5, 1, 6], device=device)
    assert (x.take(index, mode="clip").tolist(), x.take(index, mode="wrap").tolist()) == (
        [0, 1, 3],
        [3, 1, 2],
    )


def test_cdist_holds_few_differences_at_a_time(monkeypatch):
    monkeypatch.setattr(distance, "PIECE", 3 * 50 * 128)

    def arena(rows):
        a, b = (nf.randn(n, 128, requires_grad=True) for n in (rows, 50))
        both = nf.compile(lambda: nf.autograd.grad(nf.cdist(a, b, 1).sum(), (a, b)))
        for ours, whole in zip(both(), nf.autograd.grad((a[:, None] - b).abs().sum(), (a, b))):
            assert_close(ours, whole)
        (step,) = both._used
        return step.executable.replay.arenas[a.device].nbytes

    assert arena(80) - arena(20) < 60 * 50 * 128 * 4 / 8  # an eighth of the added differences


@given(
    st.lists(st.text("ijkl", max_size=3), min_size=1, max_size=4),
    st.permutations("ijkl"),
    st.integers(0, 4),
)
def test_einsum_agrees_with_numpy(subscripts, order, kept):
    sizes, rng = dict(zip("ijkl", (2, 3, 1, 4))), np.random.default_rng(0)
    arrays = [rng.standard_normal([sizes[letter] for letter in each]) for each in subscripts]
    left = ",".join(subscripts)
    for equation in left, left + "->" + "".join(x for x in order[:kept] if x in left):
        assert_close(nf.einsum(equation, *map(nf.tensor, arrays)), np.einsum(equation, *arrays))


@given(st.lists(st.integers(-4, 4), max_size=12), st.integers(-5, 5))
def test_searching_agrees_with_numpy(values, wanted):
    x, array = nf.tensor(values, dtype=nf.long), np.array(values, np.int64)
    for ours, theirs in zip(
        x.unique(True, True, True), np.unique(array, False, True, True), strict=True
    ):
        assert ours.tolist() == theirs.tolist()
    assert nf.searchsorted(x.sort().values, wanted) == np.searchsorted(np.sort(array), wanted)
    assert nf.isin(nf.tensor(wanted), x) == (wanted in values)


def test_windows_of_a_tensor_written_later_refuse_a_wrong_gradient():
    y = nf.ones(4, requires_grad=True) * 1
    windows = y.unfold(0, 2, 1)
    y.mul_(2)
    with pytest.raises(nf.errors.AutogradError, match="unfold again"):
        windows.sum().backward()


def test_jacobian_and_hessian(device):
    def results(m, where):
        x, y = (m.tensor(v, dtype=m.float64, device=where) for v in ([[0.5, 2]], [3.0, -1]))
        functional = m.autograd.functional
        blocks = functional.jacobian(lambda x, y: (x * y.sin(), y.sum()), (x, y))
        second = functional.hessian(lambda x, y: (x * x * y).sum().exp(), (x, y))
        slope = functional.jacobian(m.tanh, y.requires_grad_(), create_graph=True)
        return [
            *sum(blocks, ()),
            *sum(second, ()),
            functional.hessian(m.sum, x),
            *m.autograd.grad(slope.sum(), y),
        ]

    for ours, theirs in zip(results(nf, device), results(torch, "cpu"), strict=True):
        assert_close(ours, theirs, 1e-12)
    with pytest.raises(ValueError, match=r"one number, not \(2,\)"):
        nf.autograd.functional.hessian(nf.exp, nf.ones(2))


# Random numbers


def test_distributions_follow_pytorch(device):
    def results(m, where):
        x = m.tensor([[0.5, 2, 1], [0.1, 0.3, 3]], device=where, requires_grad=True)
        normal, other = m.distributions.Normal(x[0], x), m.distributions.Normal(x[1], 2.0)
        by_logits, by_probs = m.distributions.Categorical(logits=x), m.distributions.Categorical(x)
        choices = m.tensor([[2, 0], [1, 1], [0, 2]], device=where)
        found = [
            normal.log_prob(x[1]),
            normal.entropy(),
            normal.cdf(x[1]),
            normal.icdf(x / 4),
            normal.variance,
        ]
        found += [
            by_logits.log_prob(choices),
            by_probs.log_prob(choices[0, 0]),
            by_probs.entropy(),
            by_logits.probs,
        ]
        found += map(m.distributions.kl_divergence, (normal, by_logits), (other, by_probs))
        return [*found, *m.autograd.grad(sum(y.square().sum() for y in found), x)]

    for ours, theirs in zip(results(nf, device), results(torch, "cpu"), strict=True):
        assert_close(ours, theirs, 2e-5)


@pytest.mark.parametrize("compiled", [False, True])
def test_samples_have_their_distribution(compiled, device):
    def draw(x):
        return nf.distributions.Normal(x, 2).rsample((20_000,)), nf.distributions.Categorical(
            x
        ).sample((20_000,))

    x = nf.tensor([1.0, 0, 3], device=device, requires_grad=True)
    values, choices = nf.compile(draw, disable=not compiled)(x)
    np.testing.assert_allclose(
        [values.mean(0).tolist(), values.std(0).tolist()], [[1, 0, 3], [2] * 3], atol=0.06
    )
    np.testing.assert_allclose(choices.bincount().cpu() / 20_000, [0.25, 0, 0.75], atol=0.015)
    assert nf.autograd.grad(values.mean(0).sum(), x)[0].tolist() == pytest.approx([1] * 3, 1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda d: d.Normal(0, -1),
        lambda d: d.Categorical(nf.tensor([-1.0, -2])),
        lambda d: d.Categorical(),
    ],
)
def test_impossible_distributions_are_refused(make):
    with pytest.raises(ValueError, match=r"Normal|Categorical"):
        make(nf.distributions)


def test_more_random_numbers_and_their_state():
    state, waits = nf.get_rng_state(), nf.empty(20_000).exponential_(4)
    assert (waits.min() > 0, round(waits.mean().item(), 2), nf.initial_seed()) == (True, 0.25, 0)
    nf.set_rng_state(state)
    assert nf.equal(waits, nf.empty(20_000).exponential_(4))
    assert nf.rand_like(waits).mean().item() == pytest.approx(0.5, abs=0.01)
    assert nf.randint_like(waits, 2, 5).unique().tolist() == [2, 3, 4]


# Users' ops


@pytest.fixture
def custom_op(monkeypatch):
    monkeypatch.setattr(op, "OPS", {})  # they need no row in the table
    return nf.custom_op


def row_norms(custom_op, **options):
    return custom_op(
        "row_norms",
        lambda x: (x * x).sum(-1) ** 0.5,
        shape=lambda x: x[:-1],
        gradient=lambda g, x, y: x * (g / y)[..., None],
        **options,
    )


def test_a_custom_op_has_gradients_and_compiles(custom_op, backend):
    norms = row_norms(custom_op, cuda=lambda x: (x * x).sum(-1) ** 0.5)
    x = nf.randn(3, 4, dtype=nf.float64, device=backend, requires_grad=True)
    assert nf.autograd.gradcheck(norms, x.t()) and nf.autograd.gradgradcheck(norms, x)
    compiled = nf.compile(lambda x: norms(x * 2) + 1)
    for _ in range(3):
        assert_close(compiled(x), 2 * x.norm(2, 1) + 1)


@gpu
def test_an_expression_fuses_with_its_neighbours(custom_op):
    gauss = custom_op("gauss", lambda x, s: np.exp(-x * x / s), expression="exp(-x * x / s)")
    x, s = nf.randn(5, 8, device="cuda").half(), nf.rand(8, device="cuda") + 1
    compiled = nf.compile(lambda x: gauss(x * 2, s) + 1)
    assert_close(compiled(x), gauss(x.cpu() * 2, s.cpu()) + 1)
    assert [len(step.executable.program.instructions) for step in compiled._used] == [1]


@gpu
def test_a_numpy_kernel_takes_gpu_tensors_with_one_warning(custom_op):
    norms, x = row_norms(custom_op), nf.tensor([[3.0, 4]], device="cuda", requires_grad=True)
    with warnings.catch_warnings(record=True, action="always") as seen:
        (norms(x) + norms(x)).sum().backward()
    assert_close(x.grad, nf.tensor([[1.2, 1.6]]))
    assert ["through the host" in str(warning.message) for warning in seen] == [True]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"numpy": lambda x, y: x.sum()}, r"gives \(2,\), but its kernel returned \(\)"),
        ({"numpy": lambda x, y: np.add(x, y, out=x)}, "read-only"),
        ({"gradient": lambda g, x: g}, r"\(g, \*inputs, result\)"),
        ({"gradient": None}, "has no gradient"),
        ({"gradient": lambda g, x, y, z: g}, "for each of the inputs"),
        ({"gradient": lambda g, x, y, z: (g, g.sum())}, "for each of the inputs"),
        ({"expression": "x + y", "shape": lambda x, y: x}, "takes no shape"),
    ],
)
def test_a_custom_ops_mistakes_are_named(custom_op, options, words):
    x = nf.ones(2, requires_grad=True)
    with pytest.raises((ValueError, RuntimeError), match=words):
        custom_op("plus", **{"numpy": np.add} | options)(x, x).sum().backward()
    assert (x.tolist(), x.grad) == ([1, 1], None)


@pytest.mark.parametrize("driver", [None, "gels", "gelsd"])
@pytest.mark.parametrize("shapes", [((5, 3), (5,)), ((2, 5, 3), (2, 5, 4)), ((2, 3), (2, 1))])
def test_lstsq_fills_in_what_its_driver_would(shapes, driver):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in shapes]
    ours, theirs = (m.linalg.lstsq(*map(m.tensor, arrays), driver=driver) for m in (nf, torch))
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-12, strict=True)


def test_lstsq_of_a_deficient_matrix_is_the_shortest_solution(device):
    result = nf.linalg.lstsq(
        nf.ones(3, 2, device=device), nf.ones(3, device=device), driver="gelsd"
    )
    assert result.solution.tolist() == pytest.approx([0.5, 0.5])
    assert (result.rank.item(), result.residuals.numel()) == (1, 0)


def test_pinv_has_its_gradient_at_equal_singular_values(device):
    x = nf.eye(3, 2, dtype=nf.float64, device=device, requires_grad=True)
    assert nf.autograd.gradcheck(nf.linalg.pinv, x)


def test_a_hermitian_matrix_is_read_from_its_lower_triangle(device):
    def run(m, **place):
        x = m.tensor([[1.0, 7.0], [2.0, 4.0]], dtype=m.float64, requires_grad=True, **place)
        inverse = m.linalg.pinv(x, hermitian=True)
        inverse[0].sum().backward()
        return inverse.tolist(), x.grad.tolist(), m.linalg.matrix_rank(x, hermitian=True).item()

    for got, want in zip(run(nf, device=device), run(torch)):
        np.testing.assert_allclose(got, want, atol=1e-12)
    for function in nf.linalg.pinv, nf.linalg.matrix_rank:
        with pytest.raises(nf.errors.ShapeError, match=r"square.*\(2, 3\)"):
            function(nf.ones(2, 3, device=device), hermitian=True)


@pytest.mark.parametrize("mode", ["complete", "r"])
@pytest.mark.parametrize("shape", [(4, 2), (3, 0), (0, 3)])
def test_the_other_modes_of_qr(shape, mode):
    x = np.random.default_rng(0).standard_normal(shape)
    for got, want in zip(*(m.linalg.qr(m.tensor(x), mode) for m in (nf, torch))):
        np.testing.assert_allclose(got, want, atol=1e-12, strict=True)


@settings(max_examples=40)
@given(
    sizes=st.lists(st.integers(2, 17), min_size=4, max_size=4),
    mode=st.sampled_from(["bilinear", "bicubic"]),
    corners=st.booleans(),
)
def test_antialiasing_follows_pytorch(sizes, mode, corners):
    x = np.random.default_rng(0).standard_normal((1, 2, *sizes[:2]))
    ours, theirs = (
        m.nn.functional.interpolate(m.tensor(x), sizes[2:], None, mode, corners, antialias=True)
        for m in (nf, torch)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_more_distributions_follow_pytorch(device):
    def results(m, where):
        d, kl = m.distributions, m.distributions.kl_divergence
        x = m.tensor([[0.5, -2, 1], [0.1, 0, 3]], device=where, requires_grad=True)
        matrix = x.t() @ x + m.eye(3, device=where)
        pairs = [
            (d.Bernoulli(logits=x), d.Bernoulli(x.flip(0).sigmoid())),
            (d.Independent(d.Normal(x, 2), 1), d.Independent(d.Normal(x[0], x.exp()), 1)),
            (d.MultivariateNormal(x, matrix), d.MultivariateNormal(x[1], precision_matrix=matrix)),
            (d.MultivariateNormal(x[0], scale_tril=matrix.tril()),) * 2,
        ]
        found = [kl(p, q) for p, q in pairs]
        for p in (d.Uniform(x - 5, 4), *sum(pairs, ())):
            found += (
                p.log_prob((x > 0.3).float()),
                p.entropy(),
                p.mean,
                p.stddev,
                p.sample((2,)) * 0,
            )
        return [*found, *m.autograd.grad(sum(y.sum() for y in found), x)]

    for ours, theirs in zip(results(nf, device), results(torch, "cpu"), strict=True):
        assert_close(ours, theirs, 5e-5)


def test_more_samples_have_their_distribution(device):
    d, x = nf.distributions, nf.tensor([0.2, 0.9], device=device)
    joint = d.MultivariateNormal(x, x.new_tensor([[1, -0.6], [-0.6, 0.5]]))
    for p in (d.Bernoulli(x), d.Uniform(x, 2), joint):
        samples = p.sample((20_000,))
        assert_close(samples.mean(0), p.mean, 0.03)
        assert_close(samples.var(0), p.variance, 0.03)
    assert_close(samples.t().cov(), joint.covariance_matrix, 0.03)


@settings(max_examples=30)
@given(st.lists(st.integers(0, 3), min_size=2, max_size=12), st.sampled_from([0, -1]))
def test_mode_follows_pytorch(numbers, dim):
    x = np.array([numbers, numbers[::-1]])
    values, indices = nf.tensor(x).mode(dim, keepdim=True)
    assert values.tolist() == torch.tensor(x).mode(dim, keepdim=True).values.tolist()
    assert nf.equal(nf.tensor(x).gather(dim, indices), values)


@pytest.mark.filterwarnings("ignore:This overload", "ignore:`nn.functional.upsample`")
@pytest.mark.parametrize(
    "idiom",
    [
        lambda m, x: x.add_(-0.1, x).addcmul_(0.5, x, x).addcdiv_(2, x, x.exp()).multiply_(2),
        lambda m, x: m.cat([x.clone().resize_(2, 2)[0], x.new().resize_as_(x).copy_(x)[1]]),
        lambda m, x: m.special.expit(x.split(split_size=1)[1].where(x > 2, 0).mH[m.newaxis]),
        lambda m, x: m.nn.functional.upsample(m.nn.functional.leaky_relu_(-x)[None], 5),
        lambda m, x: m.tensor([x.get_device(), x.is_cpu, x.nbytes, x.itemsize, m.is_complex(x)]),
        lambda m, x: m.mode(m.relu_(x - 2).clamp(max=1)).values,
    ],
)
def test_idioms_follow_pytorch(idiom):
    assert_close(*(idiom(m, m.arange(6.0).view(2, 3)) for m in (nf, torch)))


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


@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1], [0, 4]])
def test_offsets_that_make_no_bags_are_refused(offsets):
    with pytest.raises(ValueError, match="must rise from 0 to at most the number"):
        nf.nn.EmbeddingBag(2, 2)(nf.tensor([0, 1, 1]), nf.tensor(offsets))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
@pytest.mark.parametrize("name", ["bitwise_left_shift", "bitwise_right_shift"])
def test_shifts_up_to_the_sign_bit_and_past_it(device, name, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.min // 3, 1, 5, limits.max], dtype)
    x = nf.tensor(values, device=device)
    for count in 0, 3, limits.bits - 1, limits.bits, 100, -1:
        wanted = getattr(torch, name)(torch.tensor(values), count).tolist()
        for other in count, x.new_full(x.shape, count):
            got = getattr(nf, name)(x, other)
            assert (got.tolist(), got.dtype) == (wanted, x.dtype)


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


@pytest.mark.parametrize("dtype", [nf.float32, nf.float64])
def test_logarithms_of_whole_powers_are_whole(backend, dtype):
    for log, base, count in (nf.log2, 2.0, 62), (nf.log10, 10.0, 10):
        x = nf.tensor([base**i for i in range(count)], dtype=dtype, device=backend)
        assert log(x).tolist() == list(range(count))
        assert log(x.new_tensor([0, math.inf])).tolist() == [-math.inf, math.inf]


def test_whole_steps_of_linspace_are_exact(device):
    assert nf.linspace(0, 100, 101, dtype=nf.int64, device=device).tolist() == list(range(101))
    assert nf.linspace(0.1, 0.7, 4, dtype=nf.float64, device=device).tolist()[::3] == [0.1, 0.7]


def test_integers_keep_their_values_beside_floats(device):
    x = nf.tensor([2**40 + 1, 2], device=device)
    for zero in 0.0, nf.zeros((), device=device):
        assert x.masked_fill(x == 2, zero).tolist() == [2**40 + 1, 0]
    small = nf.tensor([1, 2], dtype=nf.uint8, device=device)
    assert nf.allclose(small, small.flip(0), atol=1)
