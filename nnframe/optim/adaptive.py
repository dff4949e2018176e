"""Optimizers that divide each step by the size of the earlier gradients."""

from __future__ import annotations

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


class Adagrad(FusedOptimizer):
    """Steps over the root of the sum of all squared gradients (Duchi et al., 2011)."""

    _takes_sparse = True

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        check_variant(foreach, fused)
        defaults = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        defaults["initial_accumulator_value"] = initial_accumulator_value
        flags = {"maximize": maximize, "differentiable": differentiable}
        super().__init__(params, defaults | flags)

    def _numbers(self, group: ParamGroup) -> dict[str, float]:
        return floats(group, "lr lr_decay eps weight_decay")

    def _slots(self, flags: Flags) -> tuple[str, ...]:
        return "step", "sum"

    def _initial(self, parameter: Tensor, slot: str) -> float:
        return self.defaults["initial_accumulator_value"] if slot == "sum" else 0

    @staticmethod
    def _rule(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: State) -> Tensor:
        g = penalized(flags, numbers, p, g)
        rate = numbers.lr / (1 + (counted(state) - 1) * numbers.lr_decay)
        assign(state["sum"], state["sum"] + g * g)
        return p - g * rate / (state["sum"].sqrt() + numbers.eps)


class RMSprop(FusedOptimizer):
    """Steps over the root of a running mean of squared gradients (Tieleman and Hinton, 2012)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "alpha": alpha, "eps": eps}
        flags = {"centered": centered, "maximize": maximize, "differentiable": differentiable}
        super().__init__(params, defaults | {"weight_decay": weight_decay} | flags)

    def _numbers(self, group: ParamGroup) -> dict[str, float]:
        numbers = floats(group, "lr momentum alpha eps weight_decay")
        return numbers | {"gain": 1 - numbers["alpha"]}

    def _slots(self, flags: Flags) -> tuple[str, ...]:
        optional = {"momentum": "momentum_buffer", "centered": "grad_avg"}
        return "step", "square_avg", *(slot for flag, slot in optional.items() if flag in flags)

    @staticmethod
    def _rule(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: State) -> Tensor:
        counted(state)
        g = penalized(flags, numbers, p, g)
        square = state["square_avg"]
        assign(square, square * numbers.alpha + g * g * numbers.gain)
        if (mean := state.get("grad_avg")) is not None:
            update_mean(mean, g, numbers.gain)
            square = (square - mean * mean).clamp(min=0)  # rounding can take it below
        change = g / (square.sqrt() + numbers.eps)
        if (velocity := state.get("momentum_buffer")) is not None:
            assign(velocity, change := velocity * numbers.momentum + change)
        return p - change * numbers.lr


class Adadelta(FusedOptimizer):
    """RMSprop whose steps are also scaled by the size of the earlier steps (Zeiler, 2012)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        flags = {"maximize": maximize, "differentiable": differentiable}
        super().__init__(params, defaults | flags)

    def _check(self, group: ParamGroup) -> None:
        super()._check(group)
        self._expect(0 <= group["rho"] <= 1, group, "rho", "from 0 to 1")

    def _numbers(self, group: ParamGroup) -> dict[str, float]:
        numbers = floats(group, "lr rho eps weight_decay")
        return numbers | {"gain": 1 - numbers["rho"]}

    def _slots(self, flags: Flags) -> tuple[str, ...]:
        return "step", "square_avg", "acc_delta"

    @staticmethod
    def _rule(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: State) -> Tensor:
        counted(state)
        g = penalized(flags, numbers, p, g)
        square, moved = state["square_avg"], state["acc_delta"]
        assign(square, square * numbers.rho + g * g * numbers.gain)
        change = (moved + numbers.eps).sqrt() / (square + numbers.eps).sqrt() * g
        assign(moved, moved * numbers.rho + change * change * numbers.gain)
        return p - change * numbers.lr
