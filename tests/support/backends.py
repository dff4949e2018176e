"""Chooses the back end that a test runs on."""

import contextlib
import dataclasses
import os
from unittest import mock

import pytest

import nnframe as nf
from nnframe.backends import cpu
from nnframe.core import settings
from nnframe.core.runtime.backend import backend_of, backends

GPU = pytest.param("cuda", marks=pytest.mark.gpu)
BACKENDS = [*cpu.available(), GPU]


def reset_settings(chosen):
    backends.pop(nf.device("cpu"), None)
    settings.current = dataclasses.replace(chosen)
    forget_plans()


def forget_plans():
    """Have each call prepare its kernel afresh."""
    for listener in settings.listeners:
        listener()


@contextlib.contextmanager
def on_cpu_backend(name):
    """Run on one of the CPU's back ends, as NNFRAME_CPU would choose it."""
    try:
        with mock.patch.dict(os.environ, NNFRAME_CPU=name):
            reset_settings(settings.current)
            assert backend_of(nf.device("cpu")).name == name
            yield
    finally:
        reset_settings(settings.current)


@contextlib.contextmanager
def on_backend(name):
    """Run on a back end of the CPU, or on the GPU in true float32. Give its device's name."""
    if name != "cuda":
        with on_cpu_backend(name):
            yield "cpu"
        return
    before = settings.current
    nf.set_tf32(False)
    try:
        yield "cuda"
    finally:
        reset_settings(before)
