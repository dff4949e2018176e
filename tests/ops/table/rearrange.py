"""More views, joins and writes at indices."""

from tests.ops.table.rows import N, distinct, ints, mask, real, row, written

row(
    "stacks",
    lambda m, x, v: (
        *(f([x, x]) for f in (m.hstack, m.dstack, m.column_stack)),
        m.vstack([x, v]),
        m.hstack([v, v[0]]),
        m.column_stack([v, v]),
        m.atleast_1d(v[0]),
        *m.atleast_2d(v, x),
        *m.atleast_3d([v[0], v, x]),
    ),
    real(N, 4),
    real(4),
)
row(
    "splits",
    lambda m, x: (
        *m.tensor_split(x, 4, 1),
        *x.tensor_split([1, 9], -1),
        *m.hsplit(x, 2),
        *m.vsplit(x, [1]),
        *m.dsplit(x, 1),
    ),
    real(N, 6, 2),
    bad=(lambda m, x: x.hsplit(4), "4 sections", "6"),
)
row(
    "broadcasts and grids",
    lambda m, a, b: (
        m.broadcast_to(a, m.broadcast_shapes((2, 1), a.shape)),
        *m.broadcast_tensors(a[:, None], b),
        *m.meshgrid(a, b, b[0], indexing="xy"),
        *m.meshgrid([a, b], indexing="ij"),
        m.cartesian_prod(a, b),
    ),
    real(N),
    real(4),
)
row(
    "roll tile rotate",
    lambda m, x: (
        m.roll(x, 5),
        x.roll((1, -7), (0, 2)),
        m.tile(x, (2,)),
        m.fliplr(x),
        m.flipud(x),
        *(m.rot90(x, k, (2, 1)) for k in range(4)),
        m.ravel(m.swapaxes(x, 0, 2)),
        m.movedim(x, (0, 1), (-1, 0)),
    ),
    real(N, 2, 4),
    bad=(lambda m, x: x.roll((1, 2), 0), "roll", "(1, 2)"),
)
row(
    "diagonals",
    lambda m, x: (
        *(m.diagonal(x, offset, 2, 1) for offset in (0, 1, -2, 9)),
        m.diag_embed(x, -1, 2, 0),
        m.diag(x.sum(0), 1),
        m.diag(x.sum((0, 1)), -1),
        m.diagflat(x.sum(0)),
        m.trace(x.sum(0)),
        m.block_diag(x.sum(0), x.sum((0, 1))),
    ),
    real(N, 3, 4),
    bad=(lambda m, x: x.diagonal(0, 1, -2), "diagonal", "must differ"),
)
row(
    "triangles",
    lambda m, x: (
        m.tril(x),
        m.triu(x, 1),
        (x > 0).tril(-1),
        x.sum(0).fill_diagonal_(2),
        m.tril_indices(3, 4, device=x.device),
        m.triu_indices(3, 4, 1, device=x.device),
    ),
    real(N, 3, 4),
    bad=(lambda m, x: x[0, 0].tril(), "tril", "2 dims"),
)
row(
    "unfold",
    lambda m, x: (x.unfold(1, 3, 2), x.unfold(1, 2, 3).unfold(2, 2, 1)),
    real(N, 7, 3),
    bad=(lambda m, x: x.unfold(1, 8, 1), "unfold", "size 8"),
)
row(
    "take",
    lambda m, x, i: (m.take(x, i - 2), m.take_along_dim(x, i[:1], 1), m.take_along_dim(x, i)),
    real(3, 5),
    ints(0, 5, 2, 4),
    bad=(lambda m, x, i: x.take(i * 0 + 15), "take", "index 15"),
)
row(
    "index_add index_copy index_fill",
    lambda m, x, i, y: (
        m.index_add(x, 1, i, y, alpha=2),
        m.index_copy(x, 1, i.new_tensor([4, 0, 2, 1]), y),
        m.index_fill(x, -2, i - 1, 0.5),
    ),
    real(N, 5, 2),
    ints(0, 3, 4),
    real(N, 4, 2),
    bad=(lambda m, x, i, y: x.index_add(0, i, y), "index_add", "(4, 5, 2)"),
)
row(
    "index_put",
    lambda m, x, i, y: (m.index_put(x, (i, i), y, True), x.index_put((i[:1],), y[0])),
    real(3, 4),
    ints(0, 3, 5),
    real(5),
)
for reduce in ("sum", "mean", "prod", "amax", "amin"):
    row(
        f"scatter_reduce {reduce}",
        lambda m, x, i, r=reduce: [
            m.scatter_reduce(x[..., :4], 1, i, x[..., 4:], r, include_self=own)
            for own in (True, False)
        ],
        distinct(N, 10),
        ints(0, 3, N, 6),
        bad=(
            lambda m, x, i, r=reduce: x.scatter_reduce(1, i + 10, x, r),
            "out of range for size 10",
        ),
    )
row(
    "index_reduce",
    lambda m, x, i: (
        m.index_reduce(x[:3], 0, i, x[3:], "amax"),
        x.detach().scatter(1, i[None] % 2, 2.0, reduce="multiply"),
    ),
    distinct(7, 2),
    ints(0, 3, 4),
)
row(
    "masked_scatter",
    written(lambda m, y, chosen, source: y.copy_(m.masked_scatter(y.clone(), chosen, source))),
    real(N, 4),
    mask(4),
    real(2, 6),
    bad=(lambda m, x, chosen, source: x.masked_scatter(chosen | True, source[0]), "source"),
)
row(
    "masked_select repeat_interleave",
    lambda m, x, chosen, n: (
        m.masked_select(x, chosen),
        m.repeat_interleave(x, n, 1),
        m.repeat_interleave(n),
    ),
    real(N, 4),
    mask(4),
    ints(0, 4, 4),
    reads_values=True,
    bad=(lambda m, x, chosen, n: x.repeat_interleave(n - 9, 1), "negative"),
)
row(
    "repeat_interleave of a known size",
    lambda m, x: (
        x.repeat_interleave(2),
        x.repeat_interleave(m.tensor([2, 0, 1], device=x.device), 1, output_size=3),
    ),
    real(N, 3),
)
row(
    "circular cropping",
    lambda m, x: m.nn.functional.pad(x, (1, 0, -1, 2), "circular"),
    real(2, 4, 5),
)
