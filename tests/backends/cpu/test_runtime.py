"""The CPU's runtime: the thread pool, fork, Ctrl-C, the allocator, and the choice of ISA."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe.backends import cpu
from nnframe.backends.cpu import threads
from nnframe.ops.nn.conv import CONV, Conv
from tests.backends.cpu.kernels import INSTRUCTION_SETS, launch


def python(code, **variables):
    inherited = {k: v for k, v in os.environ.items() if k not in ("NNFRAME_CPU", "OMP_NUM_THREADS")}
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=inherited | variables, capture_output=True, text=True, timeout=120, check=False
    )


def succeeds(code):
    result = python(code)
    assert result.returncode == 0, result.stderr


TRAINING = """if True:
        import os, sys, nnframe as nf
        from concurrent.futures import ThreadPoolExecutor
        from nnframe import nn
        nf.set_num_threads(3)
        def trainer(prepared):
            nf.manual_seed(0)
            layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten()
            model, x = nn.Sequential(*layers, nn.Linear(1600, 9)), nf.randn(9, 3, 12, 12)
            optimizer = nf.optim.Adam(model.parameters())
            @prepared
            def step():
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(x), nf.arange(9))
                loss.backward()
                optimizer.step()
                return loss
            return lambda: step().item()
"""


def test_the_extension_is_built():
    assert "baseline" in INSTRUCTION_SETS, "run `pip install -e .` with a C++17 compiler"


@pytest.mark.parametrize("name", ["runtime", *INSTRUCTION_SETS])
def test_no_module_needs_the_aligned_new_that_old_macos_lacks(name):
    library = Path(find_spec(f"nnframe.backends.cpu._{name}").origin).read_bytes()
    assert b"_Znwm" in library  # the plain one, so symbols can be seen
    assert b"St11align_val_t" not in library


def test_the_pool_survives_fork():
    succeeds("""if True:
        import os, threading, nnframe as nf
        nf.set_num_threads(3)
        x = nf.ones(200, 200)
        def work():
            return nf.nn.functional.relu6(x @ x).sum().item() == 6 * 200**2
        def keep_busy():
            while True:
                work()
        assert work()
        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                os._exit(0 if work() else 1)
            assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_forked_child_trains_on():
    succeeds(f"""{TRAINING}
        step, twin = (trainer(nf.compile) for _ in range(2))
        assert step() == twin()
        expected = twin()
        if (child := os.fork()) == 0:
            os._exit(step() != expected)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_threads_train_at_once_as_they_do_alone():
    succeeds(f"""{TRAINING}
        def losses(step):
            return [step() for _ in range(20)]
        ways = [nf.compile, lambda step: step] * 3
        together, alone = ([trainer(way) for way in ways] for _ in range(2))
        sys.setswitchinterval(1e-5)
        assert list(ThreadPoolExecutor(6).map(losses, together)) == list(map(losses, alone))
    """)


def test_threads_share_a_compiled_model_but_not_their_grad_mode():
    model = nf.nn.Sequential(nf.nn.Linear(50, 300), nf.nn.GELU(), nf.nn.Linear(300, 7))
    compiled, inputs = nf.compile(model), [nf.randn(30 + i % 3, 50) for i in range(120)]

    def call(i):
        with nf.set_grad_enabled(bool(i % 2)):
            y = (model if i % 2 else compiled)(inputs[i])
        return y.requires_grad == i % 2 and nf.allclose(y, model(inputs[i]), atol=1e-6)

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(call, range(len(inputs))))


def test_python_exits_while_a_daemon_thread_computes():
    succeeds("""if True:
        import threading, time, nnframe as nf
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        def work(x):
            while True:
                x @ x
        threading.Thread(target=work, args=[nf.ones(300, 300)], daemon=True).start()
        time.sleep(0.05)
        time.last_to_go = Slow()
    """)


@pytest.fixture
def ctrl_c():
    """Expects the block to be interrupted, by a signal that comes after 0.05 s of computing."""
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)

    def soon():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        return pytest.raises(KeyboardInterrupt)

    yield soon
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)


def endless(*shape):
    return nf.ones(()).expand(*shape)


HOURS_OF_WORK = {
    "product": lambda: endless(300, 10**10) @ endless(10**10, 300),
    "vector": lambda: endless(1, 10**14) @ endless(10**14, 1),
    "sum": lambda: endless(10**15).sum(),
    "fused sum": lambda: nf.compile(lambda x: (x[:, None] * x).sum())(nf.ones(10**7)),
}


@pytest.mark.parametrize("name", HOURS_OF_WORK)
def test_ctrl_c_stops_long_work(ctrl_c, name):
    with ctrl_c():
        HOURS_OF_WORK[name]()
    assert (nf.ones(200, 200) @ nf.ones(200, 200)).sum().item() == 200**3


def test_ctrl_c_skips_the_rest_of_a_convolution(ctrl_c):
    x, w = np.ones((1, 600, 600, 16), np.float32), np.ones((16, 16, 101, 101), np.float32)
    y, conv = np.zeros((1, 500, 500, 16), np.float32), Conv((1, 1), (0, 0), (1, 1), 1)
    x, y = (images.transpose(0, 3, 1, 2) for images in (x, y))
    with ctrl_c():
        launch(INSTRUCTION_SETS[0], 1, CONV, conv, [x, w], [y])
    assert y.any() and not y.all()


def test_ctrl_c_leaves_a_compiled_step_undone(ctrl_c):
    weight = nf.ones(3, requires_grad=True)
    optimizer = nf.optim.SGD([weight], lr=1)

    @nf.compile
    def step(x):
        optimizer.zero_grad()
        (weight * x.expand(10**15).sum()).sum().backward()
        optimizer.step()

    for _ in range(2):
        with ctrl_c():
            step(nf.ones(()))
    assert weight.tolist() == [1, 1, 1]


def test_a_signals_handler_may_need_more_scratch_than_the_kernel_that_it_holds_up(ctrl_c):
    found = []

    def search(*_):
        found.append(nf.arange(10**6).topk(2).values.tolist())
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)

    a, b = endless(300, 10**10), endless(10**10, 300)
    signal.signal(signal.SIGVTALRM, search)
    with ctrl_c():
        a @ b
    assert found == [[10**6 - 1, 10**6 - 2]]


def test_memory_is_aligned_and_reused():
    allocate = cpu.create(INSTRUCTION_SETS[0]).allocate
    for size in 1, 63, 65, 1025, 10**6:
        address = allocate(size).ptr
        assert address % 64 == 0
        assert allocate(size).ptr == address


def test_the_cache_is_bounded_while_sizes_change():
    succeeds("""if True:
        from nnframe.backends.cpu import _runtime
        for size in range(1 << 20, 1 << 26, 100_001):
            _runtime.allocate(size)
            stats = _runtime.memory_stats()
            assert stats["live"] == 0 and stats["cached"] <= 1.5 * stats["peak"] + (32 << 20), stats
        for _ in range(200_000):
            _runtime.allocate(64)
        assert _runtime.memory_stats()["cached"] == 64
    """)


def test_a_full_cache_serves_smaller_sizes_with_the_blocks_that_it_has():
    succeeds("""if True:
        from nnframe.backends.cpu import _runtime
        first, second = (_runtime.allocate(size << 20).ptr for size in (60, 56))
        assert _runtime.allocate(52 << 20).ptr == second != first
        assert _runtime.memory_stats()["cached"] == 116 << 20
        held = _runtime.allocate(20 << 20)
        assert _runtime.memory_stats()["live"] == 20 << 20
    """)


@pytest.mark.parametrize("size", [1 << 50, 1 << 63, 1 << 100])
def test_an_absurd_size_is_a_memory_error(size):
    with pytest.raises(MemoryError, match=f"cannot allocate {size} bytes"):
        cpu.create(INSTRUCTION_SETS[0]).allocate(size)


ABSURD = {
    "creation": lambda: nf.zeros(10**7, 10**7),
    "random": lambda: nf.randn(10**10, 10**10),
    "range": lambda: nf.arange(10**15),
    "broadcast": lambda: endless(10**7, 1) + endless(10**7),
    "product": lambda: endless(10**8, 2) @ endless(2, 10**8),
    "repeat": lambda: nf.ones(3).repeat(10**14),
    "layer": lambda: nf.nn.Linear(10**7, 10**7),
    "padding": lambda: F.conv2d(nf.ones(1, 1, 3, 3), nf.ones(1, 1, 3, 3), padding=5 * 10**8),
    "pooling": lambda: F.adaptive_avg_pool2d(nf.ones(1, 1, 3, 3), 10**9),
    "scratch": lambda: endless(10**13).topk(2),
    "compiled scratch": lambda: nf.compile(nf.topk)(endless(10**13), 2),
    "compiled": lambda: nf.compile(lambda x: x[:, None] * x)(endless(10**7)),
    "compiled padding": lambda: nf.compile(F.conv2d)(*nf.ones(2, 1, 1, 3, 3), padding=5 * 10**8),
}


@pytest.mark.parametrize("name", ABSURD)
def test_an_absurd_tensor_is_a_memory_error(name):
    with pytest.raises(MemoryError, match=r"cannot allocate \d+ bytes|more bytes than 64 bits"):
        ABSURD[name]()


SHOW_BACKEND = """if True:
    import nnframe as nf
    from nnframe.core.runtime.backend import backend_of
    print((nf.ones(2, 3) @ nf.ones(3, 2)).sum().item(), backend_of(nf.device("cpu")).name)
"""


@pytest.mark.parametrize("name", ["", *cpu.available()])
def test_the_variable_picks_the_back_end(name):
    assert python(SHOW_BACKEND, NNFRAME_CPU=name).stdout.split() == [
        "12.0",
        name or cpu.available()[0],
    ]


def test_an_unknown_back_end_is_refused():
    assert "Set NNFRAME_CPU to one of" in python(SHOW_BACKEND, NNFRAME_CPU="avx1024").stderr


def test_without_the_extension_numpy_runs_with_one_warning():
    result = python(
        f"import sys; sys.modules['nnframe.backends.cpu._runtime'] = None\n{SHOW_BACKEND}"
    )
    assert result.stdout.split() == ["12.0", "reference"]
    assert result.stderr.count("kernels are not built") == 1


def test_the_default_thread_count_follows_the_environment():
    show = "from nnframe.backends.cpu import default_threads; print(default_threads())"
    assert python(show, OMP_NUM_THREADS="5,2").stdout == "5\n"
    if hasattr(os, "sched_setaffinity"):
        confine = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
        assert python(f"{confine}; {show}").stdout == "1\n"


def version_1(folder, quota):
    return {
        f"cpu{folder}/cpu.cfs_quota_us": f"{quota}\n",
        f"cpu{folder}/cpu.cfs_period_us": "100\n",
    }


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("", {}, None),
        ("0::/", {"cpu.max": "max 100\n"}, None),
        ("0::/", {"cpu.max": "250 100\n"}, 3),
        ("0::/job/step", {"job/cpu.max": "200 100\n", "job/step/cpu.max": "400 100\n"}, 2),
        ("3:cpu,cpuacct:/", version_1("", -1), None),
        ("3:cpu,cpuacct:/docker/1f", version_1("", 50), 1),
        (
            "4:cpuset:/a\n3:cpu:/b",
            version_1("", -1) | version_1("/a", 100) | version_1("/b", 400),
            4,
        ),
    ],
)
def test_cpu_quotas_of_both_cgroup_versions(monkeypatch, membership, files, cores):
    texts = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}
    texts["/proc/self/cgroup"] = membership
    monkeypatch.setattr(threads, "_read", lambda path: texts.get(path, ""))
    assert threads._quota() == cores
