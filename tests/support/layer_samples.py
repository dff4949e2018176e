"""One or more instances of every layer, for any library with PyTorch's `nn`, with inputs."""

import numpy as np

CELLS = {"RNNCell": (3, 2, False, "relu"), "GRUCell": (3, 2), "LSTMCell": (3, 2, False)}
PLAIN = """CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity LeakyReLU LogSigmoid
Mish PReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax2d Softplus Softshrink Softsign Tanh Tanhshrink
Flatten Dropout AlphaDropout FeatureAlphaDropout""".split()
PAIRWISE = """MSELoss L1Loss SmoothL1Loss HuberLoss BCEWithLogitsLoss CrossEntropyLoss
SoftMarginLoss PoissonNLLLoss MultiLabelSoftMarginLoss HingeEmbeddingLoss
CosineSimilarity""".split()


def values(*shape):
    return np.random.default_rng(len(shape)).normal(0, 4, shape).astype("float32")


def _spatial(n):
    x, d = values(2, 2, *[4] * n), f"{n}d"
    yield f"Conv{d}", (2, 4, 3, 1, 1, 1, 2, False, "reflect"), [x]
    yield f"Conv{d}", (2, 1, 2, 1, "same", 1, 1, True, "circular"), [x]
    yield f"ConvTranspose{d}", (2, 1, 2, 2, 0, 1), [x]
    yield f"BatchNorm{d}", (2,), [x]
    yield f"BatchNorm{d}", (2, 0.1, None, False, False), [x]
    yield f"InstanceNorm{d}", (2,), [x[0]]
    yield f"InstanceNorm{d}", (2, 0.1, 0.2, True, True), [x]
    yield f"LazyConv{d}", (4, 3, 1, 1, 1, 2, False, "reflect"), [x]
    yield f"LazyConvTranspose{d}", (1, 2, 2, 0, 1), [x[0]]
    yield f"LazyBatchNorm{d}", (0.1,), [x]
    yield f"LazyInstanceNorm{d}", (), [x]
    yield f"Dropout{d}", (0.2,), [x]
    yield f"MaxPool{d}", (3, 2, 0, 1, False, True), [x]
    yield f"AvgPool{d}", (3, None, 1, True, False), [x]
    yield f"LPPool{d}", (2, 3, 2, True), [x]
    yield f"MaxUnpool{d}", (2,), [values(*[1] * (n + 2)), np.ones([1] * (n + 2), "int64")]
    yield f"ConstantPad{d}", (1, 2.5), [x]
    for kind in "AdaptiveMaxPool AdaptiveAvgPool ZeroPad ReflectionPad ReplicationPad".split():
        yield kind + d, (2,), [x]
    yield f"CircularPad{d}", (1,), [x]


def samples():
    """Yield the name of a class, the arguments for its constructor, and inputs."""
    image, steps, rows = values(1, 4, 2, 2), values(3, 2, 4), values(2, 3)
    other, labels, signs = rows[::-1].copy(), np.array([0, 2]), np.array([1, -1], "float32")
    for n in 1, 2, 3:
        yield from _spatial(n)
    yield from ((name, (), [image]) for name in PLAIN)
    yield from ((name, (), [rows, np.sign(other)]) for name in PAIRWISE)
    yield from ((name, (1,), [image]) for name in ("Softmax", "Softmin", "LogSoftmax"))
    yield from ((name, arguments, [rows]) for name, arguments in CELLS.items())
    yield from ((name, (), [rows, labels]) for name in ("NLLLoss", "MultiMarginLoss"))
    for name in "PixelShuffle PixelUnshuffle Unfold LocalResponseNorm LayerNorm RMSNorm".split():
        yield name, (2,), [image]
    for name in "Upsample", "UpsamplingNearest2d", "UpsamplingBilinear2d":
        yield name, (None, 2), [image]
    yield "Threshold", (0.5, 2), [image]
    yield "RReLU", (0.1, 0.7), [image]
    yield "ChannelShuffle", (2,), [image]
    yield "Unflatten", (1, (2, 2)), [image]
    yield "Fold", (3, 2), [values(1, 4, 4)]
    yield "GroupNorm", (2, 4), [image]
    yield "GroupNorm", (2, 4, 0.1, False), [image]
    yield "RMSNorm", (2, 0.1, False), [image]
    yield "Linear", (3, 2, False), [rows]
    yield "LazyLinear", (2,), [rows]
    yield "Bilinear", (3, 3, 2), [rows, other]
    yield "Embedding", (3, 2, 0, 1.0), [labels]
    yield "EmbeddingBag", (3, 2, None, 2.0, False, "sum"), [labels[None]]
    yield "PairwiseDistance", (1.0,), [rows, other]
    yield "RNN", (4, 2, 1, "relu", False), [steps]
    yield "GRU", (4, 2, 2, True, True, 0.5), [steps]
    yield "LSTM", (4, 2, 1, True, False, 0.0, True, 1), [steps]
    yield "MultiheadAttention", (4, 2), [steps] * 3
    keys = steps[..., :2].copy()
    yield "MultiheadAttention", (4, 2, 0.0, False, True, True, 2, 2), [steps, keys, keys]
    yield "TransformerEncoderLayer", (4, 2, 2, 0.1, "gelu"), [steps]
    yield "TransformerDecoderLayer", (4, 2, 2), [steps] * 2
    yield "Transformer", (4, 2, 1, 1, 2), [steps] * 2
    yield "BCELoss", (), [1 / (1 + abs(rows)), 1 / (1 + abs(other))]
    yield "KLDivLoss", (None, None, "batchmean"), [rows, abs(other)]
    yield "GaussianNLLLoss", (), [rows, other, abs(rows)]
    yield "MarginRankingLoss", (0.5,), [rows[:, 0].copy(), other[:, 0].copy(), signs]
    yield "CosineEmbeddingLoss", (0.5,), [rows, other, signs]
    yield "TripletMarginLoss", (), [rows, other, -rows]
    yield "TripletMarginWithDistanceLoss", (), [rows, -rows, other]
    yield "MultiLabelMarginLoss", (None, None, "sum"), [rows, np.array([[2, 0, -1], [1, -1, 0]])]
    yield "CTCLoss", (), [steps, np.array([[1], [2]]), np.array([3, 3]), np.array([1, 1])]


def result(layer, inputs, tensor):
    """Return the layer's first output in evaluation mode, for arrays that `tensor` converts."""
    output = layer.eval()(*map(tensor, inputs))
    return (output[0] if isinstance(output, tuple) else output).detach().numpy()
