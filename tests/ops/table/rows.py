"""What a row is made of. `m` is nnframe or PyTorch, so one call gives the result and its oracle.

`N` in a shape is 3, or 0 in the test of empty inputs. `bad` is a call that must be refused, on the
row's own inputs, with words that the error has to contain.
"""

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


@dataclass(eq=False)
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
