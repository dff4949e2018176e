"""Fixtures for the tests of the CUDA back end."""

import warnings

import pytest

import nnframe as nf
from tests.support.backends import forget_plans


@pytest.fixture(params=["library", "float32 copies", "naive"])
def kernels(request, monkeypatch):
    """Run as usual, as if the libraries took no half precision, and as if they took nothing."""
    from nnframe.backends.cuda.libs import cublaslt
    from nnframe.backends.cuda.libs.cudnn import engines
    from nnframe.backends.cuda.ops.conv import convolution
    from nnframe.backends.cuda.ops.matmul import gemm

    if request.param == "float32 copies":
        plan, choose = cublaslt.plan, engines.choose
        monkeypatch.setattr(cublaslt, "plan", lambda *a: plan(*a) if a[0].itemsize > 2 else None)
        monkeypatch.setattr(
            engines, "choose", lambda *a: choose(*a) if a[2][0].dtype.itemsize > 2 else None
        )
    if request.param == "naive":
        warnings.filterwarnings("ignore", ".*a naive kernel runs it")
        monkeypatch.setattr(cublaslt, "plan", lambda *_: None)
        monkeypatch.setattr(engines, "choose", lambda *_: None)
    else:
        monkeypatch.setattr(gemm, "_by_naive_gemm", None)
        monkeypatch.setattr(convolution, "instance", None)
    forget_plans()
    yield
    forget_plans()


@pytest.fixture
def true_float32():
    nf.set_tf32(False)
