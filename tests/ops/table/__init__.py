"""One row for each op, in a file for each family."""

import importlib
import pkgutil

from tests.ops.table.rows import ROWS, N

__all__ = ["ROWS", "N"]

for family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{family.name}")
