"""`nnframe run`: this process becomes a plain Python that has the facade on its path."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from typing import NoReturn

from nnframe.compat.launcher.environment import export

USAGE = "usage: nnframe run [--eager] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"


def _ignores_path(arguments: list[str]) -> bool:
    """Tell whether Python's own options include -E or -I, with which it would find PyTorch."""
    remaining = iter(arguments)
    for argument in remaining:
        match = re.match(r"-([^-cmWX]*)([cmWX]?)(.*)", argument)
        if match is None or argument in ("-", "--"):
            return False
        if {"E", "I"} & set(match[1]):
            return True
        if match[2] in ("c", "m"):
            return False
        if match[2] and not match[3]:
            next(remaining, None)  # the option's value
    return False


def own_options() -> list[str]:
    """Return the interpreter's options in `python OPTIONS -m nnframe`."""
    before = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if before[-1:] == ["nnframe"] and len(before) > 1:
        before = [*before[:-2], before[-2] + before[-1]]
    joined = before.pop().removesuffix("mnnframe")  # as in -um
    return before + [joined] * (joined != "-" and joined[0] == "-")


def run(arguments: list[str], options: list[str]) -> NoReturn:
    """Hand everything after `--eager` to Python, so that it behaves as if it had been typed."""
    eager = arguments[:1] == ["--eager"]
    if not (arguments := arguments[eager:]):
        print(USAGE, file=sys.stderr)
        sys.exit(2)
    if arguments[0] in ("-h", "--help"):
        print(USAGE, "Runs a PyTorch program on nnframe. --eager turns capture off.", sep="\n")
        sys.exit(0)
    if _ignores_path([*options, *arguments]):
        sys.exit("nnframe run: with -E or -I, Python ignores PYTHONPATH and would not use nnframe.")
    export(eager)
    command = [sys.executable, *options, *arguments]
    if sys.platform == "win32":  # where exec returns to the shell at once
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)
