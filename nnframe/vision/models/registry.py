"""Models by name, with or without published weights."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from types import ModuleType
from typing import Any, TypeVar

from nnframe.errors import ArgumentError
from nnframe.nn import Module
from nnframe.vision.models.weights import BY_MODEL, BY_NAME, WeightsEnum

M = TypeVar("M", bound=Module)

BUILDERS: dict[str, Callable[..., Module]] = {}


def builder(name: str, make: Callable[..., M], *fixed: Any, **defaults: Any) -> Callable[..., M]:
    """Register the function that builds a model by `make(*fixed, **defaults)`, and return it."""

    def build(
        pretrained: Any = False, progress: bool = True, *, weights: Any = None, **options: Any
    ) -> M:
        enum = BY_MODEL[name]
        if pretrained and weights is not None:
            raise ArgumentError(f"{name}: pass weights or pretrained, but not both.")
        if isinstance(pretrained, str | WeightsEnum):
            weights = pretrained
        elif pretrained or weights is True:
            weights = next(iter(enum))
        if (chosen := enum.verify(weights or None)) is None:
            return make(*fixed, **defaults | options)
        needed = {"num_classes": len(chosen.meta["categories"])}
        if "image_size" in defaults:
            needed["image_size"] = chosen.transforms().crop_size[0]
        for key, value in needed.items():
            if options.get(key, value) != value:
                raise ArgumentError(
                    f"{name}: {chosen} has {key}={value}, not {options[key]}. "
                    "Leave that argument out, and replace the layer after loading."
                )
        state = chosen.get_state_dict(progress=progress, check_hash=True)
        model = make(*fixed, **defaults | options | needed)
        model.load_state_dict(state)
        return model

    build.__name__ = build.__qualname__ = name
    build.__module__, BUILDERS[name] = str(__package__), build
    build.__doc__ = (
        f"Build {name}. `weights` is a member of {BY_MODEL[name].__name__}, or its name."
    )
    return build


def get_model_builder(name: str) -> Callable[..., Module]:
    if name.lower() not in BUILDERS:
        raise ArgumentError(f"there is no model {name!r}. list_models() has their names.")
    return BUILDERS[name.lower()]


def get_model(name: str, **config: Any) -> Module:
    return get_model_builder(name)(**config)


def get_model_weights(name: str | Callable[..., Module]) -> type[WeightsEnum]:
    return BY_MODEL[get_model_builder(name if isinstance(name, str) else name.__name__).__name__]


def get_weight(name: str) -> Any:
    """Return the weights with a full name, such as "ResNet50_Weights.IMAGENET1K_V2"."""
    if (enum := BY_NAME.get(name.partition(".")[0])) is None:
        raise ArgumentError(
            f'get_weight: expected a name like "VGG16_Weights.DEFAULT", not {name!r}.'
        )
    return enum.verify(name)


def list_models(
    module: ModuleType | None = None,
    include: Iterable[str] | str | None = None,
    exclude: Iterable[str] | str | None = None,
) -> list[str]:
    """Return the names that match a wildcard pattern of `include`, and none of `exclude`."""
    wanted, unwanted = (
        [x] if isinstance(x, str) else [*x] for x in (include or "*", exclude or ())
    )
    names = (name for name in BUILDERS if module is None or hasattr(module, name))
    kept = (name for name in names if any(fnmatch(name, pattern) for pattern in wanted))
    return sorted(name for name in kept if not any(fnmatch(name, x) for x in unwanted))
