"""Matrix products on cuBLASLt and on the fallback kernels, and the choice of TF32."""

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import cuda
from tests.backends.cuda.compare import (
    FLOATS,
    assert_agrees,
    normal,
)
from tests.compiler.fusion_cases import assert_compiles_rightly

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("true_float32")]


PRODUCTS = {
    "bias": (F.linear, (37, 45), (50, 45), (50,)),
    "one row": (F.linear, (1, 45), (50, 45), (50,)),
    "one row of vectors": (F.linear, (1, 3208), (51, 3208), (51,)),
    "one row down the columns": (lambda a, b: a @ b[:, 8:], (1, 1601), (1601, 32)),
    "one column": (F.linear, (37, 45), (1, 45), (1,)),
    "depth one": (F.linear, (37, 1), (50, 1), (50,)),
    "deep": (F.linear, (8, 9000), (16, 9000), (16,)),
    "sliced": (lambda a, b: a[1:, 1:-2] @ b[3:].t().t(), (38, 48), (48, 50)),
    "stepped": (lambda a, b: a[::2, ::2] @ b[::2, ::3], (38, 48), (48, 50)),
    "expanded": (lambda a, b: a.expand(37, 45) @ b, (45,), (45, 50)),
    "batched": (lambda a, b: a @ b.transpose(1, 2), (3, 37, 45), (3, 50, 45)),
    "shared": (lambda a, b: a @ b, (37, 45), (3, 45, 50)),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("case", PRODUCTS)
def test_products(case, dtype, kernels):
    function, *shapes = PRODUCTS[case]
    assert_agrees(function, *(normal(*shape) for shape in shapes), dtype=dtype)


def test_one_row_with_each_epilogue():
    def function(x, weight, bias):
        return F.linear((F.linear(x, weight, bias) + x).relu(), weight)

    assert_compiles_rightly(function, (1, 64), (64, 64), (64,), device="cuda")


@pytest.mark.parametrize(
    ("switch", "rounds"), [(None, [False, True]), (True, [True, True]), (False, [False, False])]
)
def test_tf32_is_a_choice(switch, rounds):
    nf.set_tf32(switch)
    a, b = nf.eye(256, device="cuda") * 1024.5, nf.eye(256, device="cuda")
    results = (a @ b, F.conv2d(a.view(1, 256, 16, 16), b.view(256, 256, 1, 1)))
    has_tf32 = cuda.get_device_capability() >= (8, 0)
    for result, rounded in zip(results, rounds):
        assert result.max().item() in ((1024, 1025) if rounded and has_tf32 else (1024.5,))


def test_a_product_is_not_rounded_by_default():
    nf.set_tf32(None)
    assert (nf.tensor([[1024.5]]).cuda() @ nf.tensor([[1.0]]).cuda()).item() == 1024.5


@pytest.mark.parametrize("dtype", [nf.float16, nf.bfloat16])
def test_large_products_of_odd_widths(dtype):
    x, weight, bias = normal(2, 300, 203), normal(1501, 203, seed=1), normal(1501, seed=2)
    assert_agrees(nf.nn.functional.linear, x, weight, bias, dtype=dtype)
    assert_agrees(nf.matmul, x, weight.T.contiguous(), dtype=dtype)
    assert (x.to("cuda", dtype) @ weight.to("cuda", dtype).T).is_contiguous()
