"""`Trainer.fit` and `evaluate`, with their callbacks, metrics and logs."""

import copy
import csv
import random
import warnings

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.training import BestWeights, CSVLog, EarlyStopping, TensorBoardLog, accuracy
from nnframe.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.filterwarnings("error:Trainer")
both_ways = pytest.mark.parametrize("compile", [False, True])


def data(rows=10, batch=4):
    x = nf.randn(rows, 3)
    return DataLoader(TensorDataset(x, (x[:, 0] > 0).long()), batch)


def trainer_for(model=None, loss=F.cross_entropy, lr=0.1, **options):
    model = nn.Linear(3, 2) if model is None else model
    return nf.Trainer(model, loss, optim.SGD(model.parameters(), lr), **options)


def assert_same_weights(a, b):
    for x, y in zip(a.parameters(), b.parameters(), strict=True):
        np.testing.assert_allclose(x.numpy(force=True), y.numpy(force=True), atol=1e-6)


@both_ways
def test_fit_does_what_a_loop_does(device, compile):
    model, loader = nn.Linear(3, 2).to(device), data()
    twin = copy.deepcopy(model)
    optimizer, ours = (optim.SGD(m.parameters(), 0.5, momentum=0.9) for m in (twin, model))
    schedule, losses = optim.lr_scheduler.StepLR(optimizer, 1, 0.5), []
    for _ in range(3):
        losses.append(0)
        for x, y in loader:
            optimizer.zero_grad()
            (loss := F.cross_entropy(twin(x.to(device)), y.to(device))).backward()
            nn.utils.clip_grad_norm_(twin.parameters(), 0.2)
            optimizer.step()
            losses[-1] += loss.item() * len(x) / 10
        schedule.step()
    scheduler = optim.lr_scheduler.StepLR(ours, 1, 0.5)
    trainer = nf.Trainer(
        model, F.cross_entropy, ours, scheduler=scheduler, clip=0.2, compile=compile
    )
    history = trainer.fit(loader, 3)
    assert history == {"loss": pytest.approx(losses, rel=1e-5), "lr": [0.5, 0.25, 0.125]}
    assert (trainer.epoch, trainer.step) == (3, 9)
    assert_same_weights(model, twin)


@both_ways
def test_averages_are_not_averaged(device, compile):
    model = nn.Linear(1, 1, bias=False).to(device)
    nn.init.ones_(model.weight)
    loader = [(nf.ones(3, 1), nf.zeros(3)), (nf.full((1, 1), 5.0), nf.zeros(1))]

    def mean(output, target):
        return output.mean()

    trainer = trainer_for(model, mean, metrics=[mean], accumulate=2, compile=compile)
    assert trainer.evaluate(loader) == {"loss": 2, "mean": 2}
    assert trainer.fit(loader, 1)["loss"] == [2]
    assert model.weight.item() == pytest.approx(1 - 0.1 * 2)


@both_ways
def test_accumulation_equals_a_larger_batch(device, compile):
    small, model = data(15, 2), nn.Linear(3, 2).to(device)
    twin = copy.deepcopy(model)
    trainer_for(model, accumulate=3, compile=compile).fit(small, 2)
    trainer_for(twin, compile=False).fit(DataLoader(small.dataset, 6), 2)
    assert_same_weights(model, twin)


@pytest.mark.parametrize("precision", [nf.bfloat16, nf.float16])
def test_mixed_precision_learns(device, precision):
    def is_half(output, target):
        return output.dtype is precision

    model = nn.Linear(3, 2).to(device)
    trainer = trainer_for(model, lr=1, metrics=["accuracy", is_half], precision=precision, clip=1)
    history = trainer.fit(data(64, 16), 8)
    assert history["accuracy"][-1] > 0.9 and history["is_half"][-1] == 1
    assert model.weight.dtype is nf.float32


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)

    def forward(self, a, b=None):
        return self.layer(a if b is None else a - b)


@both_ways
def test_several_inputs_as_tuples_dicts_or_arrays(device, compile):
    a, b, y = nf.randn(4, 3), nf.randn(4, 3), nf.tensor([0, 1, 1, 0])
    trainer = trainer_for(Pair().to(device), compile=compile)
    with nf.no_grad():
        output = trainer.model(a.to(device), b.to(device)).cpu()
    for batch in (a, b, y), {"b": b, "a": a, "labels": y}, [a.numpy(), b.numpy(), y.numpy()]:
        assert trainer.evaluate([batch])["loss"] == pytest.approx(F.cross_entropy(output, y).item())
        assert nf.allclose(trainer.predict([batch, batch]), nf.cat([output, output]), atol=1e-6)
    with pytest.raises(ValueError, match="could be a target or an input of Pair"):
        trainer.predict([(a, b)])
    assert nf.allclose(trainer.predict([(a, b)], targets=False), output, atol=1e-6)
    assert trainer.predict([a]).shape == trainer.predict([(a, y)], targets=True).shape == (4, 2)


def test_predict_finds_the_dim_of_the_items():
    def time_major(items):
        return nf.stack(items, 1)

    x, model = nf.randn(6, 5, 3), nn.GRU(3, 2)
    trainer, expected = nf.Trainer(model), model(x.transpose(0, 1))
    for size in 3, 4:
        found = trainer.predict(DataLoader(list(x), size, collate_fn=time_major))
        assert all(nf.allclose(a, b, atol=1e-6) for a, b in zip(found, expected))
    batches = x.transpose(0, 1).split(3, 1)
    for dim in None, 1:
        assert nf.allclose(trainer.predict(list(batches), dim=dim)[0], expected[0], atol=1e-6)
    output, hidden = nf.Trainer(nn.GRU(3, 2, batch_first=True)).predict(DataLoader(list(x), 3))
    assert (output.shape, hidden.shape) == ((6, 5, 2), (1, 6, 2))


def test_predict_loses_no_part_of_the_outputs():
    class Returning(nn.Module):
        def __init__(self, forward):
            super().__init__()
            self.forward = forward

    x = nf.randn(5, 3)
    found = nf.Trainer(Returning(lambda x: (x.numpy(), None))).predict(list(x.split(2)))
    assert nf.equal(found[0], x) and found[1] is None
    for forward, words in (lambda x: ["a"] * len(x), "a str"), (lambda x: list(x), r"\[1, 2\] t"):
        with pytest.raises(ValueError, match=f"the model returns {words}"):
            nf.Trainer(Returning(forward)).predict(list(x.split(2)))


def test_another_data_set_that_looks_alike_is_not_passed_over():
    class Noisy:
        def __init__(self, level):
            self.level = level

        def __len__(self):
            return 4

        def __getitem__(self, i):
            return nf.randn(3) + self.level, 0

    trainer, data = trainer_for(nn.Linear(3, 2)), Noisy(0)
    assert trainer.fit(DataLoader(data, 2), 1) == trainer.fit(DataLoader(data, 2), 1)
    with pytest.raises(ValueError, match="would train nothing on this data"):
        trainer.fit(DataLoader(Noisy(1), 2), 1)


def test_evaluating_leaves_the_model_as_it_was():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.BatchNorm1d(3).eval(), nn.Linear(3, 2))
    trainer = trainer_for(model)
    trainer.evaluate(data())
    assert not model[0].running_mean.any()
    trainer.fit(data(), 1, data())
    assert [x.training for x in model] == [True, False, True]
    assert model[0].num_batches_tracked == 3 and not model[1].running_mean.any()


@both_ways
def test_a_step_of_ones_own(device, compile, tmp_path):
    def reconstruct(model, x):
        return {"loss": F.mse_loss(model(x), x), "largest": x.amax(1).mean()}

    def with_updates(model, x):
        own.zero_grad()
        (loss := F.mse_loss(model(x), x)).backward()
        own.step()
        return loss

    loader, model = [nf.ones(2, 3), nf.ones(2, 3) * 3], nn.Linear(3, 3).to(device)
    twin = copy.deepcopy(model)
    own = optim.SGD(twin.parameters(), 0.1)
    history = trainer_for(model, None, step=reconstruct, compile=compile).fit(loader, 2)
    other = nf.Trainer(twin, step=with_updates, state={"own": own}, checkpoint=tmp_path)
    assert other.fit(loader, 2)["loss"] == pytest.approx(history["loss"], rel=1e-5)
    assert history["largest"] == [2, 2]
    assert "state own" in nf.load(tmp_path / "checkpoint.safetensors")


@pytest.mark.parametrize("scale", [lambda x: 1 if x.sum() > 0 else 2, lambda x: random.random()])
def test_a_model_with_reads_or_pythons_random_numbers_trains_as_in_eager_mode(scale):
    class Odd(nn.Linear):
        def forward(self, x):
            return super().forward(x) * scale(x)

    model, loader = Odd(3, 2), data()
    twin = copy.deepcopy(model)
    for each, compiles in ((model, True), (twin, False)):
        random.seed(0)
        trainer_for(each, compile=compiles).fit(loader, 2)
    assert all(map(nf.allclose, model.parameters(), twin.parameters()))


def test_a_step_is_one_program_that_reads_nothing_back_and_runs_its_hooks():
    model, calls = nn.Linear(3, 2), []
    model.register_forward_hook(lambda *_: calls.append(0))
    trainer = trainer_for(model, metrics="accuracy")
    trainer.fit(data(40), 3)
    cache = trainer._train.cache
    assert (len(calls), len(cache.every_program()), len(cache.ran)) == (30, 1, 1)


def test_a_resumed_run_compiles_the_same_shapes_at_the_same_steps(tmp_path):
    ragged = [next(iter(data(n, n))) for n in range(1, 9)]
    model = nn.Linear(3, 2)
    twin = copy.deepcopy(model)
    (whole := trainer_for(twin)).fit(ragged, 60)
    trainer_for(model, checkpoint=tmp_path).fit(ragged, 30)
    (resumed := trainer_for(model, checkpoint=tmp_path)).fit(ragged, 60)
    assert resumed._train.state_dict() == whole._train.state_dict()
    assert len(whole._train.cache.every_program()) == 8
    assert_same_weights(model, twin)


def test_early_stopping_and_best_weights(tmp_path):
    train = [(nf.ones(1, 1), nf.full((1, 1), 10.0))]
    validation = [(nf.ones(1, 1), nf.full((1, 1), 3.6))]  # the weight passes it after 2 epochs

    def run(epochs):
        model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(model.weight)
        callbacks = [EarlyStopping(patience=2), BestWeights(path=tmp_path / "best")]
        trainer = trainer_for(model, F.mse_loss, callbacks=callbacks, checkpoint=tmp_path)
        return trainer.fit(train, epochs, validation).epochs, model.weight.item()

    assert run(20) == run(20) == (4, pytest.approx(3.6))
    assert run(30) == (5, pytest.approx(3.6))
    assert nf.load(tmp_path / "best")["weight"].item() == pytest.approx(3.6)


def test_the_plateau_schedule_follows_the_validation_loss():
    model = nn.Linear(1, 1)
    optimizer = optim.SGD(model.parameters(), 0.01)
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
    trainer = nf.Trainer(model, F.mse_loss, optimizer, scheduler=plateau)
    x = nf.ones(1, 1)
    assert trainer.fit([(x, x * 9)], 3, [(x, x * -9)])["lr"] == pytest.approx([0.01, 0.01, 0.001])


def test_logs(tmp_path, capsys):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    seen, odd = [], r"=$\oops$"
    callbacks = [CSVLog(tmp_path / "new/log.csv"), TensorBoardLog(tmp_path / "board")]
    callbacks.append(lambda trainer, logs: seen.append(logs["val_loss"]))
    history = trainer_for(metrics={odd: accuracy}, callbacks=callbacks).fit(data(), 2, data())
    assert seen == history["val_loss"]
    assert f"epoch 2/2  loss {history['loss'][1]:.4g}" in capsys.readouterr().err

    with (tmp_path / "new/log.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["loss"]) for row in rows] == history["loss"]
    assert [row["epoch"] for row in rows] == ["1", "2"] and f"'{odd}" in rows[0]

    events = EventAccumulator(str(tmp_path / "board")).Reload().Tensors("val_loss")
    assert [event.step for event in events] == [1, 2]
    assert [event.tensor_proto.float_val[0] for event in events] == pytest.approx(seen)

    with warnings.catch_warnings(action="ignore"):
        figure = history.plot(tmp_path / "curves.png")
    assert [panel.get_title() for panel in figure.axes] == ["loss", odd, "lr"]
    assert list(figure.axes[0].lines[1].get_ydata()) == seen
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_accuracy():
    logits = nf.tensor([[2.0, 1], [0, 1], [3, 1], [0, 2]])
    labels = nf.tensor([0, 1, 1, 1])
    assert accuracy(logits, labels) == accuracy(logits, F.one_hot(labels).float()) == 0.75
    assert accuracy(logits[:, 1:] - logits[:, :1], labels[:, None].float()) == 0.75
    with pytest.raises(ValueError, match="which dim has the classes"):
        accuracy(nf.ones(2, 5, 5), nf.ones(2, 5))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: trainer_for(loss=nn.MSELoss), "instance such as"),
        (lambda: trainer_for(accumulate=0), "accumulate must be"),
        (lambda: trainer_for(metrics=["f1"]), "'f1' is neither"),
        (lambda: trainer_for(callbacks=[EarlyStopping]), "a callback is an instance"),
        (lambda: trainer_for(checkpoint_every=5), "needs a checkpoint folder"),
        (lambda: trainer_for(checkpoint=__file__), "must be a folder"),
        (lambda: nf.Trainer(Pair(), F.l1_loss, trainer_for().optimizer), "another model"),
        (lambda: nf.Trainer(Pair()).fit(data(), 1), "needs a loss and an optimizer"),
        (lambda: trainer_for().fit(data().dataset, 1), "not a TensorDataset"),
        (lambda: trainer_for().fit(data().dataset.tensors, 1), "not a tuple"),
        (lambda: trainer_for().fit(data(), 1.5), "epochs must be"),
        (lambda: trainer_for().fit(iter(data()), 2), "an earlier epoch used up"),
        (lambda: trainer_for().fit([nf.ones(2, 3)], 1), "has one part"),
        (lambda: trainer_for().fit([{"x": nf.ones(2, 3)}], 1), r"its keys are \['x'\]"),
        (lambda: trainer_for(loss=nn.CrossEntropyLoss(reduction="none")).fit(data(), 1), "one num"),
        (lambda: trainer_for(callbacks=[BestWeights("val_loss")]).fit(data(), 1), "is monitored"),
        (lambda: trainer_for(callbacks=[lambda logs: None]), r"function of \(trainer, logs\)"),
        (lambda: trainer_for(callbacks=EarlyStopping()), "callbacks must be a list"),
        (lambda: trainer_for(checkpoint=True), "checkpoint must be a folder"),
        (lambda: trainer_for(state=[Pair()]), "state must be a dict"),
        (lambda: trainer_for(metrics={"lr": "accuracy"}), "cannot be called 'lr'"),
        (lambda: trainer_for(metrics=lambda output, y: None).fit(data(), 1), "but is None"),
        (lambda: EarlyStopping(3), "monitor names a measure"),
        (lambda: EarlyStopping(patience="3"), "patience must be"),
        (lambda: EarlyStopping("f1"), 'mode="min" or mode="max"'),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises((ValueError, TypeError), match=words):
        mistake()


def test_best_weights_follow_the_history(tmp_path):
    one = nf.ones(1, 1)

    def make(*callbacks, folder=tmp_path):
        model = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(model.weight)
        return trainer_for(model, F.mse_loss, callbacks=callbacks, checkpoint=folder)

    def fit(trainer, epochs):
        return trainer.fit([(one, one * 10)], epochs, [(one, one * 3.6)])

    twice = make(BestWeights(), folder=None)
    fit(twice, 3)
    assert fit(twice, 5) == fit(make(), 5) and twice.model.weight.item() == pytest.approx(3.6)
    with pytest.warns(UserWarning, match="epoch 2 were not kept"):
        fit(make(BestWeights(path=tmp_path / "best")), 6)
    assert not (tmp_path / "best").exists()
    assert fit(make(EarlyStopping("loss", patience=1)), 8).epochs == 8


def test_accuracy_knows_probabilities_and_sequences():
    model, batch = nn.Sequential(nn.Identity(), nn.Sigmoid()), nf.tensor([[-1.0], [1.0]])
    trainer = nf.Trainer(model, nn.BCELoss(), metrics="accuracy")
    assert trainer.evaluate([(batch, batch.clamp(0))])["accuracy"] == 1
    labels = nf.tensor([[0, 2], [1, 1]])
    assert accuracy(F.one_hot(labels), labels) == accuracy(F.one_hot(labels).mT, labels) == 1


def test_a_dict_counts_by_its_target_and_a_plateau_follows_any_measure():
    batches = [{"y": nf.full((n,), value), "x": nf.ones(7, 3)} for n, value in ((3, 1.0), (1, 5.0))]
    model = nn.Linear(3, 2)
    optimizer = optim.SGD(model.parameters(), 1)
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
    options = {"scheduler": plateau, "metrics": {"mean": lambda output, y: y.mean()}}
    with pytest.raises(ValueError, match="name the measure"):
        nf.Trainer(model, lambda output, y: output.sum(), optimizer, **options)
    trainer = nf.Trainer(
        model, lambda output, y: output.sum(), optimizer, schedule="mean", **options
    )
    history = trainer.fit(batches, 3)
    assert history["mean"] == [2, 2, 2] and history["lr"] == [1, 1, 0.1]


def test_a_step_that_updates_nothing_is_noticed():
    trainer = nf.Trainer(nn.Linear(3, 2), step=lambda model, batch: model(batch[0]).sum())
    with pytest.raises(ValueError, match="changed no weight"):
        trainer.fit(data(), 1)


@both_ways
def test_a_layer_that_overrides_train_hears_that_validation_is_over(compile):
    class Merging(nn.Linear):
        """As a low-rank adapter, which is folded into the weight in eval mode."""

        is_merged = False

        def train(self, mode=True):
            self.is_merged = not mode
            return super().train(mode)

    shared = nn.Dropout().eval()
    model = nn.Sequential(shared, Merging(3, 2), nn.Sequential(shared))
    trainer_for(model, compile=compile).fit(data(), 1, data())
    assert model[1].training and not model[1].is_merged and not shared.training


@both_ways
@pytest.mark.parametrize("padding", [-100, 0])
def test_accuracy_leaves_out_the_labels_that_the_loss_ignores(device, compile, padding):
    labels = nf.tensor([[1, 2, 1, 1], [2, padding, padding, padding], [padding] * 4])
    logits = F.one_hot(nf.tensor([[1, 2, 1, 2], [2, 0, 0, 1], [0] * 4])).mT.float()
    loss = nn.CrossEntropyLoss(ignore_index=padding)
    trainer = nf.Trainer(nn.PReLU().to(device), loss, metrics="accuracy", compile=compile)
    assert trainer.evaluate(DataLoader(TensorDataset(logits, labels)))["accuracy"] == 0.8
    assert accuracy(logits, labels, ignore_index=padding).item() == pytest.approx(0.8)


def test_best_weights_make_their_folder(tmp_path):
    path = tmp_path / "runs" / "best.safetensors"
    trainer_for(callbacks=[BestWeights(path=path)]).fit(data(), 1)
    assert list(nf.load(path)) == ["weight", "bias"]


def line(slope):
    x = nf.linspace(-1, 1, 8).view(8, 1)
    return [(x, slope * x)]


def test_a_fit_that_would_train_nothing_on_new_data_raises():
    trainer = trainer_for(nn.Linear(1, 1), F.mse_loss)
    trainer.fit(line(1), 3)
    assert trainer.fit(line(1), 3).epochs == 3
    for loader, epochs in (line(2), 2), (line(2), 3), (iter(line(2)), 1):
        with pytest.raises(ValueError, match=r"train nothing.*trainer.epoch \+ n"):
            trainer.fit(loader, epochs)
    assert trainer.fit(line(2), 4).epochs == 4


@pytest.mark.parametrize("change", ["data", "data without validation", "weights"])
def test_later_work_is_neither_undone_nor_cut_short(change):
    callbacks = [BestWeights(), *[EarlyStopping(patience=2)] * (change != "weights")]
    trainer = trainer_for(nn.Linear(1, 1), F.mse_loss, 0.3, callbacks=callbacks)
    trainer.fit(line(1), 10, line(1))
    later = line(1 if change == "weights" else -50)
    if change == "weights":
        nn.init.constant_(trainer.model.weight, 50)
    history = trainer.fit(later, 14, None if "without" in change else later)
    assert history.epochs == 14
    assert history["loss"][9] < trainer.evaluate(later)["loss"] < history["loss"][-1]


@pytest.mark.parametrize("name", ["model", "loss", "optimizer", "scheduler", "metrics", "clip"])
def test_a_trainers_parts_cannot_be_replaced(name):
    with pytest.raises(AttributeError, match=f"{name} cannot be replaced"):
        setattr(trainer_for(), name, None)


def test_many_quick_epochs_are_all_logged_and_none_twice(tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    from nnframe.training import loggers

    rewrites, write = [], loggers.write_csv
    monkeypatch.setattr(loggers, "write_csv", lambda *args: rewrites.append(1) or write(*args))
    callbacks = [CSVLog(tmp_path / "log.csv"), TensorBoardLog(tmp_path)]
    trainer = trainer_for(nn.Linear(1, 1), F.mse_loss, callbacks=callbacks, progress=False)
    trainer.fit(line(1), 100)
    history = trainer.fit(line(1), 120, line(1))
    with (tmp_path / "log.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["loss"]) for row in rows] == history["loss"] and len(rewrites) == 2
    assert float(rows[-1]["val_loss"]) == history["val_loss"][-1]
    events = EventAccumulator(str(tmp_path), {"tensors": 0}).Reload().Tensors("loss")
    assert [event.step for event in events] == list(range(1, 121))


@pytest.mark.parametrize("slurm", [{}, {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}])
def test_processes_that_would_each_train_alone_are_refused(monkeypatch, slurm):
    for name, value in {"RANK": "3", "WORLD_SIZE": "4", **slurm}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(nf.errors.DistributedError, match="would train alone"):
        trainer_for().fit(data(), 1)
