"""Jacobians and Hessians."""

import pytest
import torch

import nnframe as nf
from tests.support.compare import assert_close


def test_jacobian_and_hessian(device):
    def results(m, where):
        x, y = (m.tensor(v, dtype=m.float64, device=where) for v in ([[0.5, 2]], [3.0, -1]))
        functional = m.autograd.functional
        blocks = functional.jacobian(lambda x, y: (x * y.sin(), y.sum()), (x, y))
        second = functional.hessian(lambda x, y: (x * x * y).sum().exp(), (x, y))
        slope = functional.jacobian(m.tanh, y.requires_grad_(), create_graph=True)
        return [
            *sum(blocks, ()),
            *sum(second, ()),
            functional.hessian(m.sum, x),
            *m.autograd.grad(slope.sum(), y),
        ]

    for ours, theirs in zip(results(nf, device), results(torch, "cpu"), strict=True):
        assert_close(ours, theirs, 1e-12)
    with pytest.raises(ValueError, match=r"one number, not \(2,\)"):
        nf.autograd.functional.hessian(nf.exp, nf.ones(2))
