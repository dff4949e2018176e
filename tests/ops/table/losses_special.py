"""Robust, probabilistic and margin losses, each as a function and as a module, and CTC."""

from tests.ops.table.rows import F, N, ints, mask, positive, real, row, unit


def signs(like):
    return 2 * like.long() - 1


row(
    "robust losses",
    lambda m, x, y: (
        F(m).smooth_l1_loss(x, y),
        F(m).smooth_l1_loss(x, y, reduction="sum", beta=0),
        F(m).huber_loss(x, y, weight=x.new_full(x.shape, 2)),
        m.nn.SmoothL1Loss(reduction="none", beta=0.5)(x, y),
        m.nn.HuberLoss("none", 0.7)(x, y),
    ),
    real(N, 4),
    real(N, 4),
    bad=(lambda m, x, y: F(m).huber_loss(x, y, delta=0), "huber_loss", "delta"),
)
row(
    "kl_div",
    lambda m, x, p: (
        F(m).kl_div(x, p),
        F(m).kl_div(x, p, reduction="batchmean"),
        m.nn.KLDivLoss(reduction="none", log_target=True)(x, -p),
    ),
    real(3, 4),
    unit(3, 4),
    bad=(lambda m, x, p: F(m).kl_div(x[0], p), "kl_div", "(3, 4)", "(4,)"),
)
row(
    "likelihoods",
    lambda m, x, y, v: (
        F(m).poisson_nll_loss(x, v),
        m.nn.PoissonNLLLoss(False, True, eps=0.1, reduction="none")(y, v),
        F(m).gaussian_nll_loss(x, y, v[:, 0]),
        F(m).gaussian_nll_loss(x, y, 0.5, reduction="sum"),
        m.nn.GaussianNLLLoss(full=True, reduction="none")(x, y, v),
    ),
    real(N, 4),
    positive(N, 4),
    positive(N, 4),
    bad=(lambda m, x, y, v: F(m).gaussian_nll_loss(x, y, v[0]), "var is (4,)", "(3, 4)"),
)
row(
    "margin losses",
    lambda m, x, y, like: (
        F(m).margin_ranking_loss(x, y, signs(like)),
        F(m).hinge_embedding_loss(x, signs(like)),
        F(m).soft_margin_loss(x, signs(like).to(x.dtype)),
        F(m).multilabel_soft_margin_loss(x, like.to(x.dtype)),
        m.nn.MarginRankingLoss(0.5, reduction="none")(x, y, signs(like)),
        m.nn.HingeEmbeddingLoss(0.5, reduction="none")(x, signs(like)),
        m.nn.SoftMarginLoss(reduction="none")(x, signs(like).to(x.dtype)),
        m.nn.MultiLabelSoftMarginLoss(x.new_tensor([1, 2, 3, 4]), reduction="none")(x, y),
    ),
    real(N, 4),
    unit(N, 4),
    mask(N, 4),
    bad=(lambda m, x, y, like: F(m).margin_ranking_loss(x, y, like[0]), "equally many dims"),
)
row(
    "embedding losses",
    lambda m, x, y, z, like: (
        F(m).cosine_embedding_loss(x, y, signs(like)),
        F(m).triplet_margin_loss(x, y, z),
        m.nn.CosineEmbeddingLoss(-0.5, reduction="none")(x, y, -signs(like)),
        m.nn.TripletMarginLoss(2, 3, 0.1, True, reduction="none")(x, y, z),
    ),
    real(N, 4),
    real(N, 4),
    real(N, 4),
    mask(N),
    bad=(lambda m, x, y, z, like: F(m).cosine_embedding_loss(x, y, z), "a target (N,)"),
)
row(
    "multi_margin_loss",
    lambda m, x, y: (
        F(m).multi_margin_loss(x, y),
        F(m).multi_margin_loss(x[0], y[0], reduction="none"),
        m.nn.MultiMarginLoss(2, 0.5, x.new_tensor([1, 2, 3, 4]), reduction="none")(x, y),
    ),
    real(3, 4),
    ints(0, 4, 3),
    bad=(lambda m, x, y: F(m).multi_margin_loss(x, y * 0 + 4), "multi_margin_loss", "index 4"),
)
row(  # the last row of the second call has too few frames
    "ctc_loss",
    lambda m, x, y: (
        F(m).ctc_loss(x.log_softmax(2), y, y.new_tensor([5, 4, 2]), y.new_tensor([3, 2, 0])),
        m.nn.CTCLoss(3, "none", True)(x.log_softmax(2)[:3], y.flatten()[:6], (3, 3, 2), (1, 2, 3)),
    ),
    real(5, 3, 4),
    ints(1, 3, 3, 3),
    bad=(lambda m, x, y: F(m).ctc_loss(x, y, (5, 6, 5), (1, 1, 1)), "input_lengths", "index 6"),
)
row(
    "multilabel_margin_loss",
    lambda m, x, labels: (
        F(m).multilabel_margin_loss(x, labels, reduction="none"),
        F(m).multilabel_margin_loss(x, labels.abs(), reduction="sum"),
    ),
    real(N, 4),
    ints(-1, 4, N, 4),
    bad=(lambda m, x, labels: F(m).multilabel_margin_loss(x, labels + 4), "multilabel", "or -1"),
)
row(
    "triplet_margin_with_distance_loss",
    lambda m, x: F(m).triplet_margin_with_distance_loss(
        *x, distance_function=lambda a, b: (a * b).sum(-1), swap=True, reduction="none"
    ),
    real(3, N, 4),
    bad=(lambda m, x: F(m).triplet_margin_with_distance_loss(*x, margin=0), "margin", "above 0"),
)


def linear_cross_entropy(m, x, w, b, y):
    if not hasattr(F(m), "linear_cross_entropy"):  # an older PyTorch, as beside some GPUs
        return F(m).cross_entropy(F(m).linear(x, w, b), y, reduction="none")
    return F(m).linear_cross_entropy(x, w, y, linear_bias=b, reduction="none")


row(
    "linear_cross_entropy",
    linear_cross_entropy,
    real(N, 5),
    real(4, 5),
    real(4),
    ints(0, 4, N),
    bad=(lambda m, x, w, b, y: F(m).linear_cross_entropy(x, w.t(), y), "(3, 5)", "(5, 4)"),
)
