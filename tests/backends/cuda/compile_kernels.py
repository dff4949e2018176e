"""Compiles a sample of every CUDA kernel for five generations of GPU. It needs only NVRTC.

    python -m tests.backends.cuda.compile_kernels [--all] [--arch 90] [PART OF A KERNEL'S NAME]

`exercise` runs ordinary ops on a mock of each card, so the samples are what the back end would
choose there. A new kernel needs an op in it that reaches the kernel.
"""

import argparse
import os
import re
import struct
import tempfile
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nnframe as nf
import nnframe.nn.functional as F
from nnframe import models, nn
from tests.backends.cuda.mock_gpu import A100, H100, RTX_3090, RTX_5090, T4, Machine, in_new_process
from tests.compiler.fusion_cases import (
    LAYERS,
    every_gemm_fused,
    every_tensor_large,
    with_gradients,
)

CARDS = [T4, A100, RTX_3090, H100, RTX_5090]
BACK_END = Path(nf.__file__).parent / "backends" / "cuda"
NEEDS_TF32 = {"flash_attention.cu", "persistent.cu", "implicit_gemm.cu"}  # sm_80 or later
_ENTRY = re.compile(r"^(?:NF_KERNEL|__global__ .*void) (\w+)\(", re.MULTILINE)


def leaf(*shape, dtype=nf.float32):
    return nf.empty(shape, dtype=dtype, device="cuda", requires_grad=True)


def indices(*shape):
    return nf.zeros(shape, dtype=nf.int64, device="cuda")


def both_ways(*results):
    for y in results:
        y.backward(nf.empty_like(y))


def layers(dtype):
    def run(layer, *shape):
        y = layer.to("cuda", dtype)(leaf(*shape, dtype=dtype))
        both_ways(y[0] if isinstance(y, tuple) else y)

    run(nn.Linear(45, 50), 37, 45)
    run(nn.Linear(64, 64), 1, 64)
    run(nn.Conv2d(8, 16, 3, stride=2), 64, 8, 28, 28)
    run(nn.Conv2d(6, 9, 3, groups=3), 2, 6, 9, 8)
    run(nn.Conv2d(8, 8, 3, padding=1, groups=8), 2, 8, 7, 7)
    run(nn.BatchNorm2d(32), 64, 32, 64, 64)
    for layer in nn.GroupNorm(2, 8), nn.MaxPool2d(2), nn.MaxPool2d(3, 2), nn.AvgPool2d(2):
        run(layer, 4, 8, 12, 12)
    for layer in nn.LayerNorm(64), nn.Softmax(-1), nn.GELU(), nn.Dropout():
        run(layer, 100, 64)
    for kind, hidden in (nn.LSTM, 32), (nn.LSTM, 256), (nn.GRU, 768):
        run(kind(8, hidden), 5, 64, 8)
    run(nn.GRU(8, 256), 2, 4, 8)

    for rows in 8, 4000:
        both_ways(F.cross_entropy(leaf(rows, 10, dtype=dtype), indices(rows)))
    table = leaf(1 << 15, 64, dtype=dtype)
    both_ways(F.embedding(indices(30), table), F.embedding(indices(1 << 14), table))
    both_ways(table.gather(0, indices(1 << 14, 64)), table.cumsum(0), table.sum(), table.amax(1))
    table.argsort(0), table.detach().max(1), table.mean()
    logits = nf.empty(8, 50_257, dtype=dtype, device="cuda")
    nf.searchsorted(logits, logits)
    logits.topk(50), logits.topk(500), logits.cumsum(1), logits[:, 1:] + 1
    logits.multinomial(1), logits.multinomial(2)


def compiled_step():
    first, second, third = (nn.BatchNorm2d(8).cuda() for _ in range(3))
    optimizer = nf.optim.AdamW([p for norm in (first, second, third) for p in norm.parameters()])

    def step(x):
        optimizer.zero_grad()
        x = first(x).relu()
        loss = (third(second(x).relu()) + x).relu().square().sum()
        loss.backward()
        optimizer.step()
        return loss

    batches = [nf.empty(4, 8, 6, 6, device="cuda") for _ in range(10)]
    step(batches[0])  # so that the trace finds its plans, and does not look into the mock
    return list(map(nf.compile(step), batches))  # so many addresses that they are staged


def loop_nests():
    nf.compile(lambda x: x.square().sum())(leaf(1 << 16))  # too long for one
    for name in "padded loss", "residual", "batch norm", "bias", "rope":
        function, *shapes = LAYERS[name]
        with every_tensor_large():
            nf.compile(with_gradients(function))(*(leaf(*x, dtype=nf.bfloat16) for x in shapes))


def gemm_nests():
    x, weight = (leaf(64, 64, dtype=nf.bfloat16) for _ in range(2))
    with every_gemm_fused():
        nf.compile(lambda: both_ways(F.gelu(F.linear(x, weight, x[0])) @ weight))()


def scans():
    for layer in models.LayerNormLSTM(8, 96), models.Mamba(8):
        nf.compile(lambda layer: both_ways(layer(leaf(4, 20, 8))[0]))(layer.cuda())


def tuned():
    from nnframe.backends.cuda.runtime.launch import instance

    instance("noise.cu", "fill_with_noise")  # the mock's libraries offer nothing to time


def exercise():
    with warnings.catch_warnings(action="ignore"):  # that the libraries decline
        for tf32, dtype in (True, nf.float32), (None, nf.bfloat16), (None, nf.float16):
            nf.set_tf32(tf32)
            layers(dtype)
        q, mask = leaf(2, 4, 100, 64), nf.empty(100, 100, device="cuda")
        both_ways(F.scaled_dot_product_attention(q, q, q, mask, dropout_p=0.1))
        for q in (leaf(2, 4, 100, 64, dtype=dtype) for dtype in (nf.float16, nf.bfloat16)):
            both_ways(
                F.scaled_dot_product_attention(q, q[:, :2], q[:, 2:], None, 0.1, enable_gqa=True)
            )
        F.scaled_dot_product_attention(q[:, :, :1], q, q)
        nf.arange(100, device="cuda")
        loop_nests()
        gemm_nests()
        scans()
        tuned()
        F.binary_cross_entropy(leaf(100), leaf(100))
        compiled_step()


def entry_points(card):
    """Return (file, name) for each kernel in the sources that this card can run."""
    files = [*BACK_END.rglob("*.py"), *BACK_END.rglob("*.cu*")]
    lacking = set() if card.capability >= 80 else set(NEEDS_TF32)
    lacking |= set() if card.capability == 90 else {"gemm_nest.py"}
    usable = (file for file in files if file.name not in lacking)
    return {(file.name, name) for file in usable for name in _ENTRY.findall(file.read_text())}


def grouped(requests):
    """Group requests by the entry point, and by whether they use thread block clusters."""
    files = {file.read_text(): file.name for file in BACK_END.rglob("*.cu")}
    groups = defaultdict(list)
    for request in requests:
        name = request.kernel.partition("<")[0]
        groups[files.get(request.source, "generated"), name, "Cluster" in request.kernel] += [
            request
        ]
    return groups


def without_sample(card, requests):
    """Return the files and entry points that none of the requests compiles."""
    sampled = {(file, name) for file, name, _ in grouped(requests)}
    wanted = entry_points(card)
    missing = {
        (file, name)
        for file, name in wanted - sampled
        if file.endswith(".cu") or all(name != other for _, other in sampled)
    }
    files = {file.name for file in BACK_END.rglob("*.cu")} - NEEDS_TF32
    return sorted(missing) + sorted(files - {file for file, _ in sampled})


def static_shared_bytes(cubin):
    """Read it off the sections of the ELF file."""
    (table,), (size, count, names) = (
        struct.unpack_from("Q", cubin, 40),
        struct.unpack_from("3H", cubin, 58),
    )
    sections = [struct.unpack_from("I20x2Q", cubin, table + i * size) for i in range(count)]
    start = sections[names][1]
    return sum(n for name, _, n in sections if cubin.startswith(b".nv.shared._Z", start + name))


def check(card, turn, pattern, everything):
    """Compile for one card, and return the problems. Each `turn` takes other instances."""
    machine = Machine(card, real_nvrtc=True)
    exercise()
    from nnframe.backends.cuda.runtime import library, nvrtc

    def problem(request):
        try:
            _, cubin = nvrtc.build(request.source, request.kernel, request.arch, *request.options)
        except library.LibraryError as error:
            return str(error)
        shared = static_shared_bytes(cubin) + machine.shared_bytes[request]
        if shared > card.shared_bytes + 1024 * (card.capability >= 90):  # CUDA's own, in the file
            return f"{request.kernel} needs {shared} bytes of shared memory"

    groups = [group for (_, name, _), group in grouped(machine.requests).items() if pattern in name]
    samples = [
        request
        for group in groups
        for request in (group if everything else [group[turn * len(group) // len(CARDS)]])
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        problems = list(filter(None, pool.map(problem, samples)))
    print(f"sm_{card.capability} ({card.name}): {len(samples)} kernels", flush=True)
    return problems + [f"{each} has no sample" for each in without_sample(card, machine.requests)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--all", action="store_true", help="every instance, not one of each kernel")
    parser.add_argument("--arch", type=int, choices=[card.capability for card in CARDS])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as os.environ["NNFRAME_CACHE"]:
        problems = [
            f"sm_{card.capability}: {problem}"
            for turn, card in enumerate(CARDS)
            if options.arch in (None, card.capability)
            for problem in in_new_process(check, card, turn, options.pattern, options.all)
        ]
    raise SystemExit("\n".join(problems) or 0)
