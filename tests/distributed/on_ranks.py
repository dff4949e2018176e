"""What real MPI ranks run for test_distributed.py: `mpiexec -n 3 python on_ranks.py DEVICE NAME...`

The oracle is the same model in one process, on the whole batch. Each rank works that out too.
"""

import copy
import io
import os
import signal
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext, redirect_stderr
from datetime import timedelta
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import nnframe as nf
import nnframe.distributed as dist
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe._utils.pytree import tree_leaves
from nnframe.distributed import ops
from nnframe.distributed.communicator import Communicator
from nnframe.errors import DistributedError
from nnframe.nn.parallel import DistributedDataParallel
from nnframe.utils.checkpoint import checkpoint
from nnframe.utils.data import DataLoader, DistributedSampler, TensorDataset, random_split

RANK, WORLD = dist.rank(), dist.world_size()
DEVICE = "cpu"
CHECKS = []


def check(function):
    CHECKS.append(function.__name__)
    return function


def convnet(norm=nn.Identity, seed=0):
    nf.manual_seed(seed)
    stem = nn.Conv2d(2, 4, 3, bias=norm is nn.Identity), norm(4), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*stem, nn.Linear(36, 8), nn.Tanh(), nn.Linear(8, 3)).to(DEVICE)


def batch(seed, size=6):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((size, 2, 5, 5), np.float32)
    return nf.tensor(x, device=DEVICE), nf.tensor(rng.integers(0, 3, size), device=DEVICE)


def share(tensors):
    return [x.tensor_split(WORLD)[RANK] for x in tensors]


def stepper(model, compiled=False, **options):
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9, **options)

    def step(x, y, *more):
        optimizer.zero_grad()
        F.cross_entropy(model(x, *more), y).backward()
        optimizer.step()

    return nf.compile(step, disable=not compiled)


def assert_close(ours, theirs, tolerance=1e-5):
    for a, b in zip(tree_leaves(ours, nf.Tensor), tree_leaves(theirs, nf.Tensor), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a.tolist(), b.tolist(), rtol=0, atol=tolerance)


def assert_agree(model, alone):
    """As in one process, and the same bits on all ranks."""
    assert_close(model.state_dict(), alone.state_dict())
    dist.all_gather_object(everyone := [None] * WORLD, [x.tolist() for x in model.parameters()])
    assert everyone == everyone[:1] * WORLD


def watching_collectives(log):
    def note(exchange, x, send=ops._over_mpi):
        log.append(exchange.kind)
        return send(exchange, x)

    return mock.patch.object(ops, "_over_mpi", note)


@check
def training_equals_one_process():
    for way in "eager", "compiled step", "compiled wrapper", "compiled module", "mixed":
        alone, model = convnet(), convnet(seed=RANK)
        inner = nf.compile(model, disable=way != "compiled module")
        parallel = dist.DataParallel(inner, bucket_cap_mb=2e-4)
        parallel = nf.compile(parallel, disable=way != "compiled wrapper")
        compiled = way == "compiled step" or (way == "mixed" and RANK == 0)
        own, whole = stepper(parallel, compiled), stepper(alone)
        for i in range(5):
            own(*share(batch(i)))
            whole(*batch(i))
        assert_agree(model, alone)


@check
def ranks_whose_programs_differ():
    """Their shapes change at different steps, and rank 0 takes some eagerly."""
    alone, model = convnet(), convnet()
    parallel, graphs = dist.DataParallel(model, bucket_cap_mb=2e-4), []

    def gradients(model, x, y):
        model.zero_grad()
        F.cross_entropy(model(x), y, reduction="sum").backward()
        return [p.grad for p in model.parameters()]

    def agree(what, number):
        graphs.append(Communicator.agree(dist.process_group.current_communicator(), what, number))
        return graphs[-1]

    compiled = nf.compile(lambda x, y: gradients(parallel, x, y))
    with mock.patch.object(dist.process_group.current_communicator(), "agree", agree):
        for i in range(40):
            batches = [batch(i + rank, 2 + (i % (3 + rank) == 0)) for rank in range(WORLD)]
            step = partial(gradients, parallel) if not RANK and i % 7 == 6 else compiled
            expected = gradients(alone, *map(nf.cat, zip(*batches)))
            assert_close(step(*batches[RANK]), [g / WORLD for g in expected])
    assert DEVICE == "cpu" or sum(map(bool, graphs)) >= 8


@check
def ranks_agree_only_if_all_offer_the_same():
    communicator = dist.process_group.current_communicator()
    assert communicator.agree("a", RANK + 1) == np.arange(1, WORLD + 1, dtype=np.int64).tobytes()
    assert communicator.agree(str(RANK), 1) is None
    assert not RANK or communicator.agree("a", 1) is None
    assert communicator.run("the next", lambda: "met") == "met"


@check
def sparse_gradients_are_averaged():
    alone, model = (nn.EmbeddingBag(5, 3, sparse=True, device=DEVICE) for _ in range(2))
    parallel = dist.DataParallel(model)
    alone.load_state_dict(model.state_dict())
    bags, labels = nf.arange(12, device=DEVICE).view(6, 2) % 5, batch(0)[1]
    for compiled in False, True:
        stepper(parallel, compiled)(*share((bags, labels)))
        stepper(alone)(bags, labels)
    assert_agree(model, alone)


@check
def collectives():
    ranks = nf.arange(WORLD, device=DEVICE)

    def everything(x):
        results = {op.name: x.clone() for op in dist.ReduceOp}
        for op in dist.ReduceOp:
            dist.all_reduce(results[op.name], op)
        dist.barrier()
        dist.all_reduce(x * 2)  # nothing reads it, on this rank
        dist.broadcast(sent := x.clone().t(), WORLD - 1)
        dist.reduce(kept := x.clone(), 0)
        dist.all_gather(listed := [nf.empty_like(x) for _ in range(WORLD)], x)
        dist.all_gather_into_tensor(joined := x.new_empty(2 * WORLD, 3), x)
        dist.gather(x, few := None if RANK else [nf.empty_like(x) for _ in range(WORLD)])
        dist.scatter(dealt := nf.empty_like(x), None if RANK else listed)
        dist.reduce_scatter_tensor(part := nf.empty_like(x), joined)
        return results, sent, kept, listed, joined, few, dealt, part

    compiled = nf.compile(everything, disable=RANK == 1)
    for shift in range(4):
        rows = nf.arange(6.0, device=DEVICE).view(2, 3) + ranks.view(-1, 1, 1) + shift
        x = rows[RANK].clone()
        reductions = {"SUM": rows.sum(0), "AVG": rows.mean(0), "PRODUCT": rows.prod(0)}
        reductions |= {"MIN": rows[0], "MAX": rows[-1]}
        kept, few = (x, None) if RANK else (rows.sum(0), list(rows))
        expected = reductions, rows[-1].t(), kept, list(rows), rows.view(-1, 3), few, x, WORLD * x
        assert_close(compiled(x), expected)

    for dtype in nf.bool, nf.uint8, nf.int8, nf.int16, nf.int64, nf.half, nf.bfloat16, nf.double:
        values = (ranks + 1).to(dtype)
        dist.all_reduce(total := values[RANK].clone(), async_op=True).wait()
        dist.broadcast(first := values[RANK].clone(), 0)
        dist.all_gather_into_tensor(gathered := nf.empty_like(values), values[RANK])
        assert_close((total, first, gathered), (values.sum().to(dtype), values[0], values))
    dist.all_reduce(nf.empty(0, device=DEVICE))
    dist.broadcast_object_list(objects := [{"rank": RANK}, None], src=WORLD - 1)
    assert objects == [{"rank": WORLD - 1}, None]


@check
def buckets_leave_while_backward_runs():
    model, order = dist.DataParallel(convnet(), bucket_cap_mb=0), []
    x = batch(0)[0].requires_grad_()
    hidden = x * 1
    hidden.register_hook(lambda grad: order.append("the input's gradient"))
    communicator = dist.process_group.current_communicator()
    with mock.patch.object(communicator, "start", wraps=communicator.start) as start:
        model.module[0].weight.register_hook(lambda grad: order.append(start.call_count))
        model(hidden).sum().backward()
    assert order[0] >= 4 and start.call_count == 6


@check
def accumulation_communicates_once():
    for compiled in False, True:
        alone, earlier = convnet(), DistributedDataParallel(convnet())
        earlier(batch(0)[0])
        model = DistributedDataParallel(earlier.module)
        add = nf.compile(
            lambda x, y, model=model: F.cross_entropy(model(x), y).backward(), disable=not compiled
        )
        for _ in range(2):
            for each in alone, model:
                each.zero_grad(set_to_none=False)
            with watching_collectives(log := []):
                for i in range(3):
                    with model.no_sync() if i < 2 else nullcontext():
                        add(*share(batch(i)))
                    F.cross_entropy(alone(batch(i)[0]), batch(i)[1]).backward()
            assert log == ["SUM"]
            assert_close(*([p.grad for p in each.parameters()] for each in (model, alone)))


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = convnet()
        self.heads = nn.ModuleList(nn.Linear(3, 3) for _ in range(WORLD + 1)).to(DEVICE)

    def forward(self, x, head):
        return self.heads[head](checkpoint(self.trunk, x))


@check
def parameters_that_some_ranks_do_not_use():
    for compiled in False, True:
        alone, model = Heads(), dist.DataParallel(Heads(), bucket_cap_mb=0)
        for each in alone, model.module:
            each.trunk[0].bias.requires_grad_(False)
        own, optimizer = stepper(model, compiled), optim.SGD(alone.parameters(), 0.1, 0.9)
        for i in range(4):
            own(*share(batch(i)), (RANK + i) % WORLD)
            optimizer.zero_grad()
            for r, (x, y) in enumerate(zip(*(x.tensor_split(WORLD) for x in batch(i)))):
                (F.cross_entropy(alone(x, (r + i) % WORLD), y) / WORLD).backward()
            optimizer.step()
        assert_agree(model.module, alone)
        assert model.module.heads[-1].weight.grad is None


@check
def two_models_and_two_backward_passes():
    models = [dist.DataParallel(convnet(seed=seed)) for seed in (0, 1)]
    models[1] = copy.deepcopy(models[1])
    alone = [convnet(seed=seed) for seed in (0, 1)]
    for (a, b), x in (models, share(batch(0))[0]), (alone, batch(0)[0]):
        y = a(x) * b(x)
        y.mean().backward(retain_graph=True)
        y.square().mean().backward(inputs=list(a.parameters()))
    assert_close(*([p.grad for m in pair for p in m.parameters()] for pair in (models, alone)))


@check
def synchronised_batch_norm():
    for compiled in False, True:
        alone = convnet(nn.BatchNorm2d)
        model = nn.SyncBatchNorm.convert_sync_batchnorm(convnet(nn.BatchNorm2d))
        parallel = dist.DataParallel(model, bucket_cap_mb=0)
        whole, optimizer = stepper(alone), optim.SGD(model.parameters(), 0.1, 0.9)

        @nf.compile(disable=not compiled)
        def own(x, y, size, model=parallel, optimizer=optimizer):
            optimizer.zero_grad()
            (F.cross_entropy(model(x), y, reduction="sum") * WORLD / size).backward()
            optimizer.step()

        for i, size in enumerate([7, 7, 1, 7]):  # uneven, and empty on all ranks but one
            own(*share(batch(i, size)), size)
            whole(*batch(i, size))
        assert_agree(model, alone)
        if RANK == 0:
            assert_close(model.eval()(batch(9)[0]), alone.eval()(batch(9)[0]))

    norm, x = nn.SyncBatchNorm(2, device=DEVICE), batch(0)[0] + 1000
    exact = F.batch_norm(x.double(), None, None, training=True).float()
    assert_close(norm(*share([x])), share([exact]), 1e-3)  # float32 has steps of 6e-5 there
    before = norm.state_dict(copy=True)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        norm(nf.ones(int(RANK == 0), 2, device=DEVICE)).sum().item()  # a GPU raises at a read
    assert_close(norm.state_dict(), before)


@check
def buffers_follow_rank_0():
    for compiled in False, True:
        model, first = dist.DataParallel(convnet(nn.BatchNorm2d)), convnet(nn.BatchNorm2d)
        stepper(model, compiled)(*share(batch(0)))
        first(batch(0)[0].tensor_split(WORLD)[0])
        assert_close(list(model.buffers()), list(first.buffers()))
    loss = model.eval()(batch(0)[0]).sum()  # which saves the running statistics
    loss.backward(retain_graph=True)
    loss.backward()


@check
def differing_models_are_told():
    with pytest.raises(DistributedError, match=r"Rank 0 has weight, float32\[2, 3\].*\[3, 2\]"):
        dist.DataParallel(nn.Linear(2, 3) if RANK else nn.Linear(3, 2))
    with pytest.raises(DistributedError, match=r"has bias.* rank 1 has nothing more"):
        dist.DataParallel(nn.Linear(2, 3, bias=not RANK))


@check
def ranks_out_of_step_are_told():
    with pytest.raises(
        DistributedError, match=r"(?s)rank 0 is at all_reduce.*\[1\].*rank 1.*\[2\]"
    ):
        dist.all_reduce(nf.ones(1 + RANK, device=DEVICE))
    model = dist.DataParallel(convnet(), bucket_cap_mb=0)
    with pytest.raises(DistributedError, match=r"(?s)rank 0 is at backward.*rank 1 .*at barrier"):
        dist.barrier() if RANK else model(batch(0)[0]).sum().backward()
    dist.all_reduce(count := nf.ones((), device=DEVICE))
    assert count == WORLD


@check
def ranks_share_the_cores():
    assert nf.get_num_threads() == max(1, nf.backends.cpu.default_threads() // WORLD)
    assert dist.local_rank() == RANK == int(os.environ["LOCAL_RANK"]) == dist.get_rank()


def on_its_own():
    return mock.patch.dict(os.environ, PMI_RANK="0", PMI_SIZE="1", WORLD_SIZE="1")


@contextmanager
def shared_folder():
    with tempfile.TemporaryDirectory() as own:
        dist.broadcast_object_list(names := [own])
        yield Path(names[0])
        dist.barrier()


class At(nf.training.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, trainer):
        if trainer.step == self.step:
            self.action(trainer)


def trainer_of(model, **options):
    optimizer = optim.SGD(model.parameters(), 0.05, 0.9)
    options = {"progress": False, "metrics": "accuracy", "compile": False} | options
    return nf.Trainer(model, nn.CrossEntropyLoss(), optimizer, **options)


def loaders():
    """Batches of 7, 7, 7 and 1, and of 4 and 1."""
    train, validation = random_split(
        TensorDataset(*batch(0, 27)), [22, 5], nf.Generator().manual_seed(0)
    )
    return DataLoader(train, 7, shuffle=True), DataLoader(validation, 4)


def fitted(seed, norm=nn.SyncBatchNorm, wrap=False, **options):
    trainer = trainer_of(
        (dist.DataParallel if wrap else lambda x: x)(convnet(norm, seed)), **options
    )
    train, validation = loaders()
    trainer.fit(train, 2, validation)
    return trainer


def assert_same_run(trainer, alone):
    assert_agree(trainer.model, alone.model)
    assert trainer.step == alone.step and trainer.history.keys() == alone.history.keys()
    for name, values in alone.history.items():
        assert trainer.history[name] == pytest.approx(values, abs=1e-5)


@check
def the_trainer_equals_one_process():
    for options in {"compile": True}, {"accumulate": 3, "clip": 0.5}:
        with on_its_own():
            alone = fitted(0, **options)
        assert_same_run(trainer := fitted(RANK, **options), alone)
    if RANK == 0:  # the model is this rank's own again
        trainer.model.eval()(batch(0)[0]).sum().backward()


@check
def the_trainer_communicates_once_an_update():
    for wrap in False, True:
        with watching_collectives(log := []):
            trainer = fitted(0, nn.Identity, wrap, accumulate=2)
        assert log.count("SUM") == trainer.step == 4


@check
def the_trainer_takes_other_loaders():
    data, runs = TensorDataset(*batch(0, 12)), []
    for loader in (
        DataLoader(data, 6 // WORLD, sampler=DistributedSampler(data, shuffle=False)),
        [[x.numpy() for x in data[:6]], data[6:]],
    ):
        runs.append(trainer_of(convnet()))
        runs[-1].fit(loader, 2)
    with on_its_own():
        (alone := trainer_of(convnet())).fit(DataLoader(data, 6), 2)
    for trainer in runs:
        assert_same_run(trainer, alone)

    seen, generator = [], nf.Generator().manual_seed(RANK)
    trainer = nf.Trainer(
        convnet(), step=lambda _, x: seen.extend(x.tolist()) or x.sum(), compile=False
    )
    trainer.evaluate(DataLoader(range(11), 5, shuffle=True, generator=generator))
    dist.all_gather_object(everyone := [None] * WORLD, seen)
    assert sorted(i for own in everyone for i in own) == list(range(11))

    losses = [(nf.ones(3, 1), nf.zeros(3, 1)), (nf.full((1, 1), 5.0), nf.zeros(1, 1))]
    (model := nn.Identity()).batch_first = True
    assert nf.Trainer(model, nn.L1Loss()).evaluate(losses) == {"loss": 2}
    with pytest.raises(ValueError, match="cannot share a batch"):
        trainer.evaluate([(nf.ones(3, 2), nf.ones(2))])


@check
def the_trainer_shares_time_major_batches_by_their_items():
    class Tagger(nn.GRU):
        def forward(self, x):
            return super().forward(x)[0]

    def run(steps):
        nf.manual_seed(0)
        model, data = Tagger(2, 2).to(DEVICE), [tuple(nf.randn(2, steps, 4, 2))] * 2
        optimizer = optim.SGD(model.parameters(), 0.5)
        trainer = nf.Trainer(model, nn.MSELoss(), optimizer, compile=False, progress=False)
        trainer.fit(data, 1)
        return trainer

    for steps in 4, 5:
        with on_its_own():
            alone = run(steps)
        assert_same_run(run(steps), alone)


@check
def the_trainer_counts_what_the_loss_counts():
    """The last rank's share of each batch has no label that counts."""

    def two_counts(output, y):
        return F.cross_entropy(output, y) + output.square().mean().sqrt()

    def run(loss, **options):
        model = convnet()
        model.unused = nn.Parameter(
            nf.ones(1, device=DEVICE), requires_grad=not options.get("compile")
        )
        optimizer = optim.SGD(model.parameters(), 0.05, weight_decay=0.1)

        def own_update(model, batch):
            optimizer.zero_grad()
            (value := F.cross_entropy(model(batch[0]), batch[1])).backward()
            optimizer.step()
            return value

        given = {"loss": loss, "optimizer": optimizer} if loss else {"step": own_update}
        trainer = nf.Trainer(model, **given, **{"compile": False, "progress": False} | options)
        trainer.fit(data, 2)
        assert model.unused.item() == 1
        return trainer

    data = [batch(0), batch(1), batch(2, 1)]
    for _, y in data[:2]:
        y[3:] = -100
    for loss, options in (
        (F.cross_entropy, {"accumulate": 2}),
        (nn.CrossEntropyLoss(reduction="sum"), {}),
        (two_counts, {"compile": True}),
        (two_counts, {"accumulate": 2}),
        (lambda output, y: output.abs().max(), {"accumulate": 2}),
        (lambda output, y: output.square().sum() / 100, {}),
        (lambda output, y: output.square().sum() / 100 + output.abs().mean(), {}),
        (
            F.cross_entropy,
            {"metrics": {"spread": lambda output, y: output.std(0, correction=0).mean()}},
        ),
        (None, {}),
    ):
        with on_its_own():
            alone = run(loss, **options)
        assert_same_run(run(loss, **options), alone)

    odd = TensorDataset(*batch(0, 7))
    whole = alone.model(odd.tensors[0])
    shared = trainer_of(alone.model).evaluate(DataLoader(odd, 2, sampler=DistributedSampler(odd)))
    assert shared["loss"] == pytest.approx(F.cross_entropy(whole, odd.tensors[1]).item(), abs=1e-5)


@check
def ranks_with_different_splits_are_told():
    class Wrapped:
        def __init__(self, part):
            self.part = part

        def __len__(self):
            return len(self.part)

        def __getitem__(self, i):
            return self.part[i]

    same = TensorDataset(*batch(0, 12))
    own = random_split(same, [8, 4], nf.Generator().manual_seed(RANK))[0]
    for data in own, Wrapped(own), TensorDataset(*batch(RANK)):
        with pytest.raises(DistributedError, match="different training data"):
            trainer_of(convnet()).fit(DataLoader(data, 4), 1)
    with pytest.raises(DistributedError, match="different validation data"):
        trainer_of(convnet()).fit(DataLoader(same, 4), 1, DataLoader(own, 4))
    with pytest.raises(DistributedError, match="different seeds"):
        trainer_of(convnet()).fit(DataLoader(same, sampler=DistributedSampler(same, seed=RANK)), 1)


def interrupt(trainer):
    if dist.rank() == dist.world_size() - 1:
        signal.raise_signal(signal.SIGINT)


@check
def the_trainer_resumes_to_the_same_bits():
    masks = []

    def dropout(channels):
        layer = nn.Dropout()
        layer.register_forward_hook(lambda _, x, y: masks.append((y[0] == 0).tolist()))
        return layer

    unbroken = fitted(0, dropout)
    dist.all_gather_object(everyone := [None] * WORLD, masks[0])
    assert everyone[0] != everyone[1] and masks[0] != masks[1]
    with shared_folder() as folder:
        with pytest.raises(KeyboardInterrupt):
            fitted(0, dropout, checkpoint=folder, callbacks=[At(6, interrupt)])
        assert nf.load(folder / "checkpoint.safetensors")["place"]["step"] == 6
        resumed = fitted(0, dropout, checkpoint=folder)
    assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), 0)
    assert_same_run(resumed, unbroken)


@check
def the_trainer_resumes_on_another_number_of_ranks():
    with on_its_own():
        alone = fitted(0)
    with shared_folder() as folder:
        with pytest.raises(KeyboardInterrupt):
            fitted(0, checkpoint=folder, callbacks=[At(2, interrupt)])
        if RANK == 0:
            with on_its_own(), pytest.raises(KeyboardInterrupt):
                fitted(0, checkpoint=folder, callbacks=[At(5, interrupt)])
        dist.barrier()
        assert_same_run(fitted(0, checkpoint=folder), alone)
        with pytest.raises(DistributedError, match="folder that all their machines can read"):
            fitted(0, checkpoint=folder / "empty" if RANK else folder)


@check
def rank_0_reports_and_any_rank_stops():
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()) as printed:
        best = nf.training.BestWeights(path=Path(folder, "best"))
        stop = At(2, lambda trainer: RANK and trainer.stop())
        assert fitted(0, checkpoint=folder, callbacks=[best, stop], progress=True).step == 2
        assert sorted(os.listdir(folder)) == ([] if RANK else ["best", "checkpoint.safetensors"])
    assert ("epoch 1/2" in printed.getvalue()) == (RANK == 0)


def fault(kind, folder=None):
    """Rank 1 fails, and rank 0 goes on training."""
    if RANK and kind == "early":
        raise ValueError("no data on this rank")
    if kind == "in a trainer":
        fitted(0, checkpoint=folder, callbacks=[At(6, lambda trainer: 1 / (1 - RANK))])
    step = stepper(dist.DataParallel(convnet()))
    for i in range(4):
        if RANK and i == 2:
            if kind == "raises":
                step(batch(i)[0], batch(i)[1] + 3)
            elif kind == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            elif kind == "is stuck":
                time.sleep(100)
            return
        if i == 2 and kind == "is stuck":
            dist.init(timedelta(seconds=0.3))
        step(*batch(i))


if __name__ == "__main__":
    if sys.argv[1] == "fault":
        fault(*sys.argv[2:])
    else:
        DEVICE = sys.argv[1].split()[-1]
        if "shared" in sys.argv[1]:  # NCCL takes the ranks for machines, and talks over loopback
            first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
            os.environ.update(CUDA_VISIBLE_DEVICES=first, NCCL_HOSTID=f"rank{RANK}")
            os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket", NCCL_IB_DISABLE="1")
        import_module("mpi4py.MPI")  # so that even one rank communicates
        nf.set_tf32(False)
        dist.init_process_group("gloo")
        for name in sys.argv[2:]:
            globals()[name]()
            os.write(1, f"rank {RANK} passed {name}\n".encode())
        dist.destroy_process_group()
