"""The models and training steps that the diagnostics are tried on."""

import inspect

import pytest

import nnframe as nf
from nnframe import optim

both_ways = pytest.mark.parametrize("compile", [False, True])


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    offset = next(i for i, line in enumerate(lines) if text in line)
    return f"{inspect.getsourcefile(function)}:{first + offset}"


def step_of(model, compile, optimizer=None):
    optimizer = optimizer or optim.Adam(model.parameters())

    def step(x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return nf.compile(step, disable=not compile)
