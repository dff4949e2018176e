"""The ops, by family: their records, and the functions that users call.

Importing a module runs its `export` declarations, so each module that has any is listed here, or
in `on_use.py` if few programs need it.
"""

# ruff: noqa: F401
from nnframe.ops import copy, creation, custom, inplace, random
from nnframe.ops.elementwise import binary, bitwise, comparison, special, trigonometric, unary
from nnframe.ops.indexing import gather_scatter, index_update, search, sort, subscript
from nnframe.ops.io import interop, printing
from nnframe.ops.linalg import blas, einsum, matmul, solvers
from nnframe.ops.nn import softmax
from nnframe.ops.reduce import cumulative, norms, reduction, statistics
from nnframe.ops.shape import diagonals, join, rearrange, views, windows

# What `on_use.py` adds to `nnframe` and to `Tensor`. The first use of one of these imports it.
FUNCTIONS_ON_USE = """
    cdist dist i0 igamma igammac matrix_power mvlgamma pdist pinverse polygamma"""
METHODS_ON_USE = """
    dist i0 i0_ igamma igamma_ igammac igammac_ matrix_power mvlgamma mvlgamma_ pinverse polygamma
    polygamma_"""
