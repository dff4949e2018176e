"""Functions of sampled data: derivatives, integrals, histograms and windows."""

from tests.ops.table.rows import N, distinct, positive, real, row, unit

row(
    "gradient cumulative_trapezoid",
    lambda m, y, widths: (
        *m.gradient(y, spacing=0.5, dim=(1, 2)),
        *m.gradient(y, spacing=[widths.cumsum(0)], dim=2, edge_order=2),
        m.cumulative_trapezoid(y, widths.cumsum(0)),
        m.cumulative_trapezoid(y, dx=2, dim=1),
    ),
    real(N, 2, 4),
    positive(4),
    bad=(lambda m, y, widths: m.gradient(y, spacing=[widths], dim=1), "gradient", "2", "(4,)"),
)


def histograms(m, x, weight):
    points, shares = x.detach(), weight.detach()
    joint = m.histogramdd(points, [2, 1], range=[-3, -0.95, -3, 1], weight=shares[:, 0])
    edges = x.new_tensor([-2, -1.875, -1.8125, 0])
    return (
        x * weight,
        *m.histogram(points, 2),
        joint.hist,
        points.histogram(edges, weight=shares).hist,
    )


def windows(m, x):
    options = {"dtype": x.dtype, "device": x.device}
    names = ("bartlett", "blackman", "hamming", "hann", "kaiser")
    return [x * getattr(m, f"{name}_window")(len(x), **options) for name in names]


row(
    "histogram",
    histograms,
    distinct(N, 2),
    unit(N, 2),
    bad=(lambda m, x, weight: m.histogram(x, 3, weight=weight[0]), "histogram", "(3, 2)", "(2,)"),
)
row("window functions", windows, real(N), bad=(lambda m, x: m.hann_window(-1), "hann", "-1"))
