"""Normalisation of single samples, and distances."""

from tests.ops.table.rows import F, N, real, row, wide

row(
    "group_norm",
    lambda m, x, w, b: (F(m).group_norm(x, 2, w, b), F(m).group_norm(x[..., 0], 1, eps=0.1)),
    wide(2, 4, 3, 2),
    real(4),
    real(4),
    bad=(lambda m, x, w, b: F(m).group_norm(x, 3), "num_groups=3", "4 channels"),
)
row(
    "instance_norm",
    lambda m, x, w, b: (
        F(m).instance_norm(x, mean := x.new_zeros(3), variance := x.new_ones(3), w, b),
        F(m).instance_norm(x, x.new_ones(3), x.new_full((3,), 2), w, use_input_stats=False),
        mean,
        variance,
    ),
    wide(2, 3, 5),
    real(3),
    real(3),
    bad=(lambda m, x, w, b: F(m).instance_norm(x[..., :1]), "more than 1 value", "(2, 3, 1)"),
)
row(
    "rms_norm",
    lambda m, x, w: (F(m).rms_norm(x, (5,), w), F(m).rms_norm(x, (2, 5), eps=0.1)),
    wide(N, 2, 5),
    real(5),
    bad=(lambda m, x, w: F(m).rms_norm(x, (2,)), "rms_norm", "(2,)", "(5,)"),
)
row(
    "distances",
    lambda m, x, y: (
        F(m).normalize(x),
        F(m).normalize(x, 1, -1, 3),
        F(m).cosine_similarity(x, y),
        F(m).pairwise_distance(x, y),
        m.nn.CosineSimilarity(-1)(x, y),
        m.nn.PairwiseDistance(3, 0.1, True)(x, y),
    ),
    real(N, 2, 4),
    real(1, 4),
    bad=(lambda m, x, y: F(m).cosine_similarity(x, y[:, :3]), "cosine_similarity", "(1, 3)"),
)
row(
    "local_response_norm renorm",
    lambda m, x: (
        F(m).local_response_norm(x, 2, 0.5),
        F(m).local_response_norm(x[:, :, 0], 3, 2, 0.5, 2),
        m.renorm(x, 2, 1, 3.5),
    ),
    real(2, 4, 2, 3),
    bad=(lambda m, x: F(m).local_response_norm(x, 0), "size must be at least 1"),
)
