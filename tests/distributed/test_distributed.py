"""Data-parallel training on real MPI ranks, and the same calls in a process on its own."""

import functools
import os
import subprocess
import sys
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnframe as nf
import nnframe.distributed as dist
from nnframe import nn
from nnframe.distributed import process_group
from nnframe.distributed.buckets import buckets
from nnframe.errors import DistributedError
from tests.distributed import on_ranks
from tests.distributed.launcher import mpiexec


@pytest.fixture(autouse=True)
def not_joined(monkeypatch):
    monkeypatch.setattr(process_group, "_initialized", False)
    monkeypatch.setattr(os, "environ", os.environ.copy())


@functools.cache
def all_checks(ranks):
    return mpiexec(ranks, on_ranks.__file__, "cpu", *on_ranks.CHECKS)


@pytest.mark.parametrize("name", on_ranks.CHECKS)
@pytest.mark.parametrize("ranks", [2, 3])
def test_on_ranks(ranks, name):
    job = all_checks(ranks)
    assert job.stdout.count(f"passed {name}\n") == ranks and not job.returncode, job.stdout


ON_GPUS = ["training_equals_one_process", "collectives", "buffers_follow_rank_0"]
ON_GPUS += ["parameters_that_some_ranks_do_not_use", "synchronised_batch_norm"]
ON_GPUS += ["ranks_whose_programs_differ"]


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda", "one shared cuda"])
def test_nccl(device):
    ranks = min(nf.cuda.device_count(), 3) if device == "cuda" else 2
    job = mpiexec(ranks, on_ranks.__file__, device, *ON_GPUS)
    assert job.stdout.count("passed") == ranks * len(ON_GPUS) and not job.returncode, job.stdout


@pytest.mark.gpu
def test_a_rank_uses_only_its_own_gpu():
    script = """if True:
        import nnframe as nf
        from nnframe.backends.cuda import runtime
        model = nf.nn.Linear(1, 1).to("cuda")
        nf.Trainer(model, nf.nn.L1Loss()).evaluate([(nf.ones(2, 1), nf.ones(2, 1))])
        used = list(filter(runtime.device.has_context, range(nf.cuda.device_count())))
        assert used == [nf.distributed.rank()], used
    """
    job = mpiexec(min(nf.cuda.device_count(), 2), "-c", script)
    assert not job.returncode, job.stdout


@pytest.mark.gpu
def test_ranks_cannot_share_a_gpu():
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    job = mpiexec(2, on_ranks.__file__, "cuda", "collectives")
    assert job.returncode and "NCCL needs one for each" in job.stdout, job.stdout


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("raises", "is out of range for size 3"),
        ("early", "no data on this rank"),
        ("dies", "Killed"),
        ("returns", "rank 1 is at the end of its program"),
        ("is stuck", "rank 0 has waited 0.3 s"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(kind, cause):
    job = mpiexec(2, on_ranks.__file__, "fault", kind)
    assert job.returncode and cause in job.stdout, job.stdout


def test_a_fault_in_a_trainer_leaves_the_last_checkpoint(tmp_path):
    job = mpiexec(2, on_ranks.__file__, "fault", "in a trainer", tmp_path)
    assert job.returncode and "ZeroDivisionError" in job.stdout, job.stdout
    assert nf.load(tmp_path / "checkpoint.safetensors")["place"]["step"] == 4
    resumed = on_ranks.fitted(0, checkpoint=tmp_path)
    on_ranks.assert_same_run(resumed, on_ranks.fitted(0))


def test_a_process_on_its_own_needs_no_mpi():
    script = """if True:
        import sys
        sys.modules["mpi4py"] = None
        import nnframe as nf
        assert "nnframe.distributed" not in sys.modules
        assert not nf.distributed.is_initialized()
        nf.distributed.init()
        nf.nn.parallel.DistributedDataParallel(nf.nn.Linear(1, 1))(nf.ones(1)).backward()
        print(nf.distributed.is_initialized(), nf.distributed.rank(), nf.distributed.world_size())
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True 0 1\n"


@pytest.mark.parametrize(
    "name",
    ["training_equals_one_process", "collectives", "two_models_and_two_backward_passes"],
)
def test_the_same_script_runs_without_a_launcher(name):
    getattr(on_ranks, name)()


def test_the_wrapper_has_pytorchs_keys():
    model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1), device_ids=["cpu"])
    assert type(model) is dist.DataParallel and model(nf.ones(1)).shape == (1,)
    assert list(model.state_dict()) == ["module.weight", "module.bias"]


def test_the_wrong_launcher_is_named():
    os.environ["WORLD_SIZE"] = "2"
    with pytest.raises(DistributedError, match=r"torchrun.*mpiexec"):
        dist.init()
    foreign = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2", "UCX_TLS": "self,sm"}
    command = [sys.executable, "-c", "import nnframe; nnframe.distributed.init()"]
    job = subprocess.run(command, env=os.environ | foreign, capture_output=True, text=True)
    assert job.returncode and "rank 1 of 2, but MPI takes it for rank 0 of 1" in job.stderr


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: dist.all_reduce([1.0]), "expected an nnframe Tensor"),
        (lambda x: dist.all_reduce(x, "sum"), "must be a ReduceOp"),
        (lambda x: dist.all_reduce(x.long(), dist.ReduceOp.AVG), "needs floats"),
        (lambda x: dist.all_reduce(x, group=object()), "`group`"),
        (lambda x: dist.broadcast(x, 1), "no rank 1 among 1"),
        (lambda x: dist.all_gather([x, x], x), "each of 1 ranks, not 2"),
        (lambda x: dist.all_gather([x[:1]], x), r"must be float32\[2\]"),
        (lambda x: dist.all_gather_into_tensor(x[:1], x), "is not 1 times"),
        (lambda x: dist.init(timedelta(0)), "positive timedelta"),
        (lambda x: dist.init_process_group(rank=1, world_size=2), "rank 0 of 1"),
        (lambda x: dist.DataParallel(x), "expected a Module"),
        (lambda x: dist.DataParallel(nn.ReLU(), [0, 1]), "a rank for each GPU"),
        (lambda x: dist.DataParallel(nn.ReLU(), device_mesh=1), "`device_mesh`"),
        (lambda x: nn.SyncBatchNorm(2)(x), "expected an input of shape"),
    ],
)
def test_bad_calls(call, words):
    with pytest.raises(RuntimeError, match=words):
        call(nf.ones(2))


@given(
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from([nf.float32, nf.float64]))),
    st.integers(0, 99),
)
def test_buckets_hold_each_tensor_once_and_close_when_full(kinds, limit):
    tensors = [nf.empty(size, dtype=dtype) for size, dtype in kinds]
    groups = buckets(tensors, limit, limit)
    assert sorted(id(x) for group in groups for x in group) == sorted(
        id(x) for x in tensors if len(x)
    )
    for group in groups:
        assert len({x.dtype for x in group}) == 1
        assert sum(len(x) * x.element_size() for x in group[:-1]) < max(limit, 1)
