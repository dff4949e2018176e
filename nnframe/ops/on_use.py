"""The ops that are imported at first use, which keeps `import nnframe` quick.

Their names in `nnframe` and on `Tensor` are listed in `__init__.py`.
"""

# ruff: noqa: F401
from nnframe.ops import shorthands
from nnframe.ops.elementwise import floats
from nnframe.ops.indexing import histogram, listing, replace
from nnframe.ops.io import storage
from nnframe.ops.linalg import (
    distance,
    lowrank,
    lu,
    matrix_exp,
    matrix_functions,
    older_forms,
    solvers,
    structured,
    systems,
    unchecked,
)
from nnframe.ops.reduce import calculus
from nnframe.ops.registry import NAMESPACES
from nnframe.ops.sampling import rejection
from nnframe.ops.shape import strided
from nnframe.ops.special_functions import (
    bessel,
    entropy,
    gamma,
    incomplete_gamma,
    normal,
    polynomials,
)

globals().update(NAMESPACES["nnframe"])
