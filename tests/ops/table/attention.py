"""Attention."""

from tests.ops.table.rows import F, N, mask, real, row, small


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
    real(N, 6, 4),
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


def multi_head(m, x, y, w, b, seen):
    rest = (w[:4], b[:4])
    both = F(m).multi_head_attention_forward
    masks = {"attn_mask": ~seen & (m.arange(5, device=x.device) > 0), "average_attn_weights": False}
    apart = dict(zip(("q_proj_weight", "k_proj_weight", "v_proj_weight"), w.chunk(3)))
    extra = b[:8].view(2, 1, 1, 4).unbind()
    return (
        *both(x, x, x, 4, 2, w, b, None, None, False, 0.5, *rest, training=False),
        *both(
            x,
            y,
            y,
            4,
            2,
            None,
            b,
            *extra,
            True,
            0,
            *rest,
            **masks,
            **apart,
            use_separate_proj_weight=True,
        ),
    )


row(
    "multi_head_attention_forward",
    multi_head,
    real(3, 2, 4),
    real(5, 2, 4),
    small(12, 4),
    real(12),
    mask(3, 5),
    bad=(lambda m, x, *others: multi_head(m, x[..., :2], *others), "is 4", "(3, 2, 2)"),
)
