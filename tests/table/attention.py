"""Attention."""

from table.rows import F, N, mask, real, row


def attention(m, *args, **options):
    return F(m).scaled_dot_product_attention(*args, **options)


def blinded(m, seen):
    """The first query may see nothing."""
    return seen & (m.arange(len(seen), device=seen.device) > 0)[:, None]


row(
    "attention",
    lambda m, q, k, v: (
        attention(m, q, k, v),
        attention(m, q, k, v, is_causal=True, scale=0.3),
    ),
    real(N, 3, 4),
    real(N, 5, 4),
    real(N, 5, 2),
    bad=(lambda m, q, k, v: attention(m, q, v, k), "(..., S, E)", "(3, 5, 2)"),
)
row(
    "attention masks",
    lambda m, q, k, v, seen, bias: (
        attention(m, q, k, v, blinded(m, seen), enable_gqa=True),
        attention(m, q[:, :2], k, v, bias.masked_fill(~blinded(m, seen), -m.inf)),
    ),
    real(2, 4, 3, 2),
    real(2, 2, 5, 2),
    real(2, 2, 5, 3),
    mask(3, 5),
    real(2, 1, 3, 5),
    bad=(lambda m, q, k, v, seen, bias: attention(m, q[:, :2], k, v, seen.T), "mask (5, 3)"),
)
