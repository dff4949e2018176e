"""Transforms that are made of others."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.distributions import constraints
from nnframe.distributions.transforms.transform import Transform
from nnframe.distributions.utils import sum_rightmost
from nnframe.errors import ShapeError
from nnframe.ops.registry import RealOperand
from nnframe.ops.shape.join import cat, stack


def _log_det(transform: Transform, x: Tensor, y: Tensor, event_dim: int) -> Tensor:
    """Return a transform's log-determinant for each event of `event_dim` dims in x."""
    spare = event_dim - transform.domain.event_dim
    return sum_rightmost(transform.log_abs_det_jacobian(x, y), spare)


def _cached(parts: Sequence[Transform], cache_size: int) -> list[Transform]:
    return [part.with_cache(cache_size) if cache_size else part for part in parts]


class ComposeTransform(Transform):
    """The parts, first to last. Each of them keeps its own cache."""

    _compared = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = _cached(parts, cache_size)
        self.bijective = all(part.bijective for part in self.parts)

    def _event_dims(self) -> list[int]:
        """Return the least number of event dims before each part, and after the last."""
        gained, needed = [0], 0
        for part in self.parts:
            needed = max(needed, part.domain.event_dim - gained[-1])
            gained.append(gained[-1] + part.codomain.event_dim - part.domain.event_dim)
        return [needed + n for n in gained]

    @property
    def domain(self) -> constraints.Constraint:  # type: ignore[override]
        first = self.parts[0].domain if self.parts else constraints.real
        return constraints.with_event_dim(first, self._event_dims()[0])

    @property
    def codomain(self) -> constraints.Constraint:  # type: ignore[override]
        last = self.parts[-1].codomain if self.parts else constraints.real
        return constraints.with_event_dim(last, self._event_dims()[-1])

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    @property
    def sign(self) -> RealOperand:
        return math.prod(part.sign for part in self.parts)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts])

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        if not self.parts:
            return x.new_zeros(x.shape)
        values = [x]
        for part in self.parts[:-1]:
            values.append(part(values[-1]))
        first, *others = map(_log_det, self.parts, values, [*values[1:], y], self._event_dims())
        return sum(others, first)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return Size(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.parts))})"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Another transform, whose log-determinant is summed over more of the last dims."""

    _compared = ("base_transform", "reinterpreted_batch_ndims")

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform, self.bijective = base_transform, base_transform.bijective
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    @property
    def sign(self) -> RealOperand:
        return self.base_transform.sign

    def _checked(self, x: Tensor, side: constraints.Constraint) -> Tensor:
        if x.ndim < side.event_dim:
            raise ShapeError(f"{self}: {tuple(x.shape)} holds no event of {side.event_dim} dims.")
        return x

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(self._checked(x, self.domain))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(self._checked(y, self.codomain))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_det(self.base_transform, x, y, self.domain.event_dim)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_transform}, {self.reinterpreted_batch_ndims})"


class CatTransform(Transform):
    """One transform for each slice along a dim. The slices have the `lengths`, or else 1."""

    _compared = ("transforms", "dim", "lengths")

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        self.bijective = all(part.bijective for part in self.transforms)
        self.domain = constraints.cat([t.domain for t in self.transforms], dim, lengths)
        self.codomain = constraints.cat([t.codomain for t in self.transforms], dim, lengths)

    def _slices(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths, self.dim)

    def _call(self, x: Tensor) -> Tensor:
        return cat([t(part) for t, part in zip(self.transforms, self._slices(x))], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return cat([t.inv(part) for t, part in zip(self.transforms, self._slices(y))], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        slices = zip(self.transforms, self._slices(x), self._slices(y))
        parts = [_log_det(*each, self.domain.event_dim) for each in slices]
        return constraints.join_events(parts, self.dim % x.ndim, operator.add)


class StackTransform(Transform):
    """One transform for each index along a batch dim."""

    _compared = ("transforms", "dim")

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        self.bijective = all(part.bijective for part in self.transforms)
        self.domain = constraints.stack([t.domain for t in self.transforms], dim)
        self.codomain = constraints.stack([t.codomain for t in self.transforms], dim)

    def _slices(self, x: Tensor) -> Sequence[Tensor]:
        if x.size(self.dim) != len(self.transforms):
            raise ShapeError(
                f"StackTransform: there are {len(self.transforms)} transforms, but dim {self.dim} "
                f"of {tuple(x.shape)} has another size."
            )
        return x.unbind(self.dim)

    def _call(self, x: Tensor) -> Tensor:
        return stack([t(part) for t, part in zip(self.transforms, self._slices(x))], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return stack([t.inv(part) for t, part in zip(self.transforms, self._slices(y))], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        slices = zip(self.transforms, self._slices(x), self._slices(y))
        return stack([_log_det(*each, self.domain.event_dim) for each in slices], self.dim % x.ndim)
