"""Recurrent layers."""

import functools

from tests.ops.table.rows import (
    F,
    N,
    real,
    row,
    small,
)


@functools.cache
def layer_of(m, kind, **options):
    return getattr(m.nn, kind)(5, 7, **options)


def with_weights(m, layer, weights, *args, **kwargs):
    """The layer's results, as a flat list."""
    named = dict(zip((name for name, _ in layer.named_parameters()), weights))
    result = m.func.functional_call(layer, named, args, kwargs)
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


def linear_recurrence(m, a, b, first, reverse=False):
    if m.__name__ != "torch":
        return m.linear_recurrence(a, b, -2, first, reverse=reverse)
    order, states = -1 if reverse else 1, [first]
    for decay, inflow in list(zip(a.expand_as(b).unbind(-2), b.unbind(-2)))[::order]:
        states.append(decay * states[-1] + inflow)
    return m.stack(states[1:][::order], -2)


row("linear_recurrence", linear_recurrence, small(N, 5, 2), real(N, 5, 2), real(N, 2))
row(
    "linear_recurrence reverse",
    functools.partial(linear_recurrence, reverse=True),
    small(2),
    real(N, 18, 2),
    real(2),
)
row(
    "associative_scan",
    lambda m, x: x.cumprod(0) if m.__name__ == "torch" else m.associative_scan(m.mul, x, 0),
    real(6, N),
)
