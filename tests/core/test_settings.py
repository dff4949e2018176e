"""Global settings read back as they were set, and take effect."""

import pytest

import nnframe as nf


def test_the_default_dtype_is_that_of_new_tensors_and_layers():
    assert nf.get_default_dtype() is nf.float32
    nf.set_default_dtype(nf.float64)
    made = nf.get_default_dtype(), nf.tensor(0.5).dtype, nf.nn.Linear(1, 1).weight.dtype
    assert made == (nf.float64,) * 3


def test_deterministic_algorithms_are_off_until_asked_for():
    assert not nf.are_deterministic_algorithms_enabled()
    nf.use_deterministic_algorithms(True)
    assert nf.are_deterministic_algorithms_enabled()


def test_matmul_precision_and_the_tf32_switch_agree():
    assert nf.get_float32_matmul_precision() == "highest"
    nf.set_float32_matmul_precision("high")
    assert nf.get_float32_matmul_precision() == "high"
    assert nf.backends.cuda.matmul.allow_tf32
    nf.set_tf32(False)
    assert nf.get_float32_matmul_precision() == "highest"
    with pytest.raises(ValueError, match="highest"):
        nf.set_float32_matmul_precision("low")


def test_the_number_of_threads_reads_back():
    nf.set_num_threads(3)
    assert nf.get_num_threads() == 3
