"""Checkpoints: a broken run ends with the bits of an unbroken one, and a bad file harms nothing."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
from collections import defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe import nn, optim
from nnframe.training.checkpoint.file import checksum
from nnframe.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from tests.support.paths import FIXTURES
from tests.training import trainer_run
from tests.training.trainer_run import At, make

FILE = "checkpoint.safetensors"


class Crash(Exception):
    pass


def crash():
    raise Crash


def bits(trainer):
    weights = {key: x.cpu().numpy().tobytes() for key, x in trainer.model.state_dict().items()}
    return weights, dict(trainer.history), trainer.step


def fitted(folder, *args, epochs=3, **options):
    trainer, train, validation = make(folder, *args, **options)
    trainer.fit(train, epochs, validation)
    return trainer


@settings(max_examples=8)
@given(
    step=st.integers(1, 9),
    every=st.sampled_from([None, 1, 2, 3]),
    accumulate=st.integers(1, 2),
    compile=st.booleans(),
)
def test_a_crash_at_any_step_changes_no_bit(
    tmp_path_factory, device, step, every, accumulate, compile
):
    options = {"accumulate": accumulate, "compile": compile}
    folder = tmp_path_factory.mktemp("run")
    with pytest.raises(Crash):
        fitted(folder, device, [At(step, crash)], checkpoint_every=every, **options)
    seed = int((folder / FILE).exists())  # all that a seed decides has to come from the file
    resumed = fitted(folder, device, seed=seed, **options)
    assert bits(resumed) == bits(fitted(None, device, **options))


def test_signals_and_kills_in_other_processes(tmp_path, device):
    for number, step, saved in (signal.SIGINT, 3, 3), (signal.SIGKILL, 9, 8), (15, 12, 12):
        command = [sys.executable, trainer_run.__file__, tmp_path, device, f"{number:d}", str(step)]
        assert subprocess.run(command, capture_output=True, timeout=120).returncode == -number
        assert nf.load(tmp_path / FILE, "cpu")["place"]["step"] == saved
    (tmp_path / ".a1.unfinished").write_bytes(b"what a kill during a save leaves")
    assert bits(fitted(tmp_path, device, seed=1, workers=1)) == bits(
        fitted(None, device, workers=1)
    )
    assert os.listdir(tmp_path) == [FILE]


def test_the_same_trainer_goes_on_after_ctrl_c(tmp_path):
    once = [signal.SIGINT]
    trainer, train, validation = make(tmp_path, "cpu", [At(8, lambda: signal.raise_signal(*once))])
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(train, 3, validation)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    trainer.fit(train, 3, validation)
    assert bits(trainer) == bits(fitted(None))


def test_a_loader_without_state_is_resumed_too(tmp_path):
    class Shuffled:
        def __iter__(self):
            return ((x[rows], y[rows]) for rows in nf.randperm(22).split(4))

    def run(folder, callbacks=()):
        trainer = make(folder, "cpu", callbacks, checkpoint_every=folder and 1)[0]
        trainer.fit(Shuffled(), 2)
        return bits(trainer)

    x, y = make(None)[2].dataset.tensors
    with pytest.raises(Crash):
        run(tmp_path, [At(9, crash)])
    assert run(tmp_path) == run(None)


class Drawn(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return (self.items[i] for _ in range(10) for i in [int(nf.randint(22, ()))])


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("every", [None, 1])
def test_augmentation_resumes_with_any_loader(tmp_path, is_stream, workers, every):
    class Drawing(nf.training.Callback):
        def on_epoch_end(self, trainer, logs):
            np.random.random()

    def run(folder, seed=0, crashes=()):
        callbacks, options = [Drawing(), *crashes], {"checkpoint_every": folder and every}
        trainer, train, _ = make(folder, "cpu", callbacks, seed, compile=False, **options)
        dataset = Drawn(train.dataset) if is_stream else train.dataset
        first, second = (
            DataLoader(dataset, 4, num_workers=workers, persistent_workers=workers > 0)
            for _ in range(2)
        )
        trainer.fit(first, 3, second)
        return bits(trainer)

    with pytest.raises(Crash):
        run(tmp_path, 0, [At(8, crash)])
    assert run(tmp_path, seed=1) == run(None)


def test_epochs_is_the_total(tmp_path):
    assert fitted(tmp_path, epochs=2).history.epochs == 2
    assert fitted(tmp_path, epochs=1).history.epochs == 2
    assert bits(fitted(tmp_path)) == bits(fitted(tmp_path)) == bits(fitted(None))


def test_a_full_disk_keeps_the_old_checkpoint(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fitted(tmp_path, epochs=1)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=f"No space.*{FILE}"):
        patch.setattr(os, "fsync", full)
        fitted(tmp_path)
    assert os.listdir(tmp_path) == [FILE]
    assert bits(fitted(tmp_path)) == bits(fitted(None))


@pytest.fixture(scope="module")
def first_epoch(tmp_path_factory):
    """The bytes of a checkpoint. The settings are put back, as no test's fixture covers this."""
    before = nf.are_deterministic_algorithms_enabled()
    fitted(folder := tmp_path_factory.mktemp("first"), epochs=1)
    nf.use_deterministic_algorithms(before)
    return (folder / FILE).read_bytes()


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-9])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(nf.load(path)["model"]["0.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(data)


def change_a_digit(path):
    data, old = path.read_bytes(), rb"[\"step\", 6]"
    assert old in data
    path.write_bytes(data.replace(old, old.replace(b"6", b"7")))


def edited(edit):
    def damage(path):
        edit(states := nf.load(path))
        states["checksums"] = {k: checksum(states[k]) for k in states["checksums"] if k in states}
        nf.save(states, path)

    return damage


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (cut_off, "cut off or damaged"),
        (flip_a_bit, "damaged"),
        (change_a_digit, "damaged"),
        (edited(lambda s: s["model"].pop("0.bias")), "its model does not fit.*0.bias"),
        (edited(lambda s: s["place"].pop("step")), "its place does not fit: it lacks 'step'"),
        (edited(lambda s: s.pop("scheduler")), "this Trainer has a scheduler, and it has none"),
        (edited(lambda s: s.update(format=4)), "format 4. Upgrade"),
        (edited(lambda s: s.pop("format")), "not written by a Trainer"),
    ],
)
def test_a_bad_checkpoint_changes_nothing(tmp_path, first_epoch, damage, words):
    (tmp_path / FILE).write_bytes(first_epoch)
    damage(tmp_path / FILE)
    trainer, train, _ = make(tmp_path)
    before = bits(trainer), (tmp_path / FILE).read_bytes()
    with pytest.raises(ValueError, match=words):
        trainer.fit(train, 2)
    assert (bits(trainer), (tmp_path / FILE).read_bytes()) == before
    assert not trainer.optimizer.state and trainer.scheduler.last_epoch == 0


def test_ruined_weights_do_not_replace_a_good_checkpoint(tmp_path):
    model = nn.Linear(1, 1)
    trainer = nf.Trainer(model, nn.MSELoss(), optim.SGD(model.parameters()), checkpoint=tmp_path)
    trainer.fit([(nf.ones(2, 1), nf.ones(2, 1))], 1)
    with pytest.raises(FloatingPointError, match="weight holds NaN after 2 updates"):
        trainer.fit([(nf.ones(2, 1) * nf.nan, nf.ones(2, 1))], 2)
    assert nf.load(tmp_path / FILE)["model"]["weight"].isfinite().all()


@pytest.mark.parametrize(
    ("version", "losses"),
    [(1, [0.7147300, 0.6836567]), (2, [0.7157829, 0.6805625]), (3, [0.7157829, 0.6805625])],
)
def test_a_checkpoint_of_each_format_resumes(tmp_path, version, losses):
    """Each was written after 8 updates of `trainer_run.py`."""
    shutil.copy(FIXTURES / f"checkpoint-{version}.safetensors", tmp_path / FILE)
    resumed, train, validation = make(tmp_path, seed=1, workers=1)
    if version > 1:  # random normals may differ in the last bit on another processor
        resumed.resume(same_data=True)
    resumed.fit(train, 3, validation)
    unbroken = fitted(None)
    assert resumed.history.keys() == unbroken.history.keys() and resumed.step == 18
    # These are the losses of the run that wrote it, up to the end of the epoch that it was in.
    assert resumed.history["loss"][:2] == pytest.approx(losses, rel=1e-5)


def linear_run(folder, epochs, make_optimizer=optim.SGD, lr=0.1, schedule=None, **options):
    nf.manual_seed(0)
    model = options.pop("model", nn.Linear)(1, 1)
    optimizer = make_optimizer(model.parameters(), lr)
    scheduler = schedule and optim.lr_scheduler.CosineAnnealingLR(optimizer, schedule)
    trainer = nf.Trainer(
        model, nn.MSELoss(), optimizer, scheduler=scheduler, checkpoint=folder, **options
    )
    trainer.fit([(nf.ones(1, 1), nf.full((1, 1), 9.0))] * 2, epochs)
    return trainer


def test_an_edited_script_takes_effect_or_is_refused(tmp_path, capsys):
    linear_run(tmp_path / "plain", 1)
    assert linear_run(tmp_path / "plain", 2, lr=0.01).history["lr"] == [0.1, 0.01]
    assert "after 1 epochs and 2 updates" in capsys.readouterr().err
    assert linear_run(tmp_path / "plain", 3, lr=0.01).history["lr"][-1] == 0.01

    linear_run(tmp_path, 1, optim.Adam, schedule=2)
    for edit, words in (
        ({"make_optimizer": optim.AdamW}, "the optimizer was Adam, and is AdamW now"),
        ({"schedule": 6}, "T_max was 2, and is 6 now"),
        ({"lr": 0.5}, "initial_lr was 0.1, and is 0.5 now"),
    ):
        with pytest.raises(ValueError, match=words):
            linear_run(tmp_path, 2, **{"make_optimizer": optim.Adam, "schedule": 2} | edit)


@pytest.mark.parametrize("compile", [False, True])
def test_carried_state_is_resumed(tmp_path, compile):
    class Carrying(nn.Linear):
        hidden = None

        def forward(self, x):
            y = super().forward(x if self.hidden is None else x + self.hidden[0] / 9)
            self.hidden = (y.detach(),)
            return y

    options = {"model": Carrying, "compile": compile}
    linear_run(tmp_path, 1, **options)
    assert bits(linear_run(tmp_path, 3, **options)) == bits(linear_run(None, 3, **options))


def test_resume_loads_without_training(tmp_path):
    fresh, _, validation = make(tmp_path, seed=1)
    assert not fresh.resume()
    history = fitted(tmp_path, epochs=1).history
    assert fresh.resume() and fresh.evaluate(validation)["loss"] == history["val_loss"][0]


def test_fit_keeps_an_edit_made_after_resume(tmp_path):
    fitted(tmp_path, epochs=1)
    trainer, train, validation = make(tmp_path, seed=1)
    trainer.resume()
    before = next(trainer.model.parameters()).requires_grad_(False).detach().mul_(2).clone()
    trainer.fit(train, 2, validation)
    assert nf.equal(next(trainer.model.parameters()), before)


def test_evaluating_after_resume_changes_no_bit(tmp_path):
    with pytest.raises(Crash):
        fitted(tmp_path, "cpu", [At(8, crash)], checkpoint_every=1)
    trainer, train, validation = make(tmp_path, seed=1)
    trainer.resume()
    trainer.evaluate(validation), nf.rand(1)
    with pytest.raises(nf.errors.FileError, match="other data"):
        trainer.fit(validation, 3)
    trainer.resume()
    nf.rand(1)
    trainer.fit(train, 3, validation)
    assert bits(trainer) == bits(fitted(None))


def test_an_edit_between_fits_counts_once_in_a_restarted_script(tmp_path):
    def script(folder, epochs):
        trainer = linear_run(folder, 1)
        trainer.optimizer.param_groups[0]["lr"] /= 10
        trainer.model.weight.detach().mul_(0.5)
        trainer.fit([(nf.ones(1, 1), nf.full((1, 1), 9.0))] * 2, epochs)
        return bits(trainer)

    script(tmp_path, 1)
    script(tmp_path, 2)
    assert script(tmp_path, 4) == script(None, 4)


class LearntScale(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_scale = nn.Parameter(nf.zeros(()))
        self.register_buffer("calls", nf.zeros(()))

    def forward(self, output, target):
        self.calls += 1
        error = (output - target).square().mean()
        return error * (-self.log_scale).exp() + self.log_scale * (1 + 1 / self.calls)


class Remembering(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(1, 1), nn.Linear(1, 1), nn.Dropout())
        self.register_buffer("average", nf.zeros(1), persistent=False)
        self.total, self.recent = nf.zeros(1), [nf.zeros(1)]

    def forward(self, x):
        y = super().forward(x + (self.average + self.total + self.recent[0]).tanh())
        self.average.lerp_(y.detach()[0], 0.5)
        self.total += y.detach()[0]
        self.recent[0] = y.detach()[0]
        return y


def test_all_that_training_changes_is_resumed(tmp_path):
    def run(folder, epochs):
        nf.manual_seed(0)
        model, criterion, shift = Remembering(), LearntScale(), nf.zeros(1, requires_grad=True)
        model[0].requires_grad_(False)
        optimizer = optim.Adam([*model[1].parameters(), *criterion.parameters(), shift], 0.05)
        model.register_forward_hook(lambda _, x, y: y + shift)

        def thaw(trainer, logs):
            if trainer.epoch == 1:
                model[0].requires_grad_(True)
                optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.01})
                model[1].bias.requires_grad_(False)
                model[2].eval()

        options = {"checkpoint": folder, "callbacks": [thaw], "compile": False}
        trainer = nf.Trainer(model, criterion, optimizer, **options)
        trainer.fit([(nf.ones(2, 1), nf.full((2, 1), 3.0))] * 2, epochs)
        return bits(trainer), shift.item(), criterion.log_scale.item()

    run(tmp_path, 2)
    assert run(tmp_path, 4) == run(None, 4)


class Keeping(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.recent, self.counts = deque(maxlen=3), defaultdict(int)
        self.memory, self.teacher = SimpleNamespace(mean=None), [nn.Linear(*sizes)]
        self.numpy, self.python = np.random.default_rng(0), random.Random(0)

    def forward(self, x):
        y = super().forward(x + self.numpy.random() + self.python.random())
        self.counts[len(self.recent)] += 1
        self.recent.append(y.detach())
        before, self.memory.mean = self.memory.mean, y.detach().mean()
        more = sum(self.recent) + sum(self.counts.values()) + (0 if before is None else before)
        return y + (more + self.teacher[0](x).detach()) / 10


class Centred:
    def __init__(self):
        self.centre = nf.zeros(())

    def __call__(self, output, target):
        self.centre.lerp_(output.detach().mean(), 0.5)
        return (output - self.centre / 10 - target).square().mean()


class Following(nf.training.Callback):
    def __init__(self, teacher):
        self.steps, self.weights = 0, list(teacher.state_dict().values())

    def on_step_end(self, trainer):
        self.steps += 1
        for average, weight in zip(self.weights, trainer.model.parameters()):
            average.lerp_(weight.detach(), 1 / (1 + self.steps))


def test_state_in_plain_objects_and_callbacks_is_resumed(tmp_path, device):
    def run(folder, epochs):
        nf.manual_seed(0)
        model, loss = Keeping(1, 1).to(device), Centred()
        loss.centre, follow = loss.centre.to(device), Following(model.teacher[0].to(device))
        options = {"checkpoint": folder, "callbacks": [follow], "compile": False}
        trainer = nf.Trainer(model, loss, optim.SGD(model.parameters(), 0.01), **options)
        trainer.fit([(nf.ones(1, 1), nf.full((1, 1), 3.0))] * 2, epochs)
        return bits(trainer), follow.steps, model.teacher[0].weight.item()

    run(tmp_path, 1)
    run(tmp_path, 3)
    assert run(tmp_path, 5) == run(None, 5)


def test_another_fold_cannot_take_over_a_folder(tmp_path):
    rows = TensorDataset(nf.randn(12, 1), nf.randn(12, 1))

    def fit(indices, epochs):
        model = nn.Linear(1, 1)
        trainer = nf.Trainer(model, nn.L1Loss(), optim.SGD(model.parameters()), checkpoint=tmp_path)
        try:
            return trainer.fit(DataLoader(Subset(rows, indices), 4), epochs)
        except nf.errors.FileError:
            assert not trainer.epoch
            raise

    fit(range(8), 1)
    for epochs in 1, 2:
        with pytest.raises(nf.errors.FileError, match="other data, or on another split"):
            fit(range(4, 12), epochs)
    assert fit(list(range(8)), 2).epochs == 2


def test_an_iterator_resumes_only_on_request(tmp_path):
    def start():
        model = nn.Linear(1, 1)
        return nf.Trainer(model, nn.L1Loss(), optim.SGD(model.parameters()), checkpoint=tmp_path)

    batches = [(nf.ones(2, 1), nf.ones(2, 1))]
    start().fit(iter(batches), 1)
    with pytest.raises(nf.errors.FileError, match="an iterator does not show"):
        start().fit(iter(batches), 2)
    (trainer := start()).resume(same_data=True)
    assert trainer.fit(iter(batches), 2).epochs == 2


def test_data_that_has_only_been_rounded_resumes_on_request(tmp_path):
    fitted(tmp_path, epochs=1)
    for epochs in 2, 3:
        trainer, train, validation = make(tmp_path)
        train.dataset.x[3, 1] *= 1 + 1e-6
        if epochs == 2:
            with pytest.raises(nf.errors.FileError, match="same_data=True"):
                trainer.fit(train, epochs, validation)
            trainer.resume(same_data=True)
        assert trainer.fit(train, epochs, validation).epochs == epochs


def test_a_finished_run_refuses_other_validation_data(tmp_path):
    finished = fitted(tmp_path, epochs=1)
    restarted, train, validation = make(tmp_path)
    other = DataLoader(Subset(validation.dataset, range(9)), 8)
    for trainer in finished, restarted:
        with pytest.raises(ValueError, match="not been measured on this validation data"):
            trainer.fit(train, 1, other)
    assert restarted.fit(train, 2, other).epochs == 2
    again = make(tmp_path)[0]
    assert again.fit(train, 1, validation) == again.fit(train, 2, other) == restarted.history


@pytest.mark.parametrize("step", [3, 7, 12])
def test_a_script_with_two_stages_resumes_in_either(tmp_path, step):
    def run(folder, callbacks=()):
        trainer, train, validation = make(folder, "cpu", callbacks, compile=False)
        trainer.fit(train, 1, validation)
        trainer.fit(validation, 4, validation)
        return bits(trainer)

    with pytest.raises(Crash):
        run(tmp_path, [At(step, crash)])
    assert run(tmp_path) == run(tmp_path) == run(None)
