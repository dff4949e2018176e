"""cuDNN's handle, and the descriptors of its graph API."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from ctypes import byref
from functools import cache, partial

from nnframe.backends.cuda import INSTALL
from nnframe.backends.cuda.libs.cudnn.enums import Attr, DataType, Kind, OpAttr, Status, Type
from nnframe.backends.cuda.runtime import library
from nnframe.backends.cuda.runtime.device import capability, current_device, get_current_stream
from nnframe.backends.cuda.runtime.library import LibraryError, Resource
from nnframe.backends.cuda.runtime.recording import issue
from nnframe.backends.cuda.runtime.steps import (
    RESULT,
    RESULT_ADDRESS,
    STREAM,
    Argument,
    Step,
    c_step,
)
from nnframe.core import dtypes
from nnframe.errors import DeviceError

TYPES = {
    dtypes.float32: DataType.FLOAT,
    dtypes.float64: DataType.DOUBLE,
    dtypes.float16: DataType.HALF,
    dtypes.bfloat16: DataType.BFLOAT16,
    dtypes.int32: DataType.INT32,
    dtypes.bool_: DataType.BOOLEAN,
}
WITHOUT_VOLTA = 91100  # the first version that needs compute capability 7.5
_BROKEN_INSTALL = {
    Status.SUBLIBRARY_VERSION_MISMATCH,
    Status.SUBLIBRARY_LOADING_FAILED,
    Status.NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER,
    Status.NOT_SUPPORTED_INCOMPATIBLE_CUDART,
    Status.NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING,
    Status.NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE,
}


def _explain(status: int) -> str:
    detail = ctypes.create_string_buffer(1024)
    _library.cudnnGetLastErrorString(detail, ctypes.c_size_t(len(detail)))
    text = f"{_library.cudnnGetErrorString(status).decode()} {detail.value.decode()}"
    if status in _BROKEN_INSTALL:
        text += (
            "\nPart of cuDNN is missing, or does not match the rest. Run pip uninstall "
            f"nvidia-cudnn-cu12 nvidia-cudnn-cu13. {INSTALL}"
        )
    return text


_library = library.find("cudnn", "cuDNN")
VERSION: int = _library.cudnnGetVersion()
if VERSION < 90000:
    raise DeviceError(f"the GPU needs cuDNN 9 or later, but an older one is installed. {INSTALL}")
library.require_driver("cuDNN", "nvidia-cudnn-cu13", _library.cudnnGetCudartVersion())
_library.cudnnGetErrorString.restype = ctypes.c_char_p
declare = library.declarer(_library, _explain)
_set_stream = declare("cudnnSetStream", "pp")
_create = declare("cudnnBackendCreateDescriptor", "ip")
_destroy = declare("cudnnBackendDestroyDescriptor", "p")
_set = declare("cudnnBackendSetAttribute", "piilp")
_get = declare("cudnnBackendGetAttribute", "piilpp")
_finalize = declare("cudnnBackendFinalize", "p")
_execute = declare("cudnnBackendExecute", "ppp")


def refused(error: LibraryError) -> bool:
    """Return whether cuDNN declined the case (BAD_PARAM, NOT_SUPPORTED) and did not fail."""
    return Status.BAD_PARAM <= error.status < Status.INTERNAL_ERROR and not is_broken(error)


def is_broken(error: LibraryError) -> bool:
    """Return whether the error comes from a broken installation."""
    return error.status in _BROKEN_INSTALL


class Handle(Resource):
    """A cudnnHandle_t, with a lock, as only one thread at a time may use it."""

    def __init__(self) -> None:
        if capability() < 75 and VERSION >= WITHOUT_VOLTA:
            raise DeviceError(
                "cuDNN 9.11 and later need compute capability 7.5, which this GPU lacks. "
                f"{library.FOR_VOLTA}"
            )
        super().__init__(declare("cudnnCreate", "p"), declare("cudnnDestroy", "p"))
        self.lock = threading.Lock()

    def run(self, function: Callable[..., object], *arguments: object) -> None:
        """Call a function that takes the handle first, on the current stream."""
        with self.lock:
            _set_stream(self.address, get_current_stream().ptr)
            function(self.address, *arguments)

    def execute(
        self, plan: Resource, ids: Sequence[int], pointers: Sequence[int], workspace: int
    ) -> None:
        """Launch a plan on the tensors with these ids, through a variant pack made for the call."""

        def field(attribute: Attr, type: Type, *values: Argument) -> Step:
            return c_step(_set, RESULT, attribute, type, len(values), list(values))

        issue(
            c_step(_create, Kind.VARIANT_PACK, RESULT_ADDRESS),
            field(Attr.VARIANT_PACK_UNIQUE_IDS, Type.INT64, *ids),
            field(Attr.VARIANT_PACK_DATA_POINTERS, Type.VOID_PTR, *pointers),
            field(Attr.VARIANT_PACK_WORKSPACE, Type.VOID_PTR, workspace),
            c_step(_finalize, RESULT),
            c_step(_set_stream, self.address, STREAM),
            c_step(_execute, self.address, plan.address, RESULT),
            c_step(_destroy, RESULT),
            lock=self.lock,
        )


@cache
def _handle(index: int) -> Handle:
    return Handle()


def handle() -> Handle:
    return _handle(current_device())


# The struct module's letter for each type that is no int.
_LETTERS = {Type.BOOLEAN: "?", Type.INT64: "q", Type.FLOAT: "f", Type.DOUBLE: "d"}
_LETTERS |= dict.fromkeys((Type.HANDLE, Type.VOID_PTR, Type.BACKEND_DESCRIPTOR), "P")


class Descriptor(Resource):
    """A backend descriptor of the graph API. It keeps alive those that it refers to."""

    def __init__(self, kind: Kind) -> None:
        super().__init__(partial(_create, kind), _destroy)
        self._parts: list[Resource] = []

    def set(self, attribute: Attr | OpAttr, type: Type, *values: float) -> Descriptor:
        data = struct.pack(f"{len(values)}{_LETTERS.get(type, 'i')}", *values)
        _set(self.address, attribute, type, len(values), data)
        return self

    def link(self, attribute: Attr | OpAttr, *parts: Resource) -> Descriptor:
        self._parts += parts
        type = Type.HANDLE if isinstance(parts[0], Handle) else Type.BACKEND_DESCRIPTOR
        return self.set(attribute, type, *(part.address for part in parts))

    def finalize(self) -> Descriptor:
        _finalize(self)
        return self

    def numbers(self, attribute: Attr | OpAttr, type: Type, most: int = 1) -> tuple[int, ...]:
        data, count = ctypes.create_string_buffer(8 * most), ctypes.c_int64()
        _get(self, attribute, type, most, byref(count), data)
        return struct.unpack_from(f"{min(count.value, most)}{_LETTERS.get(type, 'i')}", data)

    def descriptors(self, attribute: Attr | OpAttr, kind: Kind, most: int = 1) -> list[Descriptor]:
        found, count = [Descriptor(kind) for _ in range(most)], ctypes.c_int64()
        addresses = (ctypes.c_void_p * most)(*(descriptor.address for descriptor in found))
        _get(self, attribute, Type.BACKEND_DESCRIPTOR, most, byref(count), addresses)
        for descriptor in found:
            descriptor._parts.append(self)
        return found[: count.value]
