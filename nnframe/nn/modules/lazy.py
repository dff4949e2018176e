"""Lazy layers, whose tensors get their shapes from the first input or from a state dict.

Optimizers and parents may already hold such a tensor or layer, and programs test its type
afterwards. So it becomes an ordinary one in place, by a change of its class.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeGuard

from nnframe.core.modes import RebindListener, Recorder, is_tracing, thread, using
from nnframe.core.spec import Ints
from nnframe.core.storage import Pager, Storage
from nnframe.core.tensor import Tensor, wrap
from nnframe.errors import ShapeError, TraceError
from nnframe.nn.parameter import Buffer, Parameter
from nnframe.ops.creation import empty

if TYPE_CHECKING:
    from nnframe.nn.modules.module import Module


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise ShapeError(
        "a lazy layer's tensors have no shape or values yet. Call the model on a batch first, or "
        "load a state dict."
    )


class _NoMemory(Pager):
    page_in = _refuse


class UninitializedTensorMixin(Tensor):
    """A wrapper tensor with only a dtype and a device. It can be moved and copied, but not used."""

    cls_to_become: type[Tensor]
    __copy__: Any = None  # so that `copy` goes by `__reduce__`
    _dispatch = _dispatch_function = __getitem__ = _refuse
    shape = property(_refuse)

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        spec = empty(1, device=device, dtype=dtype)._spec  # a write to 0 elements would be skipped
        storage = Storage(None, 0, spec.nbytes)
        storage.pager = _NoMemory()
        self: Any = wrap(storage, spec, 0, cls).requires_grad_(requires_grad)
        self._is_wrapper = True
        return self  # type: ignore[no-any-return]

    def materialize(self, shape: Ints, device: Any = None, dtype: Any = None) -> None:
        """Become an ordinary tensor of this shape, whose values are still to be set."""
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__, self._is_wrapper = self.cls_to_become, False  # type: ignore[assignment]

    def detach(self) -> Tensor:
        return type(self)(False, self.device, self.dtype)

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        like = empty(0, device=self.device, dtype=self.dtype).to(*args, **kwargs)
        return type(self)(self.requires_grad, like.device, like.dtype)

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> Tensor:
        return self.to("cuda" if device is None else device)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.requires_grad, str(self.device), self.dtype), vars(self)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor:
        twin = self.to()
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    cls_to_become = Parameter


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    cls_to_become = Tensor

    def __new__(
        cls,
        requires_grad: bool = False,
        device: Any = None,
        dtype: Any = None,
        persistent: bool = True,
    ) -> Self:
        self = super().__new__(cls, requires_grad, device, dtype)
        self.persistent = persistent
        return self


def is_lazy(param: Any) -> TypeGuard[UninitializedTensorMixin]:
    return isinstance(param, UninitializedTensorMixin)


def _lazy_tensors(module: Any) -> list[UninitializedTensorMixin]:
    return [x for x in (*module._parameters.values(), *module._buffers.values()) if is_lazy(x)]


@contextmanager
def lazy_again_on_error(*modules: Module) -> Iterator[None]:
    """Undo `materialize` after an error, so that no tensor is left with arbitrary values."""
    blanks: list[Any] = [(x, x.detach()) for module in modules for x in _lazy_tensors(module)]
    try:
        yield
    except BaseException:
        for x, blank in blanks:
            x.data, x.__class__, x._is_wrapper = blank, type(blank), True
        raise


class LazyModuleMixin:
    """Calls `initialize_parameters` before the first `forward`, and then becomes `cls_to_become`.

    It comes before `Module` among a class's bases.
    """

    cls_to_become: type[Any] | None = None
    register_forward_pre_hook: Callable[..., Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_first_call, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materialize and fill the lazy tensors, given the arguments of `forward`."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize_parameters.")

    def has_uninitialized_params(self) -> bool:
        return bool(_lazy_tensors(self))


def _first_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if is_tracing() or any(isinstance(mode, RebindListener) for mode in thread.stack):
        raise TraceError(
            f"{type(module).__name__}: checkpoint, scan and export cannot repeat a lazy layer's "
            "first call. Call it once beforehand, under `with nnframe.no_grad():`."
        )
    # The weights outlive a `vmap` that this call may be in, so they are made outside.
    mapping = None if thread.recorder is None else Recorder
    with lazy_again_on_error(module), using(without=mapping, grad=False):
        module.initialize_parameters(*args, **kwargs)
        if module.has_uninitialized_params():
            raise ShapeError(
                f"{type(module).__name__}.initialize_parameters has left a tensor without a shape. "
                "Call materialize(shape) on each."
            )
    module._initialize_hook.remove()
    del module._initialize_hook
    module.__class__ = module.cls_to_become or type(module)


# What the built-in lazy layers share


def make_lazy(layer: Module, *names: str) -> None:
    """Replace these of the layer's tensors, where it has them, by uninitialized ones."""
    for name in names:
        if (x := getattr(layer, name)) is not None:
            kind = UninitializedParameter if isinstance(x, Parameter) else UninitializedBuffer
            setattr(layer, name, kind(x.requires_grad, x.device, x.dtype))


def fill_lazy(layer: Module, **shapes: Ints) -> None:
    """Materialize and reset the tensors that are still lazy. Loaded ones keep their values."""
    tensors = {name: x for name in shapes if (x := getattr(layer, name)) is not None}
    lazy = {name: x for name, x in tensors.items() if is_lazy(x)}
    for name in tensors.keys() - lazy:
        if tensors[name].shape != shapes[name]:
            raise ShapeError(
                f"{type(layer).__name__}: this input needs a {name} of shape {shapes[name]}, "
                f"but the loaded one has {tuple(tensors[name].shape)}."
            )
    if lazy:
        loaded = [(x, x.clone()) for x in layer.state_dict().values() if not is_lazy(x)]
        for name, x in lazy.items():
            x.materialize(shapes[name])
        layer.reset_parameters()
        for x, values in loaded:
            x.copy_(values)
