"""The matrix exponential, by scaling and squaring a Padé approximant (Higham, 2005)."""

from __future__ import annotations

import math

import numpy as np

from nnframe.core.autocast import widens
from nnframe.core.dispatch import apply
from nnframe.core.op import Op
from nnframe.core.runtime.backend import Call
from nnframe.core.storage import Array
from nnframe.core.tensor import Tensor
from nnframe.ops.checks import check_matrices
from nnframe.ops.complex.views import from_parts
from nnframe.ops.elementwise.binary import where
from nnframe.ops.registry import export
from nnframe.ops.shape.join import cat
from nnframe.ops.shape.pad import pad

_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_REACH = 5.37  # the 1-norm up to which that approximant is exact in float64


def _exponential(call: Call, a: Array) -> Array:
    norm = abs(a := a.astype(np.float64)).sum(-2, keepdims=True).max(-1, keepdims=True)
    is_finite = np.isfinite(norm)
    squarings = np.ceil(np.log2(np.where(is_finite, norm / _REACH, 1))).clip(0, None)
    a = np.where(is_finite, a, 0) / 2**squarings
    places = np.cumsum(np.ones_like(a, shape=a.shape[-1]))  # on the array's own device
    powers = [places[:, None] == places, a @ a]  # the even ones
    while len(powers) < 7:
        powers.append(powers[-1] @ powers[1])
    even, odd = (sum(c * power for c, power in zip(_PADE[i::2], powers)) for i in (0, 1))
    odd = a @ odd
    result = np.linalg.solve(even - odd, even + odd)
    for k in range(int(squarings.max())):
        result = np.where(k < squarings, result @ result, result)
    return np.where(is_finite, result, math.nan)


def _exponential_vjp(g: Tensor, x: Tensor) -> Tensor:
    """Read the Fréchet derivative from the exponential of a block matrix (Mathias, 1996).

    It is linear in `g`, which is scaled to 1 so that its size causes no squarings.
    """
    if not (n := x.shape[-1]):
        return g
    size = g.detach().abs().amax((-2, -1), True)
    size = where(size > 0, size, 1)
    blocks = cat([cat([x.mT, g / size], -1), pad(x.mT, (n, 0))], -2)
    return matrix_exp(blocks)[..., :n, n:] * size


MATRIX_EXP = Op(
    "matrix_exp",
    lambda _, a: a.new(a.shape),
    _exponential,
    cupy=_exponential,
    gradients=(_exponential_vjp,),
)


@export(method=True, also="linalg")
@widens
def matrix_exp(A: Tensor) -> Tensor:
    check_matrices("matrix_exp", A)
    if A.is_complex():  # a + bi multiplies as the real matrix [[a, -b], [b, a]] does
        a, b, n = A.real, A.imag, A.shape[-1]
        blocks = matrix_exp(cat([cat([a, -b], -1), cat([b, a], -1)], -2))
        return from_parts(blocks[..., :n, :n], blocks[..., n:, :n])
    result: Tensor = apply(MATRIX_EXP, (A.to(A.dtype.compute),))
    return result.to(A.dtype)
