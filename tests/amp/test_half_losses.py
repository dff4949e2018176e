"""Half-precision losses, their gradients and other long sums are float64's, rounded once."""

import math

import pytest

import nnframe as nf
import nnframe.nn.functional as F

ROWS, CLASSES = 2000, 5


def labels(x):
    return nf.arange(ROWS, device=x.device) % CLASSES


def fifty(x):
    return x.new_full((CLASSES,), 50)


def zeros(x):
    return nf.zeros_like(x)


def one_large(x, value):
    """A target whose first element makes that one term of the loss too large for float16."""
    target = zeros(x)
    target[0, 0] = value
    return target


LOSSES = {
    "cross_entropy": lambda x: F.cross_entropy(x, labels(x), fifty(x)),
    "smoothed": lambda x: F.cross_entropy(x, labels(x), fifty(x), label_smoothing=0.1),
    "soft": lambda x: F.cross_entropy(x, one_large(x, 2000), fifty(x)),
    "unweighted": lambda x: F.cross_entropy(x.repeat(40, 1), labels(x).repeat(40)),
    "nll": lambda x: F.nll_loss(x, labels(x), fifty(x)),
    "mse": lambda x: F.mse_loss(x, one_large(x, 1000)),
    "mse_weighted": lambda x: F.mse_loss(x, zeros(x), weight=zeros(x) + 50),
    "l1_weighted": lambda x: F.l1_loss(x, zeros(x), weight=zeros(x) + 50),
    "huber": lambda x: F.huber_loss(x, one_large(x, 6000), delta=50),
    "smooth_l1": lambda x: F.smooth_l1_loss(x, zeros(x)),
    "bce": lambda x: F.binary_cross_entropy(x, zeros(x), one_large(x, 60000)),
    "logits": lambda x: F.binary_cross_entropy_with_logits(x, zeros(x), one_large(x, 60000)),
    "kl_div": lambda x: F.kl_div(x, one_large(x, 12), reduction="batchmean", log_target=True),
    "poisson": lambda x: F.poisson_nll_loss(x, one_large(x, 30000), full=True),
    "gaussian": lambda x: F.gaussian_nll_loss(x, one_large(x, 1000), 1.0),
    "soft_margin": lambda x: F.soft_margin_loss(x * 4, one_large(x, -60000)),
    "multilabel": lambda x: F.multilabel_soft_margin_loss(x, zeros(x), one_large(x, 60000)),
    "multi_margin": lambda x: F.multi_margin_loss(x, labels(x), weight=fifty(x)),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("dtype", [nf.float16, nf.bfloat16], ids=str)
@pytest.mark.parametrize("run", [lambda f: f, nf.compile], ids=["eager", "compiled"])
def test_a_loss_whose_terms_or_weights_overflow(run, dtype, name, device):
    def both(x):
        loss = LOSSES[name](x.requires_grad_())
        return loss, *nf.autograd.grad(loss, x)

    x = nf.full((ROWS, CLASSES), 0.75, device=device)
    for got, wanted in zip(run(both)(x.to(dtype)), both(x.double())):
        assert got.dtype is dtype
        assert nf.allclose(got.double(), wanted, rtol=2 * nf.finfo(dtype).eps, atol=1e-6)


def test_half_precision_weights_beside_float32_scores(device):
    x = nf.zeros(ROWS, CLASSES, device=device)
    assert F.cross_entropy(x, labels(x), fifty(x).half()).item() == pytest.approx(math.log(5))
    assert F.mse_loss(x, x + 1, weight=(x + 50).half()).item() == 1


def test_a_mean_over_very_many_elements_keeps_its_gradient(device):
    """One over the count is a float16 denormal, which has few digits."""
    x = nf.full((3_000_000,), 1000, dtype=nf.float16, device=device, requires_grad=True)
    F.mse_loss(x, zeros(x)).backward()
    assert x.grad[0].item() == pytest.approx(2000 / len(x), rel=1e-3)


def first(x):
    return nf.zeros(len(x), dtype=nf.int64, device=x.device)


SUMS = {
    "index_add": lambda x: x.new_zeros(1).index_add(0, first(x), x / 16),
    "scatter_add": lambda x: x.new_zeros(1).scatter_add(0, first(x), x / 16),
    "scatter_mean": lambda x: x.new_zeros(1).scatter_reduce(0, first(x), x, "mean"),
    "lookup_gradient": lambda x: nf.autograd.grad(x[first(x)], x, x / 16)[0][:1],
    "cov": lambda x: x.cov(),
    "corrcoef": lambda x: nf.stack([x, x * x]).corrcoef(),
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("dtype", [nf.float16, nf.bfloat16], ids=str)
def test_other_sums_of_many_terms(dtype, name, device):
    x = nf.arange(40_000, device=device) % 8
    got, wanted = (SUMS[name](x.to(each).requires_grad_()) for each in (dtype, nf.float64))
    assert got.dtype is dtype
    assert nf.allclose(got.double(), wanted, rtol=4 * nf.finfo(dtype).eps)
