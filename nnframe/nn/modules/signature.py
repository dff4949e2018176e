"""Skipping the Python of unedited trees of built-in layers, inside a compiled function.

Such a tree is a function of its attributes, and so goes behind the call cache. Its tensors become
arguments. All else is read into a key, and read again once a class or a dict in the tree has
changed. Layers that are alike have the same key, and so share their cached calls.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable
from enum import Enum
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from nnframe.core.caching.call_cache import CallCache
from nnframe.core.device import Device
from nnframe.core.dtypes import DType
from nnframe.core.modes import current_thread, depending_on, uncacheable
from nnframe.core.runtime.capi import attributes_of, entries_of, identity, index_of, type_version
from nnframe.core.runtime.native import as_word, float_bits, new_words
from nnframe.core.runtime.watch import Watch
from nnframe.core.spec import Spec
from nnframe.core.storage import next_search
from nnframe.core.tensor import TensorBase, edge_of
from nnframe.nn import functional
from nnframe.nn.modules.registry import Registry
from nnframe.ops.registry import NAMESPACES

M = TypeVar("M")

MAX_KNOWN = 4096  # classes, signatures and memos
MAX_WORDS, MAX_DEPTH = 1 << 14, 16  # of one signature
PATIENCE = 8  # calls before a stack of layers is recorded, as those have been by themselves

_IMMUTABLE = (int, float, str, type(None), np.number, DType, Device, Enum, Spec)
_Registry, _OrderedDict = Registry, OrderedDict
_MADE_ON_DEMAND = ("__annotations__", "__annotations_cache__", "__slotnames__")  # by Python
_originals: dict[type, dict[str, Any]] = {}
_functions: dict[int, Any] = {}
_classes: dict[int, set[str] | None] = {}  # what `_additions` has found, by version
_signatures: dict[int, Signature] = {}  # by digest
_memos: dict[int, Memo] = {}  # by the identity of a tree's root
_calls = CallCache(None)
UNCACHED = object()


class Signature:
    """All that a tree's forward pass depends on, apart from its arguments and tensors' values."""

    def read(self, module: Any, is_kept: bool) -> bool:
        """Return False if the tree has a user's class, a wrapper tensor, or is too large."""
        self.key, self.search, self.is_plain = new_words(), next_search(), False
        self.patience, self.watch = 1, Watch.__new__(Watch)
        self.tensors: list[Any] = []
        self.named: list[Any] | None = [] if is_kept else None  # so that no identity is reused
        is_read = self._add_module(module, 0)
        self.specs = _specs_of(self.tensors)
        if not is_read or self.specs is None:
            return False
        self.key.extend(self.specs)
        if self.named is not None:
            self.named += [x._spec for x in self.tensors]
        return True

    def _add_module(self, module: Any, depth: int) -> bool:
        self.watch.add_object(module)
        if depth > MAX_DEPTH or not is_built_in(module):
            return False
        self.key.add(type_version(module))
        own = attributes_of(module)
        children = own["_modules"]
        self.key.add(len(own))
        for name, value in own.items():
            if value is not children and not (self._add(name, 0) and self._add(value, depth)):
                return False
        self.key.add(len(children))
        self.watch.add_dict(children) if type(children) is _Registry else self.watch.give_up()
        for name, child in children.items() if children else ():
            self._add(name, 0)
            if child is None:
                self.key.add(0)
            elif not self._add_module(child, depth + 1):
                return False
        return True

    def _add(self, value: Any, depth: int) -> bool:
        kind = type(value)
        if kind is _Registry or kind is _OrderedDict or kind is dict or kind is list:
            self.key.add(len(value))
            self.watch.give_up() if kind is list else self.watch.add_dict(value)
            return len(value) == 0 or self._add_members(value, depth + 1)
        if kind is not str and isinstance(value, TensorBase):
            return self._add_tensor(value)
        self._add_constant(value, depth)
        if self.named is not None:
            self.named.append(value)
        return True

    def _add_constant(self, value: Any, depth: int) -> None:
        """Numbers and tuples stand by their values, sets by their class, the rest by identity."""
        kind = type(value)
        if kind is float or (kind is int and value.bit_length() < 64):
            self.key.add(identity(kind))
            self.key.add(float_bits(value) if kind is float else as_word(value))
        elif kind is tuple and depth < MAX_DEPTH and self.key.size() + len(value) < MAX_WORDS:
            self.key.add(identity(kind))
            self.key.add(len(value))
            for part in value:
                self._add_constant(part, depth + 1)
        else:
            self.key.add(identity(kind if kind is set else value))

    def _add_members(self, members: Any, depth: int) -> bool:
        """The order of a dict's entries may go unseen, as only that of the children counts."""
        if depth > MAX_DEPTH or self.key.size() + len(members) > MAX_WORDS:
            return False
        if type(members) is list:
            for value in members:  # noqa: SIM110 (a generator would cost more than the loop)
                if not self._add(value, depth):
                    return False
            return True
        entries = entries_of(members)
        for name, value in entries.items():
            if not (self._add(name, depth) and self._add(value, depth)):
                return False
        return True

    def _add_tensor(self, x: Any) -> bool:
        first = len(self.tensors)
        self.tensors.append(x)
        self.watch.add_member(x)
        if x._is_wrapper:
            return False
        if x._storage.visit >= self.search:  # it may be tied to an earlier one
            first = index_of(self.tensors, x)
        x._storage.visit = max(x._storage.visit, self.search)
        self.key.add(first)
        return True


def _specs_of(tensors: list[Any]) -> Any:
    """Return the part of a key that changes with no edit of a layer, or None if there is no key."""
    specs = new_words()
    for x in tensors:
        if x._is_wrapper or x._storage.export is not None:
            return None
        specs.add(identity(x._spec))
        specs.add(2 * type_version(x) + (edge_of(x) is not None))
    return specs


class Memo:
    """The memoised signature of one tree, which is valid until the tree is edited."""

    def fill(self, module: Any) -> list[Any]:
        """Read the tree, and return its tensors."""
        now = Signature.__new__(Signature)
        known = None
        if now.read(module, False):
            known = _signatures.get(now.key.digest())
            if known is None or not known.key.equals(now.key):
                known = _kept(module)
        self.watch, self.specs = now.watch, now.specs
        self.forward = partial(_forward, weakref.ref(module))
        self.signature = known if known is not None and known.is_plain else None
        return now.tensors

    def tensors_of(self, module: Any) -> list[Any] | None:
        """Return the tree's tensors, or None if it has to be read again."""
        tensors = self.watch.members(module)
        specs = None if tensors is None or self.specs is None else _specs_of(tensors)
        return tensors if specs is not None and specs.equals(self.specs) else None


def _forward(module: Callable[[], Any], /, *args: Any, **kwargs: Any) -> Any:
    return module().forward(*args, **kwargs)


def built_in(cls: type[M]) -> type[M]:
    """Declare that a library's layer is a function of its attributes and arguments alone."""
    _originals[cls] = dict(vars(cls))
    return cls


def note_built_in(root: type) -> None:
    """Remember the library's layers and functions, before a user can have added or patched any."""
    classes: list[type[Any]] = [root]
    for cls in classes:  # which grows meanwhile
        classes += built_in(cls).__subclasses__()
    functions = (*vars(functional).values(), *NAMESPACES["nnframe"].values())
    _functions.update({id(x): x for x in functions if callable(x) and not isinstance(x, type)})


def _additions(cls: type) -> set[str] | None:
    """Return the new names in a built-in class, as transformers adds one to `Module`.

    Return None for a user's class, and where a member that layers may use has been patched.
    """
    added = set()
    for base in cls.__mro__[:-1]:
        if base not in _originals:
            return None
        for name, member in vars(base).items():
            if member is not _originals[base].get(name) and name not in _MADE_ON_DEMAND:
                added.add(name)
    for name in added:
        if name.startswith("__") or True in [name in known for known in _originals.values()]:
            return None
    return added


def is_built_in(module: Any) -> bool:
    """Tell whether a layer runs the library's code alone."""
    version = type_version(module)
    if version not in _classes:
        if len(_classes) >= MAX_KNOWN:
            _classes.clear()
        _classes[version] = _additions(type(module)) if version else None
    added = _classes.get(version)
    if not added:
        return added is not None
    own = attributes_of(module)
    return added.isdisjoint([*own, *own["_parameters"], *own["_buffers"], *own["_modules"]])


def has_hooks(own: dict[str, Any]) -> bool:
    """Tell from a module's attributes whether a call of it runs hooks."""
    if own["_forward_hooks"] or own["_forward_pre_hooks"]:
        return True
    return bool(own["_backward_hooks"] or own["_backward_pre_hooks"])


def _is_plain(value: Any) -> bool:
    """Tell whether a value can neither change nor run a user's code."""
    if isinstance(value, tuple):
        return False not in [_is_plain(part) for part in value]
    # The one set, that of the buffers which are not saved, has no say in a forward pass.
    return isinstance(value, _IMMUTABLE) or type(value) is set or id(value) in _functions


def _kept(module: Any) -> Signature:
    signature = Signature()
    is_read = signature.read(module, True)
    signature.is_plain = is_read and _is_plain(tuple(signature.named or ()))
    is_stack = is_read and True in [hasattr(type(x), "__iter__") for x in module.modules()]
    signature.tensors, signature.patience = [], PATIENCE if is_stack else 1
    if not signature.is_plain:
        signature.named = None
    if len(_signatures) >= MAX_KNOWN:
        _signatures.clear()
    _signatures[signature.key.digest()] = signature
    return signature


def forward_cached(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a built-in layer's `forward`, from the call cache if it can be, or return `UNCACHED`.

    A valid memo vouches for the layer's class, and for its having no hooks.
    """
    memo = _memos.get(identity(module))
    tensors = None if memo is None else memo.tensors_of(module)
    if memo is None or tensors is None:
        if not is_built_in(module) or has_hooks(attributes_of(module)):
            return UNCACHED
        memo = Memo.__new__(Memo)
        tensors = memo.fill(module)
        if len(_memos) >= MAX_KNOWN:
            _memos.clear()
        _memos[identity(module)] = memo
    known = memo.signature
    if known is None:
        return UNCACHED
    return _calls.call_with(memo.forward, known, known.patience, tensors, args, kwargs)


@cache
def _reader(name: str) -> Callable[[], Any]:
    return partial(vars(functional).get, name)


class _Functional:
    """`nn.functional` as layers see it: a cached layer notices a patch of what it has used."""

    def __getattribute__(self, name: str) -> Any:
        function = getattr(functional, name)
        if current_thread().builder is not None:
            depending_on(_reader(name))
            if id(function) not in _functions:
                uncacheable()
        return function

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(functional, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(functional, name)


if TYPE_CHECKING:
    F = functional
else:
    F = _Functional()
