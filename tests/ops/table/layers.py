"""Layers."""

from tests.ops.table.rows import (
    F,
    N,
    ints,
    positive,
    real,
    row,
    wide,
)

for name in (
    "relu6 leaky_relu elu celu selu gelu silu mish".split()
    + "softplus logsigmoid softsign hardtanh hardswish glu".split()
):
    row(
        name,
        lambda m, x, f=name: getattr(F(m), f)(x),
        wide(N, 18),
        bad=(lambda m, x: F(m).gelu([1.0]), "gelu", "list"),
    )
row(  # PyTorch's own has a float32 sixth in its float64 gradient
    "hardsigmoid",
    lambda m, x: F(m).relu6(x + 3) / 6 if m.__name__ == "torch" else F(m).hardsigmoid(x),
    wide(N, 18),
)
row(
    "activation options",
    lambda m, x: (
        F(m).gelu(x, approximate="tanh"),
        F(m).softplus(x, 2, 3),
        F(m).celu(x, 0.5),
        F(m).silu(x * 1, True),
    ),
    wide(N, 9),
)
row(
    "prelu",
    lambda m, x, w: (F(m).prelu(x, w), F(m).prelu(x, w[:1])),
    real(N, 4, 2),
    real(4),
    bad=(lambda m, x, w: F(m).prelu(x, w[:2]), "prelu", "(2,)"),
)
for shape in ((5, 19), (N, 5, 4), (N, 18, 3, 5), (2, 3, 2, 2, 2)):
    row(
        f"batch_norm {len(shape)}d",
        lambda m, x, w, b: F(m).batch_norm(x, None, None, w, b, True),
        wide(*shape),
        real(shape[1]),
        real(shape[1]),
        bad=(lambda m, x, w, b: F(m).batch_norm(x, None, None, w[1:], b, True), "num_features"),
    )
row(
    "batch_norm statistics",
    lambda m, x, a, b: (
        F(m).batch_norm(x, a := a.detach() * 1, b := b.detach() * 1, training=True, momentum=0.3),
        a,
        b,
    ),
    wide(4, 3, 5),
    real(3),
    positive(3),
)
row(
    "batch_norm eval",
    lambda m, x, w, b: F(m).batch_norm(x, x.new_ones(4), x.new_full((4,), 2), w, b),
    real(N, 4, 2, 3),
    real(4),
    real(4),
)
row(
    "embedding options",
    lambda m, i, w: (
        F(m).embedding(i, w, padding_idx=-1),
        F(m).embedding(i, w, scale_grad_by_freq=True),
    ),
    ints(0, 4, N, 6),
    real(4, 19),
    detaches=True,
)
row(
    "embedding",
    lambda m, i, w: (F(m).embedding(i, w), F(m).one_hot(i, 5)),
    ints(0, 4, N, 6),
    real(4, 19),
    bad=(lambda m, i, w: F(m).embedding(i * 0 + 4, w), "embedding", "index 4", "size 4"),
)
