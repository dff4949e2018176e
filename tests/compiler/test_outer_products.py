"""The pass that takes sums over a batch of outer products from their factors."""

import pytest

import nnframe as nf
from tests.support.compiled import last_replay

COUNT, ROWS, COLUMNS = 6, 120, 100


def clipped(p, s):
    scales = 1 / p.flatten(1).norm(dim=1).clamp(min=1)
    return scales @ p.flatten(1)


def overwritten(a, b, s):
    p = a[:, :, None] * b[:, None]
    a.mul_(2)
    return p.sum(0)


FACTORED = {
    "clipped": clipped,
    "squares": lambda p, s: p.square().sum((1, 2)),
    "magnitudes": lambda p, s: p.abs().sum((1, 2), keepdim=True),
    "mean": lambda p, s: p.mean(0),
    "Fisher's diagonal": lambda p, s: p.pow(2).sum(0),
    "weighted": lambda p, s: (p * s[:, None, None]).sum(0),
    "einsum": lambda p, s: nf.einsum("n,nij->ij", s, p),
}
MADE = {
    "rows": lambda p, s: p.sum(2),
    "columns": lambda p, s: p.sum((0, 1)),
    "regrouped": lambda p, s: p.view(2 * COUNT, -1).square().sum(1),
    "transposed": lambda p, s: p.transpose(0, 1).sum(0),
    "sliced": lambda p, s: p[1:].sum(0),
    "shifted": lambda p, s: (p + 1).sum(0),
    "largest": lambda p, s: p.amax((1, 2)),
    "changed": lambda p, s: p.relu_().sum(0),
    "scaled by columns": lambda p, s: (p * p[0, 0]).sum(0),
}


def is_made(function, device, scale=1.0):
    """Check it against eager mode, and tell whether anything is as large as the products."""
    a, b, s = (nf.randn(COUNT, *n, device=device) for n in ([ROWS], [COLUMNS], []))
    a, b, compiled = a * scale, b / scale, nf.compile(function)
    wanted = function(a.clone(), b, s)
    nf.testing.assert_close(compiled(a, b, s), wanted, rtol=1e-4, atol=1e-4)
    steps = last_replay(compiled).program.instructions
    return any(x.spec.numel > ROWS * COLUMNS for step in steps for x in step.operands)


def of_products(use):
    return lambda a, b, s: use(a[:, :, None] * b[:, None], s)


@pytest.mark.parametrize("name", FACTORED)
def test_the_products_are_never_made(name, device):
    assert not is_made(of_products(FACTORED[name]), device)


@pytest.mark.parametrize("name", MADE)
def test_other_uses_keep_their_results(name):
    assert is_made(of_products(MADE[name]), "cpu")


def test_a_factor_that_is_written_meanwhile_is_not_used():
    assert is_made(overwritten, "cpu")


@pytest.mark.parametrize("name", ["squares", "Fisher's diagonal"])
def test_the_squares_of_the_factors_may_be_out_of_range(name):
    assert not is_made(of_products(FACTORED[name]), "cpu", 1e25)
