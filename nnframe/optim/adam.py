"""Adam, and its variant with decoupled weight decay."""

from __future__ import annotations

from typing import Any

from nnframe.core.tensor import Tensor
from nnframe.ops.copy import assign
from nnframe.optim.fused import (
    FusedOptimizer,
    Numbers,
    State,
    check_variant,
    counted,
    floats,
    penalized,
    update_mean,
)
from nnframe.optim.optimizer import ParamGroup, Params
from nnframe.optim.options import Flags


class WithBetas(FusedOptimizer):
    """The base class of Adam and its variants."""

    def __init__(
        self, params: Params, lr: Any, betas: tuple[float, float], eps: float, **options: Any
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps} | options)

    def _check(self, group: ParamGroup) -> None:
        super()._check(group)
        are_valid = len(betas := group["betas"]) == 2 and all(0 <= beta < 1 for beta in betas)
        self._expect(are_valid, group, "betas", "two numbers in [0, 1)")

    def _numbers(self, group: ParamGroup) -> dict[str, float]:
        numbers = floats({"weight_decay": 0} | group, "lr eps weight_decay")
        beta1, beta2 = map(float, group["betas"])
        numbers |= {"beta1": beta1, "beta2": beta2, "gain1": 1 - beta1, "gain2": 1 - beta2}
        return numbers | {"shrink": 1 - numbers["lr"] * numbers["weight_decay"]}

    def _slots(self, flags: Flags) -> tuple[str, ...]:
        return "step", "exp_avg", "exp_avg_sq"


def decayed(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    """Return the parameter and its gradient, with the weight decay applied to one of them."""
    if {"weight_decay", "decoupled_weight_decay"} <= flags:
        return p * numbers.shrink, g
    return p, penalized(flags, numbers, p, g)


def moments(numbers: Numbers, g: Tensor, state: State) -> tuple[Tensor, Tensor]:
    """Update the running means of the gradient and of its square."""
    mean, square = state["exp_avg"], state["exp_avg_sq"]
    update_mean(mean, g, numbers.gain1)
    assign(square, square * numbers.beta2 + g * g * numbers.gain2)
    return mean, square


class Adam(WithBetas):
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
        check_variant(foreach, fused)
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": decoupled_weight_decay}
        flags = {"amsgrad": amsgrad, "maximize": maximize, "differentiable": differentiable}
        super().__init__(params, lr, betas, eps, **decay, **flags)
        are_alike = any(all(isinstance(x, kind) for x in betas) for kind in (float, Tensor))
        self._expect(are_alike, self.defaults, "betas", "two floats or two tensors")

    def _slots(self, flags: Flags) -> tuple[str, ...]:
        return *super()._slots(flags), *["max_exp_avg_sq"] * ("amsgrad" in flags)

    @staticmethod
    def _rule(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: State) -> Tensor:
        step = counted(state)
        rate = numbers.lr / (1 - numbers.beta1**step)
        unbias = (1 - numbers.beta2**step).rsqrt()
        p, g = decayed(flags, numbers, p, g)
        mean, square = moments(numbers, g, state)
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True  # also after Adam's state was loaded
