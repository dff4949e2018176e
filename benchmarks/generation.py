"""Tokens a second of `GPT2.generate` at full size, with random weights and a batch of 1."""

from __future__ import annotations

import argparse
import statistics
import time

from report import machine, print_head, print_row

import nnframe as nf

PROMPT, TOP_K, ROUNDS = 16, 50, 5


def rate(model: nf.models.GPT2, prompt: nf.Tensor, count: int) -> float:
    began = time.perf_counter()
    model.generate(prompt, count, top_k=TOP_K).tolist()
    return count / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tokens", type=int, nargs="+", default=[200, 1000])
    args = parser.parse_args()
    model, prompt = nf.models.GPT2(), nf.randint(50_257, (1, PROMPT), device=args.device)
    print(machine([args.device]))
    print_head("dtype", "new tokens", "first call", "later calls")
    for dtype in nf.float32, nf.bfloat16:
        model.to(args.device, dtype)
        for count in args.tokens:
            first, *later = (rate(model, prompt, count) for _ in range(1 + ROUNDS))
            print_row(dtype.name, f"{count}", f"{first:.0f}", f"**{statistics.median(later):.0f}**")


if __name__ == "__main__":
    main()
