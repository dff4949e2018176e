"""Rules for the CUDA sources that can be checked without a GPU."""

from collections import Counter
from pathlib import Path

from nnframe import backends

BACKENDS = Path(backends.__file__).parent


def test_every_kernel_waits_for_its_predecessors():
    """One that did not would start early in a graph, and race only now and then."""
    paths = [*BACKENDS.glob("cuda/**/*.cu*"), BACKENDS / "cuda/ops/elementwise/codegen.py"]
    kernels = [
        (path.name, kernel.partition("\n}")[0])
        for path in paths
        for kernel in path.read_text().split("\nNF_KERNEL")[1:]
    ]
    assert len(kernels) > 50
    assert [name for name, body in kernels if "grid_dependency_sync();" not in body] == []


def test_the_sources_have_unique_names():
    """`#include` and the launches name a file without its folder."""
    paths = *BACKENDS.glob("cuda/**/*.cu*"), *BACKENDS.glob("common/*.h")
    assert max(Counter(path.name for path in paths).values()) == 1
