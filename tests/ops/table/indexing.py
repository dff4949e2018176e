"""Indexing and writes."""

from tests.ops.table.rows import (
    N,
    distinct,
    ints,
    mask,
    positive,
    real,
    row,
    written,
)

row(
    "index",
    lambda m, x, i: (x[:, i], x[:, [0, 0, -1]], x[..., i.flatten()]),
    real(N, 4, 5),
    ints(-4, 4, 2, 3),
    bad=(lambda m, x, i: x[:, i * 0 + 4], "index 4", "size 4"),
)
row(
    "index pairs",
    lambda m, x, i, j: (x[i, j], x[:, i, j], x[i, :, j], x[1, :, j]),
    real(4, 4, 4),
    ints(-4, 4, N, 1),
    ints(0, 4, 2),
    bad=(lambda m, x, i, j: x[i, j * 0 - 5], "index -5", "size 4"),
)
row(
    "index mask",
    lambda m, x, p: (x[p], x[:, p[:, 0].new_ones(4)], p.nonzero()),
    real(N, 4, 2),
    mask(N, 4),
    reads_values=True,
    bad=(lambda m, x, p: x[p.t()], "mask", "(4, 3)"),
)
row(
    "index_select",
    lambda m, x, i: x.index_select(1, i),
    real(2, 5, 3),
    ints(0, 5, N),
    bad=(lambda m, x, i: x.index_select(1, i.float()), "integers"),
)
row(
    "gather",
    lambda m, x, i: x.gather(1, i),
    real(4, 5, 3),
    ints(0, 5, N, 7, 2),
    bad=(lambda m, x, i: x.gather(1, i * 0 - 1), "gather", "index -1"),
)
row(
    "scatter",
    lambda m, x, i, v: (x.scatter(1, i, v), x.scatter(1, i, 2.0)),
    real(N, 5),
    ints(0, 5, N, 1),
    real(N, 1),
    bad=(lambda m, x, i, v: x.scatter(1, i * 0 + 5, v), "scatter", "index 5"),
)
row(
    "scatter_add",
    lambda m, x, i, v: x.scatter_add(0, i, v),
    real(2, 4),
    ints(0, 2, N, 4),
    real(N, 4),
)
row(
    "write slice",
    written(lambda m, x, v: x[:, 1:3].mul_(v)),
    real(N, 4),
    real(2),
    bad=(lambda m, x, v: x.detach().copy_(v), "(2,)", "(3, 4)"),
)
row(
    "write index",
    written(lambda m, x, v: x.__setitem__((slice(None), [2, 0], [1, 1]), v)),
    real(N, 3, 2),
    real(N, 2),
)
row("write mask", written(lambda m, x, p: x.__setitem__(p, 0.5)), real(N, 3, 2), mask(N, 3))
row("write then view", lambda m, x: (y := x * 1, y[:, 1], y.tanh_())[1] * 1, real(N, 4))
row(
    "in place",
    written(lambda m, x, v: x.add_(v, alpha=2).mul_(v).clamp_(min=-1).div_(v).sigmoid_()),
    real(N, 4),
    positive(4),
    bad=(lambda m, x, v: v.detach().expand(2, 4).zero_(), "expand"),
)


def bags(m, table, weights):
    index = m.tensor([1, 0, 0, 3, 2, 1], device=table.device)
    offsets, bag = index.new_tensor([0, 3, 3, 4, 6]), m.nn.functional.embedding_bag
    return (
        bag(index, table, offsets[:-1], padding_idx=3),
        bag(
            index, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        ),
        bag(index.view(2, 3), table, mode="max"),
    )


row(
    "embedding_bag",
    bags,
    distinct(4, 3),
    real(6),
    bad=(lambda m, table, w: m.nn.functional.embedding_bag(w.long(), table), "offsets", "(6,)"),
)
row(
    "replaced parts",
    lambda m, x, v, i: (
        m.select_scatter(x, v, 1, -1),
        m.slice_scatter(x, x[:, :2] * 2, 1, start=1, step=2),
        m.diagonal_scatter(x, v, 0, 1, 2),
        m.put(x, (places := i[: len(x)]), v[:, 0], accumulate=True),
        x.put(places[:1], v[:1, 1]),
        m.fill(x, 2),
    ),
    real(N, 4, 4),
    real(N, 4),
    ints(-2, 2, 3),
    bad=(lambda m, x, v, i: m.select_scatter(x, v[0], 1, 0), "select_scatter", "(3, 4)", "(4,)"),
)
row(
    "combinations nonzero_static",
    lambda m, v, x: (
        m.combinations(v),
        m.combinations(v, 3, with_replacement=True),
        m.nonzero_static(x > 0, size=2),
        m.nonzero_static(x > 1, size=7, fill_value=9),
    ),
    real(N),
    real(N, 4),
    bad=(lambda m, v, x: m.combinations(x), "combinations", "(3, 4)"),
)
