"""`nnframe run` and `nnframe check`, from outside."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch

import nnframe as nf
from nnframe.compat.launcher import environment, run
from nnframe.compat.launcher.check import check
from tests.distributed.launcher import mpiexec
from tests.support.compare import assert_close
from tests.support.paths import ROOT

HERE = ROOT / "tests" / "compat"


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_a_script_sees_what_plain_python_shows_it(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "print(sys.argv, __name__, sys.path[0], sys.flags.optimize, input())\n"
        "sys.exit(7)\n"
    )
    arguments = (script, "--eager", "-h", "two words")
    plain = python("-O", *arguments, input="typed")
    ours = python("-O", "-m", "nnframe", "run", *arguments, input="typed")
    assert (ours.returncode, ours.stdout, ours.stderr) == (7, plain.stdout, "")


def test_a_signal_ends_the_program_itself():
    code = "import os; print(os.getpid(), flush=True); input()"
    command = [sys.executable, "-m", "nnframe", "run", "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == process.pid
        process.terminate()
        assert process.wait() == -signal.SIGTERM


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("-I x.py", True),
        ("-uE x.py", True),
        ("-W error -E x.py", True),
        ("-WError x.py -E", False),
        ("-m module -I", False),
        ("-mImporter", False),
    ],
)
def test_options_that_would_hide_the_facade_are_recognised(typed, expected):
    assert run._ignores_path(typed.split()) is expected


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("-m nnframe", ""), ("-um nnframe", "-u"), ("-X dev -mnnframe", "-X dev"), ("nnframe", "")],
)
def test_the_interpreters_options_are_handed_on(typed, expected, monkeypatch):
    monkeypatch.setattr(sys, "orig_argv", ["python", *typed.split(), "run", "x.py"])
    monkeypatch.setattr(sys, "argv", ["__main__.py", "run", "x.py"])
    assert run.own_options() == expected.split()


def test_a_pytorch_program_runs_and_pytorch_reads_what_it_saves(tmp_path):
    job = python("-m", "nnframe", "run", "-m", "tests.compat.program", tmp_path, cwd=ROOT)
    assert job.returncode == 0, job.stderr
    seen = json.loads(job.stdout)
    assert seen["versions"] == ["2.13.0+nnframe"] * 3
    assert seen["replays"] >= 10 and seen["losses"][-1] < seen["losses"][0] / 2
    saved = torch.load(tmp_path / "model.pt")
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    model.load_state_dict(saved["first"])
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
    for _ in seen["losses"]:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(saved["x"]), saved["y"]).backward()
        optimizer.step()
    for name, value in model.state_dict().items():
        assert_close(saved["last"][name], value, 1e-5)


LATE_ERROR = """
import nnframe; nnframe.replace_torch(eager={})
import torch
p = torch.ones(3, requires_grad=True)
optimizer = torch.optim.SGD([p], 0.1)
for _ in range(4):
    p.sum().backward()
    optimizer.step()
p[torch.tensor([5])]
print("went on")
"""


@pytest.mark.parametrize("eager", [False, True])
def test_an_error_after_the_last_step_still_fails_the_program(eager):
    job = python("-c", LATE_ERROR.format(eager))
    assert job.returncode == 1 and "index 5 is out of range" in job.stderr
    assert ("nnframe run --eager" in job.stderr) is not eager
    assert ("line 9" in job.stderr and not job.stdout) is eager


def test_the_two_are_never_mixed():
    before = list(sys.path), dict(os.environ)
    with pytest.raises(RuntimeError, match="PyTorch is already imported"):
        nf.replace_torch()
    assert (sys.path, os.environ) == before and sys.modules["torch"] is torch


def test_an_installed_torchvision_stays_in_use(tmp_path, monkeypatch):
    (tmp_path / "torchvision").mkdir()
    (tmp_path / "torchvision" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert environment.facade_folders() == [environment.SITE]


def test_a_package_that_needs_libtorch_looks_absent(tmp_path):
    (tmp_path / "torchaudio.py").write_text("import torch; torch.ops.load_library('its.so')")
    script = tmp_path / "script.py"
    script.write_text("import torch, importlib.util as u; print(u.find_spec('torchaudio'))")
    command = [sys.executable, "-m", "nnframe", "run", script]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "None\n"


def test_a_script_for_torchrun_runs_under_mpiexec():
    job = mpiexec(2, "-m", "nnframe", "run", HERE / "torchrun_program.py")
    assert job.returncode == 0, job.stdout
    assert sorted(job.stdout.splitlines()) == [f"{rank} {rank} 2 1.5" for rank in (0, 1)]


def test_check_lists_what_is_lacking(tmp_path, capsys):
    (tmp_path / ".hidden").mkdir()
    (tmp_path / ".hidden" / "other.py").write_text("import torch.nothing")
    (tmp_path / "train.py").write_text(
        "import torch, numpy\n"
        "import torch.nn.functional as F\n"
        "from torch import nn, nothing\n"
        "torch.jit.script(nn.Linear(1, 2)).weight, F.relu, numpy.nothing, torch.Tensor.add\n"
        "torch.jit.trace(F.nothing, torch.Tensor.nothing)\n"
    )
    assert check([tmp_path]) == 1
    assert capsys.readouterr().out.replace(f"{tmp_path}{os.sep}", "").splitlines() == [
        "train.py:3: torch.nothing is missing",
        "train.py:5: torch.Tensor.nothing is missing",
        "train.py:5: torch.jit.trace can only be imported: nnframe lacks TorchScript",
        "train.py:5: torch.nn.functional.nothing is missing",
        "Files checked: 1. Uses of names that nnframe lacks: 4.",
    ]
    assert check([HERE / "torchrun_program.py"]) == 0
    assert check([tmp_path / "absent.py"]) == 2 and "cannot read" in capsys.readouterr().err
