"""The base class of the distributions."""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.core.modes import using
from nnframe.core.spec import Size
from nnframe.core.tensor import Tensor
from nnframe.ops.creation import full
from nnframe.ops.shape.rearrange import broadcast_tensors


class Distribution:
    """A sample has the shape `(*sample_shape, *batch_shape, *event_shape)`."""

    batch_shape, event_shape, has_rsample = Size(), Size(), False
    _validate_args: bool | None = None

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        self._validate_args = validate_args

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with using(grad=False):
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw a reparameterised sample, through which gradients flow."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample. Use sample and log_prob.")

    def log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no log_prob.")

    def entropy(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no entropy.")

    def __repr__(self) -> str:
        shapes = f"batch_shape={tuple(self.batch_shape)}, event_shape={tuple(self.event_shape)}"
        return f"{type(self).__name__}({shapes})"


def parameters(*values: Tensor | float) -> Sequence[Tensor]:
    """Broadcast parameters to tensors of one shape. Numbers take a tensor's dtype and device."""
    like = next((x for x in values if isinstance(x, Tensor)), full((), 0.0))
    return broadcast_tensors(
        *(x if isinstance(x, Tensor) else like.new_full((), x) for x in values)
    )
