"""Factories: tensors of a given shape, ranges and identity matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnframe.core import dtypes, settings
from nnframe.core.device import Device, DeviceLike, resolve
from nnframe.core.dispatch import Number, allocate, apply, operand
from nnframe.core.dtypes import DType, Kind
from nnframe.core.layout import Layout, MemoryFormat
from nnframe.core.op import Op
from nnframe.core.spec import dense
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, refuse
from nnframe.ops.checks import check_fits, wrapped
from nnframe.ops.copy import in_format
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import promoted
from nnframe.ops.registry import export
from nnframe.ops.shape.views import ints

_ZEROS = {Kind.BOOL: False, Kind.INT: 0, Kind.FLOAT: 0.0, Kind.COMPLEX: 0j}

IOTA = Op(
    "iota",
    lambda attrs: dense((attrs[0],), dtypes.int64, attrs[1]),
    lambda call: np.arange(call.attrs[0]),
)


def iota(n: int, device: Device) -> Tensor:
    result: Tensor = apply(IOTA, (), (*ints("size", (n,)), device))
    return result


def finish(
    result: Tensor, requires_grad: bool = False, pin_memory: bool = False, layout: object = None
) -> Tensor:
    """Apply the flags that every factory takes."""
    refuse("a new tensor", layout=layout not in (None, Layout.strided))
    if pin_memory:
        result = result.pin_memory()
    return result.requires_grad_() if requires_grad else result


@export
def empty(
    *sizes: Any,
    size: Sequence[int] | None = None,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    memory_format: MemoryFormat | None = None,
    **flags: bool,
) -> Tensor:
    dtype = settings.current.default_dtype if dtype is None else dtypes.checked(dtype)
    shape = ints("size", sizes if size is None else size)
    spec = dense(shape, dtype, resolve(device))
    return finish(allocate(in_format(spec, memory_format) if memory_format else spec), **flags)


def filled(fill: Callable[[Tensor], Tensor], *sizes: Any, **options: Any) -> Tensor:
    wanted = options.pop("requires_grad", False)
    return finish(fill(empty(*sizes, **options)), wanted)


@export
def zeros(*sizes: Any, **options: Any) -> Tensor:
    return filled(lambda x: x.zero_(), *sizes, **options)


@export
def ones(*sizes: Any, **options: Any) -> Tensor:
    return filled(lambda x: x.fill_(1), *sizes, **options)


@export
def full(
    size: Sequence[int], fill_value: Number | Tensor, *, dtype: DType | None = None, **options: Any
) -> Tensor:
    """Only the kind of `fill_value` decides the dtype, also where it is a tensor."""
    if dtype is None:
        number = _ZEROS[fill_value.dtype.kind] if isinstance(fill_value, Tensor) else fill_value
        dtype = promoted("full", [operand("full", number)._spec])
    return filled(lambda x: x.fill_(fill_value), size, dtype=dtype, **options)


def like(input: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """Return a factory's options, with the dtype and the device of `input` as defaults."""
    given = {name: value for name, value in options.items() if value is not None}
    return {"dtype": input.dtype, "device": input.device} | given


@export
def empty_like(
    input: Tensor,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    memory_format: MemoryFormat | None = None,
    **flags: Any,
) -> Tensor:
    if input.layout is not Layout.strided:
        return empty(input.shape, **like(input, {"dtype": dtype, "device": device}), **flags)
    spec = in_format(input._spec, memory_format)
    if dtype is not None:
        spec = spec.but(dtype=dtypes.checked(dtype))
    if device is not None:
        spec = spec.but(device=resolve(device))
    return finish(allocate(spec), **flags)


@export
def zeros_like(input: Tensor, **options: Any) -> Tensor:
    return full_like(input, 0, **options)


@export
def ones_like(input: Tensor, **options: Any) -> Tensor:
    return full_like(input, 1, **options)


@export
def full_like(
    input: Tensor, fill_value: Number, *, requires_grad: bool = False, **options: Any
) -> Tensor:
    return finish(empty_like(input, **options).fill_(fill_value), requires_grad)


@export
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    **flags: bool,
) -> Tensor:
    bounds = (0, start, step) if end is None else (start, end, step)
    start, end, step = (v.item() if isinstance(v, Tensor | np.generic) else v for v in bounds)
    if step == 0 or not math.isfinite(end - start) or (end - start) * step < 0:
        raise ArgumentError(f"arange: steps of {step} do not lead from {start} to {end}.")
    if dtype is not None and not dtype.is_inexact and abs(step) < 1:
        raise ArgumentError(f"arange: a step of {step} is 0 in {dtype.name}.")
    if dtype is not None and not dtype.is_inexact:  # PyTorch drops the fractions, in two ways
        if dtype is not dtypes.int64:
            end = int(start) + int(step) * math.ceil((end - start) / step)
        start, end, step = int(start), int(end), int(step)
    if all(isinstance(value, int) for value in (start, end, step)):
        values, natural = iota(len(range(start, end, step)), resolve(device)), dtypes.int64
    else:
        values = iota(math.ceil((end - start) / step), resolve(device)).double()
        natural = settings.current.default_dtype
    if (start, step) != (0, 1):
        values = values * step + start
    return finish(values.to(dtype or natural), **flags)


@export
def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    **flags: bool,
) -> Tensor:
    """Count each half from its own end, so that both ends and all whole steps are exact."""
    if dtype is not None:
        check_fits("linspace", dtype, start, end)
        start, end = (start, end) if dtype.is_inexact else (int(start), int(end))
        if dtype.kind is Kind.INT:
            start, end = wrapped(int(start), dtype), wrapped(int(end), dtype)
    places, step = iota(steps, resolve(device)).double(), (end - start) / max(steps - 1, 1)
    from_end = end - (steps - 1 - places) * step
    values = where(places < max(steps // 2, 1), start + places * step, from_end)
    return finish(values.to(dtype or settings.current.default_dtype), **flags)


@export
def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    **flags: bool,
) -> Tensor:
    rows, columns = (iota(size, resolve(device)) for size in (n, n if m is None else m))
    return finish((rows[:, None] == columns).to(dtype or settings.current.default_dtype), **flags)


@export
def logspace(start: float, end: float, steps: int, base: float = 10.0, **options: Any) -> Tensor:
    dtype = options.pop("dtype", None) or settings.current.default_dtype
    start, end = (start, end) if dtype.is_inexact else (int(start), int(end))
    device = options.pop("device", None)
    exponents = linspace(start, end, steps, dtype=dtypes.float64, device=device)
    return finish((float(base) ** exponents).to(dtype), **options)
