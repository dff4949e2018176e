"""Loss scaling, which keeps small float16 gradients from becoming 0."""

from __future__ import annotations

import warnings
from functools import reduce
from typing import TYPE_CHECKING, Any

from nnframe.compiler.recorded import Recorded
from nnframe.core import dtypes
from nnframe.core.device import Device, cuda_package
from nnframe.core.modes import Recorder, are_reads_costly, using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, AutogradError, DTypeError
from nnframe.ops.copy import assign
from nnframe.ops.creation import full
from nnframe.ops.elementwise.binary import where

if TYPE_CHECKING:
    from nnframe.optim.optimizer import Optimizer


@Recorded
def _unscale(scale: Tensor, overflowed: Tensor, *grads: Tensor) -> Tensor:
    """Unscale the gradients, and return whether any of them is infinite or NaN."""
    inverse = scale.reciprocal()
    for grad in grads:
        grad.mul_(inverse)
    found = reduce(Tensor.add, [(grad * 0).sum().float() for grad in grads]).isnan()
    assign(overflowed, overflowed | found)
    return found


@Recorded
def _adapt(
    scale: Tensor, streak: Tensor, overflowed: Tensor, growth: float, backoff: float, interval: int
) -> None:
    is_due, grown = streak + 1 >= interval, scale * growth
    assign(
        scale, where(overflowed, scale * backoff, where(is_due & grown.isfinite(), grown, scale))
    )
    assign(streak, where(overflowed | is_due, 0, streak + 1))
    assign(overflowed, overflowed & False)


def _step_unless(found: Tensor | None, optimizer: Optimizer, /, *args: Any, **kwargs: Any) -> Any:
    if found is None:
        return optimizer.step(*args, **kwargs)
    if are_reads_costly() and not (args or kwargs) and hasattr(optimizer, "_step_unless"):
        return optimizer._step_unless(found)
    return None if found else optimizer.step(*args, **kwargs)


class GradScaler:
    """Multiplies the loss, and skips a step whose gradients overflow. It works when compiled."""

    _stepped: tuple[Optimizer, ...] = ()  # since the last update

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and Device(device).type == "cuda" and not cuda_package().device_count():
            warnings.warn('GradScaler: there is no GPU, so it is off. Pass "cpu".', stacklevel=2)
            enabled = False
        self._enabled = enabled
        self._device = Device(device if enabled else "cpu")
        self._unscaled: dict[Optimizer, Tensor | None] = {}  # whether their gradients overflowed
        with using(without=Recorder):
            self._scale, self._streak, self._overflowed = (
                full((), 0, dtype=dtype, device=self._device)
                for dtype in (dtypes.float32, dtypes.int64, dtypes.bool_)
            )
            self._configure(init_scale, growth_factor, backoff_factor, growth_interval)

    def _configure(self, scale: float, growth: float, backoff: float, interval: int) -> None:
        if not (scale > 0 and growth > 1 and 0 < backoff < 1 and interval >= 1):
            raise ArgumentError(
                "GradScaler: it needs a scale above 0, growth_factor > 1 > backoff_factor > 0 and "
                f"a growth_interval of at least 1, not {scale}, {growth}, {backoff} and {interval}."
            )
        self._scale.fill_(scale)
        self._policy = (float(growth), float(backoff), interval)

    def scale(self, outputs: Any) -> Any:
        """Return the loss, or each of several, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * self._scale.to(outputs.device)
        return type(outputs)(map(self.scale, outputs))

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, as clipping needs."""
        if not self._enabled:
            return
        if optimizer in self._unscaled:
            raise AutogradError("unscale_: these gradients were unscaled already, since update.")
        grads = [p.grad for p in optimizer._parameters() if p.grad is not None]
        grads = [grad.values() if grad.is_sparse else grad for grad in grads]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise DTypeError(
                "unscale_: float16 gradients would underflow. Keep the weights in float32, and "
                "run the model under autocast."
            )
        with using(grad=False):
            found = _unscale(self._scale, self._overflowed, *grads) if grads else None
        self._unscaled[optimizer] = found

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients if that is still to do, and step unless one is not finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if optimizer in self._stepped:
            raise AutogradError("step: this optimizer has stepped already. Call update first.")
        if optimizer not in self._unscaled:
            self.unscale_(optimizer)
        result = _step_unless(self._unscaled[optimizer], optimizer, *args, **kwargs)
        self._stepped += (optimizer,)
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Back off after an overflow, and grow after `growth_interval` steps without one."""
        if not self._enabled:
            return
        self._unscaled, self._stepped = {}, ()
        with using(grad=False):
            if new_scale is None:
                _adapt(self._scale, self._streak, self._overflowed, *self._policy)
            else:
                self._scale.copy_(new_scale)
                self._overflowed.zero_()

    def get_scale(self) -> float:
        return float(self._scale) if self._enabled else 1.0

    def is_enabled(self) -> bool:
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        values = (float(self._scale), *self._policy, int(self._streak))
        return dict(zip(_KEYS, values)) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._enabled:
            return
        if missing := [key for key in _KEYS if key not in state_dict]:
            raise ArgumentError(f"GradScaler: the state lacks {missing}. Was that scaler off?")
        *settings, streak = (state_dict[key] for key in _KEYS)
        self._configure(*settings)
        self._streak.fill_(streak)


_KEYS = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")
