"""One row for each op. `m` is nnframe or PyTorch, so the same code gives the result and its oracle.

`N` in a shape is 3, or 0 in the test of empty inputs. `bad` is a call that must be refused, on the
row's own inputs, with words that the error has to contain.
"""

import copy
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

N = object()


class Input(NamedTuple):
    shape: tuple
    draw: object

    def array(self, rng, n):
        return np.asarray(self.draw(rng, tuple(n if size is N else size for size in self.shape)))


def real(*shape):
    return Input(shape, lambda rng, shape: rng.standard_normal(shape))


def wide(*shape):
    return Input(shape, lambda rng, shape: 4 * rng.standard_normal(shape))


def small(*shape):
    return Input(shape, lambda rng, shape: 0.3 * rng.standard_normal(shape))


def positive(*shape):
    return Input(shape, lambda rng, shape: rng.uniform(0.5, 2, shape))


def unit(*shape):
    return Input(shape, lambda rng, shape: rng.uniform(0.1, 0.9, shape))


def distinct(*shape):
    """No ties, even in bfloat16."""

    def draw(rng, shape):
        count = int(np.prod(shape))
        return (rng.permutation(count) % 251).reshape(shape) / 64 - 2

    return Input(shape, draw)


def ints(low, high, *shape):
    return Input(shape, lambda rng, shape: rng.integers(low, high, shape))


def mask(*shape):
    return Input(shape, lambda rng, shape: rng.random(shape) < 0.5)


@dataclass
class Row:
    name: str
    call: object
    inputs: tuple
    bad: tuple | None = None
    reads_values: bool = False  # its result's shape depends on the data, so it cannot be recorded
    detaches: bool = False  # its gradient ignores a path on purpose, unlike a finite difference


ROWS = []


def row(name, call, *inputs, **options):
    ROWS.append(Row(name, call, inputs, **options))


def F(m):
    return m.nn.functional


def written(write):
    """A row's call that changes a copy of its first input in place."""

    def call(m, x, *others):
        y = x.clone()
        write(m, y, *others)
        return y

    return call


# Elementwise
NOT_A_TENSOR = "Tensor", "ndarray"
for name in "neg abs sign exp expm1 sin cos tanh sigmoid erf relu square".split():
    row(
        name,
        lambda m, x, f=name: getattr(m, f)(x),
        real(N, 37),
        bad=(lambda m, x: m.exp(np.ones(2)), *NOT_A_TENSOR),
    )
for name in "floor ceil round trunc isnan isinf isfinite logical_not".split():
    row(name, lambda m, x, f=name: getattr(m, f)(x), wide(N, 5))
for name in "sqrt rsqrt log log1p log2 log10 reciprocal".split():
    row(name, lambda m, x, f=name: getattr(m, f)(x), positive(N, 37))
for (
    name
) in "add sub mul div maximum minimum eq ne lt le gt ge logical_and logical_or isclose".split():
    row(
        name,
        lambda m, a, b, f=name: getattr(m, f)(a, b),
        real(N, 1, 5),
        positive(4, 5),
        bad=(lambda m, a, b, f=name: getattr(m, f)(a, b.t()), "(3, 1, 5)", "(5, 4)"),
    )
row("pow", lambda m, a, b: (a**b, a**2, a**3, a**0.5, a**-1.5, 2**b), positive(N, 5), real(5))
row("remainder", lambda m, a, b: (a % b, a % -1.5), wide(N, 5), positive(5))
row(
    "floor_divide",
    lambda m, a, b: (a.detach() // b.detach(), a.div(b, rounding_mode="trunc").detach()),
    wide(N, 5),
    positive(5),
)
row(
    "numbers",
    lambda m, x: (2 - x, 3 / x, x * True, x + 1, x.add(x, alpha=-0.3), x > 1.1),
    positive(N, 5),
)
row("0-d", lambda m, a, b: (a * b, b.exp(), b.sum(), b.max(), b.mean(0)), real(N, 2), real())
row(
    "integers",
    lambda m, a, b: (
        a + b,
        a * b,
        a // b,
        a % b,
        a**b,
        a / b,
        -a,
        a.abs(),
        a.div(b, rounding_mode="trunc"),
        a * 0.5,
    ),
    ints(-9, 9, N, 7),
    ints(1, 4, 7),
    bad=(lambda m, a, b: a.div_(b), "float32", "int64"),
)
row(
    "bitwise",
    lambda m, a, p, q: (a & 6, a | 1, a ^ a, ~a, p & q, p | q, p ^ q, ~p, p + q, p * q),
    ints(-9, 9, N, 7),
    mask(N, 7),
    mask(7),
    bad=(lambda m, a, p, q: a.float() & 1, "bitwise_and", "float32"),
)
row(
    "where",
    lambda m, c, a, b: (m.where(c, a, b), m.where(c, a, 0.0), a.masked_fill(c, -2)),
    mask(N, 5),
    real(N, 5),
    real(5),
    bad=(lambda m, c, a, b: m.where(a, a, b), "where", "bool"),
)
row(
    "clamp",
    lambda m, x, low: (x.clamp(-0.5, 0.7), x.clamp_max(0), x.clamp_min(low)),
    real(N, 9),
    real(9),
    bad=(lambda m, x, low: x.clamp(), "min, max"),
)
row(
    "ternary",
    lambda m, a, b, c: (a.lerp(b, 0.3), a.addcmul(b, c, value=2), a.addcdiv(b, c)),
    real(N, 4),
    real(4),
    positive(4),
)
row(
    "casts",
    lambda m, x, i: (
        x.double(),
        x.long(),
        x.bool(),
        x.abs().byte(),
        i.float(),
        i.byte(),
        i.char(),
        i.short() * i.int(),
    ),
    wide(N, 19),
    ints(-300, 300, N, 19),
    bad=(lambda m, x, i: x.to(np.float32), "dtype", "float32"),
)

# Views and joins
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

# Indexing and writes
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

# Reductions
for name in "sum mean var std amax amin logsumexp".split():
    row(
        name,
        lambda m, x, f=name: (
            getattr(m, f)(x, 1),
            getattr(m, f)(x, (1, -1), keepdim=True),
            getattr(m, f)(x, -1),
        ),
        distinct(N, 4, 19),
        bad=(lambda m, x, f=name: getattr(m, f)(x, 3), "dim 3", "-3 to 2"),
    )
row(
    "sum all",
    lambda m, x, p: (x.sum(), x.sum(0), p.sum(), p.any(), p.all(1), x.mean(), x.prod(0)),
    real(N, 5),
    mask(N, 2),
)
row(
    "axis",
    lambda m, x: (x.sum(axis=1, keepdims=True), m.cat([x, x], axis=1), x.std(axis=1)),
    real(N, 3),
)
row("prod", lambda m, x: (x.prod(1), x.prod()), positive(N, 3))
row(
    "max",
    lambda m, x: (*x.max(1), *x.min(-1, keepdim=True), x.argmax(1), x.argmin(1)),
    distinct(N, 23),
    bad=(lambda m, x: x[:0].max(), "nothing"),
)
row("max all", lambda m, x: (x.max(), x.min(), x.argmax()), distinct(4, 5))
row(
    "norm",
    lambda m, x: (x.norm(), x.norm(1, 1), x.norm(3, -1, True), x.norm(float("inf"), 1)),
    real(N, 5),
    bad=(lambda m, x: x.long().norm(), "floating-point"),
)
row(
    "sort",
    lambda m, x: (*x.sort(), *x.sort(0, descending=True), *x.topk(2), x.argsort()),
    distinct(N, 6),
    bad=(lambda m, x: x.topk(7), "7", "6 elements"),
)
row(
    "softmax",
    lambda m, x: (x.softmax(1), x.log_softmax(-1)),
    wide(N, 4, 5),
    bad=(lambda m, x: x.long().softmax(1), "floating-point"),
)

# Products
row(
    "matmul",
    lambda m, a, b: (a @ b, b.t() @ a.t(), a @ b[:, 0], b[:, 0] @ b),
    real(N, 17),
    small(17, 19),
    bad=(lambda m, a, b: b @ a, "(17, 19)", "(3, 17)"),
)
row("matmul batch", lambda m, a, b: (a @ b, a[0].bmm(a[1].mT)), real(2, N, 4, 5), real(2, 1, 5, 6))
row("matmul of nothing", lambda m, a, b: a @ b, real(2, N), real(N, 4))
row(
    "dot",
    lambda m, a, b: (a.dot(b), a.outer(b)),
    real(N),
    real(N),
    bad=(lambda m, a, b: a.dot(b.half()), "float32", "float16"),
)
row(
    "linear",
    lambda m, x, w, b: (F(m).linear(x, w, b), F(m).linear(x[:, 0], w)),
    real(N, 2, 9),
    small(21, 9),
    real(21),
    bad=(lambda m, x, w, b: F(m).linear(x, w.t()), "in_features=9"),
)

# Convolution and pooling
CONVS = {
    "plain": ((5, 4, 3, 3), {"padding": 1}),
    "pointwise": ((17, 4, 1, 1), {"stride": 2}),
    "strided": ((6, 4, 3, 2), {"stride": (2, 3), "padding": (2, 0)}),
    "dilated": ((3, 4, 2, 3), {"dilation": (3, 2), "padding": 2}),
    "groups": ((6, 2, 3, 3), {"groups": 2}),
    "depthwise": ((4, 1, 3, 3), {"groups": 4, "padding": 1, "stride": 2}),
    "same": ((2, 4, 4, 3), {"padding": "same"}),
}
for name, (shape, options) in CONVS.items():
    row(
        f"conv2d {name}",
        lambda m, x, w, b, options=options: F(m).conv2d(x, w, b, **options),
        real(N, 4, 7, 8),
        small(*shape),
        real(shape[0]),
        bad=(
            lambda m, x, w, b, options=options: F(m).conv2d(x[:, :3], w, b, **options),
            "3 channels",
            "in_channels=3",
        ),
    )
row(
    "conv2d unbatched",
    lambda m, x, w: F(m).conv2d(x, w, padding=2),
    real(1, 6, 5),
    small(3, 1, 5, 5),
    bad=(lambda m, x, w: F(m).conv2d(x[..., :4], w), "(5, 5)", "(6, 4)"),
)
row(
    "conv1d",
    lambda m, x, w, b: F(m).conv1d(x, w, b, 2, 3, 2),
    real(N, 3, 11),
    small(5, 3, 4),
    real(5),
    bad=(lambda m, x, w, b: F(m).conv1d(x.double(), w), "float64", "float32"),
)
row(
    "max_pool2d",
    lambda m, x: (
        F(m).max_pool2d(x, 2),
        *F(m).max_pool2d(x, (3, 2), 2, 1, (1, 2), ceil_mode=True, return_indices=True),
    ),
    distinct(N, 5, 6, 7),
    bad=(lambda m, x: F(m).max_pool2d(x, 7), "window of 7", "(6, 7)"),
)
row(
    "avg_pool2d",
    lambda m, x: (
        F(m).avg_pool2d(x, 2),
        F(m).avg_pool2d(x, 3, 2, 1, True),
        F(m).avg_pool2d(x, 3, 1, 1, False, False),
        F(m).avg_pool2d(x, 2, 3, divisor_override=3),
    ),
    real(N, 5, 6, 7),
    bad=(lambda m, x: F(m).avg_pool2d(x, 2, padding=2), "padding 2", "half"),
)
row(
    "adaptive_pool2d",
    lambda m, x: (
        F(m).adaptive_avg_pool2d(x, 1),
        F(m).adaptive_avg_pool2d(x, (4, None)),
        F(m).adaptive_avg_pool2d(x, 9),
        *F(m).adaptive_max_pool2d(x, (4, 3), True),
    ),
    distinct(N, 2, 6, 7),
    bad=(lambda m, x: F(m).adaptive_avg_pool2d(x[0, 0], 1), "(N, C, H, W)", "(6, 7)"),
)
row(
    "pool1d",
    lambda m, x: (
        F(m).max_pool1d(x, 3, 2),
        F(m).avg_pool1d(x, 2, 1, 1),
        F(m).adaptive_avg_pool1d(x, 4),
        F(m).adaptive_max_pool1d(x, 2),
    ),
    distinct(N, 2, 9),
)

# Layers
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


# Recurrent layers
@functools.cache
def layer_of(m, kind, **options):
    return getattr(m.nn, kind)(5, 7, **options)


def with_weights(m, layer, weights, *args, **kwargs):
    """The layer's results, as a flat list."""
    named = dict(zip((name for name, _ in layer.named_parameters()), weights))
    if m.__name__ == "torch":
        result = m.func.functional_call(layer, named, args, kwargs)
    else:
        vars(layer := copy.copy(layer)).update(named)
        result = layer(*args, **kwargs)
    parts = result if type(result) is tuple else [result]
    return [y for part in parts for y in (part if type(part) is tuple else [part])]


def recurrent(kind, steps=4, ragged=False, **options):
    count, gates = 1 + kind.startswith("LSTM"), {"LST": 28, "GRU": 21, "RNN": 7}[kind[:3]]
    directions, width = 1 + options.get("bidirectional", 0), options.get("proj_size", 7)
    leading, x = ((), real(N, 5)) if "Cell" in kind else ((directions,), real(steps, N, 5))
    batch = 3 if ragged else N  # PyTorch cannot pack an empty one

    def call(m, x, *rest):
        layer, weights = layer_of(m, kind, **options), rest[count:]
        state = rest[:2] if count == 2 else rest[0]
        if not ragged:
            return with_weights(m, layer, weights, x, state)
        lengths, rnn = [2, steps, 1], m.nn.utils.rnn
        if m.__name__ != "torch":
            return with_weights(m, layer, weights, x, state, lengths=lengths)
        packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        y, *last = with_weights(m, layer, weights, packed, state)
        return rnn.pad_packed_sequence(y)[0], *last

    weights = [small(gates, 5), small(gates, width), small(gates), small(gates)]
    row(
        " ".join([kind, str(steps), *options, *["ragged"] * ragged]),
        call,
        real(steps, 3, 5) if ragged else x,
        *[real(*leading, batch, size) for size in (width, 7)[:count]],
        *(weights + [small(width, 7)] * (width != 7)) * directions,
        bad=(lambda m, x, h, *rest: call(m, x, h[..., :1], *rest), "the state must be", "3, 1)"),
    )


for kind in ("LSTM", "GRU", "RNN"):
    recurrent(kind)
    recurrent(kind, bidirectional=True)
    recurrent(kind, ragged=True, bidirectional=True)
    recurrent(kind + "Cell")
recurrent("RNN", nonlinearity="relu")
recurrent("LSTM", 8, proj_size=3)
for steps in (3, 8):  # step by step, and with the projection folded into the weights
    recurrent("LSTM", steps, ragged=True, bidirectional=True, proj_size=3)


def packing(m, x):
    rnn = m.nn.utils.rnn
    packed = rnn.pack_padded_sequence(x, [2, 4, 1], batch_first=True, enforce_sorted=False)
    rows = rnn.unpack_sequence(rnn.pack_sequence([x[0], x[1, :3], x[2, :3]]))
    left = rnn.pad_sequence(rows, True, -1.0, "left")
    return packed.data, *packed[2:], rnn.pad_packed_sequence(packed, False, 2.0, 6)[0], left, *rows


row(
    "packing",
    packing,
    real(3, 5, 2),
    reads_values=True,
    bad=(lambda m, x: m.nn.utils.rnn.pack_padded_sequence(x, [1, 2, 3, 3, 3]), "enforce_sorted"),
)
row(
    "layer_norm",
    lambda m, x, w, b: (F(m).layer_norm(x, (19,), w, b), F(m).layer_norm(x, (2, 19), eps=0.1)),
    real(N, 2, 19),
    real(19),
    real(19),
    bad=(lambda m, x, w, b: F(m).layer_norm(x, (2,)), "normalized_shape (2,)", "(19,)"),
)

# Losses
for reduction in ("none", "sum", "mean"):
    rows = 5 if reduction == "mean" else N
    row(
        f"cross_entropy {reduction}",
        lambda m, x, y, r=reduction: F(m).cross_entropy(x, y, ignore_index=1, reduction=r),
        wide(rows, 19),
        ints(0, 4, rows),
        bad=(
            lambda m, x, y: F(m).cross_entropy(x, y * 0 + 19),
            "cross_entropy",
            "index 19",
            "size 19",
        ),
    )
    row(
        f"cross_entropy options {reduction}",
        lambda m, x, y, p, w, r=reduction: (
            F(m).cross_entropy(x, y, reduction=r),
            F(m).cross_entropy(x, y, w.detach(), ignore_index=2, label_smoothing=0.2, reduction=r),
            F(m).cross_entropy(x, p, w.detach(), label_smoothing=0.1, reduction=r),
            F(m).nll_loss(x, y, w.detach(), ignore_index=0, reduction=r),
        ),
        real(rows, 4, 2, 3),
        ints(0, 4, rows, 2, 3),
        unit(rows, 4, 2, 3),
        positive(4),
        detaches=True,
        bad=(lambda m, x, y, p, w: F(m).cross_entropy(x, y[:, 0]), "need labels of shape"),
    )
row(
    "cross_entropy unbatched",
    lambda m, x, y: (F(m).cross_entropy(x, y), F(m).nll_loss(x, y, reduction="none")),
    real(5),
    ints(0, 5),
    bad=(lambda m, x, y: F(m).cross_entropy(x, y.float()), "integers", ".long()"),
)
for name in "mse_loss l1_loss binary_cross_entropy binary_cross_entropy_with_logits".split():
    row(
        name,
        lambda m, x, y, f=name: [
            getattr(F(m), f)(x, y, reduction=r) for r in ("none", "sum", "mean")
        ],
        unit(N, 1),
        unit(N, 1),
        bad=(lambda m, x, y, f=name: getattr(F(m), f)(x[:, 0], y), "(3,)", "(3, 1)"),
    )
row(
    "binary weights",
    lambda m, x, y, w: (
        F(m).binary_cross_entropy(y, 1 - y, w.detach()),
        F(m).binary_cross_entropy_with_logits(x, y, w.detach(), pos_weight=w.detach() * 2),
    ),
    wide(3, 4),
    unit(3, 4),
    positive(4),
    detaches=True,
)
