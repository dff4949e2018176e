"""Checks of a tensor's values that run on its device, and so hold in compiled code too."""

from __future__ import annotations

from typing import NamedTuple

from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, Error
from nnframe.ops.check_sites import note_site


class Failure(NamedTuple):
    """The error that an assertion raises."""

    kind: type[Error]
    message: str

    def error(self, *report: int) -> Error:
        """Build the exception. The numbers that a kernel reports with it are not needed."""
        error = self.kind(self.message)
        error.check = self
        return error


def _reference(call: Call, valid: Array) -> bool:
    if not valid.all():
        raise call.attrs.error()
    return True


# Every op has an output. Nothing reads this one, and the kernels leave it unwritten.
ASSERT = Op("assert", lambda failure, valid: valid.new(()), _reference, has_effect=True)


def assert_all(valid: Tensor, message: str, kind: type[Error] = ArgumentError) -> None:
    """Raise `kind(message)` unless every element of the bool tensor `valid` is true.

    The CPU raises at once. A GPU raises at the next read, as for a bad index, and writes no
    training state until then. Each distinct message prepares a kernel, so keep values out of it.
    """
    note_site(failure := Failure(kind, message), valid)
    apply(ASSERT, (valid,), failure)
