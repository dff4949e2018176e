"""Unpickling, also of the distributions that earlier releases stored with other attributes."""

from __future__ import annotations

from typing import Any

from nnframe.core.spec import Size

# The old attributes that are a class's arguments, in their order. None stands for one left out.
_ARGUMENTS: dict[str, tuple[str | None, ...]] = {
    "Bernoulli": (None, "logits"),
    "Categorical": (None, "logits"),
    "Independent": ("base_dist", "reinterpreted_batch_ndims"),
    "MultivariateNormal": ("loc", None, None, "scale_tril"),
    "Normal": ("loc", "scale"),
    "Uniform": ("low", "high"),
}


def restore(self: Any, state: dict[str, Any]) -> None:
    """Set a distribution's state. An old one is made anew from its parameters."""
    vars(self).update(state)
    if "_batch_shape" in state:
        return
    self._batch_shape = state.get("batch_shape", Size())
    self._event_shape = state.get("event_shape", Size())
    classes: tuple[Any, ...] = type(self).__mro__
    for cls in classes:
        if cls.__module__.startswith(__package__) and (names := _ARGUMENTS.get(cls.__name__)):
            if "probs" in state and not state.get("_from_logits", True):
                names = ("probs",)
            cls.__init__(self, *(name and state[name] for name in names), validate_args=False)
    self._validate_args = state.get("_validate_args") is not False
