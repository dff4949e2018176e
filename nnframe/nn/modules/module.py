"""The base class of layers and models, with PyTorch's protocol.

It has no private names beyond PyTorch's, so none can collide with a subclass's.
"""

from __future__ import annotations

import functools
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nnframe._utils.pytree import register_leaf
from nnframe.autograd.engine import clear_gradients
from nnframe.core import dtypes, edits
from nnframe.core.device import DeviceLike
from nnframe.core.dtypes import DType
from nnframe.core.layout import MemoryFormat
from nnframe.core.modes import announce_rebinding, using
from nnframe.core.tensor import Tensor
from nnframe.errors import (
    ArgumentError,
    DTypeError,
    MemberNameError,
    ShapeError,
    is_pytorchs,
)
from nnframe.nn.modules import hooks, registry, state, unregistered
from nnframe.nn.modules.calling import COMPILED, COMPUTED, call_module, find_member, run_module
from nnframe.nn.modules.hooks import Hook, RemovableHandle
from nnframe.nn.parameter import Buffer, Parameter
from nnframe.ops.copy import destination


def _forward_unimplemented(self: Module, *input: Any) -> None:
    raise NotImplementedError(f"{type(self).__name__} has no forward method. Define one.")


@register_leaf
class Module:
    """A subclass calls `super().__init__()`, assigns its members, and defines `forward`."""

    dump_patches = False
    call_super_init = False
    _version = 1
    training: bool
    forward: Callable[..., Any] = _forward_unimplemented
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]
    _forward_pre_hooks: OrderedDict[int, Hook]
    _forward_pre_hooks_with_kwargs: dict[int, bool]
    _forward_hooks: OrderedDict[int, Hook]
    _forward_hooks_with_kwargs: dict[int, bool]
    _forward_hooks_always_called: dict[int, bool]
    _backward_pre_hooks: OrderedDict[int, Hook]
    _backward_hooks: OrderedDict[int, Hook]
    _state_dict_pre_hooks: OrderedDict[int, Hook]
    _state_dict_hooks: OrderedDict[int, Hook]
    _load_state_dict_pre_hooks: OrderedDict[int, Hook]
    _load_state_dict_post_hooks: OrderedDict[int, Hook]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise DTypeError(f"{type(self).__name__}.__init__() takes no arguments.")
        vars(self).update(registry.empty_registries(), training=True)
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    __call__ = call_module

    def compile(self, **options: Any) -> None:
        """Compile this module's calls in place, with the options of `nnframe.compile`."""
        vars(self)[COMPILED] = import_module("nnframe").compile(run_module, **options)

    # Attributes

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    else:
        __getattr__ = find_member

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        if name in own.get(COMPUTED, ()):
            own[COMPUTED][name].set(self, name, value)
        elif isinstance(value, Parameter):
            _forget(self, name, keep="_parameters")
            self.register_parameter(name, value)
        elif name in own.get("_parameters", ()):
            if value is not None:
                raise DTypeError(
                    f"{name} is a Parameter, and would stop training as a {type(value).__name__}. "
                    f"Wrap the value in nn.Parameter, or use {name}.data = value."
                )
            self.register_parameter(name, None)
        elif isinstance(value, Module):
            _forget(self, name, keep="_modules")
            self._modules[name] = value
        elif name in own.get("_modules", ()):
            _expect(self, name, value, Module)
            self._modules[name] = value
        elif isinstance(value, Buffer):
            _forget(self, name, keep="_buffers")
            self.register_buffer(name, value, value.persistent)
        elif name in own.get("_buffers", ()):
            _expect(self, name, value, Tensor)
            self._buffers[name] = value
        else:
            _set_plain(self, name, value)

    def __delattr__(self, name: str) -> None:
        if any(name in vars(self).get(members, ()) for members in registry.MEMBERS):
            _forget(self, name)
        else:
            super().__delattr__(name)
        edits.note()

    def __dir__(self) -> list[str]:
        members = (vars(self).get(name, ()) for name in (*registry.MEMBERS, COMPUTED))
        names = set(super().__dir__()).union(*members)
        return sorted(name for name in names if not name[:1].isdigit())

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != COMPILED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_parameters" not in state:
            from nnframe.nn.modules.migration import upgrade_module

            return upgrade_module(self, state)
        vars(self).update(state)

    # Members

    def add_module(self, name: str, module: Module | None) -> None:
        _check_new(self, name, module, Module, self._modules)
        self._modules[name] = module

    def register_module(self, name: str, module: Module | None) -> None:
        self.add_module(name, module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        _check_new(self, name, param, Parameter, self._parameters)
        if param is not None and not param.is_leaf:
            raise ArgumentError(f"{name} must be a leaf, but is the result of {param.grad_fn}.")
        self._parameters[name] = param

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Hold a tensor that moves with the module and is saved with it, but is not trained."""
        _check_new(self, name, tensor, Tensor, self._buffers)
        self._buffers[name] = tensor
        skipped = self._non_persistent_buffers_set
        skipped.discard(name) if persistent else skipped.add(name)

    def get_submodule(self, target: str) -> Module:
        module = self
        for name in target.split(".") if target else ():
            module = _member(module, name, Module)
        return module

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        parameter: Parameter = _member(self.get_submodule(path), name, Parameter)
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        if name not in (module := self.get_submodule(path))._buffers:
            raise AttributeError(f"{type(module).__name__} has no buffer {name!r}.")
        buffer: Tensor = getattr(module, name)
        return buffer

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict`, there must be one to replace."""
        path, _, name = target.rpartition(".")
        if not name or not isinstance(module, Module):
            raise ArgumentError(f"set_submodule: expected a path and a Module, not {target!r}.")
        if hasattr(parent := self.get_submodule(path), name) or strict:
            _member(parent, name, Module)
        setattr(parent, name, module)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self
            for name, child in self._modules.items():
                if child is not None:
                    yield from child.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Any],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        tree = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        for path, module in tree if recurse else [(prefix, self)]:
            for name, x in get_members_fn(module):
                if x is not None and not (remove_duplicate and id(x) in seen):
                    seen.add(id(x))
                    yield _joined(path, name), x

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        options = prefix, recurse, remove_duplicate
        return self._named_members(lambda module: module._parameters.items(), *options)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        options = prefix, recurse, remove_duplicate
        return self._named_members(lambda module: module._buffers.items(), *options)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (x for _, x in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (x for _, x in self.named_buffers(recurse=recurse))

    # Hooks

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Run `hook(module, args)`, or `hook(module, args, kwargs)`, before `forward`."""
        flags = [self._forward_pre_hooks_with_kwargs] * with_kwargs
        return hooks.register(self._forward_pre_hooks, hook, prepend, *flags)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Run `hook(module, args, output)`, or `hook(module, args, kwargs, output)`, after it."""
        flags = [self._forward_hooks_with_kwargs] * with_kwargs
        flags += [self._forward_hooks_always_called] * always_call
        return hooks.register(self._forward_hooks, hook, prepend, *flags)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Run `hook(module, grad_output)` when backward reaches the module."""
        return hooks.register(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Run `hook(module, grad_input, grad_output)` when backward leaves the module."""
        return hooks.register(self._backward_hooks, hook, prepend)

    register_backward_hook = register_full_backward_hook

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Run `hook(module, prefix, keep_vars)` before `state_dict`."""
        return hooks.register(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Run `hook(module, state_dict, prefix, local_metadata)` after `state_dict`."""
        return hooks.register(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Run `hook(module, ...)`, with the arguments of `_load_from_state_dict`, before that."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        bound = functools.partial(hook, self) if with_module else hook
        return hooks.register(self._load_state_dict_pre_hooks, bound)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Run `hook(module, incompatible_keys)` once the module and its children are loaded."""
        return hooks.register(self._load_state_dict_post_hooks, hook)

    # State

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep any object in the state dict."""
        raise NotImplementedError(f"{type(self).__name__} has no get_extra_state method.")

    def set_extra_state(self, state: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no set_extra_state method.")

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, x in state.own_tensors(self).items():
            destination[prefix + name] = x if keep_vars else x.detach()
        if state.overrides(self, "get_extra_state"):
            destination[prefix + state.EXTRA_STATE] = self.get_extra_state()

    def state_dict(
        self,
        destination: Any = None,
        prefix: str = "",
        keep_vars: bool = False,
        *,
        copy: bool = False,
    ) -> dict[str, Any]:
        """Return the live weights by name; with `copy`, a snapshot that training leaves alone."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=path, keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            if (replaced := hook(self, destination, prefix, metadata)) is not None:
                destination = replaced
        entries: dict[str, Any] = deepcopy(destination) if copy else destination
        return entries

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own entries, and note what is missing, unexpected or wrong."""
        report = missing_keys, unexpected_keys, error_msgs
        for hook in self._load_state_dict_pre_hooks.values():
            hook(state_dict, prefix, local_metadata, strict, *report)
        expected = list(targets := state.own_tensors(self))
        for name, target in targets.items():
            if (key := prefix + name) in state_dict:
                try:
                    state.load_tensor(self, name, target, key, state_dict[key], local_metadata)
                except ShapeError as error:
                    error_msgs.append(str(error))
        if state.overrides(self, "set_extra_state"):
            expected.append(state.EXTRA_STATE)
            if (key := prefix + state.EXTRA_STATE) in state_dict:
                self.set_extra_state(state_dict[key])
        if strict:
            missing_keys += [prefix + name for name in expected if prefix + name not in state_dict]
            for key in (key for key in state_dict if key.startswith(prefix)):
                child, dot, _ = (name := key[len(prefix) :]).partition(".")
                if name not in expected and not (dot and self._modules.get(child) is not None):
                    unexpected_keys.append(key)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state.IncompatibleKeys:
        """Copy in tensors or arrays by name. After an error the module is as it was."""
        return state.load(self, state_dict, strict, assign)

    # The whole tree

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ArgumentError(
                f"train: expected True or False, not {mode!r}. It only sets the mode."
            )
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module of the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert each tensor. Parameters stay the same objects, so ties and optimizers hold."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for parameter in self._parameters.values():
            for x in () if parameter is None else (parameter, parameter.grad):
                with using(grad=False):
                    if x is not None and (converted := fn(x)) is not x:
                        x.data = converted
        for name, buffer in self._buffers.items():
            if buffer is not None and (converted := fn(buffer)) is not buffer:
                self._buffers[name] = converted
        return self

    def to(
        self,
        *args: Any,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: MemoryFormat | None = None,
    ) -> Self:
        """Move the weights in place. Integers keep their dtype."""
        device, dtype, _ = destination(args, device, dtype)
        if dtype is not None and not dtype.is_inexact:
            raise DTypeError(
                f"to: a module can only take a floating-point dtype, not {dtype.name}."
            )

        def convert(x: Tensor) -> Tensor:
            layout = {"memory_format": memory_format} if memory_format and x.ndim in (4, 5) else {}
            own = dtype and (dtype.to_complex() if x.is_complex() else dtype)
            return x.to(device, own if x.dtype.is_inexact else None, **layout)  # type: ignore[arg-type]

        return _convert(self, convert)

    def to_empty(self, *, device: DeviceLike | None, recurse: bool = True) -> Self:
        """Give the weights uninitialised memory on a device."""
        return self._apply(lambda x: x.new_empty(x.shape, device=device), recurse=recurse)

    def type(self, dst_type: Any) -> Self:
        return _convert(self, lambda x: x.type(dst_type))

    def cpu(self) -> Self:
        return _convert(self, lambda x: x.cpu())

    def cuda(self, device: DeviceLike | None = None) -> Self:
        return _convert(self, lambda x: x.cuda(device))

    def share_memory(self) -> Self:
        return self._apply(lambda x: x.share_memory_())

    def half(self) -> Self:
        return _cast_floats(self, dtypes.float16)

    def bfloat16(self) -> Self:
        return _cast_floats(self, dtypes.bfloat16)

    def float(self) -> Self:
        return _cast_floats(self, dtypes.float32)

    def double(self) -> Self:
        return _cast_floats(self, dtypes.float64)

    def _get_name(self) -> str:
        return self.__class__.__name__

    def extra_repr(self) -> str:
        """Return the settings that printing shows."""
        return ""

    def __repr__(self) -> str:
        extra = self.extra_repr()
        lines = [f"({name}): {child!r}" for name, child in self._modules.items()]
        if not lines and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        body = "\n".join(filter(None, [extra, *lines]))
        return f"{self._get_name()}(\n{textwrap.indent(body, '  ')}\n)"


M = TypeVar("M", bound=Module)


def _convert(root: M, convert: Callable[[Tensor], Tensor]) -> M:
    """Convert all weights before any is replaced, so that a failure leaves the module as it was."""
    with using(grad=False):
        tensors = [x for p in root.parameters() for x in (p, p.grad) if x is not None]
        ready = {x: convert(x) for x in tensors}
    ready |= {x: convert(x) for x in root.buffers()}
    return root._apply(lambda x: ready[x] if x in ready else convert(x))


def _cast_floats(root: M, dtype: DType) -> M:
    """Convert the real floats. Unlike `to`, this leaves complex weights as they are."""
    return _convert(root, lambda x: x.to(dtype) if x.dtype.is_floating_point else x)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _member(module: Module, name: str, kind: type) -> Any:
    if not isinstance(member := getattr(module, name), kind):
        raise AttributeError(f"{type(module).__name__}.{name} is not a {kind.__name__}.")
    return member


def _expect(module: Module, name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind | None):
        hint = " Make one by calling the class." if isinstance(value, type) else ""
        hint += " Unpack the list with *." if isinstance(value, list | tuple) else ""
        hint += " It is PyTorch's: look for a remaining `import torch`." * is_pytorchs(value)
        raise DTypeError(
            f"{type(module).__name__}: entry {name} must be a {kind.__name__} or None, "
            f"not {type(value).__name__}.{hint}"
        )


def _check_new(module: Module, name: str, value: object, kind: type, own: dict[str, Any]) -> None:
    _expect(module, name, value, kind)
    if not isinstance(name, str):
        raise DTypeError(f"a member's name must be a string, not {name!r}.")
    if not name or "." in name or (name not in own and hasattr(module, name)):
        raise MemberNameError(f"{name!r} cannot name a member: it is empty, has a dot or is taken.")


def _forget(module: Module, name: str, keep: str = "") -> None:
    """Remove whatever has this name, except from the registry that is about to get it."""
    if "_modules" not in (own := vars(module)):
        raise AttributeError(
            f"{type(module).__name__}: cannot assign {name} before Module.__init__() has run. "
            "Call super().__init__() first."
        )
    own.pop(name, None)
    module._non_persistent_buffers_set.discard(name)
    for members in registry.MEMBERS:
        if members != keep and name in own[members]:
            del own[members][name]


def _set_plain(module: Module, name: str, value: Any) -> None:
    announce_rebinding(module)
    if name in registry.WATCHED:
        value = value if isinstance(value, registry.Registry) else registry.Registry(value)
    elif isinstance(value, unregistered.CONTAINERS):
        unregistered.note_container(module, name)
    elif not isinstance(value, Tensor | int | float | str | None) and is_pytorchs(value):
        _expect(module, name, value, Module if callable(value) else Tensor)
    object.__setattr__(module, name, value)
    edits.note()
