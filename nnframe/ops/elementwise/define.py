"""What all elementwise ops share: broadcasting, promotion, the result's layout, and lowering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from nnframe.core import dtypes, settings
from nnframe.core.device import CPU
from nnframe.core.dispatch import apply, operand
from nnframe.core.dtypes import DType, Kind
from nnframe.core.fusion_group import FusionGroup, ScalarOp
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Ints, Spec, broadcast_strides, dense_strides, order_of, strided
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, ShapeError
from nnframe.ops.registry import Operand

SCALARS: dict[str, Callable[..., Any]] = {}  # each function of scalar.h, in NumPy
# The low bits of these functions' results depend only on the low bits of their operands.
MODULAR = frozenset("add sub mul neg where bitwise_and bitwise_or bitwise_xor".split())
Typing = Callable[[str, Sequence[Spec]], DType]  # the type that an op's operands are brought to


def broadcast_shape(op: str, *shapes: Ints) -> Ints:
    ndim = max(map(len, shapes))
    sizes = []
    for axis in range(-ndim, 0):
        seen = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if len(seen) > 1:
            listed = " and ".join(str(tuple(shape)) for shape in shapes if shape)
            raise ShapeError(
                f"{op}: the shapes {listed} do not broadcast: along dim {axis} they have the sizes "
                f"{sorted(seen)}. Sizes must be equal or 1; reshape or unsqueeze an operand."
            )
        sizes.append(seen.pop() if seen else 1)
    return tuple(sizes)


def promoted(op: str, specs: Sequence[Spec]) -> DType:
    """Promote as PyTorch does: a 0-d tensor, then a number, counts only if of a higher kind."""
    default = settings.current.default_dtype
    weak = {Kind.FLOAT: default, Kind.COMPLEX: default.to_complex()}
    tiers = (
        [spec.dtype for spec in specs if spec.ndim],
        [spec.dtype for spec in specs if not spec.ndim and not spec.immediate],
        [weak.get(spec.dtype.kind, spec.dtype) for spec in specs if spec.immediate],
    )
    found = [reduce(dtypes.promote_types, tier) for tier in tiers if tier]
    dtype = max(found, key=lambda dtype: dtype.kind)
    return next(x for x in found if x.is_inexact).to_complex() if dtype.is_complex else dtype


def floating(op: str, specs: Sequence[Spec]) -> DType:
    dtype = promoted(op, specs)
    return dtype if dtype.is_inexact else settings.current.default_dtype


def numeric(op: str, specs: Sequence[Spec]) -> DType:
    if (dtype := promoted(op, specs)).kind is Kind.BOOL:
        raise DTypeError(
            f"{op}: bool tensors have no {op}. Use ~, & or ^, or convert with .long()."
        )
    return dtype


def integral(op: str, specs: Sequence[Spec]) -> DType:
    if (dtype := promoted(op, specs)).is_inexact:
        raise DTypeError(f"{op}: expected integer or bool tensors, but got {dtype.name}.")
    return dtype


def may_wrap(spec: Spec, dtype: DType) -> bool:
    """Tell whether promotion has passed over an integer operand, which so may not fit `dtype`."""
    are_integers = spec.dtype.kind is dtype.kind is Kind.INT
    return are_integers and not spec.ndim and dtype is not spec.dtype and dtype.itemsize < 8


def result_spec(op: str, specs: Sequence[Spec], dtype: DType) -> Spec:
    """Broadcast the shapes, and lay the result out like the operands so all are read in order."""
    shape = broadcast_shape(op, *(spec.shape for spec in specs))

    def extent(spec: Spec) -> int:
        return sum(n > 1 and stride > 0 for n, stride in zip(spec.shape, spec.strides))

    def follow(spec: Spec, strides: Ints) -> Ints:
        return dense_strides(shape, order_of(shape, broadcast_strides(spec, shape, strides)))

    seen = max(specs, key=extent)
    real = max(specs, key=lambda spec: (extent(spec), spec.strides != spec.logical_strides))
    device = next((spec.device for spec in specs if spec.device is not CPU), CPU)
    return strided(
        shape, follow(real, real.strides), follow(seen, seen.logical_strides), dtype, device
    )


def elementwise(
    name: str,
    reference: Callable[..., Any] | None,
    *gradients: Callable[..., Any] | None,
    operands: str = "x",
    typing: Typing = promoted,
    compares: bool = False,
    is_exact: bool = False,
    scalar: str | None = None,
) -> Op:
    """Make the record of an op that is one function of scalar.h, named `scalar` or `name`.

    `reference` computes it in NumPy, and `gradients` has the VJP for each of `operands`.
    An op that `compares` or `is_exact` rounds its operands to their common type, as the last bit of
    one can decide its result. A number or a 0-d tensor wraps around to a narrower integer type.
    """
    if reference:
        SCALARS[scalar or name] = reference

    def shapes(attrs: None, *specs: Spec) -> Spec:
        if len(specs) != (count := len(operands.split())):
            raise TypeError(f"{name}: expected {count} operand(s) in all, but got {len(specs)}.")
        dtype = typing(name, specs)
        return result_spec(name, specs, dtypes.bool_ if compares else dtype)

    def lower(call: Call) -> FusionGroup:
        dtype = typing(name, call.inputs)
        steps = [ScalarOp("load", dtype.compute, (i,)) for i in range(len(call.inputs))]
        args = list(range(len(steps)))
        rounds = (compares or is_exact) and dtype in (dtypes.float16, dtypes.bfloat16)
        for i, spec in enumerate(call.inputs):
            wraps = name not in MODULAR and may_wrap(spec, dtype)
            if wraps or (rounds and spec.dtype is not dtype):
                args[i] = len(steps)  # or a half-precision 0.1 would not equal 0.1
                steps.append(ScalarOp("cast", dtype, (i,)))
        steps.append(ScalarOp(scalar or name, dtype.compute, tuple(args)))
        return FusionGroup(len(call.inputs), tuple(steps), (len(steps) - 1,))

    return Op(name, shapes, lower=lower, operands=f"{operands} -> out", gradients=gradients)


def binary_op(name: str, reference: Callable[..., Any], *gradients: Any, **options: Any) -> Op:
    return elementwise(name, reference, *gradients, operands="a b", **options)


def apply_elementwise(op: Op, *values: Operand) -> Tensor:
    result: Tensor = apply(op, [operand(op.name, value) for value in values])
    return result


def binary_function(op: Op) -> Callable[[Operand, Operand], Tensor]:
    def function(input: Operand, other: Operand) -> Tensor:
        return apply_elementwise(op, input, other)

    function.__name__ = op.name
    function.__module__, function.__qualname__ = "nnframe", f"Tensor.{op.name}"  # for pickle
    function.__doc__ = f"Return the {op.name} of each pair of elements, with broadcasting."
    return function


def unary_function(op: Op, rounds: bool = False) -> Callable[[Tensor], Tensor]:
    def function(input: Tensor) -> Tensor:
        if rounds and not input.dtype.is_inexact:
            return input.clone()
        result: Tensor = apply(op, (input,))
        return result

    function.__name__ = op.name
    function.__module__, function.__qualname__ = "nnframe", f"Tensor.{op.name}"  # for pickle
    function.__doc__ = f"Return the {op.name} of each element."
    return function


def floating_function(
    name: str, reference: Callable[..., Any], gradient: Any
) -> Callable[[Tensor], Tensor]:
    return unary_function(elementwise(name, reference, gradient, typing=floating))
