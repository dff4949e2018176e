"""The timer, on a clock that the timed statement moves."""

import pytest

import nnframe as nf
from nnframe.utils.benchmark import Compare, Timer


def timer(seconds, **options):
    clock = [0.0]
    scope = {"clock": clock, "seconds": seconds}
    statement = "clock[0] += seconds * torch.get_num_threads()"
    return Timer(statement, timer=lambda: clock[0], globals=scope, label="tick", **options)


def test_measurements_are_for_one_run_with_the_given_threads():
    before = nf.get_num_threads()
    assert timer(0.001, num_threads=3).timeit(10).mean == pytest.approx(0.003)
    result = timer(0.001).blocked_autorange(min_run_time=0.1)
    assert result.median == pytest.approx(0.001) and 0.1 <= sum(result.raw_times) < 0.12
    assert "1.00 ms" in repr(timer(0.001001).adaptive_autorange()) and result.label == "tick"
    assert nf.get_num_threads() == before


def test_a_comparison():
    results = [timer(t, sub_label="x", description=str(t)).timeit(2) for t in (0.002, 0.03)]
    assert str(Compare(results)).split() == "tick, in ms 0.002 0.03 x (1 threads) 2.0 30.0".split()


def test_the_default_clock():
    assert 0.002 <= Timer("sleep(0.002)", "from time import sleep").timeit(1).median < 5
