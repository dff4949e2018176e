"""Complex tensors from their parts, and back."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from nnframe.core import dtypes
from nnframe.core.autocast import widens_on_cpu
from nnframe.core.caching.call_cache import opaque
from nnframe.core.dispatch import copy_in
from nnframe.core.op import Op
from nnframe.core.spec import Spec, row_major
from nnframe.core.tensor import Tensor
from nnframe.core.writes import as_view
from nnframe.errors import DTypeError, ShapeError
from nnframe.ops.checks import same_dtype
from nnframe.ops.creation import ones_like
from nnframe.ops.elementwise.binary import where
from nnframe.ops.elementwise.define import broadcast_shape
from nnframe.ops.registry import export
from nnframe.ops.shape.join import stack
from nnframe.ops.shape.views import view_op


def _as_pairs(attrs: None, z: Spec) -> Spec:
    if not z.dtype.is_complex:
        raise DTypeError(f"view_as_real: expected a complex tensor, not {z.dtype.name}.")
    strides, logical = ((*(2 * n for n in own), 1) for own in (z.strides, z.logical_strides))
    shape, dtype = (*z.shape, 2), z.dtype.to_real()
    return z.but(shape=shape, strides=strides, logical_strides=logical, dtype=dtype)


def _holds_pairs(x: Tensor) -> bool:
    spec = x._spec
    are_even = all(n < 2 or not step % 2 for n, step in zip(spec.shape, spec.strides[:-1]))
    return spec.strides[-1] == 1 and are_even and not x._offset % (2 * spec.dtype.itemsize)


def _as_numbers(attrs: None, x: Spec) -> Spec:
    strides = tuple(n // 2 for n in x.strides[:-1])
    return x.but(
        shape=x.shape[:-1], strides=strides, logical_strides=strides, dtype=x.dtype.to_complex()
    )


def from_pairs(x: Tensor) -> Tensor:
    """Return `view_as_complex(x)`, of a copy if the layout needs that."""
    return as_view(VIEW_AS_COMPLEX, x if _holds_pairs(x) else copy_in(x, row_major), None)


# A pair's gradient, read as one number, is the complex gradient in PyTorch's convention.
VIEW_AS_REAL: Op = view_op("view_as_real", _as_pairs, lambda g: from_pairs(g))
VIEW_AS_COMPLEX: Op = view_op(
    "view_as_complex", _as_numbers, lambda g: as_view(VIEW_AS_REAL, g, None)
)


@export
def view_as_real(input: Tensor) -> Tensor:
    return as_view(VIEW_AS_REAL, input, None)


@export(cached=False)
@widens_on_cpu
def view_as_complex(input: Tensor) -> Tensor:
    _check_part("view_as_complex", input)
    if input.shape[-1:] != (2,) or not _holds_pairs(input):
        raise ShapeError(
            f"view_as_complex: the last dim must hold adjacent, aligned pairs, but the tensor is "
            f"{tuple(input.shape)} with the strides {input.stride()}. Reshape it, or call .clone()."
        )
    return as_view(VIEW_AS_COMPLEX, input, None)


def _check_part(op: str, x: Tensor) -> None:
    if x.dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"{op}: expected float32 or float64, not {x.dtype.name}. Call .float().")


def fresh(pairs: Tensor) -> Tensor:
    """Return new pairs as complex numbers, which are no view, as nothing else holds the pairs."""
    return _without_base(from_pairs(pairs))


@opaque
def _without_base(z: Tensor) -> Tensor:
    z._base = None
    return z


@export(name="complex")
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    same_dtype("complex", real=real._spec, imag=imag._spec)
    _check_part("complex", real)
    shape = broadcast_shape("complex", real.shape, imag.shape)
    return fresh(stack([x if x.shape == shape else x.expand(shape) for x in (real, imag)], -1))


@export
@widens_on_cpu
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    same_dtype("polar", abs=abs._spec, angle=angle._spec)
    return from_parts(abs * angle.cos(), abs * angle.sin())


@export
def real(input: Tensor) -> Tensor:
    return view_as_real(input).select(-1, 0) if input.is_complex() else input


@export
def imag(input: Tensor) -> Tensor:
    if not input.is_complex():
        raise DTypeError(f"imag: a {input.dtype.name} tensor has no imaginary part.")
    return view_as_real(input).select(-1, 1)


def part(view: Callable[[Tensor], Tensor]) -> property:
    """Return the attribute `real` or `imag`, which can be assigned to."""

    def assign(self: Tensor, value: Any) -> None:
        view(self).copy_(value)

    return property(view, assign)


@export(method=True, aliases="conj_physical")
def conj(input: Tensor) -> Tensor:
    """Return the conjugate, which for a complex tensor is a copy."""
    return from_parts(real(input), -imag(input)) if input.is_complex() else input


@export(method=True, aliases="resolve_neg")
def resolve_conj(input: Tensor) -> Tensor:
    return input


@export(method=True)
def adjoint(input: Tensor) -> Tensor:
    return conj(input.mT)


@export(method=True)
def isreal(input: Tensor) -> Tensor:
    return imag(input) == 0 if input.is_complex() else ones_like(input, dtype=dtypes.bool_)


@export(method=True)
def angle(input: Tensor) -> Tensor:
    if input.is_complex():
        return imag(input).atan2(real(input))
    x = input * 1.0
    return where(x < 0, math.pi, where(x >= 0, 0, x))


@export(method=True, inplace=True)
def sgn(input: Tensor) -> Tensor:
    if not input.is_complex():
        return input.sign()
    size = input.abs()
    return input / where(size == 0, math.inf, size)
