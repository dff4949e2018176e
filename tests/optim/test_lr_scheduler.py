"""Learning-rate schedules follow PyTorch's, and resume from their state."""

import copy
import json
import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnframe as nf
from nnframe import optim
from nnframe.optim import lr_scheduler
from tests.support.compiled import programs

pytestmark = pytest.mark.filterwarnings("ignore:The epoch parameter", "ignore:Detected call of")

STEPS = 24
count, share, flag = st.integers(1, 9), st.floats(0.1, 1), st.booleans()


def kind(name, **arguments):
    return st.tuples(st.just(name), st.fixed_dictionaries(arguments))


def inverse(step):
    return 1 / (1 + step % 5)


KINDS = st.one_of(
    kind("StepLR", step_size=count, gamma=share),
    kind("MultiStepLR", milestones=st.lists(st.integers(0, 9), max_size=4), gamma=share),
    kind("ExponentialLR", gamma=share),
    kind("ConstantLR", factor=share, total_iters=count),
    kind("LinearLR", start_factor=share, end_factor=share | st.just(0), total_iters=count),
    kind("PolynomialLR", total_iters=count, power=st.floats(0.5, 3)),
    kind("CosineAnnealingLR", T_max=count, eta_min=st.sampled_from([0, 0.01])),
    kind("CosineAnnealingWarmRestarts", T_0=count, T_mult=st.integers(1, 3), eta_min=share),
    kind("LambdaLR", lr_lambda=st.sampled_from([inverse, [inverse, lambda step: step**0.5]])),
    kind("MultiplicativeLR", lr_lambda=st.just(inverse)),
)
CYCLES = st.one_of(
    kind(
        "CyclicLR",
        base_lr=st.just(0.01),
        max_lr=st.just([0.3, 0.4]),
        step_size_up=count,
        step_size_down=st.none() | count,
        mode=st.sampled_from(["triangular", "triangular2", "exp_range"]),
        gamma=share,
        scale_fn=st.sampled_from([None, None, inverse]),
        scale_mode=st.sampled_from(["cycle", "iterations"]),
        cycle_momentum=flag,
    ),
    kind(
        "OneCycleLR",
        max_lr=st.just([0.3, 0.4]),
        total_steps=st.integers(STEPS, 40),
        pct_start=st.floats(0.1, 0.45),
        anneal_strategy=st.sampled_from(["cos", "linear"]),
        three_phase=flag,
        cycle_momentum=flag,
    ),
)


def make_optimizer(m=nf, name="SGD"):
    groups = [{"params": [m.zeros(1, requires_grad=True)], "lr": lr} for lr in (0.5, 0.1)]
    return getattr(m.optim, name)(groups)


def make(m, optimizer, kinds, combine=None):
    space = m.optim.lr_scheduler
    parts = [getattr(space, name)(optimizer, **arguments) for name, arguments in kinds]
    if combine == "chained":
        return [space.ChainedScheduler(parts)]
    if combine == "sequential":
        return [space.SequentialLR(optimizer, parts, [5, 12][: len(parts) - 1])]
    return parts


def run(schedulers, steps):
    seen = []
    for _ in range(steps):
        groups = schedulers[0].optimizer.param_groups
        seen += [x for g in groups for x in (g["lr"], g.get("momentum", 0), *g.get("betas", ()))]
        seen += schedulers[-1].get_last_lr()
        for scheduler in schedulers:
            scheduler.step()
    return seen


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-14)


COMBINE = st.sampled_from([None, "chained", "sequential"])


@settings(max_examples=300)
@given(st.lists(KINDS, min_size=1, max_size=3), COMBINE)
def test_rates_follow_pytorch_alone_and_together(kinds, combine):
    assert_close(*(run(make(m, make_optimizer(m), kinds, combine), STEPS) for m in (nf, torch)))


@given(CYCLES, st.sampled_from(["SGD", "Adam"]))
def test_cycles_move_the_momentum_as_in_pytorch(cycle, name):
    assert_close(*(run(make(m, make_optimizer(m, name), [cycle]), STEPS) for m in (nf, torch)))


@given(KINDS, CYCLES, COMBINE)
def test_a_cycle_after_another_schedule_follows_pytorch(first, cycle, combine):
    kinds = [first, cycle]
    assert_close(*(run(make(m, make_optimizer(m), kinds, combine), STEPS) for m in (nf, torch)))


def test_a_search_for_the_rate_leaves_no_trace_in_the_next_schedule():
    optimizer = make_optimizer()
    before = optimizer.state_dict()
    run([lr_scheduler.ExponentialLR(optimizer, 2)], 3)
    optimizer.load_state_dict(before)
    optimizer.param_groups[0]["lr"] = 0.25
    assert lr_scheduler.LambdaLR(optimizer, inverse).get_last_lr() == [0.25, 0.1]


@pytest.mark.parametrize(
    ("name", "options", "key", "values"),
    [
        ("Adam", {}, "lr", [0.1, 0, -0.1]),
        ("SGD", {"momentum": 0.9, "nesterov": True}, "momentum", [0, 0.4, 0.8]),
    ],
)
def test_a_schedule_may_set_what_the_constructor_refuses(name, options, key, values):
    def trained(m):
        x = m.ones(2, dtype=m.float64, requires_grad=True)
        optimizer = getattr(m.optim, name)([x], lr=0.1, **options)
        for value in values:
            optimizer.param_groups[0][key] = value
            x.grad = x.detach() * 2
            optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        return x.tolist()

    np.testing.assert_allclose(trained(nf), trained(torch), rtol=1e-6)


@given(KINDS, st.lists(st.integers(0, 30), max_size=4))
def test_jumps_follow_pytorch(one, epochs):
    def rates(m):
        (scheduler,), seen = make(m, make_optimizer(m), [one]), []
        for epoch in epochs:
            scheduler.step(epoch)
            seen += scheduler.get_last_lr()
        return seen + run([scheduler], 3)

    assert_close(rates(nf), rates(torch))


def test_warm_restarts_take_fractions():
    def rates(m):
        scheduler = m.optim.lr_scheduler.CosineAnnealingWarmRestarts(make_optimizer(m), 2, 2)
        return [scheduler.step(i / 3) or scheduler.get_last_lr() for i in range(50)]

    assert_close(rates(nf), rates(torch))


def is_plain(value):
    if type(value) in (list, tuple, dict):
        return all(map(is_plain, value.items() if type(value) is dict else value))
    return type(value) in (int, float, bool, str, type(None))


@given(st.lists(KINDS | CYCLES, min_size=1, max_size=3), COMBINE, st.integers(0, 15))
def test_resuming_gives_the_same_bits(kinds, combine, stop):
    first, second, third = (make(nf, make_optimizer(), kinds, combine) for _ in range(3))
    theirs = make(torch, make_optimizer(torch), kinds, combine)
    run(first, stop), run(theirs, stop)
    for source, target in ((first, second), (theirs, third)):
        target[0].optimizer.load_state_dict(source[0].optimizer.state_dict())
        for old, new in zip(source, target):
            new.load_state_dict(old.state_dict())
    assert all(is_plain(scheduler.state_dict()) for scheduler in first)
    assert run(first, 8) == run(second, 8)
    if not any(name in ("CyclicLR", "OneCycleLR") for name, _ in kinds[1:]):
        assert_close(run(third, 8), run(theirs, 8))


SWA = kind("SWALR", swa_lr=share, anneal_epochs=st.integers(0, 9))


def trees(leaves):
    def joined(parts):
        lists = st.lists(parts, min_size=1, max_size=3)
        milestones = st.lists(st.integers(0, 12), min_size=2, max_size=2, unique=True).map(sorted)
        return st.tuples(lists, st.none() | milestones)

    return st.recursive(leaves, joined, max_leaves=5)


def build(optimizer, tree, outer=-1, inner=-1):
    """A tree is a kind, or parts with a sequence's milestones or else None for a chain."""
    parts, arguments = tree
    if isinstance(parts, str):
        space = optim.swa_utils if parts == "SWALR" else lr_scheduler
        return getattr(space, parts)(optimizer, **arguments, last_epoch=outer)
    if arguments is None:
        return lr_scheduler.ChainedScheduler([build(optimizer, x, outer, inner) for x in parts])
    parts = [build(optimizer, x, inner, inner) for x in parts]
    return lr_scheduler.SequentialLR(optimizer, parts, arguments[: len(parts) - 1], outer)


@settings(max_examples=150)
@given(
    st.lists(trees(KINDS | CYCLES | SWA), min_size=1, max_size=2),
    st.integers(0, 15),
    st.sampled_from(["SGD", "Adam"]),
    flag,
)
def test_states_resume_in_any_order(forest, stop, name, with_last_epoch):
    """B builds the schedulers, O loads the optimizer's state, and S loads theirs."""
    first = make_optimizer(name=name)
    run(unbroken := [build(first, tree) for tree in forest], stop)
    saved, states = copy.deepcopy(first.state_dict()), [x.state_dict() for x in unbroken]
    expected = run(unbroken, 8)
    for order in "BOS", "BSO", "OBS", "BS", "OBSO":
        optimizer = make_optimizer(name=name)
        for action in order:
            if action == "B":
                last = stop - 1 if with_last_epoch and order[0] == "O" else -1
                resumed = [build(optimizer, tree, last, last) for tree in forest]
            elif action == "O":
                optimizer.load_state_dict(saved)
            else:
                for scheduler, state in reversed([*zip(resumed, states)]):
                    scheduler.load_state_dict(state)
        assert run(resumed, 8) == expected, order


@settings(max_examples=150)
@given(trees(KINDS) | CYCLES | SWA, st.integers(1, 15), st.sampled_from([0, 1, 99]), flag)
def test_last_epoch_alone_resumes(tree, stop, early, tells_parts):
    """The optimizer is saved after the scheduler's step, before it, or before all of them."""
    early = 0 if tree[0] == "SWALR" else min(early, stop)  # which forgets where it began
    unbroken, optimizer = build(make_optimizer(), tree), make_optimizer()
    run([unbroken], stop - early)
    optimizer.load_state_dict(unbroken.optimizer.state_dict())
    for group in optimizer.param_groups if early == stop else ():
        group["lr"] = group["initial_lr"]
    run([unbroken], early)
    resumed = build(optimizer, tree, stop - 1, stop - 1 if tells_parts else -1)
    assert_close(run([resumed], 8), run([unbroken], 8))


@given(st.lists(KINDS, min_size=1, max_size=3) | st.tuples(CYCLES), COMBINE, st.integers(0, 15))
def test_pytorchs_state_resumes_after_the_optimizers(kinds, combine, stop):
    run(theirs := make(torch, make_optimizer(torch), kinds, combine), stop)
    (optimizer := make_optimizer()).load_state_dict(theirs[0].optimizer.state_dict())
    for old, new in zip(theirs, ours := make(nf, optimizer, kinds, combine)):
        new.load_state_dict(old.state_dict())
    assert_close(run(ours, 8), run(theirs, 8))


@pytest.mark.parametrize("order", ["OEBS", "OBES", "BOES", "BOSE", "EBS", "BES"])
@pytest.mark.parametrize("name", ["ExponentialLR", "ReduceLROnPlateau"])
def test_a_rate_that_the_user_edits_while_resuming_stays(name, order):
    def new(optimizer):
        return getattr(lr_scheduler, name)(optimizer, *[0.5] * (name == "ExponentialLR"))

    old, optimizer = new(make_optimizer()), make_optimizer()
    old.step(2)
    for action in order:
        if action == "O":
            optimizer.load_state_dict(old.optimizer.state_dict())
        elif action == "E":
            optimizer.param_groups[0]["lr"] = 7.0
        elif action == "B":
            scheduler = new(optimizer)
        else:
            scheduler.load_state_dict(old.state_dict())
    assert optimizer.param_groups[0]["lr"] == 7


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("metric", [-2, 0, 2])
def test_a_flat_metric_of_any_sign_is_a_plateau(mode, metric):
    old, new = (lr_scheduler.ReduceLROnPlateau(make_optimizer(), mode, 0.5, 1) for _ in range(2))
    assert [old.step(metric) or old.get_last_lr()[0] for _ in range(3)] == [0.5, 0.5, 0.25]
    new.load_state_dict(old.state_dict())
    assert new.optimizer.param_groups[0]["lr"] == 0.25
    new.step(metric + (1e-3 if mode == "max" else -1e-3))
    assert new.best != metric


@given(
    st.lists(st.floats(0, 2) | st.just(math.nan), max_size=30),
    st.fixed_dictionaries(
        {
            "mode": st.sampled_from(["min", "max"]),
            "threshold_mode": st.sampled_from(["rel", "abs"]),
            "threshold": st.floats(0, 0.5),
            "patience": st.integers(0, 3),
            "cooldown": st.integers(0, 2),
            "min_lr": st.sampled_from([0, [0.01, 0.2]]),
            "eps": st.sampled_from([1e-8, 0.01]),
        }
    ),
)
def test_plateaus_follow_pytorch_across_resumes(metrics, options):
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(make_optimizer(torch), **options)
    ours = lr_scheduler.ReduceLROnPlateau(make_optimizer(), **options)
    for metric in metrics:
        state, ours = ours.state_dict(), lr_scheduler.ReduceLROnPlateau(ours.optimizer)
        ours.load_state_dict(json.loads(json.dumps(state)))
        ours.step(nf.tensor(metric, dtype=nf.float64)), theirs.step(metric)
        assert ours.get_last_lr() == theirs.get_last_lr()


def test_combinations_nest():
    optimizer = make_optimizer()
    halve = partial(lr_scheduler.ExponentialLR, optimizer, 0.5)
    warm = [lr_scheduler.ConstantLR(optimizer, 0.25), lr_scheduler.ConstantLR(optimizer, 0.5)]
    parts = [
        lr_scheduler.SequentialLR(optimizer, warm, [2]),
        lr_scheduler.ChainedScheduler([halve(), halve()]),
    ]
    rates = run([lr_scheduler.SequentialLR(optimizer, parts, [3])], 6)[::6]
    assert rates == [0.125, 0.125, 0.25, 0.5, 0.125, 0.03125]


def test_a_users_scheduler_and_a_factor_with_state():
    class Noam(lr_scheduler._LRScheduler):
        def __init__(self, optimizer, warmup):
            self.warmup = warmup
            super().__init__(optimizer)

        def get_lr(self):
            return [base * min(self._step_count / self.warmup, 1) for base in self.base_lrs]

    class Counting:
        calls = 0

        def __call__(self, step):
            self.calls += 1
            return np.float64(self.calls)

    assert run([Noam(make_optimizer(), 2)], 3)[::6] == [0.25, 0.5, 0.5]
    old, new = (lr_scheduler.LambdaLR(make_optimizer(), [Counting(), inverse]) for _ in range(2))
    run([old], 3)
    assert is_plain(old.state_dict())
    new.load_state_dict(old.state_dict())
    new.step()
    assert new.get_last_lr() == [2.5, 0.1 * inverse(4)]


@pytest.mark.parametrize("lr", [float, nf.tensor])
def test_a_compiled_step_follows_a_schedule_outside(lr, device):
    x, traces = nf.zeros((), requires_grad=True, device=device), []
    optimizer = optim.SGD([x], lr=lr(1.0))
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.5)
    step = nf.compile(lambda: (optimizer.zero_grad(), x.backward(), optimizer.step()))
    for _ in range(4):
        step(), scheduler.step()
        traces.append(len(programs(step)))
    assert x.item() == -1.875 and traces == [1] * 4


@pytest.mark.parametrize(
    "build",
    [
        lambda o: lr_scheduler.StepLR(o, 1),
        lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 3),
        lambda o: lr_scheduler.ChainedScheduler([lr_scheduler.StepLR(o, 1)]),
        lambda o: lr_scheduler.SequentialLR(o, make(nf, o, [("LinearLR", {})] * 2), [1]),
        lr_scheduler.ReduceLROnPlateau,
    ],
)
def test_a_schedule_steps_inside_a_compiled_function(build):
    rates = []
    for wrap in (lambda f: f, nf.compile):
        scheduler = build(make_optimizer())
        step, metric = wrap(scheduler.step), isinstance(scheduler, lr_scheduler.ReduceLROnPlateau)
        rates.append([step(*[1.0] * metric) or scheduler.get_last_lr() for _ in range(14)])
    assert rates[0] == rates[1] and len({str(rate) for rate in rates[0]}) > 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda s, o: s.StepLR(make_optimizer(torch), 1), "nnframe optimizer, but got torch"),
        (lambda s, o: s.StepLR(o, 0), "step_size must be positive"),
        (lambda s, o: s.StepLR(o, 1, last_epoch=3), "initial_lr"),
        (lambda s, o: s.StepLR(o, 2.5), "whole"),
        (lambda s, o: s.MultiStepLR(o, [5.0, 7.5]), "a milestone must be whole.*7.5"),
        (lambda s, o: s.ConstantLR(o, total_iters=2.5), "total_iters"),
        (lambda s, o: s.LinearLR(o, total_iters=-1), "total_iters"),
        (lambda s, o: s.PolynomialLR(o, -1), "total_iters"),
        (lambda s, o: s.LinearLR(o, 0), "start_factor"),
        (lambda s, o: s.LambdaLR(o, [inverse]), "a list of 2"),
        (lambda s, o: s.LambdaLR(o, 0.5), "a function"),
        (lambda s, o: s.CosineAnnealingLR(o, 0).step(), "T_max"),
        (lambda s, o: s.OneCycleLR(o, 1), "total_steps"),
        (lambda s, o: s.OneCycleLR(o, 1, 7.5), "positive integers"),
        (lambda s, o: s.OneCycleLR(o, 1, epochs=-2, steps_per_epoch=-2), "positive integers"),
        (lambda s, o: s.OneCycleLR(o, 1, 9, pct_start=1), "a float"),
        (lambda s, o: s.CosineAnnealingWarmRestarts(o, 2.0), "T_0 must be a positive integer"),
        (lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, eta_min="1e-6"), "eta_min"),
        (lambda s, o: run([s.OneCycleLR(o, 1, 5)], 6), "step 6 of a cycle of 5"),
        (lambda s, o: s.CyclicLR(o, 0, 1, mode="saw"), "triangular"),
        (lambda s, o: s.ReduceLROnPlateau(o, "lowest"), '"min" or "max"'),
        (lambda s, o: s.SequentialLR(o, [s.LinearLR(o)], [1]), "milestones"),
        (lambda s, o: s.ChainedScheduler([s.ReduceLROnPlateau(o)]), "metric"),
        (lambda s, o: s.ChainedScheduler([s.LinearLR(make_optimizer())], o), "another optimizer"),
        (lambda s, o: s.ChainedScheduler([s.LinearLR(o)]).load_state_dict({}), "0 parts"),
        (lambda s, o: s.LRScheduler(o), "get_lr"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(RuntimeError, match=words):
        call(lr_scheduler, make_optimizer())


def test_the_optimizers_state_is_no_schedulers():
    optimizer = optim.SGD([nf.ones(1, requires_grad=True)])
    for state in optimizer.state_dict(), None:
        with pytest.raises(ValueError, match="expected a scheduler's state_dict"):
            lr_scheduler.StepLR(optimizer, 2).load_state_dict(state)


@pytest.mark.parametrize("gamma", [0, 1e-200, 1e100])
@pytest.mark.parametrize(
    ("name", "when"), [("ExponentialLR", ()), ("StepLR", (1,)), ("MultiStepLR", (range(9),))]
)
def test_a_rate_set_by_hand_is_scaled_after_the_factor_has_left_the_range(name, when, gamma):
    optimizer = optim.SGD([nf.zeros(1)], 1)
    scheduler = getattr(lr_scheduler, name)(optimizer, *when, gamma)
    for _ in range(5):
        optimizer.param_groups[0]["lr"] = 2
        scheduler.step()
        assert scheduler.get_last_lr() == [2 * gamma]


@pytest.mark.parametrize("name", ["LinearLR", "PolynomialLR"])
def test_a_fractional_length_ends_at_its_last_whole_step(name):
    kinds = [(name, {"total_iters": 3.5})]
    assert_close(*(run(make(m, make_optimizer(m), kinds), 6) for m in (nf, torch)))
