"""Subclasses of Tensor with `__torch_function__`, beside PyTorch's."""

import copy

import pytest
import torch

import nnframe as nf


def logging_class(m, log):
    class Logged(m.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            log.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    return Logged


def story(m, wrap=lambda f: f):
    log = []
    cls, plain = logging_class(m, log), m.arange(6.0).view(2, 3).requires_grad_()
    x, weight = plain.as_subclass(cls), m.ones(4, 3)

    def calls():
        results = [m.add(plain, x), plain * x, 2 - x, x[0], x.to(m.float64), x.t().contiguous()]
        results += [m.cat([plain, x]), m.nn.functional.linear(x, weight), *x.max(1), x.detach()]
        return [*results, m.nn.ReLU()(x), m.sum(input=x), *x.split(1), plain + 1]

    for _ in range(3):  # the call cache and the layers' cache would have taken over by now
        results = wrap(calls)()
    wanted = [m.add, m.cat, m.nn.functional.linear, m.Tensor.to, m.Tensor.detach, m.Tensor.max]
    counts = [log.count(function) for function in wanted]
    (results[1].sum() + results[7].sum()).backward()
    return [(type(y).__name__, y.tolist()) for y in results], counts, plain.grad.tolist()


def test_calls_reach_the_subclass_once_and_keep_its_class(maybe_compile):
    assert story(nf, maybe_compile) == story(torch)


def test_a_handler_may_replace_a_function_or_decline_it():
    class Diagonal(nf.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return "mean" if func is nf.mean else NotImplemented

    x = nf.ones(2).as_subclass(Diagonal)
    assert nf.mean(x) == "mean" and x.shape == (2,)
    with pytest.raises(TypeError, match=r"sin.*Diagonal"):
        nf.sin(x)
    with nf.overrides.disabled():
        assert type(x.sin()) is nf.Tensor


def test_the_most_derived_class_is_asked_first():
    base = logging_class(nf, [])
    derived = type("Derived", (base,), {})
    a, b = (nf.ones(2).as_subclass(cls) for cls in (base, derived))
    assert type(nf.add(a, b)) is type(a + b) is type(copy.deepcopy(b)) is derived


def test_a_write_in_place_returns_the_same_object_and_reaches_the_original():
    plain = nf.zeros(3)
    x = plain.as_subclass(logging_class(nf, []))
    assert x.add_(1) is x
    x[0] = 5
    assert plain.tolist() == [5, 1, 1]
