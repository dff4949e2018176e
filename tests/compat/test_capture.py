"""The launcher's capture of training steps."""

import atexit
import copy
from contextlib import contextmanager, suppress
from unittest import mock

import numpy as np
import pytest

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import nn, optim
from nnframe.compat.launcher import handlers
from nnframe.compat.launcher.capture import MIN_LOG, Capture
from nnframe.compiler.capture.policy import FREE_CALLS
from nnframe.core.modes import current_thread
from nnframe.errors import Error
from nnframe.ops.assertion import assert_all
from nnframe.ops.check_sites import keep_sites
from nnframe.optim.hooks import register_optimizer_step_post_hook
from tests.support.compare import assert_close


@contextmanager
def capturing():
    """As if this file were the whole program, and so without pytest's own handlers of errors."""
    capture, blocks = Capture(), handlers._blocks
    own_blocks = mock.patch.object(handlers, "_blocks", lambda x: blocks(x) * (x == __file__))
    keep_sites()
    atexit.unregister(capture._at_exit)
    try:
        with own_blocks, register_optimizer_step_post_hook(lambda *_: capture.end_step()):
            yield capture
    finally:
        capture._at_exit()
        current_thread().set_stack(())
        keep_sites(False)


def replays(capture):
    return sum(program.runs for program in capture.cache.every_program())


def is_deferring():
    return current_thread().deferral is not None


def train(steps, rows=lambda step: 8, inside=lambda loss: None, layers=1):
    """The batch is one NumPy array, which is overwritten while its ops are still pending."""
    nf.manual_seed(0)
    hidden = [x for _ in range(layers) for x in (nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())]
    model, rng, seen = nn.Sequential(*hidden, nn.Linear(4, 1)), np.random.default_rng(0), []
    optimizer = optim.SGD(model.parameters(), 0.01, momentum=0.9)
    schedule, array = optim.lr_scheduler.ExponentialLR(optimizer, 0.9), np.zeros((256, 4), "f")
    for step in range(steps):
        array[:] = rng.random(array.shape)
        loss = model(nf.from_numpy(array[: rows(step)])).square().mean()
        array[:] = 1 - array
        optimizer.zero_grad()
        loss.backward()
        inside(loss)
        optimizer.step()
        schedule.step()
        seen.append(loss.detach())
    return nf.cat([nf.stack(seen), *(x.flatten().float() for x in model.state_dict().values())])


@pytest.mark.parametrize("inside", [lambda loss: None, lambda loss: loss.item()])
def test_steps_are_replayed_with_eager_modes_results(inside):
    expected = train(12, inside=inside)
    assert expected.isfinite().all()
    with capturing() as capture:
        assert_close(train(12, inside=inside), expected, 1e-5)
    assert replays(capture) >= 8


def test_a_long_step_becomes_one_segment():
    with capturing() as capture:
        train(8, layers=24)
    (program,) = capture.cache.every_program()
    assert len(program.actions) > MIN_LOG and program.runs >= 3


def test_steps_that_never_repeat_are_mostly_left_alone():
    deferred = []
    with capturing() as capture:
        train(120, lambda step: step + 2, lambda loss: deferred.append(is_deferring()))
    assert sum(deferred) <= 10 and not capture.cache.every_program()


def test_many_recurring_shapes_are_compiled_a_few_at_a_time():
    deferred = []
    with capturing() as capture:
        train(600, lambda step: step % 23 + 2, lambda loss: deferred.append(is_deferring()))
    assert sum(deferred) <= 150 and len(capture.cache.every_program()) <= FREE_CALLS + 3


def test_a_short_last_batch_is_replayed_too():
    deferred = []
    with capturing() as capture:
        train(300, lambda step: 8 - (step % 20 == 19), lambda _: deferred.append(is_deferring()))
    assert all(deferred[1:]) and replays(capture) >= 290


def test_a_shape_that_stays_is_replayed_once_it_is_compiled():
    with capturing() as capture:
        train(60, lambda step: min(2 + step // 5, 3 + FREE_CALLS))
        assert is_deferring() and max(x.runs for x in capture.cache.every_program()) >= 25


@pytest.mark.parametrize("reads", [False, True])
def test_what_follows_the_training_returns_to_eager_mode(reads):
    with capturing():
        train(5)
        assert is_deferring()
        total = nf.zeros(())
        for _ in range(20 if reads else 2 * MIN_LOG):
            total = total + 1
            assert not reads or total > 0
        assert not is_deferring() and total.item() == (20 if reads else 2 * MIN_LOG)


def test_a_step_that_the_program_compiles_is_left_to_it():
    p = nf.ones(3, requires_grad=True)
    optimizer = optim.SGD([p], 0.5)
    step = nf.compile(lambda: (p.sum().backward(), optimizer.step()), fullgraph=True)
    with capturing():
        for _ in range(3):
            step()
        assert not is_deferring() and p.tolist() == [-2] * 3


def test_a_late_error_says_so_and_training_goes_on():
    with capturing():
        expected = train(5)
        picked = F.embedding(nf.tensor([9]), nf.ones(2, 2))
        with pytest.raises(IndexError, match="nnframe run --eager"):
            picked.tolist()
        assert_close(train(5), expected, 1e-5)


CHECKS = [
    lambda x, index: F.embedding(index, x),
    lambda x, index: nn.Embedding.from_pretrained(x)(index),
    lambda x, index: x[index],
    lambda x, index: x.gather(0, index[None]),
    lambda x, index: x.clone().index_fill_(0, index, 0),
    lambda x, index: F.cross_entropy(x[:1], index),
    lambda x, index: F.nll_loss(x[:1], index),
    lambda x, index: assert_all(index < 3, "too large") or x,
]


@pytest.mark.parametrize("good_steps", [1, 6], ids=["new", "replayed"])
@pytest.mark.parametrize("check", CHECKS)
def test_a_late_error_names_its_line(check, good_steps, device):
    x = nf.ones(3, 3, requires_grad=True, device=device)
    optimizer, other = optim.SGD([x], 0.1), nf.tensor([4], device=device)
    with capturing(), pytest.raises(Error) as caught:
        for value in [2] * good_steps + [3]:
            optimizer.zero_grad()
            loss = check(x * 2, nf.tensor([value], device=device)).sum()
            loss = loss + x.flatten()[other].exp().sum()
            loss.backward()
            optimizer.step()
            loss.item()
    line = f"{__file__}:{check.__code__.co_firstlineno}"
    assert caught.value.__notes__[0] == f"The op was called at {line}."


def skip_bad_batches(check):
    x, kept, total = nf.ones(3, 3, requires_grad=True), nf.zeros(3, 3), nf.zeros(())
    optimizer = optim.SGD([x], 0.1)
    for step in range(12):
        optimizer.zero_grad()
        try:
            picked = check(x * 2 + 1, nf.tensor([3 if step in (7, 9) else 2]))
        except (IndexError, ValueError):
            continue
        (loss := picked.square().sum() + x.sum()).backward()
        optimizer.step()
        kept.lerp_(x.detach(), 0.1)
        total = total + loss.detach()
    return nf.cat([kept.flatten(), total[None]])


@pytest.mark.parametrize("check", CHECKS)
def test_an_error_that_is_caught_comes_on_time_and_loses_no_write(check):
    expected = skip_bad_batches(check)
    with capturing():
        assert_close(skip_bad_batches(check), expected, 1e-5)


def test_a_solvers_error_can_be_caught(device):
    x, failed = nf.eye(3, device=device).requires_grad_(), set(range(9))
    optimizer = optim.SGD([x], 0.01)
    with capturing():
        for step in range(9):
            optimizer.zero_grad()
            with suppress(nf.linalg.LinAlgError):
                nf.linalg.inv(x * (step != 6)).sum().backward()
                failed.remove(step)
            optimizer.step()
    assert failed == {6}


def test_handlers_that_cannot_swallow_an_error_leave_the_steps_whole():
    with capturing() as capture:
        try:
            try:
                train(12, inside=lambda loss: assert_all(loss >= 0, "negative"))
            except Exception:
                print("failed")
                raise
        except (KeyboardInterrupt, OSError):
            pytest.fail("interrupted")
        assert is_deferring() and len(capture.cache.every_program()) == 1
        assert replays(capture) >= 8


def test_code_without_a_source_is_taken_to_catch_errors():
    assert [caught for _, caught in handlers._blocks("<string>")] == [None]


def test_borrowed_memory_can_be_copied_in_a_step():
    with capturing():
        train(3)
        copies = copy.deepcopy([nf.from_numpy(np.ones(2)), nf.tensor(2.0)])
        assert is_deferring() and sum(copies).tolist() == [3, 3]
