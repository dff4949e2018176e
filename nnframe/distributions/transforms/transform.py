"""The base class of the transforms, and the inverse of one."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.distributions.constraints import Constraint
from nnframe.errors import ArgumentError
from nnframe.ops.registry import RealOperand


class Transform:
    """A subclass defines `domain`, `codomain`, `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1`, the inverse of the latest result is the very tensor that gave it, and the
    other way round. That is exact even where the function saturates.
    """

    bijective = False
    domain: Constraint
    codomain: Constraint
    _compared: tuple[str, ...] | None = None  # what makes two equal. Without it, only being one
    _latest: tuple[Tensor, Tensor] | None = None

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ArgumentError(f"{type(self).__name__}: cache_size is 0 or 1, not {cache_size}.")
        self._cache_size = cache_size
        super().__init__()

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ArgumentError(f"{self} changes event_dim. Ask its domain or its codomain.")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        return _InverseTransform(self)

    @property
    def sign(self) -> RealOperand:
        """1 where a function of one number increases, and -1 where it decreases."""
        raise NotImplementedError(f"{type(self).__name__} has no sign.")

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        new = copy.copy(self)
        new._cache_size = Transform(cache_size)._cache_size
        return new

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if (pair := self._latest) is None or pair[0] is not x:
            pair = self._latest = x, self._call(x)
        return pair[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if (pair := self._latest) is None or pair[1] is not y:
            pair = self._latest = self._inverse(y), y
        return pair[0]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no _call.")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse.")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Return log |det dy/dx| for each event."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian.")

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return Size(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return Size(shape)

    def __eq__(self, other: object) -> bool:
        if self is other or type(self) is not type(other) or self._compared is None:
            return self is other
        return all(_equal(getattr(self, name), getattr(other, name)) for name in self._compared)

    def __hash__(self) -> int:
        return hash(type(self))

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "_latest"}

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _equal(a: Any, b: Any) -> bool:
    same = a is b or a == b
    return bool(same.all() if isinstance(same, Tensor) else same)


class _InverseTransform(Transform):
    _compared = ("_forward",)

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._forward, self.bijective = transform, transform.bijective

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        return self._forward.codomain

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        return self._forward.domain

    @property
    def inv(self) -> Transform:
        return self._forward

    @property
    def sign(self) -> RealOperand:
        return self._forward.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._forward.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self._forward._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._forward(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return self._forward.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self._forward.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._forward})"
