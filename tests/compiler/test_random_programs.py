"""Seeded random programs give the same results compiled as in eager mode.

They have Python state, branches, reads, views, writes, arrays, gradients and changing shapes.
"""

import os
import random
from types import SimpleNamespace

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim

SEEDS = range(int(os.environ.get("PROGRAMS", 60)))


def counted(s, a, b):
    s.count += 1
    return a * (1 + s.count % 7 / 8)


def remembered(s, a, b):
    s.kept.append(a.detach())
    return b


def carried(s, a, b):
    old, s.carry = s.carry, a.detach().mean(0).tanh()
    return b + old


def written_through_a_view(s, a, b):
    own = a.clone()
    own[:, 1:3].mul_(b[:, :2].sigmoid())
    own.t()[0] = 0.5
    return own


def added_to_a_buffer(s, a, b):
    s.buffer[s.count % 4].add_(a.detach().tanh().mean())
    return b * s.buffer.cos()


def through_an_array(s, a, b):
    s.array += 0.125
    y = a + nf.from_numpy(s.array).to(a.device)
    s.array[0] *= -1
    return y


def written_to_an_array(s, a, b):
    nf.from_numpy(s.array).copy_(a.detach()[0].tanh())
    return b * float(s.array[1])


def hooked(s, a, b):
    y = a * 1
    if y.requires_grad:
        y.register_hook(lambda g: g * (1 + s.count % 2))
    return y


def rebound(s, a, b):
    s.buffer.data = s.buffer.data * 0.5
    return a + s.buffer


def failing(s, a, b):
    s.buffer.add_(0.25)
    if s.draws.random() < 0.2:
        raise LookupError
    return a


def through_an_image(s, a, b):
    features = s.norm(s.conv(a.view(-1, 1, 2, 2))).relu_() * 1
    flat = features.view(len(a), -1)
    flat[:, ::3] *= 0.5
    return features.mean(1).flatten(1)


STATEMENTS = [
    lambda s, a, b: a + b,
    lambda s, a, b: (a * b).tanh(),
    lambda s, a, b: s.linear(a).relu(),
    lambda s, a, b: s.linear(a).add_(b).sigmoid_(),
    lambda s, a, b: F.dropout(a, 0.25),
    lambda s, a, b: a * s.draws.random() - s.draws.randrange(3),
    lambda s, a, b: a.softmax(1) + nf.tensor([s.count, 1, 2, 3], device=a.device) / 10,
    lambda s, a, b: a.exp().clamp(max=2) if s.count % 2 else b.sin(),
    lambda s, a, b: a if a.mean() > 0.013 else b,
    lambda s, a, b: b * min(1.0, abs(a.sum().item())),
    lambda s, a, b: b + a[a > 0.013].sum() / 20,
    lambda s, a, b: nf.cat([a[:, 2:], b[:, :2]], 1),
    lambda s, a, b: a.flip(0) - b.t().contiguous().t(),
    lambda s, a, b: F.layer_norm(a + s.buffer.cumsum(0), (4,), eps=0.1),
    lambda s, a, b: a + b[nf.randint(len(b), (len(b),), device=a.device)],
    lambda s, a, b: a.detach() + b.max(0, keepdim=True).values,
    counted, remembered, carried, written_through_a_view, added_to_a_buffer, through_an_array,
    written_to_an_array, hooked, rebound, failing, through_an_image,
]  # fmt: skip


def run(seed, wrap, device):
    author = random.Random(seed)
    lines = [(author.choice(STATEMENTS), author.random(), author.random()) for _ in range(8)]
    lengths = author.choice([[3], [3, 5], [2, 3, 4, 5, 6]])
    inside, clears = author.random() < 0.7, author.random() < 0.8

    nf.manual_seed(seed)
    nf.set_default_dtype(nf.float64)
    s = SimpleNamespace(count=0, kept=[], draws=random.Random(seed), array=np.zeros(4))
    s.buffer, s.carry = nf.zeros(4, device=device), nf.zeros(4, device=device)
    layers = nn.ModuleList([nn.Linear(4, 4), nn.Conv2d(1, 3, 1), nn.BatchNorm2d(3, eps=0.1)])
    s.linear, s.conv, s.norm = layers.to(device)
    optimizer = optim.SGD(layers.parameters(), 0.05, momentum=0.5)

    def update(loss):
        if clears:
            optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    @wrap
    def step(x):
        values = [x, s.linear(x)]
        for statement, i, j in lines:
            values.append(statement(s, values[int(i * len(values))], values[int(j * len(values))]))
        loss = sum(value.tanh().mean() for value in values)
        if inside:
            update(loss)
        return loss

    for i in range(10):
        try:
            loss = step(nf.randn(lengths[i % len(lengths)], 4, device=device))
        except LookupError:
            continue
        if not inside:
            update(loss)
        s.kept.append(loss.detach())
    tensors = [*s.kept, s.buffer, s.carry, *layers.state_dict().values()]
    return [s.count, *s.array, *(value for x in tensors for value in x.flatten().tolist())]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_agrees_with_eager_mode(seed, device):
    wanted = run(seed, lambda f: f, device)
    np.testing.assert_allclose(run(seed, nf.compile, device), wanted, rtol=1e-7, atol=1e-9)
