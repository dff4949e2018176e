"""Builds the compiled parts. All else about the package is in setup.cfg.

Cython compiles the dispatcher from its Python source. The CPU kernels get a module for each
instruction set, and nnframe picks one when it first needs the CPU. Both are optional: without a
compiler the install succeeds, the dispatcher runs as Python, and NumPy does the work.

NNFRAME_BUILD_ONLY names the one instruction set to build, or is "dispatcher" for none, and
NNFRAME_BUILD_FLAGS adds flags. Either one keeps the symbols, for profilers and debuggers.
"""

import copy
import os
import shutil
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

CSRC = Path("nnframe/backends/cpu/csrc")
RUNTIME = set(CSRC.glob("runtime/*.cpp"))
PRECOMPILED = CSRC / "precompiled.cpp"
KERNELS = set(CSRC.rglob("*.cpp")) - RUNTIME - {PRECOMPILED}
CYTHON_RUNTIME = "nnframe._utils._cython"  # one copy of Cython's support code, for all modules

EXTRA_FLAGS = os.environ.get("NNFRAME_BUILD_FLAGS", "").split()
FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-pthread",
    "-fvisibility=hidden",
    "-Wno-psabi",  # no vector is passed between modules
    "-fwrapv",  # integer tensors wrap around
    "-fno-strict-aliasing",
    "-ffp-contract=fast",  # fused multiply-adds
    # These two let loops vectorise, and change no result.
    "-fno-math-errno",
    "-fno-trapping-math",
    *EXTRA_FLAGS,
]

INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):
    AVX2 = ["-mavx2", "-mfma"]
    AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": AVX512}
if only := os.environ.get("NNFRAME_BUILD_ONLY"):
    INSTRUCTION_SETS = {} if only == "dispatcher" else {only: INSTRUCTION_SETS[only]}

# A release drops symbols and the padding between segments. C, unlike C++, needs no unwind tables.
IS_SLIM = sys.platform == "linux" and not (only or EXTRA_FLAGS)
SLIM_LINK = ["-s", "-Wl,-z,noseparate-code"] if IS_SLIM else []
SLIM_C = ["-fno-asynchronous-unwind-tables", "-fno-plt"] if IS_SLIM else []


def extension(name: str, sources: set[Path], flags: list[str]) -> Extension:
    return Extension(
        f"nnframe.backends.cpu._{name}",
        sources=sorted(map(str, sources)),
        depends=sorted(map(str, Path("nnframe").rglob("*.h"))),
        define_macros=[("NF_MODULE", f"_{name}")],
        extra_compile_args=FLAGS + flags,
        extra_link_args=FLAGS + SLIM_LINK,
        language="c++",
        optional=True,
    )


def dispatcher() -> list[Extension]:
    """Return the Python modules that are compiled: each one that has a .pxd file of C types."""
    flags = [] if os.name == "nt" else ["-O2", "-g0", *EXTRA_FLAGS]
    sources: dict[str, list[str]] = {CYTHON_RUNTIME: []}
    for types in sorted(Path("nnframe").rglob("*.pxd")):
        source = next(filter(Path.exists, map(types.with_suffix, (".pyx", ".py"))))
        sources[".".join(types.with_suffix("").parts)] = [str(source)]
    modules = [
        Extension(
            name,
            files,
            include_dirs=["nnframe/core/runtime"],
            extra_compile_args=flags + SLIM_C,
            extra_link_args=flags[2:] + SLIM_LINK,
        )
        for name, files in sources.items()
    ]
    directives = {
        "language_level": 3,
        "annotation_typing": False,  # the annotations are for mypy
        "nonecheck": True,
        "auto_pickle": False,
    }
    compiled = cythonize(
        modules,
        build_dir="build/c",
        compiler_directives=directives,
        shared_utility_qualified_name=CYTHON_RUNTIME,
        shared_utility_features_disabled=["MemoryView"],
        quiet=True,
    )
    for module in compiled:
        module.optional = True
    return compiled


DISPATCHER = dispatcher()


class BuildSideBySide(build_ext):
    """Compiles a file on each core."""

    cores = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or len(self.extensions)

    def build_extensions(self) -> None:
        """Keep the dispatcher's modules only if all were built, as they share C types."""
        super().build_extensions()
        paths = [Path(self.get_ext_fullpath(ext.name)) for ext in DISPATCHER]
        for path in () if all(map(Path.exists, paths)) else paths:
            path.unlink(missing_ok=True)

    def precompile(self, options: dict[str, Any]) -> list[str]:
        """Return the flags with a precompiled header, or as they are if it cannot be made."""
        flags = options["extra_postargs"]
        try:
            (made,) = self.compiler.compile(
                [str(PRECOMPILED)], extra_preargs=["-xc++-header"], **options
            )
        except CompileError:  # as for several architectures at once
            return flags
        header = shutil.copy(PRECOMPILED, Path(made).with_suffix(".h"))
        os.replace(made, f"{header}.gch")
        return [*flags, "-include", str(header)]

    def build_extension(self, ext: Extension) -> None:
        def compile_all(sources: list[str], **options: Any) -> list[str]:
            if set(map(Path, sources)) == KERNELS:
                options["extra_postargs"] = self.cores.submit(self.precompile, options).result()
            made = self.cores.map(lambda file: self.compiler.compile([file], **options), sources)
            return [path for (path,) in made]

        own = copy.copy(self)
        own.build_temp = os.path.join(self.build_temp, ext.name)  # they share their sources
        own.compiler = copy.copy(self.compiler)
        own.compiler.compile = compile_all
        build_ext.build_extension(own, ext)


setup(
    ext_modules=[
        *DISPATCHER,
        *([extension("runtime", RUNTIME, [])] if INSTRUCTION_SETS else []),
        *(extension(name, KERNELS, flags) for name, flags in INSTRUCTION_SETS.items()),
    ],
    cmdclass={"build_ext": BuildSideBySide},
)
