"""`nf.linear_recurrence` and `nf.associative_scan`: the scans that are parallel over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnframe._utils.pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from nnframe.compiler.passes.pipeline import optimize
from nnframe.compiler.recorded import Recorded
from nnframe.compiler.scan.tracing import in_order_of
from nnframe.core.dispatch import apply, not_a_tensor
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.spec import Spec, axis_of, broadcasts_to
from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError, ShapeError
from nnframe.ops.elementwise.define import broadcast_shape, promoted
from nnframe.ops.reduce.linear_scan import LINEAR_SCAN, Direction
from nnframe.ops.shape.join import cat, stack


def _shapes(how: Direction, *specs: Spec) -> Spec:
    shape = broadcast_shape("linear_recurrence", *(x.shape for x in specs))
    return specs[0].new(shape, promoted("linear_recurrence", specs))


def _widened(how: Direction, *operands: Tensor) -> tuple[Spec, list[Tensor]]:
    """Return the result's spec, and a, b and the first state as the primitive takes them."""
    spec = _shapes(how, *(x._spec for x in operands))
    one_step = [1 if axis == how.dim else n for axis, n in enumerate(spec.shape)]
    shapes = spec.shape, spec.shape, one_step
    return spec, [x.to(spec.dtype.compute).expand(shape) for x, shape in zip(operands, shapes)]


def _definition(how: Direction, *operands: Tensor) -> Tensor:
    spec, (a, b, first) = _widened(how, *operands)
    before: Tensor = apply(LINEAR_SCAN, (a, b, first), how)[0]
    return (before * a + b).to(spec.dtype)


def _gradients(how: Direction, needs: tuple[bool, ...], g: Tensor, *operands: Tensor) -> Any:
    (_, (a, b, first)), back = _widened(how, *operands), how._replace(reverse=not how.reverse)
    before, g, a = apply(LINEAR_SCAN, (a, b, first), how)[0], g.to(a.dtype), a.conj()
    later, g_first = apply(LINEAR_SCAN, (a, g * a, a.new_zeros(()).expand_as(first)), back)
    adjoint = later + g
    grads = zip((adjoint * before.conj(), adjoint, g_first), operands, needs)
    return [
        (y if x.is_complex() else y.real).sum_to_size(x.shape).to(x.dtype) if need else None
        for y, x, need in grads
    ]


_fused_gradients = Recorded(_gradients, optimize)


def _backward(call: Call, needs: tuple[bool, ...], grads: Sequence[Tensor], *saved: Tensor) -> Any:
    return _fused_gradients(call.attrs, needs, grads[0], *saved)


LINEAR_RECURRENCE = Op(
    "linear_recurrence",
    _shapes,
    forward=Recorded(_definition, optimize),
    definition=_definition,
    backward=_backward,
    takes_complex=True,
)


def _as_tensor(value: object, b: Tensor) -> Tensor:
    if isinstance(value, int | float | complex):
        return b.new_zeros((), dtype=b.dtype.compute) + value if value else b.new_zeros(())
    if not isinstance(value, Tensor):
        raise not_a_tensor("linear_recurrence", value)
    return value


def linear_recurrence(
    a: Tensor | complex,
    b: Tensor,
    dim: int,
    initial: Tensor | complex | None = None,
    *,
    reverse: bool = False,
) -> Tensor:
    """Return h, where h[t] = a[t] * h[t - 1] + b[t] along `dim`, from `initial` or from zero.

    `a` and `b` broadcast, and `initial` broadcasts to one step of the result. It and `a` may be
    numbers.
    """
    if not isinstance(b, Tensor):
        raise not_a_tensor("linear_recurrence", b)
    a, first = _as_tensor(a, b), _as_tensor(0 if initial is None else initial, b)
    shape = broadcast_shape("linear_recurrence", a._spec.shape, b._spec.shape)
    if not shape:
        raise ShapeError("linear_recurrence: a and b have no dim to run along, as both are 0-d.")
    axis = axis_of("linear_recurrence", dim, len(shape))
    if not promoted("linear_recurrence", (a._spec, b._spec)).is_inexact:
        raise DTypeError(
            f"linear_recurrence: expected floats or complex numbers, not {a.dtype.name} and "
            f"{b.dtype.name}."
        )
    step = shape[:axis] + shape[axis + 1 :]
    if not broadcasts_to(first._spec.shape, step):
        raise ShapeError(
            f"linear_recurrence: initial is {tuple(first.shape)}, but one step is {step}."
        )
    first = first.expand(step).unsqueeze(axis) if first.ndim else first
    if 0 in shape:
        return a * first + b
    result: Tensor = apply(LINEAR_RECURRENCE, (a, b, first), Direction(axis, bool(reverse)))
    return result


def associative_scan(
    combine: Callable[[Any, Any], Any], xs: Any, dim: int, reverse: bool = False
) -> Any:
    """Return the running results of `combine(earlier, later)` along `dim`, by 2 log2(n) calls.

    `xs` is a tensor, or tensors in tuples, lists and dicts. `combine` must be associative. It gets
    two such trees with many elements along `dim`, and combines them in pairs. With `reverse`, the
    last element is the earliest.
    """
    leaves, structure = tree_flatten(xs, Tensor)
    if not leaves:
        raise DTypeError("associative_scan: xs must be a tensor, or containers that hold some.")
    axes = [axis_of("associative_scan", dim, x.ndim) for x in leaves]
    if not leaves[0].ndim or len({x.shape[axis : axis + 1] for x, axis in zip(leaves, axes)}) > 1:
        raise ShapeError(
            f"associative_scan: the tensors in xs need one length along dim {dim}, but their "
            f"shapes are {', '.join(str(tuple(x.shape)) for x in leaves)}."
        )

    def combined(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        pair = [
            tree_unflatten([x.movedim(0, axis) for x, axis in zip(own, axes)], structure)
            for own in (earlier, later)
        ]
        result = in_order_of(pair[1], combine(*pair))
        if (found := _outline(result)) != (expected := _outline(pair[1])):
            raise ShapeError(f"associative_scan: combine gets {expected} but returns {found}.")
        return [x.movedim(axis, 0) for x, axis in zip(tree_leaves(result, Tensor), axes)]

    def turned(x: Tensor) -> Tensor:
        return x.flip(0) if reverse else x

    results = _prefixes(combined, [turned(x.movedim(axis, 0)) for x, axis in zip(leaves, axes)])
    moved = [turned(x).movedim(0, axis).contiguous() for x, axis in zip(results, axes)]
    return tree_unflatten(moved, structure)


def _outline(tree: Any) -> str:
    return repr(tree_map_only(Tensor, lambda x: x._spec, tree))


def _prefixes(combined: Callable[..., list[Tensor]], xs: list[Tensor]) -> list[Tensor]:
    """Scan along dim 0 by Brent and Kung's scheme: first the pairs, and from those the rest."""
    if (n := len(xs[0])) < 2:
        return [x.clone() for x in xs]
    odd = _prefixes(combined, combined([x[: n - 1 : 2] for x in xs], [x[1::2] for x in xs]))
    if not (count := (n - 1) // 2):
        return [cat([x[:1], y]) for x, y in zip(xs, odd)]
    even = combined([y[:count] for y in odd], [x[2::2] for x in xs])
    return [
        cat([x[:1], stack([y[:count], z], 1).flatten(0, 1), y[count:]])
        for x, y, z in zip(xs, odd, even)
    ]
