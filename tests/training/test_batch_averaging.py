"""However the data is cut into batches, the Trainer gives what one large batch would."""

import copy
import signal
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.training import accuracy
from nnframe.training.measures import outputs
from nnframe.utils.data import DataLoader, TensorDataset
from tests.training.trainer_run import At

pytestmark = pytest.mark.filterwarnings("error:Trainer")
CUTS = [5, 1, 2, 3]


def identity(items_dim=0):
    """Return a model that treats all dims alike, and so has to say which has the items."""
    model = nn.Identity()
    model.batch_first = items_dim == 0
    return model


def rows():
    """The third batch has only ignored labels."""
    return nf.randn(11, 4), nf.tensor([0, 1, -100, 2, 1, 2, -100, -100, 0, -100, 1])


def masked(out, y, guard=lambda count: count):
    mask = y >= 0
    return (out[:, 0].square() * mask).sum() / guard(mask.sum())


def in_place(out, y):
    loss = F.cross_entropy(out, y)
    loss += out.square().mean()
    loss *= 2
    return loss


def from_zero(out, y):
    loss = out.new_zeros(())
    loss += F.cross_entropy(out, y)
    loss += out.square().mean()
    return loss


def in_slots(out, y):
    losses = out.new_zeros(2)
    losses[0], losses[1] = out.abs().mean(), out.square().mean()
    return losses.sum()


def dice(out, y):
    p, hit = out[:, 0].sigmoid(), y == 1
    return 1 - (2 * (p * hit).sum() + 1) / (p.sum() + hit.sum() + 1)


LOSSES = {
    "ignored": F.cross_entropy,
    "own index": lambda out, y: F.cross_entropy(out, y.clamp(min=0), ignore_index=0),
    "weights": lambda out, y: F.cross_entropy(out, y, out.new_ones(3).cumsum(0)),
    "smoothed": nn.CrossEntropyLoss(label_smoothing=0.1),
    "nll": lambda out, y: F.nll_loss(out.log_softmax(1), y),
    "sum": nn.CrossEntropyLoss(reduction="sum"),
    "squares": lambda out, y: 0.5 * out[:, 0].square().sum(),
    "masked": masked,
    "clamped": partial(masked, guard=lambda count: count.clamp(min=1)),
    "by hand": lambda out, y: out.square().sum() / 2 / len(out),
    "guarded": lambda out, y: out.square().sum() / (len(out) + 1e-8),
    "softened": lambda out, y: out.square().mean().log1p(),
    "halved": lambda out, y: out.square().sum() / 2,
    "reciprocal": lambda out, y: out.square().sum() * (1 / len(out)),
    "divided first": lambda out, y: (out.square() / out.numel()).sum(),
    "columns": lambda out, y: out.square().mean(0).sum(),
    "two counts": lambda out, y: F.cross_entropy(out, y) + 0.3 * out.abs().mean(),
    "stacked": lambda out, y: nf.stack([F.cross_entropy(out, y), out.abs().mean()]).mean(),
    "in place": in_place,
    "from zero": from_zero,
    "in slots": in_slots,
    "detached": lambda out, y: F.cross_entropy(out, y) * out.abs().mean().detach(),
    "root": lambda out, y: out.square().mean().sqrt(),
    "dice": dice,
    "maximum": lambda out, y: (out - 0.1).abs().max(),
    "with a minimum": lambda out, y: out.square().mean() - out.min(),
    "scaled": lambda out, y: out.square().sum() / 100,
    "by its width": lambda out, y: out.square().sum() / out.shape[1],
    "looped": lambda out, y: sum(row.square().mean() for row in out),
    "each row's maximum": lambda out, y: sum(row.max() for row in out) / len(out),
    "stacked maxima": lambda out, y: nf.stack([row.max() for row in out]).mean(),
    "dot": lambda out, y: out[:, 0].dot(out[:, 1]),
}
COMPILED = ["ignored", "weights", "from zero", "maximum", "scaled"]


def assert_as_one_batch(model, objective, x, y, **options):
    twin, batches = copy.deepcopy(model), list(zip(x.split(CUTS), y.split(CUTS)))
    trainer = nf.Trainer(model, optimizer=optim.SGD(model.parameters(), 1), accumulate=4, **options)
    for epoch in 1, 2:
        twin.zero_grad()
        (loss := objective(twin, (x, y))).backward()
        optim.SGD(twin.parameters(), 1).step()
        assert trainer.evaluate(batches)["loss"] == pytest.approx(loss.item(), rel=1e-4)
        assert trainer.fit(batches, epoch)["loss"][-1] == pytest.approx(loss.item(), rel=1e-4)
        for ours, theirs in zip(model.parameters(), twin.parameters()):
            np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "compile"), [(name, False) for name in LOSSES] + [(name, True) for name in COMPILED]
)
def test_a_loss_is_pooled_by_what_it_counted(device, name, compile):
    loss, (x, y) = LOSSES[name], (part.to(device) for part in rows())
    model = nn.Linear(4, 3).to(device)
    assert_as_one_batch(model, lambda m, b: loss(m(b[0]), b[1]), x, y, loss=loss, compile=compile)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_step_with_a_penalty_on_the_weights(device, reduction):
    def step(model, batch):
        penalty = sum(p.square().sum() for p in model.parameters())
        return F.cross_entropy(model(batch[0]), batch[1], reduction=reduction) + 0.1 * penalty

    x, y = (part.to(device) for part in rows())
    assert_as_one_batch(nn.Linear(4, 3).to(device), step, x, y, step=step, compile=False)


@pytest.mark.parametrize(("name", "passes"), [("weights", 4), ("clamped", 4), ("two counts", 8)])
def test_only_a_formula_takes_two_passes_and_they_leave_no_trace(name, passes):
    def make():
        nf.manual_seed(0)
        return nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))

    batches, plain, calls = [rows()] * 4, make(), []
    for x, _ in batches * 2:
        plain(x)
    draws, model = nf.get_rng_state(), make()
    optimizer = optim.SGD(model.parameters())
    trainer = nf.Trainer(model, LOSSES[name], optimizer, accumulate=4, compile=False)
    trainer.fit(batches, 1)
    model.register_forward_hook(lambda *_: calls.append(1))
    trainer.fit(batches, 2)
    assert len(calls) == passes and nf.equal(draws, nf.get_rng_state())
    assert nf.allclose(model[0].running_var, plain[0].running_var)


def measured(metric, output, target, loss=lambda out, y: out.sum(), dim=0, compile=False):
    batches = list(zip(output.split(CUTS, dim), target.split(CUTS, dim)))
    trainer = nf.Trainer(identity(dim), loss, metrics={"it": metric}, compile=compile)
    return trainer.evaluate(batches)["it"]


@pytest.mark.parametrize(
    "metric",
    [
        F.mse_loss,
        lambda out, y: F.mse_loss(out, y).sqrt(),
        lambda out, y: -10 * F.mse_loss(out, y).log10(),
        lambda out, y: ((out > 0) & (y > 0)).sum() / (out > 0).sum(),
        lambda out, y: (out - y)[y > 0].abs().mean().item(),
        lambda out, y: np.abs(out.numpy() - y.numpy()).mean(),
        lambda out, y: (out > y).sum(),
        lambda out, y: (out > y).sum().item(),
    ],
)
@pytest.mark.parametrize("dim", [0, 1])
def test_metrics_of_batches_that_come_first_or_second(metric, dim):
    output, target = nf.randn(11, 11, 2), nf.randn(11, 11, 2)
    expected = float(metric(output, target))
    assert measured(metric, output, target, dim=dim) == pytest.approx(expected, rel=1e-5)


def test_a_time_major_loss_of_each_sequence_counts_the_sequences():
    def loss(out, y):
        return (out - y).amax(0).mean()

    x, y = nf.randn(4, 11, 2), nf.randn(4, 11, 2)
    logs = nf.Trainer(identity(1), loss).evaluate(list(zip(x.split(CUTS, 1), y.split(CUTS, 1))))
    assert logs["loss"] == pytest.approx(loss(x, y).item(), rel=1e-5)


def r_squared(out, y):
    return 1 - (out - y).square().sum() / (y - y.mean()).square().sum()


UNPOOLED = [
    r_squared,
    lambda out, y: (out - y).square().mean(0).sqrt().mean(),
    lambda out, y: (out - y).square().sum() / (len(y) - 0.5),
    lambda out, y: (out - y).median(),
    lambda out, y: nf.tensor(np.abs(out.numpy() - y.numpy()).max()),
    lambda out, y: np.corrcoef(out.numpy().ravel(), y.numpy().ravel())[0, 1],
]
SUMS = [
    lambda out, y: out.flatten().dot(y.flatten()),
    lambda out, y: np.abs(out.numpy()).sum(),
    lambda out, y: out.abs().sum() / 100,
    lambda out, y: out.abs().sum() / out.shape[1],
    lambda out, y: sum(row.abs().mean() for row in out),
    lambda out, y: len(out),
]


@pytest.mark.parametrize("metric", UNPOOLED + SUMS)
@pytest.mark.parametrize("room", [0, 1 << 20])
def test_a_metric_is_its_value_on_all_the_data(metric, room, monkeypatch):
    monkeypatch.setattr(outputs, "MAX_BYTES", room)
    output, target = nf.randn(11, 3), nf.randn(11, 3)
    expected = float(metric(output, target))
    assert measured(metric, output, target) == pytest.approx(expected, rel=1e-5)


def test_outputs_are_not_kept_for_a_metric_that_pools(monkeypatch):
    monkeypatch.setattr(outputs, "MAX_BYTES", 100)
    sizes, x = set(), nf.randn(40, 3)
    note = sizes.add  # a trial would restore a set that the metric names
    metric = {"it": lambda out, y: note(len(out)) or out.abs().mean()}
    trainer = nf.Trainer(nn.Identity(), F.mse_loss, metrics=metric, compile=False)
    logs = trainer.evaluate(DataLoader(TensorDataset(x, x), 4))
    assert logs["it"] == pytest.approx(x.abs().mean().item()) and max(sizes) == 8


def test_a_metric_of_other_state_is_a_mean_over_the_batches():
    model, x = nn.Identity(), nf.arange(8.0)
    model.register_forward_hook(lambda layer, _, out: setattr(layer, "last", out.mean()))
    trainer = nf.Trainer(model, F.mse_loss, metrics={"it": lambda *_: model.last}, compile=False)
    assert trainer.evaluate(DataLoader(TensorDataset(x, x), 3))["it"] == pytest.approx(3.5)


def test_a_metric_of_batches_that_cannot_be_joined_must_pool():
    batches = [(nf.randn(n, n), nf.randn(n, n)) for n in (4, 6)]
    trainer = nf.Trainer(nn.Identity(), F.mse_loss, metrics=[F.mse_loss])
    assert (logs := trainer.evaluate(batches))["mse_loss"] == pytest.approx(logs["loss"])
    with pytest.raises(ValueError, match="batches cannot tell the value"):
        nf.Trainer(identity(), F.mse_loss, metrics=[r_squared]).evaluate(batches)


@pytest.mark.parametrize("last", [2, 3])
def test_training_metrics_are_compiled_and_resumed(device, tmp_path, last):
    x, y, model = nf.randn(11, 3), nf.randn(11, 3), nn.Linear(3, 3).to(device)
    loader = DataLoader(TensorDataset(x, y), 4)

    def fit(*callbacks):
        options = {"checkpoint": tmp_path, "checkpoint_every": 1, "callbacks": callbacks}
        optimizer = optim.SGD(model.parameters(), 0)
        trainer = nf.Trainer(model, F.mse_loss, optimizer, metrics=[r_squared], **options)
        return trainer.fit(loader, 2, loader)

    with pytest.raises(KeyboardInterrupt):
        fit(At(last, lambda: signal.raise_signal(signal.SIGINT)))
    history, expected = fit(), r_squared(model(x.to(device)).cpu(), y).item()
    assert history["r_squared"] + history["val_r_squared"] == pytest.approx([expected] * 4, 1e-3)


def measured_in_a_step(measure, x, cuts=CUTS):
    def step(model, batch):
        return {"loss": batch[0].max(), "it": measure(batch[0])}

    trainer = nf.Trainer(identity(), step=step, compile=False)
    return trainer.evaluate([(part,) for part in x.split(cuts)])["it"]


@pytest.mark.parametrize(
    "measure", [*UNPOOLED, lambda x, y: x.std(), lambda x, y: x.norm(), lambda x, y: 100 * x.var()]
)
@pytest.mark.parametrize("cuts", [CUTS, 1, 4])
def test_a_steps_measure_that_batches_cannot_give_is_refused(measure, cuts):
    with pytest.raises(ValueError, match="batches cannot tell its value"):
        measured_in_a_step(lambda x: measure(x, x.square()), nf.randn(11, 3), cuts)


@pytest.mark.parametrize("measure", [*SUMS, lambda x, y: x.max(), lambda x, y: x.min().item()])
@pytest.mark.parametrize("cuts", [CUTS, 1, 4])
def test_a_steps_sums_and_extremes_are_pooled(measure, cuts):
    x = nf.randn(11, 3)
    found = measured_in_a_step(lambda x: measure(x, x), x, cuts)
    assert found == pytest.approx(float(measure(x, x)), rel=1e-4)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(
    "spread", [lambda out: out.std(0).mean(), lambda out: (out.T @ out / len(out)).square().sum()]
)
def test_a_loss_that_couples_the_items_is_a_mean_over_the_batches(spread, compile):
    def step(model, batch):
        part = spread(model(batch[0]))
        return {"loss": 1 - part, "part": part.detach()}

    x, model = nf.randn(11, 3), nn.Linear(3, 5)
    trainer = nf.Trainer(
        model, step=step, optimizer=optim.SGD(model.parameters(), 0), compile=compile
    )
    history = trainer.fit(DataLoader(TensorDataset(x), 4), 1)
    expected = sum(spread(model(part)).item() * len(part) for part in x.split(4)) / 11
    assert history["part"] + history["loss"] == pytest.approx([expected, 1 - expected])


def test_a_second_forward_pass_does_not_advance_state_in_containers():
    class Counting(nn.Linear):
        def forward(self, x):
            self.state["calls"] += 1
            self.state["sums"][0].add_(1)
            self.memory.calls += 1
            return super().forward(x)

    def loss(out, y):
        return (out - y).square().mean().sqrt()

    model = Counting(3, 1)
    model.state, model.memory = {"calls": 0, "sums": [nf.zeros(())]}, SimpleNamespace(calls=0)
    trainer = nf.Trainer(model, loss, optim.SGD(model.parameters()), accumulate=2, compile=False)
    trainer.fit([(nf.randn(4, 3), nf.randn(4, 1))] * 4, 1)
    assert model.state["calls"] == model.state["sums"][0].item() == model.memory.calls == 4


def test_trials_leave_no_trace():
    steps, seen, model = 0, [], nn.Sequential(nn.BatchNorm1d(3), nn.Dropout())

    def step(model, batch):
        nonlocal steps
        steps += 1
        seen.append(nf.rand(()).item())
        return {"loss": model(batch[0]).mean(), "rows": len(batch[0]), "steps": steps}

    batches, optimizer = [(nf.randn(4, 3),)] * 3, optim.SGD(model.parameters())
    nf.manual_seed(0)
    history = nf.Trainer(model, step=step, optimizer=optimizer, compile=False).fit(batches, 1)
    assert (history["rows"], history["steps"], model[0].num_batches_tracked) == ([12], [2], 3)
    nf.manual_seed(0)
    assert [step(model, batch) and seen.pop() for batch in batches] == seen


@pytest.mark.parametrize(
    "measure",
    [
        lambda x: x.amax(1).mean(),
        lambda x: x.norm(dim=1).mean().item(),
        lambda x: x.norm() ** 2 / len(x),
        lambda x: x.softmax(1)[:, 0].mean(),
        lambda x: (x > 0).sum().item(),
        lambda x: x.sum().item() / len(x),
    ],
)
def test_a_steps_measure_of_each_item_is_pooled(measure):
    x = nf.randn(11, 3)
    assert measured_in_a_step(measure, x) == pytest.approx(float(measure(x)), rel=1e-4)


def test_a_steps_maximum_may_be_averaged_on_purpose():
    x = nf.randn(11, 3)
    expected = sum(part.max().item() for part in x.split(CUTS)) / len(CUTS)
    assert measured_in_a_step(lambda x: x.max().mean(), x) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("compile", [False, True])
def test_accuracy_reads_the_output_as_the_loss_does(compile):
    def of(loss, output, target):
        return measured("accuracy", output, target, loss, compile=compile)

    yes = (nf.rand(11, 3) > 0.5).float()
    assert of(nn.BCEWithLogitsLoss(), yes * 0.4 - 0.2, yes) == 1
    assert of(lambda p, y: F.binary_cross_entropy(p, y), yes * 0.4 + 0.3, yes) == 1
    assert of(lambda x, y: F.binary_cross_entropy(x.sigmoid(), y), yes * 0.4 - 0.2, yes) == 1
    words = nf.randint(1, 4, (11, 4))
    scores, padded = F.one_hot(words, 4).float(), words * (nf.arange(4) < 3)
    weights = nf.arange(1.0, 5)
    assert of(lambda x, y: F.cross_entropy(x.mT, y, weights, ignore_index=0), scores, padded) == 1
    assert of(lambda x, y: F.cross_entropy(x[:, :-1].mT, y[:, 1:]), scores, words.roll(1, 1)) == 1

    def own_mask(x, y):
        return (F.cross_entropy(x.mT, y, reduction="none") * (y != 0)).sum() / (y != 0).sum()

    assert of(own_mask, scores, padded) == 1
    with pytest.raises(ValueError, match="not classes"):
        of(F.mse_loss, yes[:, 0], yes[:, 0] + 2)
    with pytest.raises(ValueError, match="a logit or a probability"):
        of(lambda x, y: (1 - x * y).relu().mean(), yes[:, 0], yes[:, 0])


def test_accuracy_by_itself_needs_a_threshold_for_several_labels():
    yes = nf.tensor([[1.0, 1, 0], [0, 0, 0]])
    assert accuracy(yes - 0.5, yes, threshold=0) == 1
    with pytest.raises(ValueError, match="not classes"):
        accuracy(yes - 0.5, yes)
