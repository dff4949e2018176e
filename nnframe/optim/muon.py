"""Muon: momentum, made nearly orthogonal by Newton-Schulz iterations (Jordan et al., 2024)."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial

from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.optim.fused import FusedOptimizer, Numbers, Rule, State, floats, update_mean
from nnframe.optim.optimizer import ParamGroup, Params
from nnframe.optim.options import Flags

_RATIOS: dict[str, Callable[[int, int], float]] = {  # of a matrix's rate to `lr`
    "original": lambda rows, columns: math.sqrt(max(1, rows / max(columns, 1))),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
}


def _orthogonal(matrix: Tensor, numbers: Numbers, steps: int) -> Tensor:
    """Each step maps a singular value s to a s + b s³ + c s⁵. The products are in bfloat16."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.t(), numbers, steps).t()
    x = matrix.bfloat16()
    x = x / x.norm().maximum(numbers.eps)
    for _ in range(steps):
        gram = x @ x.t()
        terms = (gram.float() * numbers.b + (gram @ gram).float() * numbers.c).bfloat16()
        x = (x.float() * numbers.a + terms @ x).bfloat16()
    return x


@cache
def _rule_with(steps: int, ratio: str) -> Rule:
    return partial(Muon._rule, steps=steps, ratio=ratio)


class Muon(FusedOptimizer):
    """For the matrices of hidden layers. Give the other parameters to AdamW."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "eps": eps}
        iteration = {"ns_coefficients": ns_coefficients, "ns_steps": ns_steps}
        forms = {"nesterov": nesterov, "adjust_lr_fn": adjust_lr_fn}
        super().__init__(params, defaults | iteration | forms)

    def _check(self, group: ParamGroup) -> None:
        super()._check(group)
        self._expect(group["ns_steps"] in range(100), group, "ns_steps", "an integer below 100")
        self._expect(len(group["ns_coefficients"]) == 3, group, "ns_coefficients", "three numbers")
        known = (None, *_RATIOS)
        self._expect(group["adjust_lr_fn"] in known, group, "adjust_lr_fn", f"one of {known}")
        if others := [tuple(p.shape) for p in group["params"] if p.ndim != 2]:
            raise ShapeError(
                f"Muon only takes matrices, but a parameter is {others[0]}. Give it those with "
                "p.ndim == 2, and the others to a second optimizer such as AdamW."
            )

    def _numbers(self, group: ParamGroup) -> dict[str, float]:
        numbers = floats(group, "lr momentum eps")
        numbers |= zip("abc", map(float, group["ns_coefficients"]))
        shrink = 1 - numbers["lr"] * float(group["weight_decay"])
        return numbers | {"gain": 1 - numbers["momentum"], "shrink": shrink}

    def _slots(self, flags: Flags) -> tuple[str, ...]:
        return ("momentum_buffer",)

    def _rule_of(self, group: ParamGroup) -> Rule:
        return _rule_with(int(group["ns_steps"]), group["adjust_lr_fn"] or "original")

    @staticmethod
    def _rule(
        flags: Flags,
        numbers: Numbers,
        p: Tensor,
        g: Tensor,
        state: State,
        steps: int = 5,
        ratio: str = "original",
    ) -> Tensor:
        velocity = state["momentum_buffer"]
        update_mean(velocity, g, numbers.gain)
        push = g.lerp(velocity, numbers.momentum) if "nesterov" in flags else velocity
        rate = numbers.lr * _RATIOS[ratio](*p.shape)
        return p * numbers.shrink - _orthogonal(push, numbers, steps).to(p.dtype) * rate
