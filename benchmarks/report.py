"""What the scripts share on the outside: their arguments, and Markdown tables."""

from __future__ import annotations

import argparse
import os
import platform
from collections.abc import Iterable
from pathlib import Path

from workloads import WORKLOADS


def workload(name: str) -> str:
    if name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"no workload {name}; there are {', '.join(WORKLOADS)}")
    return name


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "names", nargs="*", type=workload, metavar="workload", help=", ".join(WORKLOADS)
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--caches", type=Path, metavar="FOLDER", help="keep the compilers' caches here"
    )
    return parser


def machine(libraries: Iterable[str]) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(": ")[2] for line in lines if "model name" in line)
    processor = f"{next(models, platform.machine())}, {os.cpu_count()} cores"
    return "; ".join([processor, *dict.fromkeys(libraries)])


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
