"""Random numbers: Philox, generators, samplers, dropout and initialisers."""

import math
from functools import partial

import numpy as np
import pytest

import nnframe as nf
from nnframe import nn
from nnframe.core.dispatch import apply
from nnframe.core.modes import Interceptor, using
from nnframe.nn import init


def test_philox_gives_its_published_answer(backend):
    """Random123's known answer for Philox4x32-10 with a zero counter and a zero key."""
    words = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert nf.rand(4, device=backend).tolist() == [(word >> 8) / 2**24 for word in words]


def test_a_generator_is_a_stream_of_its_own(device):
    generator = nf.Generator(device).manual_seed(-5)
    state = generator.get_state()
    first, second = (nf.randn(9, device=device, generator=generator).tolist() for _ in range(2))
    nf.rand(3, device=device)
    assert (
        nf.randn(9, device=device, generator=generator.set_state(state)).tolist() == first != second
    )


def filled(fill, *args):
    return lambda shape, **where: fill(nf.empty(shape, **where), *args)


@pytest.mark.parametrize(
    ("draw", "mean", "std", "low", "high"),
    [
        (nf.rand, 0.5, 12**-0.5, 0, 1),
        (lambda *a, **k: nf.rand(*a, dtype=nf.bfloat16, **k), 0.498, 12**-0.5, 0, 0.999),
        (lambda *a, **k: nf.randn(*a, dtype=nf.float64, **k), 0, 1, -7, 7),
        (lambda size, **k: nf.normal(3.0, 2.0, size, **k), 3, 2, -11, 17),
        (lambda size, **k: nf.randint(-2, 4, size, **k), 0.5, (35 / 12) ** 0.5, -2, 3),
        (lambda size, **k: nf.bernoulli(nf.full(size, 0.2, **k)), 0.2, 0.4, 0, 1),
        (lambda size, **k: nf.nn.Dropout(0.2)(nf.ones(size, **k)), 1, 0.5, 0, 1.25),
        (filled(init.xavier_uniform_), 0, (2 / 600) ** 0.5, -0.1, 0.1),
        (filled(init.xavier_normal_, 2), 0, (8 / 600) ** 0.5, -1, 1),
        (filled(init.kaiming_uniform_, 0, "fan_out"), 0, (2 / 200) ** 0.5, -0.174, 0.174),
        (filled(init.kaiming_normal_), 0, (2 / 400) ** 0.5, -1, 1),
        (filled(init.trunc_normal_), 0, 0.8796, -2, 2),
        (filled(init.trunc_normal_, 0, 0.02), 0, 0.02, -0.14, 0.14),
    ],
)
def test_distributions(draw, mean, std, low, high, device):
    x = draw((200, 400), device=device).double()
    assert x.mean().item() == pytest.approx(mean, abs=4 * std / math.sqrt(x.numel()))
    assert x.std().item() == pytest.approx(std, rel=0.015)
    assert low <= x.min() <= x.max() <= high


def test_permutations_and_choices(device):
    order = nf.randperm(500, device=device).tolist()
    assert sorted(order) == list(range(500)) != order
    weights = nf.tensor([1.0, 0, 3], device=device)
    shares = np.bincount(nf.multinomial(weights, 4000, True).tolist()) / 4000
    assert shares == pytest.approx([0.25, 0, 0.75], abs=0.03)
    assert sorted(nf.multinomial(weights, 2).tolist()) == [0, 2]
    with pytest.raises(ValueError, match="at least 3 above 0"):
        nf.multinomial(weights, 3).tolist()  # a GPU raises at the next read


def test_dropout_masks(device):
    x = nf.ones(8, 16, 3, 3, device=device, requires_grad=True)
    y = nf.nn.Dropout2d(inplace=True)(x * 1)
    y.sum().backward()
    assert nf.equal(x.grad, y)
    assert set(y.sum((2, 3)).flatten().tolist()) == {0, 18}
    assert nf.nn.Dropout().eval()(x) is x
    assert not nf.nn.Dropout(1)(x).any()


def test_structured_initialisers(device):
    wide = init.orthogonal_(nf.empty(3, 2, 4, device=device), gain=2).flatten(1)
    assert nf.allclose(wide @ wide.T, 4 * nf.eye(3, device=device), atol=1e-5)
    conv, x = nf.nn.Conv2d(4, 4, 3, padding=1, groups=2, bias=False).to(device), nf.randn(4, 5, 5)
    init.dirac_(conv.weight, groups=2)
    assert nf.allclose(conv(x.to(device)).cpu(), x, atol=1e-6)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("near", [6, 7, 10])
def test_a_truncated_normal_far_in_its_tail_stays_by_the_nearer_bound(side, near):
    x = init.trunc_normal_(nf.empty(20_000), 0, 1, *sorted((side * near, side * 20)))
    mean = math.exp(-(near**2) / 2) * math.sqrt(2 / math.pi) / math.erfc(near / math.sqrt(2))
    assert (side * x).min() >= near
    assert (side * x).mean().item() - near == pytest.approx(mean - near, rel=0.05)


@pytest.mark.parametrize("compiled", [False, True])
def test_draws_with_replacement_follow_their_weights(compiled, device):
    weights = nf.tensor([[0.0, 1, 0, 3, 0], [2, 0, 0, 0, 2]], device=device)
    drawn = nf.compile(lambda w: nf.multinomial(w, 4000, True), disable=not compiled)(weights)
    shares = nf.nn.functional.one_hot(drawn, 5).float().mean(1)
    assert nf.allclose(shares, weights / 4, atol=0.03) and not shares[weights == 0].any()


@pytest.mark.parametrize(
    "sample",
    [
        lambda w: nf.multinomial(w, len(w), True),
        lambda w: nf.distributions.Categorical(w).sample((len(w),)),
        lambda w: nf.linalg.multi_dot([w[:, None], w[None], w]),
    ],
)
def test_work_grows_with_the_sum_of_the_sizes_not_their_product(sample):
    sizes = []

    def count(op, inputs, attrs, into):
        result = apply(op, inputs, attrs, into)
        sizes.append(result.numel())
        return result

    with using(Interceptor(count)):
        assert sample(nf.ones(2000)).shape == (2000,)
    assert max(sizes) <= 2000


def test_the_rng_state_repeats_draws_and_like_forms_have_their_range():
    state, waits = nf.get_rng_state(), nf.empty(20_000).exponential_(4)
    assert (waits.min() > 0, round(waits.mean().item(), 2), nf.initial_seed()) == (True, 0.25, 0)
    nf.set_rng_state(state)
    assert nf.equal(waits, nf.empty(20_000).exponential_(4))
    assert nf.rand_like(waits).mean().item() == pytest.approx(0.5, abs=0.01)
    assert nf.randint_like(waits, 2, 5).unique().tolist() == [2, 3, 4]


def test_seeding(maybe_compile, backend):
    lstm, x = nn.LSTM(4, 5, 3, dropout=0.5, device=backend), nf.randn(6, 2, 4, device=backend)
    forward, outputs = maybe_compile(lambda x: lstm(x)[0]), []
    for seed in (1, 1, 2):
        nf.manual_seed(seed)
        outputs.append(forward(x).tolist())
    assert outputs[0] == outputs[1] != outputs[2] != forward(x).tolist()


def test_samplers_take_pytorchs_other_forms():
    x = nf.empty(999, dtype=nf.int8)
    assert [*x.random_(120, None).aminmax()] == [120, 127]
    assert [*x.random_(to=3).aminmax()] == [*x.random_(3).aminmax()] == [0, 2]
    assert [*x.random_(-1, to=2).aminmax()] == [-1, 1]
    assert 2.9 < x.float().uniform_(to=3).max() < 3
    assert nf.bernoulli(x, 1.0).tolist() == [1] * 999
    assert 0.9 < nf.normal(x.float() * 0).std() < 1.1


@pytest.mark.parametrize("draw", [nf.rand_like, nf.randn_like, partial(nf.randint_like, high=9)])
def test_like_forms_keep_the_strides(draw, device):
    x = nf.zeros(2, 3, 4, device=device).permute(2, 0, 1)
    assert draw(x, requires_grad=True).stride() == draw(x, dtype=nf.half).stride() == (1, 12, 4)
    assert draw(x, memory_format=nf.contiguous_format).is_contiguous()
    assert draw(x[:1].expand(4, 2, 3)).unique().numel() > 6
