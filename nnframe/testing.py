"""Comparing tensors in tests."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nnframe._utils.lazy_import import explain_missing
from nnframe.core import dtypes
from nnframe.errors import ArgumentError
from nnframe.ops.io.interop import as_tensor, values

__all__ = ["assert_close"]
__getattr__ = explain_missing(__name__, __all__)

_TOLERANCES = {  # relative and absolute; integers have to be equal
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Compare tensors, arrays or numbers, or lists and dicts of them."""
    if (rtol is None) != (atol is None):
        raise ArgumentError("assert_close: pass both rtol and atol, or neither.")
    fields = ["shape", *["dtype"] * check_dtype, *["device"] * check_device]

    def compare(a: Any, b: Any, path: str) -> None:
        if a is None and b is None:
            return
        if isinstance(a, Mapping | Sequence) and isinstance(b, Mapping | Sequence):
            ours, theirs = (x.keys() if isinstance(x, Mapping) else range(len(x)) for x in (a, b))
            if ours != theirs:
                raise AssertionError(f"actual{path} has the keys {ours}, and not {theirs}")
            for key in ours:
                compare(a[key], b[key], f"{path}[{key!r}]")
            return
        x, y = (as_tensor(np.array(v) if isinstance(v, float) else v) for v in (a, b))
        for field in fields:
            if (got := getattr(x, field)) != (wanted := getattr(y, field)):
                raise AssertionError(f"actual{path} has the {field} {got}, and not {wanted}")
        usual = map(max, *(_TOLERANCES.get(v.dtype.to_real(), (0, 0)) for v in (x, y)))
        relative, absolute = usual if rtol is None or atol is None else (rtol, atol)
        arrays = values("assert_close", x), values("assert_close", y)
        np.testing.assert_allclose(*arrays, relative, absolute, equal_nan, f"at actual{path}")
        if not (relative or absolute):  # the check above rounds large integers to floats
            np.testing.assert_array_equal(*arrays, f"at actual{path}")

    try:
        compare(actual, expected, "")
    except AssertionError as error:
        raise AssertionError(msg(str(error)) if callable(msg) else msg or str(error)) from None
