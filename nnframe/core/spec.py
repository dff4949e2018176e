"""Everything about a tensor except its values, and the arithmetic of strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from nnframe.core.device import Device
from nnframe.core.dtypes import DType
from nnframe.errors import OutOfRangeError, ShapeError

Ints = tuple[int, ...]
Order = Callable[[int], Ints]  # rank -> the axes, from the outermost in memory to the innermost

MAX_DIMS = 32
ALIGNMENT = 16  # bytes
_FIELDS = "shape", "strides", "logical_strides", "dtype", "device", "aligned"


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    if not TYPE_CHECKING:  # to type checkers it is indexed as any tuple is

        def __getitem__(self, key):
            value = tuple.__getitem__(self, key)
            return Size(value) if type(key) is slice else value

    def __repr__(self) -> str:
        return f"{DType.package}.Size({list(self)})"


def row_major(ndim: int) -> Ints:
    return tuple(range(ndim))


def channels_last(ndim: int) -> Ints:
    return (0, *range(2, ndim), 1) if ndim > 2 else row_major(ndim)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Spec:
    """A shape, a layout, a dtype and a device.

    Specs are shared and hash by identity, which keeps the kernel cache quick. Two equal specs can
    still be different objects, so identity only ever serves as a shortcut.
    """

    shape: Ints
    size: Size  # the shape as users get it, which is slower to index
    strides: Ints  # in elements, never negative; meaningless along an axis of size 1
    logical_strides: Ints  # the strides that PyTorch would have here, which decide what is a view
    dtype: DType
    device: Device
    aligned: bool  # the first element's address is a multiple of ALIGNMENT
    immediate: bool  # a Python number, which a kernel gets by value
    numel: int
    nbytes: int  # from the first element to the end of the last

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def order(self) -> Ints:
        return order_of(self.shape, self.strides)

    @property
    def overlaps(self) -> bool:
        """Whether several elements share an address, as after `expand`."""
        axes = zip(self.shape, self.strides)
        return 0 in self.strides and any(n > 1 and stride == 0 for n, stride in axes)

    def is_dense(self, order: Order | None = None) -> bool:
        """Tell whether the elements fill their memory without gaps, in this order or in any."""
        axes = order(self.ndim) if order else self.order
        return same_strides(self.shape, self.strides, dense_strides(self.shape, axes))

    def but(self, **changes: Any) -> Spec:
        """Return a spec that differs in the named fields."""
        return strided(*[changes.get(name, getattr(self, name)) for name in _FIELDS])

    def new(
        self, shape: Sequence[int], dtype: DType | None = None, order: Order = row_major
    ) -> Spec:
        """Return a new tensor's spec. It reports channels-last strides only if this spec does."""
        spec = dense(tuple(shape), dtype or self.dtype, self.device, order)
        return (
            spec.but(logical_strides=spec.strides)
            if order is not row_major and self.shows(order)
            else spec
        )

    def shows(self, order: Order) -> bool:
        """Tell whether this has four or more dims, and logical strides in this order."""
        return self.ndim > 3 and order_of(self.shape, self.logical_strides) == order(self.ndim)

    def like(self, dtype: DType | None = None) -> Spec:
        """Return a new tensor's spec, with the same shape and order of axes."""
        return _like(self, dtype or self.dtype)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def strided(
    shape: Ints,
    strides: Ints,
    logical_strides: Ints,
    dtype: DType,
    device: Device,
    aligned: bool = True,
    immediate: bool = False,
) -> Spec:
    return _shared(shape, strides, logical_strides, dtype, device, aligned, immediate)


@lru_cache(maxsize=1 << 16)
def _shared(shape: Ints, strides: Ints, logical_strides: Ints, dtype: DType, *rest: Any) -> Spec:
    shape, strides, logical_strides = (
        tuple(map(int, own)) for own in (shape, strides, logical_strides)
    )  # they may be NumPy integers
    if len(shape) > MAX_DIMS:
        raise ShapeError(f"a tensor has at most {MAX_DIMS} dimensions, not {len(shape)}.")
    if any(n < 0 for n in shape):
        raise ShapeError(f"a size cannot be negative, but the shape is {tuple(shape)}.")
    if math.prod(max(n, 1) for n in shape) * dtype.itemsize >= 1 << 63:
        raise MemoryError(
            f"a tensor of shape {tuple(shape)} has more bytes than 64 bits can count."
        )
    numel = math.prod(shape)
    span = numel and 1 + sum((n - 1) * stride for n, stride in zip(shape, strides))
    device, aligned, immediate = rest
    nbytes = span * dtype.itemsize
    return Spec(
        shape,
        Size(shape),
        strides,
        logical_strides,
        dtype,
        device,
        aligned,
        immediate,
        numel,
        nbytes,
    )


@lru_cache(maxsize=1 << 12)
def dense(shape: Ints, dtype: DType, device: Device, order: Order = row_major) -> Spec:
    """Return a new tensor's spec. Whatever its order in memory, users see it as row-major."""
    strides = dense_strides(shape, order(len(shape)))
    return strided(shape, strides, dense_strides(shape), dtype, device)


@lru_cache(maxsize=1 << 12)
def _like(spec: Spec, dtype: DType) -> Spec:
    strides = dense_strides(spec.shape, spec.order)
    logical_strides = dense_strides(spec.shape, order_of(spec.shape, spec.logical_strides))
    return strided(spec.shape, strides, logical_strides, dtype, spec.device)


@lru_cache(maxsize=1 << 12)
def dense_strides(shape: Ints, order: Ints | None = None) -> Ints:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


@lru_cache(maxsize=1 << 12)
def order_of(shape: Ints, strides: Ints) -> Ints:
    """Return the axes by falling stride. Those of size 1 or stride 0 keep their place."""
    telling = [axis for axis, n in enumerate(shape) if n > 1 and strides[axis]]
    moved = dict(zip(telling, sorted(telling, key=lambda axis: -strides[axis])))
    return tuple(moved.get(axis, axis) for axis in range(len(shape)))


def same_strides(shape: Ints, first: Ints, second: Ints) -> bool:
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, first, second))


def broadcasts_to(shape: Ints, larger: Ints) -> bool:
    sizes = zip(reversed(shape), reversed(larger))
    return len(shape) <= len(larger) and all(n in (1, room) for n, room in sizes)


@lru_cache(maxsize=1 << 12)
def broadcast_strides(spec: Spec, shape: Ints, strides: Ints | None = None) -> Ints:
    """Return the strides that read `spec` as if it had the larger `shape`."""
    own = (stride if n > 1 else 0 for n, stride in zip(spec.shape, strides or spec.strides))
    return (*[0] * (len(shape) - spec.ndim), *own)


def coalesce(shape: Ints, *strides: Ints) -> tuple[Ints, list[Ints]]:
    """Return the fewest nested loops that walk several operands together, and each one's steps.

    The loops follow the first operand's memory, outermost first. There is at least one.
    """
    loops: list[tuple[int, Ints]] = []
    for axis in order_of(shape, strides[0]):
        n, steps = shape[axis], tuple(operand[axis] for operand in strides)
        if n == 1:
            continue
        if loops and loops[-1][1] == tuple(step * n for step in steps):
            n *= loops.pop()[0]
        loops.append((n, steps))
    sizes, all_steps = zip(*loops or [(1, (0,) * len(strides))])
    return sizes, list(zip(*all_steps))


def axis_of(op: str, dim: int, ndim: int) -> int:
    """Check a user's `dim` and make it non-negative. A 0-d tensor accepts 0 and -1."""
    limit = max(ndim, 1)
    if not -limit <= dim < limit:
        raise OutOfRangeError(
            f"{op}: dim {dim} is out of range for a tensor of {ndim} dimensions. "
            f"Use a dim from {-limit} to {limit - 1}."
        )
    return dim % limit
