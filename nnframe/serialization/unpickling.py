"""Unpickling that makes plain values and NumPy arrays, and runs no code of a file's choosing."""

from __future__ import annotations

import argparse
import collections
import datetime
import pathlib
import pickle
import re
import types
from typing import IO, Any

import numpy as np

from nnframe.errors import FileError
from nnframe.serialization.allowlist import safe_names

_RECORDS = (argparse.Namespace, types.SimpleNamespace, collections.OrderedDict)


def needs_trust(what: str) -> FileError:
    return FileError(
        f"holds {what}, and making one could run code. If you trust the file, pass "
        "weights_only=False, or allow the class with serialization.safe_globals."
    )


def is_safe(value: Any) -> bool:
    """Tell whether the user has allowed files to call this class or function."""
    return any(value is allowed for allowed in safe_names().values())


def set_attributes(target: Any, state: Any) -> None:
    """Set a user's attributes. None may replace a part of the object itself."""
    for name, value in dict(state or {}).items():
        reserved = not isinstance(target, _RECORDS) and hasattr(type(target), name)
        if reserved or name.startswith("__") or name in vars(target):
            raise FileError(f"sets {name} of a {type(target).__name__}, which is reserved.")
        vars(target)[name] = value


def _bytes(data: Any = b"", encoding: str = "utf-8") -> bytes:
    """Python 2 wrote bytes as strings, and protocol 2 writes them as Latin-1 text."""
    if isinstance(data, str):
        return data.encode("utf-8" if encoding == "utf-8" else "latin-1", "surrogateescape")
    return bytes(memoryview(data))


def _dtype(code: str, *flags: bool) -> np.dtype[Any]:
    if not re.fullmatch(r"[biufcSU]\d+", code):
        raise needs_trust(f"a NumPy value of the type {code}")
    return np.dtype(code, copy=True)


def _array(data: Any, dtype: np.dtype[Any], shape: Any, order: Any, axes: Any = None) -> Any:
    flat = np.frombuffer(_bytes(data), _dtype(dtype.str[1:]).newbyteorder(dtype.byteorder)).copy()
    return flat.reshape(shape).transpose(axes) if axes else flat.reshape(shape, order=order)


def _scalar(dtype: np.dtype[Any], data: Any) -> Any:
    return _array(data, dtype, (), "C")[()] if dtype.itemsize else dtype.type()


_CLASSES = (
    *(bool, complex, dict, float, frozenset, int, list, set, slice, str, tuple, *_RECORDS),
    *(collections.Counter, collections.defaultdict, collections.deque),
    *(datetime.date, datetime.datetime, datetime.timedelta, datetime.timezone),
)
_PLAIN: dict[str, Any] = {
    **{f"{cls.__module__}.{cls.__name__}": cls for cls in _CLASSES},
    "builtins.long": int,
    "builtins.unicode": str,
    "builtins.bytes": _bytes,
    "builtins.bytearray": lambda *args: bytearray(_bytes(*args)),
    "_codecs.encode": _bytes,
    "pathlib.PosixPath": pathlib.Path,
    "pathlib.PurePosixPath": pathlib.PurePosixPath,
    "pathlib.WindowsPath": pathlib.PureWindowsPath,
    "pathlib.PureWindowsPath": pathlib.PureWindowsPath,
    "numpy.dtype": _dtype,
    "numpy.ndarray": None,  # only ever an argument; a call could read any memory
    "numpy._core.multiarray._reconstruct": lambda *args: np.empty(0),
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _array,
}
_MOVED = {
    "__builtin__": "builtins",
    "pathlib._local": "pathlib",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}


class Unpickler(pickle._Unpickler):
    """Unless the file is `trusted`, this calls only the functions above and the safe globals.

    It is the unpickler written in Python, because the one in C lets a file set any attribute of
    any object that it can name.
    """

    dispatch = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def __init__(self, file: IO[bytes], trusted: bool = False) -> None:
        def readline() -> bytes:
            if not (line := file.readline()).endswith(b"\n"):  # half a name is no unknown name
                raise EOFError("its pickle ends early")
            return line

        source = types.SimpleNamespace(read=file.read, readline=readline)
        super().__init__(source, encoding="utf-8", errors="surrogateescape")
        self.trusted = trusted

    def find_class(self, module: str, name: str) -> Any:
        if self.trusted:
            try:
                return super().find_class(module, name)
            except (ImportError, AttributeError) as error:
                raise FileError(f"holds a {module}.{name}, which is missing: {error}.") from None
        if (full := f"{_MOVED.get(module, module)}.{name}") in _PLAIN:
            return _PLAIN[full]
        if full not in (allowed := safe_names()):
            raise needs_trust(f"a {full}")
        return allowed[full]

    def _build(self: Any) -> None:
        """Give the object on the stack its state, as the opcode BUILD asks."""
        is_ours_to_vet = isinstance(self.stack[-2], (np.dtype, np.ndarray, *_RECORDS))
        if self.trusted or (not is_ours_to_vet and is_safe(type(self.stack[-2]))):
            return pickle._Unpickler.dispatch[pickle.BUILD[0]](self)
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, np.dtype):  # of its state, only the byte order is believed
            vetted: Any = target.newbyteorder(state[1]).__reduce__()
            target.__setstate__(vetted[2])  # type: ignore[attr-defined]
        elif isinstance(target, np.ndarray) and not target.size:
            shape, dtype, fortran, data = state[-4:]
            vetted = _array(data, dtype, shape, "F" if fortran else "C").__reduce__()
            target.__setstate__(vetted[2])
        elif type(target) in _RECORDS:
            set_attributes(target, state)
        else:
            raise needs_trust(f"a {type(target).__name__} with a state of its own")

    dispatch[pickle.BUILD[0]] = _build
