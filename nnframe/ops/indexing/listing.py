"""Lists whose length is known beforehand, so that nothing is read: combinations, and indices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from nnframe.core.dtypes import Kind
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, ShapeError
from nnframe.ops.checks import check_counts, expect_dims
from nnframe.ops.creation import iota
from nnframe.ops.elementwise.binary import where
from nnframe.ops.indexing.search import searchsorted
from nnframe.ops.io.interop import as_tensor
from nnframe.ops.registry import export
from nnframe.ops.shape.join import stack
from nnframe.ops.shape.views import ints


@export(cached=False)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    expect_dims("combinations", 1, input=input)
    check_counts("combinations", least=0, r=r)
    if not r:
        return input.new_empty(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    places = np.fromiter(itertools.chain.from_iterable(choose(range(len(input)), r)), np.int64)
    return input[as_tensor(places.reshape(-1, r), device=input.device)]


@export(out=False)
def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Return the coordinates of flat indices, with one tensor for each dim."""
    sizes = ints("unravel_index", (shape,))
    if indices.dtype.kind is not Kind.INT:
        raise DTypeError(f"unravel_index: the indices must be integers, not {indices.dtype.name}.")
    if min(sizes, default=0) < 0:
        raise ShapeError(f"unravel_index: the shape {sizes} has a negative size.")
    return tuple(indices.long() // math.prod(sizes[i + 1 :]) % n for i, n in enumerate(sizes))


@export(method=True)
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """Return `nonzero(input)`, cut or padded to `size` rows."""
    check_counts("nonzero_static", least=0, size=size)
    ranks = iota(size, input.device)
    if not (input.ndim and input.numel()):
        return ranks.new_full((size, input.ndim), fill_value)
    places = searchsorted((input != 0).flatten().cumsum(0), ranks, right=True)
    coordinates = stack(unravel_index(places, input.shape), 1)
    return where((places < input.numel()).unsqueeze(1), coordinates, fill_value)
