"""Adam, and its variant with decoupled weight decay."""

from __future__ import annotations

from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.copy import assign
from nnframe.optim.fused import FusedOptimizer, Numbers
from nnframe.optim.optimizer import Group, Params
from nnframe.optim.options import Flags


class Adam(FusedOptimizer):
    """Steps scaled by running means of the gradient and of its square (Kingma and Ba, 2015)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"amsgrad": amsgrad, "maximize": maximize, "differentiable": differentiable}
        super().__init__(
            params, defaults | flags | {"decoupled_weight_decay": decoupled_weight_decay}
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        if len(betas := group["betas"]) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ArgumentError(
                f"{type(self).__name__}: betas must be two numbers in [0, 1), not {betas}."
            )

    def _numbers(self, group: Group) -> dict[str, float]:
        lr, eps, decay, beta1, beta2 = map(
            float, (group["lr"], group["eps"], group["weight_decay"], *group["betas"])
        )
        given = {"lr": lr, "eps": eps, "decay": decay, "beta1": beta1, "beta2": beta2}
        return given | {"gain1": 1 - beta1, "gain2": 1 - beta2, "shrink": 1 - lr * decay}

    def _slots(self, flags: Flags) -> tuple[str, ...]:
        return ("step", "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * ("amsgrad" in flags))

    @staticmethod
    def _rule(
        flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: dict[str, Tensor]
    ) -> Tensor:
        step, mean, square = state["step"], state["exp_avg"], state["exp_avg_sq"]
        assign(step, step + 1)
        rate = numbers.lr / (1 - numbers.beta1**step)
        unbias = (1 - numbers.beta2**step).rsqrt()
        if "weight_decay" in flags and "decoupled_weight_decay" in flags:
            p = p * numbers.shrink
        elif "weight_decay" in flags:
            g = g + p * numbers.decay
        assign(mean, mean.lerp(g, numbers.gain1))
        assign(square, square * numbers.beta2 + g * g * numbers.gain2)
        if "amsgrad" in flags:
            assign(state["max_exp_avg_sq"], state["max_exp_avg_sq"].maximum(square))
            square = state["max_exp_avg_sq"]
        return p - mean * rate / (square.sqrt() * unbias + numbers.eps)


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options
        )
