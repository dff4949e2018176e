"""Comparison of tensors from any library."""

import numpy as np


def assert_close(ours, theirs, tolerance=1e-6):
    assert tuple(ours.shape) == tuple(theirs.shape)
    np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=tolerance, atol=tolerance)
