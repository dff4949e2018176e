"""Cards, drivers and installations that the machine at hand does not have, played by a mock."""

import ctypes
import struct
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn
from nnframe.core.modes import Observer
from nnframe.errors import DeviceError
from tests.backends.cuda import compile_kernels
from tests.backends.cuda.mock_gpu import (
    H100,
    RTX_3090,
    RTX_5090,
    T4,
    V100,
    Machine,
    isolated,
    put,
)


class Launched(Observer):
    def __init__(self):
        self.names = []

    def observe(self, event, launch):
        self.names.append(event.kernel.name)
        launch()


class WithEngines(Machine):
    """Its cuDNN offers `engines`, pairs of an index and numerical notes, for float32 alone."""

    engines, plan_status = [(0, ())], 0

    def __init__(self, *arguments):
        self.kinds, self.engine_of, self.planned, self.dtype = {}, {}, [], None
        super().__init__(*arguments)

    def cudnnBackendCreateDescriptor(self, kind, out):
        put(out, address := next(self.handles))
        self.kinds[address] = kind

    def cudnnBackendSetAttribute(self, descriptor, attribute, type, count, data):
        if attribute == 901:  # a tensor's dtype
            (self.dtype,) = struct.unpack("i", data)
        if attribute == 401:  # a plan's configuration
            self.planned.append(self.engine_of[struct.unpack("P", data)[0]][0])

    def cudnnBackendFinalize(self, descriptor):
        return (
            self.plan_status if self.kinds[getattr(descriptor, "address", descriptor)] == 5 else 0
        )

    def cudnnBackendGetAttribute(self, descriptor, attribute, type, most, count, out):
        engine = self.engine_of.get(descriptor.address)
        if attribute == 202:  # a heuristic's results
            self.engine_of.update(zip(out, offered := self.engines * (self.dtype == 0)))
            return put(count, len(offered))
        put(count, len(engine[1]) if attribute == 1303 else 1)
        if attribute == 300:
            self.engine_of[out[0]] = engine
        elif attribute == 1301:
            struct.pack_into("q", out, 0, engine[0])
        elif attribute == 1303:
            struct.pack_into(f"{len(engine[1])}i", out, 0, *engine[1])

    def cublasLtMatrixLayoutCreate(self, out, dtype, *_):
        self.dtype = dtype

    def cublasLtMatmulAlgoGetHeuristic(self, *arguments):
        put(arguments[-1], self.dtype == 0)


def convolve(dtype=nf.float32, device="cuda"):
    """Run the three passes of a grouped convolution, and return the names of their kernels."""
    x, w = (
        nf.empty(shape, dtype=dtype, device=device, requires_grad=True)
        for shape in [(2, 8, 9, 9), (8, 4, 3, 3)]
    )
    with Launched() as launched:
        F.conv2d(x, w, groups=2).sum().backward()
    return [name for name in launched.names if "conv" in name]


@pytest.mark.parametrize("card", [T4, RTX_5090], ids=lambda card: card.name)
@isolated
def test_every_kernel_has_a_sample_for_ci_to_compile(card):
    machine = Machine(card)
    compile_kernels.exercise()
    assert compile_kernels.without_sample(card, machine.requests) == []
    others = [request for request in machine.requests if request.kernel != "iota"]
    assert compile_kernels.without_sample(card, others) == [("creation.cu", "iota")]


@isolated
def test_only_the_gpu_in_use_gets_a_context():
    machine = WithEngines(H100, 2)
    convolve(device="cuda:1")
    model = nn.Linear(4, 4).to("cuda:1")
    worker = threading.Thread(target=lambda: nf.ones(3).pin_memory().to("cuda:1"))
    worker.start()
    worker.join()
    model(nf.ones(2, 4).to("cuda:1")).sum().item()
    nf.manual_seed(1), nf.cuda.synchronize(), nf.cuda.empty_cache()
    assert (machine.contexts, nf.cuda.current_device()) == ({1}, 0)
    with nf.cuda.device(1):
        assert nf.empty(1, device="cuda").device.index == 1
    assert nf.empty(1, device="cuda").device.index == 0
    model(nf.ones(2, 4).to("cuda:1"))
    assert (machine.contexts, machine.device()) == ({0, 1}, 0)


@isolated
def test_a_v100_is_told_which_versions_work():
    machine = WithEngines(V100)
    with pytest.raises(DeviceError, match=r"needs CUDA 12.*nvidia-cudnn-cu12<9\.11"):
        nf.ones(1, device="cuda")
    machine.cuda = 12090
    from nnframe.backends.cuda.libs.cudnn import api
    from nnframe.backends.cuda.runtime import nvrtc

    nvrtc.architectures.cache_clear()
    with pytest.raises(DeviceError, match=r"cuDNN 9\.11 and later.*nvidia-cudnn-cu12<9\.11"):
        convolve()
    api.VERSION = 91002
    assert convolve()[0] == "cuDNN conv"


@isolated
def test_a_library_that_is_too_new_for_the_driver_is_named():
    machine = Machine(T4)
    machine.cuda = machine.driver = 12080
    machine.cudnnGetCudartVersion = lambda: 13000
    with pytest.raises(DeviceError, match=r"pip uninstall nvidia-cudnn-cu13.*cuda12"):
        nf.ones(1, device="cuda")


@isolated
def test_cuda_12_takes_its_own_libraries_beside_those_of_13(tmp_path):
    machine = Machine(T4)
    (record := tmp_path / "nvidia_cublas_cu12-12.9.dist-info").mkdir()
    (record / "METADATA").write_text("Name: nvidia-cublas-cu12\n")
    (record / "RECORD").write_text("libcublasLt.so.12,,\n")
    (tmp_path / "libcublasLt.so.12").touch()
    sys.path.append(str(tmp_path))
    newest = SimpleNamespace(abs_path="libcublasLt.so.13")
    with (
        mock.patch("cuda.pathfinder.load_nvidia_dynamic_lib", return_value=newest),
        mock.patch.object(ctypes, "CDLL", Path),
    ):
        assert machine.find("cublasLt", "cuBLAS").name == "libcublasLt.so.13"
        machine.cuda = 12090
        assert machine.find("cublasLt", "cuBLAS").name == "libcublasLt.so.12"


@isolated
def test_what_the_libraries_decline_runs_on_float32_copies_or_warns():
    WithEngines(T4)
    assert [name.endswith("in float32") for name in convolve(nf.bfloat16)] == [True] * 3
    x = nf.empty(5, 5, dtype=nf.bfloat16, device="cuda")
    with Launched() as launched:
        x @ x
    assert launched.names == ["cuBLASLt matmul in float32"]
    with pytest.warns(RuntimeWarning, match="cuDNN has no engine"):
        convolve(nf.float64)


@isolated
def test_a_missing_part_of_cudnn_is_an_error():
    WithEngines(T4).plan_status = 3009
    with pytest.raises(RuntimeError, match="Part of cuDNN is missing"):
        convolve()


@pytest.mark.parametrize(("card", "chosen"), [(RTX_5090, [63, 5, 5]), (RTX_3090, [63, 63, 63])])
@isolated
def test_faulty_winograd_and_fft_engines_are_passed_over(card, chosen):
    machine = WithEngines(card)
    machine.cudnn = 92301
    machine.engines = [(1, [3]), (2, [5]), (3, [0, 6]), (63, []), (5, [])]
    convolve()
    assert machine.planned == chosen
    machine.engines = [(5, []), (58, []), (7, [])]
    nf.backends.cudnn.deterministic = True  # any change of a setting makes new plans
    convolve()
    assert machine.planned[3:] == [7 if card == RTX_5090 else 58, 5, 5]


@isolated
def test_cudnn_can_be_turned_off():
    machine = WithEngines(H100)
    nf.backends.cudnn.enabled = False
    assert [name.split()[0] for name in convolve()] == ["naive"] * 3
    q = nf.empty(2, 64, 32, dtype=nf.float16, device="cuda")
    with Launched() as launched:
        F.scaled_dot_product_attention(q, q, q)
        nn.LSTM(8, 512).cuda()(nf.empty(5, 4, 8, device="cuda"))
        nn.Conv2d(8, 8, 3).cuda()(nf.empty(2, 8, 9, 9, device="cuda"))
    assert not [name for name in launched.names if "implicit" in name]  # matmul's flag decides TF32
    assert not machine.calls["cudnnCreate"]


def test_pytorchs_other_flags():
    backends = nf.backends
    with backends.cudnn.flags(enabled=False, allow_tf32=False):
        assert (backends.cudnn.enabled, backends.cudnn.fp32_precision) == (False, "ieee")
    assert backends.cudnn.enabled and backends.cudnn.allow_tf32
    nf.use_deterministic_algorithms(True)
    backends.cudnn.deterministic = False
    assert nf.core.settings.current.repeatable
    backends.fp32_precision = "ieee"
    assert not backends.cudnn.allow_tf32
    backends.cuda.matmul.fp32_precision = "tf32"
    assert backends.cuda.matmul.allow_tf32
    with pytest.raises(ValueError, match="not 'bf16'"):
        backends.cudnn.fp32_precision = "bf16"


@isolated
def test_code_and_handles_find_room_on_a_full_card():
    machine = WithEngines(T4._replace(memory=1 << 28))
    size = 1 << 22
    ballast = [nf.empty(size, dtype=nf.uint8, device="cuda") for _ in range(63)]
    assert machine.free == size
    with pytest.warns(RuntimeWarning, match="is full"):
        assert convolve()[0] == "cuDNN conv"
    assert 0 < nf.cuda.memory_stats()["num_evictions"] < len(ballast)

    del ballast
    machine.outside_pool += machine.free - size  # another program, which cannot be moved
    with pytest.raises(nf.cuda.OutOfMemoryError, match="do not hold a new kernel"):
        nf.ones(3, device="cuda").erf()


@isolated
def test_backward_is_ordered_with_the_stream_of_the_forward_pass():
    machine = WithEngines(H100)
    x = nf.ones(3, device="cuda", requires_grad=True)
    computing, copying, batch = nf.cuda.Stream(), nf.cuda.Stream(), nf.ones(3)
    with copying:
        batch.to("cuda", non_blocking=True)
    with computing:
        loss = x.sin().sum()
    loss.backward()
    assert set(machine.waits) == {(0, computing.cuda_stream), (computing.cuda_stream, 0)}


# On a real card


def run_script(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)


@pytest.mark.gpu
def test_a_bad_index_that_nothing_reads_is_reported_at_exit():
    done = run_script("import nnframe as nf; nf.ones(3).cuda()[nf.tensor([7]).cuda()]")
    assert "index 7" in done.stderr


FULL_CARD = """
import nnframe as nf
from nnframe import nn

def first_step(device):
    nf.manual_seed(0)
    layers = nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3, groups=2)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 28 * 28, 10)).to(device)
    optimizer = nf.optim.SGD(model.parameters(), lr=1e-4)
    x, y = nf.randn(64, 3, 32, 32).to(device), nf.randint(10, (64,)).to(device)

    def step():
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    compiled = nf.compile(step)
    for run in step, compiled, compiled, compiled:
        if device == "cuda":
            fill()
        yield run().item()

def fill():
    nf.cuda.empty_cache()
    for size in 1 << 28, 1 << 21:
        while nf.cuda.mem_get_info()[0] >= size + (4 << 20):
            ballast.append(nf.empty(size, dtype=nf.uint8, device="cuda"))

ballast = []
fill()
for ours, theirs in zip(first_step("cuda"), list(first_step("cpu"))):
    assert abs(ours - theirs) < 0.01, (ours, theirs)
assert nf.cuda.memory_stats()["num_evictions"]
"""


@pytest.mark.gpu
@pytest.mark.alone
def test_a_new_network_trains_on_a_card_that_is_really_full():
    done = run_script(FULL_CARD)
    assert done.returncode == 0, done.stderr
