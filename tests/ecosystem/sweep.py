"""Compares a library's architectures on nnframe and on PyTorch, forward and backward.

    python -m tests.ecosystem.sweep {transformers,timm} FOLDER [NAME ...] [--float64]

PyTorch's results are recorded in FOLDER, once. The same code then runs under the launcher, from the
same weights. An architecture that PyTorch cannot run from a generic tiny configuration, or whose
output is random, is left out.

In float32, rounding can move an input of ReLU across 0, or break a tie in max pooling. The gradient
then jumps, in either library. With --float64 that is most unlikely, so the tolerances are tighter.
"""

import argparse
import collections
import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
import traceback
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from tests.ecosystem.architectures import LIBRARIES, is_small

# For outputs and for gradients, as shares of the largest element.
TOLERANCES = {torch.float32: (1e-4, 2e-3), torch.float64: (1e-6, 1e-5)}
SAMPLE = 4096  # elements that are kept of each result
SECONDS = 60  # of processor time for each architecture


def noise(name, shape):
    return np.random.default_rng(zlib.crc32(name.encode())).standard_normal(tuple(shape), "f")


def set_weights(model, moments):
    """Draw each tensor with NumPy, with a given mean and deviation, so that no file holds them."""
    with torch.no_grad():
        for name, x in model.state_dict().items():
            if name in moments:
                mean, deviation = moments[name]
                x.copy_(torch.from_numpy(np.asarray(mean + deviation * noise(name, x.shape))))


def moments_of(model):
    """Constant parameters get some noise too, since a gate of 0 would hide its whole branch."""
    moments = {}
    for name, p in model.named_parameters():
        if p.is_floating_point() and p.numel():
            values = p.detach().float()
            moments[name] = float(values.mean()), float(values.std(correction=0)) or 0.02
    return moments


def float_tensors(value):
    if isinstance(value, torch.Tensor):
        return [value] if value.is_floating_point() and value.numel() else []
    parts = value.values() if isinstance(value, Mapping) else value
    is_container = isinstance(value, Mapping | list | tuple)
    return [x for part in parts for x in float_tensors(part)] if is_container else []


def sampled(x):
    flat = x.detach().float().numpy().reshape(-1)
    return flat[:: len(flat) // SAMPLE | 1].copy()


def results_of(model, inputs, dtype):
    given = {name: torch.from_numpy(x) for name, x in inputs.items()}
    given = {name: x.to(dtype) if x.is_floating_point() else x for name, x in given.items()}
    outputs = float_tensors(model(given["x"]) if "x" in given else model(**given))
    model.zero_grad()
    terms = [x.clamp(-1e4, 1e4) * torch.from_numpy(noise("", x.shape)) for x in outputs]
    sum(term.sum() for term in terms).backward()
    gradients = {
        name: sampled(p.grad) for name, p in model.named_parameters() if p.grad is not None
    }
    return {f"output {i}": sampled(x) for i, x in enumerate(outputs)}, gradients


def first_difference(got, expected, tolerance):
    """A tensor that is tiny beside the others is rounding noise, and is measured against them."""
    if got.keys() != expected.keys():
        return f"only one side has {sorted(got.keys() ^ expected.keys())[0]}"
    sizes = {name: np.abs(x[np.isfinite(x)]).max(initial=0) for name, x in expected.items()}
    floor = 1e-2 * np.median(list(sizes.values())) + 1e-4 * max(sizes.values())
    for name, x in expected.items():
        scale = max(sizes[name], floor)
        if got[name].shape != x.shape:
            return f"{name} has another shape"
        if not np.allclose(got[name], x, rtol=0, atol=tolerance * scale):
            return f"{name} differs by {np.nanmax(np.abs(got[name] - x)) / scale:.1e}"
    return None


def record(candidates, path, dtype):
    error = "too large"
    for index, (build, forms, limit) in enumerate(candidates):
        try:
            if not is_small(build, limit):
                continue
            model = build().to(dtype).eval()
        except Exception as caught:
            error = repr(caught)
            continue
        set_weights(model, moments := moments_of(model))
        for form in forms:
            try:
                results = results_of(model, inputs := form(model), dtype)
                if not all(np.isfinite(x).all() for x in results[1].values()):
                    raise FloatingPointError("a gradient is not finite")
                again = results_of(model, inputs, dtype)
                if first_difference(again[0], results[0], TOLERANCES[dtype][0]):
                    return "left out: its output is random"
            except Exception as caught:
                error = repr(caught)
                continue
            parameters = dict(model.named_parameters(remove_duplicate=False))
            buffers = {k: x.numpy() for k, x in model.state_dict().items() if k not in parameters}
            path.write_bytes(pickle.dumps((index, moments, buffers, inputs, results)))
            return "recorded"
    return f"left out: {error}"


def compare(candidates, path, dtype):
    index, moments, buffers, inputs, expected = pickle.loads(path.read_bytes())
    model = list(candidates)[index][0]().to(dtype).eval()
    set_weights(model, moments)
    model.load_state_dict({name: torch.from_numpy(x) for name, x in buffers.items()}, strict=False)
    differences = map(
        first_difference, results_of(model, inputs, dtype), expected, TOLERANCES[dtype]
    )
    difference = next(filter(None, differences), None)
    return f"differs: {difference}" if difference else "matches"


def in_child(function, *args):
    """Return the line that a function returns in a process of its own, which may crash or hang."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            line = function(*args)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = [frame for frame in frames if "nnframe" not in frame.filename][-1]
            line = f"fails: {error!r:.200} at {Path(place.filename).name}:{place.lineno}"
        os.write(writing, " ".join(line.split())[:300].encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        line = pipe.read()
    status = os.waitpid(child, 0)[1]
    return line or f"fails: the process ended with status {status}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--float64", action="store_true")
    options = parser.parse_args()
    dtype, suffix = (torch.float64, "-float64") if options.float64 else (torch.float32, "")
    warnings.simplefilter("ignore")
    logging.disable()
    os.environ["HF_HUB_OFFLINE"] = "1"
    names, candidates = LIBRARIES[options.library]
    is_nnframe, counts = "nnframe" in torch.__version__, collections.Counter()
    options.folder.mkdir(parents=True, exist_ok=True)
    every = names()
    gc.freeze()  # or each child would copy all pages
    for name in options.names or every:
        path = options.folder / f"{options.library}-{name}{suffix}.pickle"
        if not is_nnframe and not path.exists():
            path.touch()
            print(name, in_child(record, candidates(name), path, dtype), flush=True)
        elif is_nnframe:
            is_recorded = path.exists() and path.stat().st_size
            arguments = candidates(name), path, dtype
            verdict = in_child(compare, *arguments) if is_recorded else "left out"
            counts[verdict.partition(":")[0]] += 1
            print(name, verdict, flush=True)
    if is_nnframe:
        print(", ".join(f"{verdict}: {count}" for verdict, count in counts.most_common()))
        return int(counts["fails"] + counts["differs"] > 0)
    launcher = [sys.executable, "-m", "nnframe", "run", "-m", __spec__.name]
    return subprocess.call([*launcher, *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
