"""The ops, by family: their records, and the functions that users call.

Importing a module runs its `export` declarations, so each module that has any is listed here, or
in `on_use.py` if few programs need it.
"""

# ruff: noqa: F401
from nnframe.ops import copy, creation, custom, inplace, random, unsigned
from nnframe.ops.complex import rules
from nnframe.ops.complex import views as complex_views
from nnframe.ops.elementwise import binary, bitwise, comparison, special, trigonometric, unary
from nnframe.ops.indexing import gather_scatter, index_update, search, sort, subscript
from nnframe.ops.io import interop, pickling, printing
from nnframe.ops.linalg import blas, einsum, matmul
from nnframe.ops.nn import softmax
from nnframe.ops.reduce import cumulative, norms, reduction, statistics
from nnframe.ops.sampling import categorical, factories
from nnframe.ops.shape import diagonals, join, rearrange, views, windows

# What `on_use.py` adds to `nnframe` and to `Tensor`. The first use of one of these imports it.
FUNCTIONS_ON_USE = """
    as_strided binomial can_cast cdist cholesky cholesky_inverse cholesky_solve combinations
    constant_pad_nd cumulative_trapezoid det diagonal_scatter dist fill frexp from_file gradient
    histogram histogramdd i0 igamma igammac inverse is_nonzero is_storage logdet lu lu_solve
    lu_unpack matrix_exp matrix_power msort mvlgamma nextafter nonzero_static orgqr pca_lowrank
    pdist pinverse poisson polygamma put qr result_type scalar_tensor select_scatter
    slice_scatter slogdet split_with_sizes svd svd_lowrank triangular_solve unravel_index vander"""
METHODS_ON_USE = """
    as_strided cholesky cholesky_inverse cholesky_solve det diagonal_scatter dist frexp histogram
    i0 i0_ igamma igamma_ igammac igammac_ inverse is_nonzero is_set_to logdet lu lu_solve
    matrix_exp matrix_power msort mvlgamma mvlgamma_ nextafter nextafter_ nonzero_static orgqr
    pinverse polygamma polygamma_ put put_ qr select_scatter set_ slice_scatter slogdet
    split_with_sizes storage svd triangular_solve untyped_storage"""
