"""A missing GPU, driver or CuPy is explained."""

import sys
from types import SimpleNamespace

import pytest

import nnframe as nf
from nnframe import cuda
from nnframe.backends import cuda as internals
from nnframe.errors import DeviceError

pytestmark = pytest.mark.usefixtures("true_float32")


@pytest.fixture
def pretend_cupy(monkeypatch):
    class Failure(RuntimeError):
        pass

    def install(driver=None, status=0, count=0):
        def device_count():
            if status:
                failure = Failure("cudaError")
                failure.status = status
                raise failure
            return count

        runtime = SimpleNamespace(
            getDeviceCount=device_count, driverGetVersion=lambda: driver, CUDARuntimeError=Failure
        )
        module = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))
        monkeypatch.setitem(sys.modules, "cupy", None if driver is None else module)
        monkeypatch.setattr(internals, "_survey", internals._survey.__wrapped__)
        monkeypatch.delitem(vars(internals.runtime), "device", raising=False)

    return install


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({}, r'CuPy is not installed.*pip install "\.\[cuda13\]"'),
        ({"driver": 0, "status": 35}, "no NVIDIA driver"),
        ({"driver": 12040, "status": 35}, r"for CUDA 12, too old.*cuda12"),
        ({"driver": 13000, "status": 100}, "finds no GPU.*CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_missing_gpu_is_explained(pretend_cupy, machine, message):
    pretend_cupy(**machine)
    assert not cuda.is_available()
    assert cuda.device_count() == 0
    assert nf.device("auto").type == "cpu"
    for use in (nf.ones(2).cuda, nf.ones(2).pin_memory, cuda.synchronize, cuda.Stream):
        with pytest.raises(DeviceError, match=message):
            use()


def test_a_missing_index_is_explained(pretend_cupy):
    pretend_cupy(driver=13000, count=2)
    with pytest.raises(DeviceError, match=r'no device "cuda:99".* "cuda:0", "cuda:1"'):
        nf.ones(2).to("cuda:99")


def test_what_needs_no_gpu_works_without_one(pretend_cupy):
    pretend_cupy()
    cuda.empty_cache()
    cuda.manual_seed(1)
    with cuda.stream(None), cuda.device(-1):
        assert not cuda.is_bf16_supported()
