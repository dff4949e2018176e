"""The ops, by family: their records, and the functions that users call.

Importing a module runs its `export` declarations, so each module that has any is listed here.
"""

# ruff: noqa: F401
from nnframe.ops import copy, creation, custom, inplace, random
from nnframe.ops.elementwise import binary, bitwise, comparison, special, trigonometric, unary
from nnframe.ops.indexing import gather_scatter, index_update, search, sort, subscript
from nnframe.ops.io import interop, printing
from nnframe.ops.linalg import blas, distance, einsum, matmul, matrix_functions, solvers
from nnframe.ops.nn import softmax
from nnframe.ops.reduce import cumulative, norms, reduction, statistics
from nnframe.ops.shape import diagonals, join, rearrange, views, windows
