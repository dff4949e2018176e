"""bfloat16 through DLPack on the CPU. NumPy refuses it, so it crosses NumPy as uint16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from nnframe.core import dtypes
from nnframe.core.storage import Array

_UINT, _BFLOAT = 1, 4  # DLDataTypeCode
_DTYPE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}  # in the managed tensor

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: object) -> ctypes.c_uint8:
    name = _name(capsule)
    return ctypes.c_uint8.from_address(_pointer(capsule, name) + _DTYPE_OFFSETS[name])


def to_capsule(array: Array, **options: Any) -> Any:
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _type_code(capsule).value = _BFLOAT
    return capsule


class _Relabelling:
    """A producer whose bfloat16 arrives as uint16."""

    def __init__(self, producer: Any) -> None:
        self.producer, self.is_bfloat16 = producer, False
        self.__dlpack_device__ = producer.__dlpack_device__

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        if (code := _type_code(capsule)).value == _BFLOAT:
            code.value, self.is_bfloat16 = _UINT, True
        return capsule


def to_array(producer: Any) -> Array:
    array: Array = np.from_dlpack(relabelling := _Relabelling(producer))
    return array.view(dtypes.bfloat16.numpy) if relabelling.is_bfloat16 else array
