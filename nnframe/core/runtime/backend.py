"""The contract between ops and back ends: prepare once from shapes, then launch on addresses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from nnframe.core.device import META, Device, cpu_package, cuda_package
from nnframe.core.dtypes import UNSIGNED, DType
from nnframe.core.runtime.launch import LaunchList
from nnframe.core.runtime.native import Entry, allocate_storage
from nnframe.core.settings import Settings
from nnframe.core.spec import Order, Spec
from nnframe.core.storage import Pager, Storage, register

if TYPE_CHECKING:
    from nnframe.backends.common.allocator import Allocator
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

    def has_unsigned(self) -> bool:
        """Tell whether an operand is uint16, uint32 or uint64, which no kernel takes."""
        return True in [spec.dtype in UNSIGNED for spec in self.inputs + self.outputs]


@dataclass(frozen=True, slots=True, eq=False)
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


class Kernels:
    """A back end's kernels by op, and the layouts that they need their inputs in."""

    def __init__(self) -> None:
        self.prepare: dict[Op, Prepare] = {}
        self.layouts: dict[Op, tuple[Order | None, ...]] = {}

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


class Launch(NamedTuple):
    """One step of a program. Its words are relative to the addresses that a replay is given."""

    kernel: Kernel
    words: tuple[tuple[int, int], ...]  # (which address, what to add to it); address -1 is 0
    after: tuple[int, ...] = ()  # the earlier steps that it has to wait for, directly


class DynamicAddress(NamedTuple):
    """An address that is likely to change at each replay: an argument's or a result's."""

    slot: int
    start: int  # the bytes that the steps touch, relative to the address
    stop: int
    read: bool  # their old contents matter
    written: bool


Repeat = Callable[[], bool]  # makes a runner's last launch again, or returns False if it cannot
Runner = Callable[[list[int]], Repeat | None]


class Backend(ABC):
    """Memory and kernels for one device."""

    name: str
    kernels: Kernels
    allocator: Allocator | None = None  # a device that can run out of memory has one
    overlap = 0  # for how many steps a launch may still be running beside later ones
    launch_cost = 4e3  # the bytes that could be moved in the time of a launch within a program
    scalar_cost = 0.5  # likewise, in the time of an addition or another simple step
    panel_bytes = 0  # of a row of the panels that `packed_matmul` takes; 0 if it has no kernel

    # Traits, which let ops and layers choose a formulation without naming a device.
    is_asynchronous = False  # launches are queued, so reading a value stalls the queue
    has_costly_launches = False  # a launch costs more than redundant arithmetic on a small tensor
    has_flash_attention = False  # it takes half precision and grouped queries, and any strides
    has_loop_nests = False  # it runs the op `loop`, so norms and the like may be decomposed
    prefers_aligned_gemms = False  # its tensor cores are slow on rows that are not whole vectors
    prefers_channels_last_weights = False  # convolutions would copy weights of any other layout
    prefers_wide_channels = False  # half-precision convolutions are slow on very few channels

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Return uninitialised memory aligned to at least 64 bytes, or raise MemoryError."""

    def new_storage(self, spec: Spec) -> Storage:
        """Return an uninitialised storage for a tensor."""
        return register(allocate_storage(self.allocation, spec.nbytes, spec), self.pager)

    @cached_property
    def allocation(self) -> Entry:
        return Entry(self.allocate)

    @property
    def pager(self) -> Pager | None:
        return None if self.allocator is None else self.allocator.evictor

    def queue(self) -> int:
        """Return a name for the queue that this thread's launches go to."""
        return 0

    def scalar_reader(self, dtype: DType) -> Callable[[int], Any] | None:
        """Return a quick function from an element's address to its value, if there is one."""
        return None

    @abstractmethod
    def prepare(self, call: Call) -> Kernel | None:
        """Return the kernel for a call, or None if a fused op should run as its definition."""

    def upcasts(self, call: Call) -> bool:
        """Tell whether a call in half precision has to run on float32 copies."""
        return False

    def splits_of(self, call: Call) -> int:
        """Return in how many parts a loop nest should sum its columns, to keep the device busy."""
        return 1

    def make_runner(self, launches: Sequence[Launch], dynamic: Sequence[DynamicAddress]) -> Runner:
        """Join capturable launches into one call, on a list of addresses whose last is 0.

        Addresses that are not `dynamic` seldom change from one call to the next, but they may.
        """
        return LaunchList(launches)


class Meta(Backend):
    """The back end of tensors that have shapes and no values."""

    name = "meta"
    kernels = Kernels()

    def allocate(self, nbytes: int) -> Memory:
        return SimpleNamespace(ptr=64)  # 0 would mean that it is evicted

    def prepare(self, call: Call) -> Kernel | None:
        return None if call.op.definition else Kernel("meta", lambda *words: None)


backends: dict[Device, Backend] = {META: Meta()}


def backend_of(device: Device) -> Backend:
    """Return the back end of a resolved device, or raise the reason why there is none."""
    if device not in backends:
        package = cuda_package() if device.type == "cuda" else cpu_package()
        backends.setdefault(device, package.load(device))
    return backends[device]
