"""Running values, statistics, searches and distances."""

import math

from tests.ops.table.rows import N, distinct, ints, positive, real, row


def holes(x):
    return x + x.new_tensor([0, 0, math.nan, 0, 0])


row(
    "cumsum",
    lambda m, x: (m.cumsum(x, 0), x.cumsum(1), x.cumsum(-1), x.sum().cumsum(0), (x > 0).cumsum(2)),
    real(N, 4, 37),
    bad=(lambda m, x: x.cumsum(3), "cumsum", "dim 3"),
)
row(
    "cumprod logcumsumexp",
    lambda m, x: (
        m.cumprod(x * x.new_tensor([1, 1, 0, 1, 1]), 1),
        m.logcumsumexp(x, 1),
        x.sum().cumprod(0),
    ),
    real(N, 5),
)
row("cummax cummin", lambda m, x: (*m.cummax(x, 1), *m.cummin(x, 0)), distinct(N, 5))
row(
    "diff trapezoid",
    lambda m, x, t: (
        m.diff(x),
        x.diff(2, 1, prepend=x),
        m.trapezoid(x, t),
        m.trapezoid(x.t(), dx=2, dim=0),
    ),
    real(N, 5),
    real(5),
)
row(
    "moments",
    lambda m, x: (
        *m.var_mean(x, 1),
        *m.std_mean(x, 1, correction=0, keepdim=True),
        m.count_nonzero(x > 0, 1),
    ),
    real(N, 5),
)
row(
    "nansum nanmean", lambda m, x: (m.nansum(holes(x), 0), m.nanmean(holes(x), 1, True)), real(N, 5)
)


def extremes(m, x, **options):
    """Older PyTorch has no gradient for its own aminmax."""
    return (
        m.aminmax(x, **options)
        if m.__name__ == "nnframe"
        else (x.amin(**options), x.amax(**options))
    )


row("aminmax", lambda m, x: (*extremes(m, x), *extremes(m, x, dim=1, keepdim=True)), distinct(3, 5))
row("cov corrcoef", lambda m, x: (m.cov(x), m.cov(x[0], correction=0), m.corrcoef(x)), real(3, 9))
row(
    "median kthvalue",
    lambda m, x: (
        m.median(x),
        *m.median(x, 1),
        *m.nanmedian(holes(x), 1, True),
        *m.kthvalue(x, 2, 0),
        x[0, 0].median(),
    ),
    distinct(4, 5),
    bad=(lambda m, x: x.kthvalue(6), "kthvalue", "from 1 to 5"),
)
row(
    "quantile",
    lambda m, x: (
        m.quantile(x, 0.3),
        m.nanquantile(holes(x), x.new_tensor([0.25, 0.875, 1]), 1, True),
        *(
            x.quantile(0.4, 0, interpolation=how)
            for how in ("lower", "higher", "midpoint", "nearest")
        ),
    ),
    distinct(4, 5),
    bad=(lambda m, x: x.quantile(30), "from 0 to 1", "30"),
)
row(
    "searchsorted",
    lambda m, x, i, j: (
        x * 1,
        m.searchsorted(i.sort().values, j),
        m.searchsorted(i, j, side="right", sorter=i.argsort(), out_int32=True),
        m.bucketize(x, x.new_tensor([-1, 0, 0.5])),
        m.isin(j, i[:, :2].contiguous()),
        m.isin(j, 3, invert=True),
        m.histc(x.detach().round(), 4, -2, 2),
    ),
    real(N, 9),
    ints(0, 9, N, 6),
    ints(-1, 10, N, 4),
    bad=(lambda m, x, i, j: m.searchsorted(i, j[0]), "searchsorted", "(3, 6)", "(4,)"),
)
row(
    "unique bincount",
    lambda m, x, i: (
        x * 1,
        *m.unique(i, return_inverse=True, return_counts=True),
        *m.unique_consecutive(i, True, True),
        *m.unique(i.view(3, -1)[:2] % 2, return_inverse=True, dim=1),
        m.bincount(i.flatten(), minlength=2),
        m.bincount(i.flatten(), x.detach().double().flatten()),
        m.argwhere(i),
    ),
    real(3, 6),
    ints(0, 4, 3, 6),
    reads_values=True,
    bad=(lambda m, x, i: m.bincount(i[0] * 0 - 1, minlength=2), "bincount", "index -1"),
)
row(
    "cdist",
    lambda m, a, b: [m.cdist(a, b, p) for p in (1, 2, 3, math.inf)] + [m.cdist(a, b, 0).detach()],
    distinct(2, N, 5),
    positive(4, 5),
    bad=(lambda m, a, b: m.cdist(a, b.t()), "cdist", "(2, 3, 5)", "(5, 4)"),
)
row("cdist by a product", lambda m, a, b: m.cdist(a, b), real(N, 9), real(30, 9))
row(
    "pdist dist",
    lambda m, x: (m.pdist(x), m.pdist(x[:1]).detach(), m.dist(x[0], x[1], 3)),
    real(5, 4),
)
row(
    "weighted cov",
    lambda m, x, counts, w: m.cov(x, fweights=counts, aweights=w),
    real(2, 5),
    ints(1, 4, 5),
    positive(5),
    bad=(lambda m, x, counts, w: m.cov(x, aweights=-w), "cov", "aweights", "negative"),
)
