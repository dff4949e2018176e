"""`torch.utils._pytree`. Unlike nnframe's own pytrees, it opens only the registered types."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from nnframe.errors import ArgumentError

IsLeaf = Callable[[Any], bool] | None


class NodeDef(NamedTuple):
    type: Any
    flatten_fn: Callable[[Any], tuple[list[Any], Any]]
    unflatten_fn: Callable[[Iterable[Any], Any], Any]


SUPPORTED_NODES: dict[Any, NodeDef] = {}


def register_pytree_node(cls: Any, flatten_fn: Any, unflatten_fn: Any, **for_export: Any) -> None:
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn)


def _dict_flatten(node: dict[Any, Any]) -> tuple[list[Any], Any]:
    return list(node.values()), list(node)


def _dict_unflatten(values: Iterable[Any], keys: Any) -> dict[Any, Any]:
    return dict(zip(keys, values))


register_pytree_node(tuple, lambda x: (list(x), None), lambda values, _: tuple(values))
register_pytree_node(list, lambda x: (list(x), None), lambda values, _: list(values))
register_pytree_node(namedtuple, lambda x: (list(x), type(x)), lambda values, cls: cls(*values))
register_pytree_node(deque, lambda x: (list(x), x.maxlen), deque)
register_pytree_node(dict, _dict_flatten, _dict_unflatten)
register_pytree_node(OrderedDict, _dict_flatten, lambda xs, keys: OrderedDict(zip(keys, xs)))
register_pytree_node(
    defaultdict,
    lambda x: (list(x.values()), (x.default_factory, list(x))),
    lambda values, context: defaultdict(context[0], zip(context[1], values)),
)


def _get_node_type(tree: Any) -> Any:
    return namedtuple if isinstance(tree, tuple) and hasattr(tree, "_fields") else type(tree)


@dataclass
class TreeSpec:
    """A tree without its leaves. A leaf has the type None."""

    type: Any
    context: Any
    children_specs: list[TreeSpec]

    @property
    def num_leaves(self) -> int:
        return 1 if self.is_leaf() else sum(child.num_leaves for child in self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """Return the subtrees of `tree` that stand where this structure has its leaves."""
        if self.is_leaf():
            return [tree]
        if _get_node_type(tree) is self.type:
            is_dict = self.type is dict and tree.keys() == set(self.context)
            ordered = {key: tree[key] for key in self.context} if is_dict else tree
            children, context = SUPPORTED_NODES[self.type].flatten_fn(ordered)
            if context == self.context and len(children) == len(self.children_specs):
                pairs = zip(self.children_specs, children)
                return [x for spec, child in pairs for x in spec.flatten_up_to(child)]
        raise ArgumentError(f"the trees differ in structure, at a {type(tree).__name__}.")

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.is_leaf():
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)


def LeafSpec() -> TreeSpec:
    return TreeSpec(None, None, [])


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    node = SUPPORTED_NODES.get(_get_node_type(tree))
    if node is None or (is_leaf and is_leaf(tree)):
        return [tree], LeafSpec()
    children, context = node.flatten_fn(tree)
    parts = [tree_flatten(child, is_leaf) for child in children]
    leaves = [leaf for own, _ in parts for leaf in own]
    return leaves, TreeSpec(node.type, context, [spec for _, spec in parts])


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    if len(given := list(leaves)) != treespec.num_leaves:
        raise ArgumentError(
            f"tree_unflatten: the structure has {treespec.num_leaves} leaves, not {len(given)}."
        )
    return treespec._build(iter(given))


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    leaves, spec = tree_flatten(tree, is_leaf)
    return tree_unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)), spec)


def tree_map_only(only: Any, /, func: Any, tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Map the leaves that are of a type, or for which a function is true."""
    is_predicate = callable(only) and not isinstance(only, type)
    wanted = only if is_predicate else lambda x: isinstance(x, only)
    return tree_map(lambda x: func(x) if wanted(x) else x, tree, is_leaf=is_leaf)
