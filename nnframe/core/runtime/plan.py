"""Plans: what `apply` works out once for an op, its attributes and its operands' specs."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

from nnframe.core import dtypes, settings
from nnframe.core.caching.trie import Trie
from nnframe.core.device import CPU, Device
from nnframe.core.op import MAP, Op
from nnframe.core.primitives import COPY, TRANSFER
from nnframe.core.runtime.backend import Call, Kernel, backend_of
from nnframe.core.runtime.launch import Launcher
from nnframe.core.spec import Order, Spec, broadcasts_to, dense
from nnframe.core.tensor import Tensor
from nnframe.errors import DeviceError, DTypeError, ShapeError


class Plan:
    def __init__(self, op: Op, attrs: Any, into: Spec | None, *inputs: Spec) -> None:
        self.cpu_scalars = _cpu_scalars(op, into, inputs)  # to move to the others' device first
        if self.cpu_scalars:
            device = device_of(*([into] if into else []), *inputs)
            inputs = tuple(
                s.but(device=device) if i in self.cpu_scalars else s for i, s in enumerate(inputs)
            )
        result = op.shapes(attrs, *inputs)
        self.single = isinstance(result, Spec)
        outputs: tuple[Spec, ...] = (result,) if self.single else tuple(result)
        if into is not None:
            _check_fits(op, outputs[0], into)
            outputs = (into,)
        self.call = Call(op, attrs, inputs, outputs, settings.current)
        self.device = device_of(*outputs, *inputs)
        self.backend = backend_of(self.device)
        self.pins = self.backend.allocator is not None  # its device may evict an operand
        self.allocation = backend_of(outputs[0].device).allocation
        self.pager = backend_of(outputs[0].device).pager
        has_gradient = bool(op.gradients or op.backward)
        self.differentiable = has_gradient and outputs[0].dtype.is_inexact
        self.saves: dict[int, tuple[int, ...]] = {}

        self.is_view = op.offset is not None
        self.offset = int(op.offset(attrs, *inputs) * inputs[0].dtype.itemsize) if op.offset else 0
        self.empty = any(spec.numel == 0 for spec in (*inputs, *outputs))
        has_complex = True in [spec.dtype.is_complex for spec in (*inputs, *outputs)]
        self.is_complex = has_complex and not (self.is_view or op.takes_complex)
        self.is_composite = op.forward is not None
        pieces = op.pieces(self.call) if op.pieces and not self.empty else None
        self.pieces = pieces and tuple(pieces)  # if a composite can be one launch of copies
        self.launcher: Launcher | None = None
        is_half = bool(inputs) and inputs[0].dtype in dtypes.HALVES
        self.upcast = is_half and self.backend.upcasts(self.call)
        self.copies = self._wrong_layouts()  # inputs to copy into the kernel's layout first
        self.fallback = bool(op.definition and not op.forward) and not self._has_kernel()
        self.is_slow = bool(
            self.is_complex or self.cpu_scalars or self.upcast or self.copies or self.fallback
        ) or (self.call.has_unsigned() and not self.is_view)

        self.is_users = op.is_users
        self.is_urgent = op is TRANSFER or (op.is_users and not op.lower)  # see `can_defer`
        self.profile: Any = None  # the compiler's estimate of it

        self.outputs = self.call.outputs
        self.arity = len(inputs) + len(self.outputs)
        self.sizes = tuple([spec.nbytes for spec in self.outputs])
        floats = [i for i, spec in enumerate(self.outputs) if spec.dtype.is_inexact]
        self.float_outputs = tuple(floats)
        # Where a launch's words come from, given the operands' addresses and the workspace's.
        reads, writes = range(len(inputs)), range(len(inputs), len(inputs) + len(self.outputs))
        parts = [(len(inputs), offset) for _, offset in self.pieces or ()]
        self.places = tuple([(i, 0) for i in reads] + (parts or [(i, 0) for i in writes]))

    def _wrong_layouts(self) -> dict[int, Order]:
        layouts = self.backend.kernels.layouts.get(self.call.op)
        if not layouts or self.empty:
            return {}
        orders = (layouts[min(i, len(layouts) - 1)] for i in range(len(self.call.inputs)))
        return {
            i: order
            for i, (spec, order) in enumerate(zip(self.call.inputs, orders))
            if order and not (spec.aligned and spec.is_dense(order))
        }

    def _has_kernel(self) -> bool:
        """Prepare a fused op's kernel now, as its reserve is one of the outputs."""
        if self.copies or self.cpu_scalars or self.is_complex or self.call.has_unsigned():
            return True  # the plan for the copies will tell
        kernel = None if self.empty else self.backend.prepare(self.call)
        if kernel is None:
            return False
        self.launcher = Launcher(kernel)
        if kernel.reserve:
            reserve = dense((kernel.reserve,), dtypes.uint8, self.device)
            self.call = replace(self.call, outputs=(*self.call.outputs, reserve))
        return True

    @property
    def kernel(self) -> Kernel:
        return self.prepared().kernel

    def prepared(self) -> Launcher:
        if self.launcher is None:
            self.launcher = Launcher(prepare(self._lowered()))
        return self.launcher

    def _lowered(self) -> Call:
        call = self.call
        if self.pieces:
            call = replace(call, op=COPY, outputs=tuple([spec for spec, _ in self.pieces]))
        return replace(call, op=MAP, attrs=call.op.lower(call)) if call.op.lower else call


plan_for = lru_cache(maxsize=1 << 14)(Plan)
_recent = Trie(1 << 14)  # in front of that cache, as it is quicker to search


def find_plan(op: Op, attrs: Any, into: Spec | None, inputs: list[Tensor]) -> Plan:
    if len(inputs) > 1024:  # a compiled trie is freed recursively, so it has to stay shallow
        return plan_for(op, attrs, into, *[x._spec for x in inputs])
    node = _recent.root().child(op).child(attrs).child(into)
    for x in inputs:
        node = node.child(x._spec)
    if node.value is None:
        node.value = plan_for(op, attrs, into, *[x._spec for x in inputs])
    plan: Plan = node.value
    return plan


settings.listeners += [plan_for.cache_clear, _recent.clear]


def prepare(call: Call) -> Kernel:
    device = device_of(*call.outputs, *call.inputs)
    kernel = backend_of(device).prepare(call)
    if kernel is None:
        raise NotImplementedError(f"{call.op}: there is no kernel on {device} for {call.inputs}.")
    return kernel


def device_of(*specs: Spec) -> Device:
    return next((spec.device for spec in specs if spec.device is not CPU), CPU)


def _cpu_scalars(op: Op, into: Spec | None, inputs: tuple[Spec, ...]) -> list[int]:
    """Find the 0-d CPU tensors among an elementwise op's GPU operands. Other mixes raise."""
    specs = [spec for spec in (into, *inputs) if spec and not spec.immediate]
    device = device_of(*specs)
    cpu_scalars = [i for i, s in enumerate(inputs) if s.device is not device and not s.immediate]
    movable = op.lower and all(inputs[i].ndim == 0 and inputs[i].device is CPU for i in cpu_scalars)
    if (cpu_scalars and not movable) or (into and into.device is not device):
        places = ", ".join(f"{tuple(spec.shape)} on {spec.device}" for spec in specs)
        raise DeviceError(
            f"{op}: the tensors are on different devices: {places}. "
            f'Move the model and its inputs to one device, as with .to("{device}").'
        )
    return cpu_scalars


def _check_fits(op: Op, result: Spec, into: Spec) -> None:
    if not broadcasts_to(result.shape, into.shape):
        raise ShapeError(
            f"{op}: a result of shape {tuple(result.shape)} cannot be written into a tensor of "
            f"shape {tuple(into.shape)}. Reshape the value, or use the form that is not in place."
        )
    if result.dtype.kind > into.dtype.kind:
        raise DTypeError(
            f"{op}: a {result.dtype.name} result cannot be written into a {into.dtype.name} "
            f"tensor. Convert the tensor first, or use the form that is not in place."
        )
