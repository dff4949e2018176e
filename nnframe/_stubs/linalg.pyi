"""What the ops export to `linalg`, for type checkers alone. Made by docs/generate.py."""

# ruff: noqa
# fmt: off
from nnframe.ops.linalg.matmul import matmul
from nnframe.ops.linalg.matrix_functions import eigvalsh, lstsq, matrix_norm, matrix_power, matrix_rank, multi_dot, norm, pinv, solve_triangular, svdvals, vector_norm
from nnframe.ops.linalg.solvers import cholesky, det, eigh, inv, qr, slogdet, solve, svd
__all__ = ['cholesky', 'det', 'eigh', 'eigvalsh', 'inv', 'lstsq', 'matmul', 'matrix_norm', 'matrix_power', 'matrix_rank', 'multi_dot', 'norm', 'pinv', 'qr', 'slogdet', 'solve', 'solve_triangular', 'svd', 'svdvals', 'vector_norm']
