"""What the ops export to `nnframe`, for type checkers alone. Made by docs/generate.py."""

# ruff: noqa
# fmt: off
from nnframe.ops.complex.views import adjoint, angle, from_parts as complex, conj, conj as conj_physical, imag, isreal, polar, real, resolve_conj, resolve_conj as resolve_neg, sgn, view_as_complex, view_as_real
from nnframe.ops.copy import clone
from nnframe.ops.creation import arange, empty, empty_like, eye, full, full_like, linspace, logspace, ones, ones_like, zeros, zeros_like
from nnframe.ops.custom import custom_op
from nnframe.ops.elementwise.binary import add, addcdiv, addcmul, clamp, clamp_max, clamp_min, clamp as clip, copysign, div, div as divide, float_power, floor_divide, fmax, fmin, fmod, heaviside, ldexp, lerp, masked_fill, maximum, minimum, mul, mul as multiply, pow, remainder, rsub, signbit, sub, sub as subtract, true_divide, where
from nnframe.ops.elementwise.bitwise import bitwise_and, bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor, logical_and, logical_not, logical_or, logical_xor
from nnframe.ops.elementwise.comparison import allclose, eq, equal, ge, gt as greater, ge as greater_equal, gt, isclose, isfinite, isinf, isnan, isneginf, isposinf, le, lt as less, le as less_equal, lt, ne, ne as not_equal
from nnframe.ops.elementwise.floats import frexp, nextafter
from nnframe.ops.elementwise.special import digamma, erfc, erfinv, lgamma, logaddexp, logaddexp2, logit, sinc, xlogy
from nnframe.ops.elementwise.trigonometric import acos, acosh, acos as arccos, acosh as arccosh, asin as arcsin, asinh as arcsinh, atan as arctan, atan2 as arctan2, atanh as arctanh, asin, asinh, atan, atan2, atanh, cos, cosh, deg2rad, hypot, rad2deg, sin, sinh, tan
from nnframe.ops.elementwise.unary import abs, abs as absolute, ceil, erf, exp, exp2, expm1, trunc as fix, floor, frac, log, log10, log1p, log2, nan_to_num, neg, neg as negative, positive, reciprocal, relu, round, rsqrt, sigmoid, sign, sqrt, square, tanh, trunc
from nnframe.ops.indexing.gather_scatter import gather, index_select, scatter, scatter_add
from nnframe.ops.indexing.histogram import histogram, histogramdd
from nnframe.ops.indexing.index_update import index_add, index_copy, index_fill, index_put, index_reduce, masked_scatter, masked_select, scatter_reduce, take, take_along_dim
from nnframe.ops.indexing.listing import combinations, nonzero_static, unravel_index
from nnframe.ops.indexing.replace import diagonal_scatter, fill, put, select_scatter, slice_scatter
from nnframe.ops.indexing.search import argwhere, bincount, bucketize, histc, isin, repeat_interleave, searchsorted, unique, unique_consecutive
from nnframe.ops.indexing.sort import argsort, sort, topk
from nnframe.ops.indexing.subscript import nonzero
from nnframe.ops.io.interop import as_tensor, asarray, from_dlpack, from_numpy, frombuffer, tensor
from nnframe.ops.io.printing import set_printoptions
from nnframe.ops.io.storage import from_file, is_storage
from nnframe.ops.linalg.blas import addbmm, addmm, addmv, addr, baddbmm, cross, inner, kron, mv
from nnframe.ops.linalg.distance import cdist, dist, pdist
from nnframe.ops.linalg.einsum import einsum, tensordot
from nnframe.ops.linalg.lowrank import pca_lowrank, svd_lowrank
from nnframe.ops.linalg.lu import lu_unpack
from nnframe.ops.linalg.matmul import bmm, dot, outer as ger, matmul, mm, outer, vdot
from nnframe.ops.linalg.matrix_exp import matrix_exp
from nnframe.ops.linalg.matrix_functions import matrix_power, pinv as pinverse
from nnframe.ops.linalg.older_forms import cholesky, lu, lu_solve, qr, svd, triangular_solve
from nnframe.ops.linalg.solvers import det, inv as inverse, logdet, slogdet
from nnframe.ops.linalg.structured import householder_product as orgqr, vander
from nnframe.ops.linalg.systems import cholesky_inverse, cholesky_solve
from nnframe.ops.nn.softmax import log_softmax, softmax
from nnframe.ops.random import get_rng_state, initial_seed, manual_seed, set_rng_state
from nnframe.ops.reduce.calculus import cumulative_trapezoid, gradient
from nnframe.ops.reduce.cumulative import cummax, cummin, cumprod, cumsum, diff, logcumsumexp, trapezoid, trapezoid as trapz
from nnframe.ops.reduce.norms import norm, renorm, std, var
from nnframe.ops.reduce.reduction import all, amax, amin, any, argmax, argmin, logsumexp, max, mean, min, prod, sum
from nnframe.ops.reduce.statistics import aminmax, corrcoef, count_nonzero, cov, kthvalue, median, mode, nanmean, nanmedian, nanquantile, nansum, quantile, std_mean, var_mean
from nnframe.ops.sampling.categorical import multinomial
from nnframe.ops.sampling.factories import bernoulli, normal, rand, rand_like, randint, randint_like, randn, randn_like, randperm
from nnframe.ops.sampling.rejection import binomial, poisson
from nnframe.ops.shape.diagonals import block_diag, diag, diag_embed, diagflat, diagonal, trace, tril, tril_indices, triu, triu_indices
from nnframe.ops.shape.join import cat, cat as concat, cat as concatenate, stack
from nnframe.ops.shape.rearrange import atleast_1d, atleast_2d, atleast_3d, broadcast_shapes, broadcast_tensors, broadcast_to, cartesian_prod, column_stack, dsplit, dstack, flip, fliplr, flipud, hsplit, hstack, meshgrid, ravel, roll, rot90, vstack as row_stack, swapaxes, swapaxes as swapdims, tensor_split, tile, vsplit, vstack
from nnframe.ops.shape.strided import as_strided
from nnframe.ops.shape.views import chunk, flatten, movedim as moveaxis, movedim, narrow, permute, reshape, select, split, squeeze, t, transpose, unbind, unflatten, unsqueeze
from nnframe.ops.shorthands import can_cast, constant_pad_nd, is_nonzero, msort, result_type, scalar_tensor, split_with_sizes
from nnframe.ops.special_functions.bessel import i0
from nnframe.ops.special_functions.gamma import mvlgamma, polygamma
from nnframe.ops.special_functions.incomplete_gamma import igamma, igammac
__all__ = ['abs', 'absolute', 'acos', 'acosh', 'add', 'addbmm', 'addcdiv', 'addcmul', 'addmm', 'addmv', 'addr', 'adjoint', 'all', 'allclose', 'amax', 'amin', 'aminmax', 'angle', 'any', 'arange', 'arccos', 'arccosh', 'arcsin', 'arcsinh', 'arctan', 'arctan2', 'arctanh', 'argmax', 'argmin', 'argsort', 'argwhere', 'as_strided', 'as_tensor', 'asarray', 'asin', 'asinh', 'atan', 'atan2', 'atanh', 'atleast_1d', 'atleast_2d', 'atleast_3d', 'baddbmm', 'bernoulli', 'bincount', 'binomial', 'bitwise_and', 'bitwise_left_shift', 'bitwise_not', 'bitwise_or', 'bitwise_right_shift', 'bitwise_xor', 'block_diag', 'bmm', 'broadcast_shapes', 'broadcast_tensors', 'broadcast_to', 'bucketize', 'can_cast', 'cartesian_prod', 'cat', 'cdist', 'ceil', 'cholesky', 'cholesky_inverse', 'cholesky_solve', 'chunk', 'clamp', 'clamp_max', 'clamp_min', 'clip', 'clone', 'column_stack', 'combinations', 'complex', 'concat', 'concatenate', 'conj', 'conj_physical', 'constant_pad_nd', 'copysign', 'corrcoef', 'cos', 'cosh', 'count_nonzero', 'cov', 'cross', 'cummax', 'cummin', 'cumprod', 'cumsum', 'cumulative_trapezoid', 'custom_op', 'deg2rad', 'det', 'diag', 'diag_embed', 'diagflat', 'diagonal', 'diagonal_scatter', 'diff', 'digamma', 'dist', 'div', 'divide', 'dot', 'dsplit', 'dstack', 'einsum', 'empty', 'empty_like', 'eq', 'equal', 'erf', 'erfc', 'erfinv', 'exp', 'exp2', 'expm1', 'eye', 'fill', 'fix', 'flatten', 'flip', 'fliplr', 'flipud', 'float_power', 'floor', 'floor_divide', 'fmax', 'fmin', 'fmod', 'frac', 'frexp', 'from_dlpack', 'from_file', 'from_numpy', 'frombuffer', 'full', 'full_like', 'gather', 'ge', 'ger', 'get_rng_state', 'gradient', 'greater', 'greater_equal', 'gt', 'heaviside', 'histc', 'histogram', 'histogramdd', 'hsplit', 'hstack', 'hypot', 'i0', 'igamma', 'igammac', 'imag', 'index_add', 'index_copy', 'index_fill', 'index_put', 'index_reduce', 'index_select', 'initial_seed', 'inner', 'inverse', 'is_nonzero', 'is_storage', 'isclose', 'isfinite', 'isin', 'isinf', 'isnan', 'isneginf', 'isposinf', 'isreal', 'kron', 'kthvalue', 'ldexp', 'le', 'lerp', 'less', 'less_equal', 'lgamma', 'linspace', 'log', 'log10', 'log1p', 'log2', 'log_softmax', 'logaddexp', 'logaddexp2', 'logcumsumexp', 'logdet', 'logical_and', 'logical_not', 'logical_or', 'logical_xor', 'logit', 'logspace', 'logsumexp', 'lt', 'lu', 'lu_solve', 'lu_unpack', 'manual_seed', 'masked_fill', 'masked_scatter', 'masked_select', 'matmul', 'matrix_exp', 'matrix_power', 'max', 'maximum', 'mean', 'median', 'meshgrid', 'min', 'minimum', 'mm', 'mode', 'moveaxis', 'movedim', 'msort', 'mul', 'multinomial', 'multiply', 'mv', 'mvlgamma', 'nan_to_num', 'nanmean', 'nanmedian', 'nanquantile', 'nansum', 'narrow', 'ne', 'neg', 'negative', 'nextafter', 'nonzero', 'nonzero_static', 'norm', 'normal', 'not_equal', 'ones', 'ones_like', 'orgqr', 'outer', 'pca_lowrank', 'pdist', 'permute', 'pinverse', 'poisson', 'polar', 'polygamma', 'positive', 'pow', 'prod', 'put', 'qr', 'quantile', 'rad2deg', 'rand', 'rand_like', 'randint', 'randint_like', 'randn', 'randn_like', 'randperm', 'ravel', 'real', 'reciprocal', 'relu', 'remainder', 'renorm', 'repeat_interleave', 'reshape', 'resolve_conj', 'resolve_neg', 'result_type', 'roll', 'rot90', 'round', 'row_stack', 'rsqrt', 'rsub', 'scalar_tensor', 'scatter', 'scatter_add', 'scatter_reduce', 'searchsorted', 'select', 'select_scatter', 'set_printoptions', 'set_rng_state', 'sgn', 'sigmoid', 'sign', 'signbit', 'sin', 'sinc', 'sinh', 'slice_scatter', 'slogdet', 'softmax', 'sort', 'split', 'split_with_sizes', 'sqrt', 'square', 'squeeze', 'stack', 'std', 'std_mean', 'sub', 'subtract', 'sum', 'svd', 'svd_lowrank', 'swapaxes', 'swapdims', 't', 'take', 'take_along_dim', 'tan', 'tanh', 'tensor', 'tensor_split', 'tensordot', 'tile', 'topk', 'trace', 'transpose', 'trapezoid', 'trapz', 'triangular_solve', 'tril', 'tril_indices', 'triu', 'triu_indices', 'true_divide', 'trunc', 'unbind', 'unflatten', 'unique', 'unique_consecutive', 'unravel_index', 'unsqueeze', 'vander', 'var', 'var_mean', 'vdot', 'view_as_complex', 'view_as_real', 'vsplit', 'vstack', 'where', 'xlogy', 'zeros', 'zeros_like']
