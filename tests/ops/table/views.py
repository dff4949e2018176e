"""Views and joins."""

from tests.ops.table.rows import (
    F,
    N,
    ints,
    real,
    row,
)

row(
    "reshape",
    lambda m, x: (
        x.reshape(len(x), 4, 3),
        x.flatten(),
        x.transpose(1, 2).flatten(1),
        x.unflatten(2, (3, 2)),
    ),
    real(N, 2, 6),
    bad=(lambda m, x: x.view(5, -1), "36 elements", "(5, -1)"),
)
row(
    "squeeze",
    lambda m, x: (x.squeeze(1), x.unsqueeze(-1), x.squeeze()),
    real(N, 1, 4),
    bad=(lambda m, x: x.unsqueeze(4), "dim 4", "-4 to 3"),
)
row(
    "permute",
    lambda m, x: (x.permute(2, 0, 1), x.movedim(0, 2), x.mT, x[:, 0].t()),
    real(N, 2, 4),
    bad=(lambda m, x: x.permute(0, 0, 1), "exactly once"),
)
row(
    "expand",
    lambda m, x: (x.expand(2, -1, 4), x.repeat(2, 1, 3)),
    real(N, 1),
    bad=(lambda m, x: x.expand(4, 1), "(3, 1)", "(4, 1)"),
)
row(
    "slice",
    lambda m, x: (x[:, 1], x[..., ::2], x[None, :, -1, 1:4], x[:, 5:], x.narrow(2, 1, 2)),
    real(N, 3, 5),
    bad=(lambda m, x: x[:, 3], "index 3", "size 3"),
)
row(
    "split",
    lambda m, x: (*x.split(2, 1), *x.chunk(2, -1), *x.unbind(1)),
    real(N, 5),
    bad=(lambda m, x: x.split([1, 1], 1), "[1, 1]", "5"),
)
row(
    "cat",
    lambda m, a, b: (m.cat([a, b, a], 1), m.stack([a, a * 2], -1)),
    real(N, 2),
    real(N, 5),
    bad=(lambda m, a, b: m.cat([a, b]), "(3, 2)", "(3, 5)"),
)
row("flip", lambda m, x: m.flip(x, (0, 2)), real(N, 2, 4), bad=(lambda m, x: x.flip(3), "dim 3"))
for mode in ("constant", "reflect", "replicate", "circular"):
    row(
        f"pad {mode}",
        lambda m, x, mode=mode: F(m).pad(x, (2, 1, 0, 3), mode),
        real(N, 2, 4, 5),
        bad=(lambda m, x: F(m).pad(x, (5, 0), "reflect"), "at most 4"),
    )
row("pad crop", lambda m, x: F(m).pad(x, (-1, 2), value=1.5), real(N, 4))
row(
    "creation",
    lambda m, x: (
        m.arange(2, 9, 3, device=x.device),
        m.eye(2, 3, device=x.device),
        m.linspace(0, 1, 5, device=x.device),
        m.full_like(x, 2),
        x.new_ones(2),
    ),
    real(N, 2),
    bad=(lambda m, x: m.zeros(2, -1), "negative", "(2, -1)"),
)
row(
    "as_strided",
    lambda m, x: (
        m.as_strided(y := x.contiguous() * 1, (3, 2, 2), (1, 2, 5), 1),
        y[1:].as_strided((2, 4), (5, 0)),
        y.t().as_strided((), (), 7),
    ),
    real(4, 5),
    bad=(lambda m, x: x.as_strided((5, 5), (5, 1)), "as_strided", "0 to 24"),
)
row(
    "bitcast",
    lambda m, i: (
        (i.float().view(m.int32) ^ -(2**31)).view(m.float32).long(),
        (i * 300).contiguous().view(m.int16) + 1,
        i.to(m.uint8).contiguous().view(dtype=m.int32),
    ),
    ints(1, 100, 3, 4),
    bad=(lambda m, i: i.int()[:, 1:].view(m.int64), "view", "int64"),
)
