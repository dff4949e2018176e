"""The contract between ops and back ends: prepare once from shapes, then launch on addresses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from nnframe.core.device import Device, backend_module
from nnframe.core.settings import Settings
from nnframe.core.spec import Order, Spec

if TYPE_CHECKING:
    from nnframe.core.op import Op


@dataclass(frozen=True, slots=True)
class Call:
    """All that a kernel may know in advance. The op's shape rule has accepted it.

    No operand is empty: such calls are answered without the op's kernel.
    """

    op: Op
    attrs: Any
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    settings: Settings


@dataclass(frozen=True, slots=True)
class Kernel:
    """A prepared call.

    `launch` takes one unsigned 64-bit word for each input, then for each output, then for the
    reserve and for the workspace, each only if it is not 0 bytes. A word is an address, or the bits
    of an immediate's float64 or int64 value. It neither allocates, synchronises nor changes an
    input that is not also an output, and several threads may call it at once.
    """

    name: str
    launch: Callable[..., object]
    workspace: int = 0  # bytes of scratch memory, valid during the launch
    reserve: int = 0  # bytes for the op's gradient kernel; they become a last output
    capturable: bool = True  # False if `launch` has to allocate or synchronise after all


Prepare = Callable[[Call], Kernel | None]  # None: this back end leaves the call to the fallback


@dataclass
class Kernels:
    """A back end's kernels by op, and the layouts that they need their inputs in."""

    prepare: dict[Op, Prepare] = field(default_factory=dict)
    layouts: dict[Op, tuple[Order | None, ...]] = field(default_factory=dict)

    def register(self, op: Op, *layouts: Order | None) -> Callable[[Prepare], Prepare]:
        """Decorate the function that prepares `op`.

        An input with a layout arrives aligned and dense in that order, copied by `apply` if need
        be. One with None has any strides. The last entry stands for all further inputs.
        """

        def add(prepare: Prepare) -> Prepare:
            self.prepare[op], self.layouts[op] = prepare, layouts
            return prepare

        return add


class Memory(Protocol):
    """An allocation, which goes back to its allocator with the last reference to it."""

    @property
    def ptr(self) -> int: ...


class Backend(ABC):
    """Memory and kernels for one device."""

    name: str
    kernels: Kernels

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Uninitialised memory aligned to at least 64 bytes, or a MemoryError."""

    @abstractmethod
    def prepare(self, call: Call) -> Kernel | None:
        """The kernel for a call, or None for a fused op that should run as its definition."""


@cache
def backend_of(device: Device) -> Backend:
    """The back end of a resolved device. Its package's `load` says why if there is none."""
    backend: Backend = backend_module(device.type).load(device)
    return backend
