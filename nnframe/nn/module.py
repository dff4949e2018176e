"""The base class of layers and models."""

from __future__ import annotations

import textwrap
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeVar

from nnframe.autograd.engine import clear_gradients
from nnframe.core import dtypes, edits
from nnframe.core.device import DeviceLike
from nnframe.core.dtypes import DType
from nnframe.core.missing import explain_missing
from nnframe.core.mode import mode
from nnframe.core.origin import landmark
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError, Error
from nnframe.nn import state
from nnframe.nn.hooks import Hooked
from nnframe.nn.parameter import Buffer, Parameter
from nnframe.nn.tree import Branch, OwnMembers, joined, walk
from nnframe.ops.copy import destination

T = TypeVar("T")


class Computed(ABC):
    """An attribute of a module that is computed from its parameters whenever it is read."""

    @abstractmethod
    def value(self, module: Module) -> Tensor: ...

    def advance(self, module: Module) -> None:  # noqa: B027 (most have no state)
        """Update any state, once before each call of the module."""

    def set(self, module: Module, name: str, value: Any) -> None:
        raise ArgumentError(
            f"{name} is computed from {list(module._parameters)}, and cannot be set. "
            "Set one of those, or first call remove_weight_norm or remove_spectral_norm."
        )


class Module(Branch, Hooked):
    """Subclass it, set layers and parameters as attributes, and define `forward`.

    Those held in a plain list, tuple or dict are found too.
    """

    training = True
    _computed: dict[str, Computed] = {}

    @landmark("layer")
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if mode.recorder is not None:
            mode.recorder.enters(self)
        try:
            if self._computed:
                for computed in self._computed.values():
                    computed.advance(self)
            if self._hooks:
                return self._forward_with_hooks(args, kwargs)
            return self.forward(*args, **kwargs)
        except Error as error:
            self._locate(error)
            raise

    def _locate(self, error: Error) -> None:
        """Name the innermost layer that the error came through, by its path from here."""
        culprit = vars(error).setdefault("_module", self)
        kind = type(culprit).__name__
        path = next((path for path, module in self.named_modules() if module is culprit), "")
        error.layer = f"{path} ({kind})" if path else error.layer or kind

    def __getattr__(self, name: str) -> Any:
        if name in self._computed:
            return self._computed[name].value(self)
        if name == "forward":
            raise NotImplementedError(f"{type(self).__name__} has no forward method. Define one.")
        if isinstance(descriptor := getattr(type(self), name, None), property):
            return descriptor.__get__(self)  # raises the property's own AttributeError again
        explain_missing(type(self).__name__, dir(self))(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise DTypeError(
                f"{name} is a Parameter, and would stop training as a {type(value).__name__}. "
                f"Wrap the value in nn.Parameter, or use {name}.data = value."
            )
        if name in self._computed:
            return self._computed[name].set(self, name, value)
        if isinstance(value, Buffer):
            self._persistent = self._persistent | {name: value.persistent}
        object.__setattr__(self, name, value)
        edits.note()

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        edits.note()

    def _add(self, name: str, value: object, kind: type) -> None:
        if not isinstance(value, kind | None):
            hint = " Make one by calling the class." if isinstance(value, type) else ""
            hint += " Unpack the list with *." if isinstance(value, list | tuple) else ""
            raise DTypeError(
                f"{type(self).__name__}: entry {name} must be a {kind.__name__} or None, "
                f"not {type(value).__name__}.{hint}"
            )
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise ArgumentError(
                f"{name!r} cannot name a member: it is empty, has a dot or is taken."
            )
        setattr(self, name, value)

    def add_module(self, name: str, module: Module | None) -> None:
        self._add(name, module, Module)

    register_module = add_module

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._add(name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Hold a tensor that moves with the module and is saved with it, but is not trained."""
        self._add(name, tensor, Tensor)
        self._persistent = self._persistent | {name: persistent}

    def named_modules(
        self, memo: None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        return ((joined(prefix, path), module) for path, module, _ in walk(self, remove_duplicate))

    def modules(self) -> Iterator[Module]:
        return (module for _, module, _ in walk(self))

    def _members_of(self, kind: type) -> dict[str, Any]:
        return {key: x for key, x in next(walk(self))[2].items() if isinstance(x, kind)}

    @property
    def _modules(self) -> OwnMembers:
        return OwnMembers(self, lambda: self._members_of(Module))

    @property
    def _parameters(self) -> OwnMembers:
        attributes = vars(self).items()
        return OwnMembers(self, lambda: {k: x for k, x in attributes if isinstance(x, Parameter)})

    @property
    def _buffers(self) -> OwnMembers:
        attributes = vars(self).items()
        return OwnMembers(self, lambda: {k: x for k, x in attributes if k in self._persistent})

    def named_children(self) -> Iterator[tuple[str, Module]]:
        firsts: dict[int, tuple[str, Module]] = {}
        for key, child in self._members_of(Module).items():
            firsts.setdefault(id(child), (key, child))
        return iter(firsts.values())

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def _named_member(self, target: str, named: Iterator[tuple[str, T]]) -> T:
        if target not in (members := dict(named)):
            explain_missing(type(self).__name__, members)(target)
        return members[target]

    def get_submodule(self, target: str) -> Module:
        return self._named_member(target, self.named_modules(remove_duplicate=False))

    def get_parameter(self, target: str) -> Parameter:
        return self._named_member(target, self.named_parameters(remove_duplicate=False))

    def get_buffer(self, target: str) -> Tensor:
        return self._named_member(target, self.named_buffers(remove_duplicate=False))

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """With `strict`, there must be one to replace."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def _tensors(
        self, trained: bool, prefix: str, recurse: bool, unique: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, _, members in walk(self, unique):
            for key, x in members.items():
                is_wanted = isinstance(x, Tensor) and isinstance(x, Parameter) is trained
                if is_wanted and not (unique and id(x) in seen):
                    seen.add(id(x))
                    yield joined(joined(prefix, path), key), x
            if not recurse:
                return

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._tensors(True, prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._tensors(False, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (x for _, x in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (x for _, x in self.named_buffers(recurse=recurse))

    def state_dict(
        self, *, prefix: str = "", keep_vars: bool = False, copy: bool = False
    ) -> dict[str, Tensor]:
        """The live weights by name; with `copy`, a snapshot that later training leaves alone."""
        entries = state.stored(self)
        if copy:
            clones = {id(x): x.detach().clone() for x in entries.values()}
            entries = {key: clones[id(x)] for key, x in entries.items()}
        return OrderedDict(
            (prefix + key, x if keep_vars else x.detach()) for key, x in entries.items()
        )

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state.IncompatibleKeys:
        """Copy in tensors or arrays by name. After an error the module is as it was."""
        return state.load(self, state_dict, strict, assign)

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

    def to(
        self,
        *args: Any,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: object = None,
    ) -> Self:
        """Move the weights in place, so ties and optimizers hold. Integers keep their dtype."""
        device, dtype, _ = destination(args, device, dtype)
        if dtype is not None and not dtype.is_floating_point:
            raise DTypeError(
                f"to: a module can only take a floating-point dtype, not {dtype.name}."
            )
        tensors = [*self.parameters(), *self.buffers()]
        tensors += [x.grad for x in tensors if x.grad is not None]
        moved = [x.detach().to(device, dtype if x.is_floating_point() else None) for x in tensors]
        for x, data in zip(tensors, moved):
            if x.is_sparse_csr or data._storage is not x._storage:
                x.data = data
        for module in self.modules():
            module._arrange()
        return self

    def _arrange(self) -> None:
        """Give the module's own weights the layout that their device's kernels read."""

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: DeviceLike | None = None) -> Self:
        return self.to("cuda" if device is None else device)

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def extra_repr(self) -> str:
        """The settings that printing shows."""
        return ""

    def __repr__(self) -> str:
        lines = [f"({key}): {child!r}" for key, child in self._members_of(Module).items()]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *lines]))
        return f"{type(self).__name__}(\n{textwrap.indent(body, '  ')}\n)"
