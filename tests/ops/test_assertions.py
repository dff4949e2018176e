"""Checks of values hold on every back end, eager and compiled. A GPU raises at the next read."""

import math
import operator

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import distributions, nn, optim


@pytest.fixture(params=[lambda f: f, nf.compile], ids=["eager", "compiled"])
def run(request):
    return request.param


DIVISIONS = {
    "//": operator.floordiv,
    "%": operator.mod,
    "//=": operator.ifloordiv,
    "%=": operator.imod,
    "fmod": nf.fmod,
    "fmod_": nf.Tensor.fmod_,
    "trunc": lambda a, b: nf.div(a, b, rounding_mode="trunc"),
    "floor_": lambda a, b: a.div_(b, rounding_mode="floor"),
}
divisions = pytest.mark.parametrize("divide", DIVISIONS.values(), ids=DIVISIONS)


@divisions
@pytest.mark.parametrize("dtype", [nf.int64, nf.uint8])
def test_integer_division_by_zero(run, backend, divide, dtype):
    a, b = (nf.tensor(x, dtype=dtype, device=backend) for x in ([7, 7], [3, 0]))
    for divisor in b, 0:
        with pytest.raises(RuntimeError, match="ZeroDivisionError") as caught:
            run(divide)(a, divisor).tolist()
        assert isinstance(caught.value, ZeroDivisionError)
        assert backend == "cuda" or a.tolist() == [7, 7]
    assert run(divide)(a.fill_(7), b + 1).tolist() in ([1, 7], [3, 0])


@divisions
def test_divisions_that_do_not_raise(device, divide):
    least = nf.tensor([-(2**63)], device=device)
    assert divide(least, nf.tensor([-1], device=device)).item() in (-(2**63), 0)
    assert divide(least[:0], 0).tolist() == []
    assert not math.isfinite(divide(nf.ones(1, device=device), least * 0).item())


def halves(x):
    return nf.full_like(x, 0.5)


CHECKED = {
    "the input must lie between 0 and 1": (lambda x: F.binary_cross_entropy(x, halves(x)), 1.5),
    "the input must lie": (lambda x: F.binary_cross_entropy(x.half(), halves(x).half()), math.nan),
    "the target must lie": (lambda x: F.binary_cross_entropy(halves(x), x), -0.1),
    "var must be at least 0": (lambda x: F.gaussian_nll_loss(x, x, x), -1),
    "scale must be above 0": (lambda x: distributions.Normal(x, x, validate_args=True).mean, -1),
    "Bernoulli": (lambda x: distributions.Bernoulli(x).probs, 2),
    "Categorical": (lambda x: distributions.Categorical(x).probs, -0.1),
    "low must be below high": (lambda x: distributions.Uniform(x, x * 0 + 1).low, 1),
    "multinomial": (lambda x: nf.multinomial(x.flatten(), 1), -1),
}


@pytest.mark.parametrize("words", CHECKED)
def test_a_check_holds_even_if_its_op_is_unused(run, backend, words):
    function, bad = CHECKED[words]
    call, x = run(lambda x: (function(x), x + 1)[1]), nf.full((3, 700), 0.5, device=backend)
    assert call(x).sum().item() == 3150
    x[-1, -1] = bad
    with pytest.raises(ValueError, match=words):
        call(x).tolist()
    assert call(x.fill_(0.5)).sum().item() == 3150


def test_validation_can_be_turned_off(run, device):
    scale = run(lambda x: distributions.Normal(x, x, validate_args=False).scale + 0)
    assert scale(-nf.ones(1, device=device)).tolist() == [-1]


def test_a_check_inside_a_scan(run, device):
    divided = run(lambda xs: nf.scan(lambda carry, x: (carry // x, carry), xs[0] * 50, xs)[0])
    assert divided(nf.tensor([[2], [5]], device=device)).tolist() == [10]
    with pytest.raises(ZeroDivisionError):
        divided(nf.tensor([[2], [0]], device=device)).tolist()


def test_a_failed_check_leaves_the_weights_alone(run, backend):
    model = nn.Linear(2, 1, device=backend)
    optimizer = optim.Adam(model.parameters())

    @run
    def step(x, target):
        optimizer.zero_grad()
        loss = F.binary_cross_entropy(model(x).sigmoid(), target)
        loss.backward()
        optimizer.step()
        return loss

    x, target = nf.ones(4, 2, device=backend), nf.ones(4, 1, device=backend)
    for _ in range(3):
        step(x, target)
    before = model.weight.tolist()
    with pytest.raises(ValueError, match="target must lie"):
        step(x, target * 255).item()
    assert model.weight.tolist() == before
    step(x, target)
    assert model.weight.tolist() != before
