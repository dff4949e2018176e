"""The `nnframe` command. Without a subcommand it reports on the installation."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from nnframe.compat.launcher.run import run


def main(python_options: Sequence[str] = ()) -> int:
    if sys.argv[1:2] == ["run"]:  # argparse would take the program's options for its own
        run(sys.argv[2:], list(python_options))
    parser = argparse.ArgumentParser("nnframe", description=__doc__)
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("run", help="run an unmodified PyTorch program on nnframe")
    checker = commands.add_parser("check", help="list the PyTorch names that nnframe lacks")
    checker.add_argument("paths", metavar="PATH", nargs="+", type=Path, help="a file or a folder")
    arguments = parser.parse_args()
    if arguments.command == "check":
        from nnframe.compat.launcher.check import check

        return check(arguments.paths)
    from nnframe.diagnostics import environment

    return environment.main()
