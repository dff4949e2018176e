"""Pytrees: values in nested lists, tuples, dicts and dataclasses.

Those four and their subclasses, named tuples among them, are the containers. Any other value is a
leaf, None included. Children are visited in the container's own order, so dict keys are not sorted.
Where a function takes `only`, a type, it passes over the leaves of other types.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from nnframe.errors import ArgumentError

T = TypeVar("T")
MAX_NESTING = 32

_SEQUENCES = (list, tuple)
_SCALARS = frozenset({bool, int, float, str, bytes, type(None)})  # known to be leaves at a glance
_leaf_classes: tuple[type, ...] = ()


def register_leaf(cls: type[T]) -> type[T]:
    """Keep instances of a class whole, even where a subclass makes it a dataclass."""
    global _leaf_classes
    _leaf_classes = (*_leaf_classes, cls)
    return cls


def children(node: Any) -> dict[Any, Any] | None:
    """Return a container's children by index, key or field name, and None for a leaf."""
    if isinstance(node, _SEQUENCES):
        return dict(enumerate(node))
    if isinstance(node, dict):
        return node
    if not isinstance(node, _leaf_classes) and hasattr(type(node), "__dataclass_fields__"):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return None


def set_child(node: Any, key: Any, value: Any) -> None:
    """Replace one child of a list, a dict or a dataclass, frozen or not, in place."""
    if isinstance(node, dict | list):
        node[key] = value
    else:
        object.__setattr__(node, key, value)


def with_children(node: Any, values: list[Any]) -> Any:
    """Return a new container of the node's type and keys that holds these values."""
    kind = type(node)
    if kind is tuple or kind is dict:
        return tuple(values) if kind is tuple else dict(zip(node, values))
    if isinstance(node, _SEQUENCES):
        return getattr(node, "_make", kind)(values)
    result = copy.copy(node)
    for key, value in zip(children(node) or (), values):
        set_child(result, key, value)
    return result


def too_deep() -> ArgumentError:
    """Return the error for a tree past `MAX_NESTING`, which is also where a cycle ends up."""
    return ArgumentError(f"Containers may be nested {MAX_NESTING} deep, and not hold themselves.")


def _values(node: Any, depth: int) -> Iterable[Any] | None:
    """Return the children of a container at this depth without their keys, or None for a leaf."""
    values: Iterable[Any]
    if type(node) in _SCALARS:
        return None
    if isinstance(node, _SEQUENCES):
        values = node
    elif (found := children(node)) is not None:
        values = found.values()
    else:
        return None
    if depth >= MAX_NESTING:
        raise too_deep()
    return values


def _collect(node: Any, only: type | None, leaves: list[Any], depth: int) -> None:
    if only is not None and isinstance(node, only):
        leaves.append(node)
    elif (values := _values(node, depth)) is not None:
        for child in values:
            _collect(child, only, leaves, depth + 1)
    elif only is None:
        leaves.append(node)


def tree_leaves(tree: Any, only: type | None = None) -> list[Any]:
    """Return the leaves, depth first."""
    leaves: list[Any] = []
    _collect(tree, only, leaves, 0)
    return leaves


def tree_containers(tree: Any, _depth: int = 0) -> list[Any]:
    """Return the containers, each before those that it holds."""
    if (values := _values(tree, _depth)) is None:
        return []
    return [tree, *(node for child in values for node in tree_containers(child, _depth + 1))]


def tree_map(
    function: Callable[[Any], Any],
    tree: Any,
    is_leaf: Callable[[Any], bool] | None = None,
    rebuild: Callable[[Any, list[Any]], Any] = with_children,
    _depth: int = 0,
) -> Any:
    """Return the tree in new containers, with `function` applied to each leaf.

    A container for which `is_leaf` is true goes to `function` whole. `rebuild` makes each new
    container from the old one and its new children.
    """
    if (is_leaf and is_leaf(tree)) or (values := _values(tree, _depth)) is None:
        return function(tree)
    return rebuild(tree, [tree_map(function, x, is_leaf, rebuild, _depth + 1) for x in values])


def tree_map_only(only: type[T], function: Callable[[T], Any], tree: Any, _depth: int = 0) -> Any:
    """Return the tree in new containers, with `function` applied to the leaves of one type."""
    if isinstance(tree, only):
        return function(tree)
    if (values := _values(tree, _depth)) is None:
        return tree
    return with_children(tree, [tree_map_only(only, function, x, _depth + 1) for x in values])


class TreeSpec:
    """The structure of a tree, from which `tree_unflatten` builds others like it.

    It keeps the leaves that `only` passed over. It also keeps a shallow copy of each container as
    the pattern for new ones, and so keeps the other leaves alive too.
    """

    __slots__ = ("children", "node", "num_leaves")

    def __init__(self, node: Any, children: list[TreeSpec] | None, num_leaves: int) -> None:
        self.node, self.children, self.num_leaves = node, children, num_leaves

    def build(self, leaves: Iterator[Any]) -> Any:
        """Build a tree from the next `num_leaves` values, and leave the rest in the iterator."""
        return _build(self, leaves)


def _build(spec: TreeSpec, leaves: Iterator[Any]) -> Any:
    if spec.children is None:
        return next(leaves) if spec.num_leaves else spec.node
    return with_children(spec.node, [_build(child, leaves) for child in spec.children])


_LEAF = TreeSpec(None, None, 1)


def tree_structure(tree: Any, only: type | None = None, _depth: int = 0) -> TreeSpec:
    """Return the structure, with a gap for each leaf that `tree_leaves` gives."""
    if only is not None and isinstance(tree, only):
        return _LEAF
    if (values := _values(tree, _depth)) is None:
        return _LEAF if only is None else TreeSpec(tree, None, 0)
    specs = [tree_structure(child, only, _depth + 1) for child in values]
    is_plain = type(tree) is dict or type(tree) is list
    pattern = tree if isinstance(tree, tuple) else tree.copy() if is_plain else copy.copy(tree)
    return TreeSpec(pattern, specs, sum([spec.num_leaves for spec in specs]))


def tree_flatten(tree: Any, only: type | None = None) -> tuple[list[Any], TreeSpec]:
    """Return the leaves and the structure."""
    return tree_leaves(tree, only), tree_structure(tree, only)


def tree_unflatten(leaves: Iterable[Any], spec: TreeSpec) -> Any:
    """Return the tree of this structure that holds these leaves."""
    if len(given := list(leaves)) != spec.num_leaves:
        raise ArgumentError(
            f"tree_unflatten: the structure has {spec.num_leaves} leaves, not {len(given)}."
        )
    return _build(spec, iter(given))
