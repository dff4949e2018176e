"""What the ops export to `linalg`, for type checkers alone. Made by docs/generate.py."""

# ruff: noqa
# fmt: off
from nnframe.ops.linalg.lu import lu, lu_factor, lu_factor_ex, lu_solve
from nnframe.ops.linalg.matmul import matmul
from nnframe.ops.linalg.matrix_exp import matrix_exp
from nnframe.ops.linalg.matrix_functions import cond, eigvals, eigvalsh, lstsq, matrix_norm, matrix_power, matrix_rank, multi_dot, norm, pinv, solve_triangular, svdvals, vector_norm
from nnframe.ops.linalg.solvers import cholesky, det, eig, eigh, inv, qr, slogdet, solve, svd
from nnframe.ops.linalg.structured import householder_product, increasing_powers as vander
from nnframe.ops.linalg.systems import tensorinv, tensorsolve
from nnframe.ops.linalg.unchecked import cholesky_ex, inv_ex, solve_ex
__all__ = ['cholesky', 'cholesky_ex', 'cond', 'det', 'eig', 'eigh', 'eigvals', 'eigvalsh', 'householder_product', 'inv', 'inv_ex', 'lstsq', 'lu', 'lu_factor', 'lu_factor_ex', 'lu_solve', 'matmul', 'matrix_exp', 'matrix_norm', 'matrix_power', 'matrix_rank', 'multi_dot', 'norm', 'pinv', 'qr', 'slogdet', 'solve', 'solve_ex', 'solve_triangular', 'svd', 'svdvals', 'tensorinv', 'tensorsolve', 'vander', 'vector_norm']
