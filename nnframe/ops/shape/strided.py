"""`as_strided`: a view with any strides, counted in the layout that `stride()` reports."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.hidden import logical_spec
from nnframe.core.node import Partial
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Ints, Spec
from nnframe.core.tensor import Tensor
from nnframe.core.writes import as_view
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.creation import iota
from nnframe.ops.indexing.gather_scatter import IndexOptions, ScatterReduce, put
from nnframe.ops.registry import export
from nnframe.ops.shape.views import ints, view_op


def _restrided(attrs: tuple[Ints, Ints], vector: Spec) -> Spec:
    shape, steps = attrs
    strides = tuple(step * vector.strides[0] for step in steps)  # not 1 in a hidden layout
    return vector.but(shape=shape, strides=strides, logical_strides=steps)


def _restrided_vjp(g: Tensor, call: Call) -> Partial:
    places = iota(1, g.device)[0]
    for n, step in zip(*call.attrs):
        places = places[..., None] + iota(n, g.device) * step
    lookup = IndexOptions("as_strided", reduce=ScatterReduce.ADD)
    return Partial(lambda whole: put(whole, 0, places.flatten(), g.flatten(), lookup))


RESTRIDE = view_op("as_strided", _restrided, _restrided_vjp)


@export(method=True, cached=False, out=False)
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """Return a view of the memory of `input`, or of the tensor that `input` is a view of."""
    shape, steps = ints("as_strided", size), ints("as_strided", stride)
    if len(shape) != len(steps) or min((0, *shape, *steps)) < 0:
        raise ArgumentError(
            f"as_strided: each size needs a stride, and none may be negative: {shape}, {steps}."
        )
    first = input.storage_offset() if storage_offset is None else storage_offset
    span = 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, steps))
    for x in (input,) if input._base is None else (input, input._base):
        spec, start = logical_spec(x._spec, 0), first - x.storage_offset()
        if x.dtype is input.dtype and spec.is_dense() and 0 <= start <= spec.numel - span:
            source = x.detach() if x.requires_grad and not input.requires_grad else x
            vector = source.permute(spec.order).view(-1)[start : start + span]
            return as_view(RESTRIDE, vector, (shape, steps))
    raise ShapeError(
        f"as_strided: the elements {first} to {first + span - 1} do not lie in one dense tensor. "
        f"The input is {tuple(input.shape)}, with the strides {input.stride()} and the offset "
        f"{input.storage_offset()}."
    )
