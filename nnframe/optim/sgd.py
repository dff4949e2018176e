"""Stochastic gradient descent."""

from __future__ import annotations

from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.copy import assign
from nnframe.ops.elementwise.binary import where
from nnframe.optim.fused import (
    FusedOptimizer,
    Numbers,
    State,
    check_variant,
    counted,
    floats,
    penalized,
)
from nnframe.optim.optimizer import ParamGroup, Params
from nnframe.optim.options import Flags


class SGD(FusedOptimizer):
    """Gradient descent, with momentum and weight decay if asked."""

    _takes_sparse = True

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        check_variant(foreach, fused)
        if nesterov and (not momentum or dampening):  # a group's momentum may warm up from 0
            raise ArgumentError("SGD: nesterov needs a momentum above 0 and no dampening.")
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
        }
        flags = {"nesterov": nesterov, "maximize": maximize, "differentiable": differentiable}
        super().__init__(params, defaults | flags)

    def _numbers(self, group: ParamGroup) -> dict[str, float]:
        return floats(group, "lr momentum weight_decay") | {"gain": 1 - float(group["dampening"])}

    def _slots(self, flags: Flags) -> tuple[str, ...]:
        if "momentum" not in flags:
            return ()
        return ("step", "momentum_buffer") if "dampening" in flags else ("momentum_buffer",)

    def _initial(self, parameter: Tensor, slot: str) -> float:
        """Count a step if a buffer is there already, from PyTorch or from before any dampening."""
        return slot == "step" and self.state[parameter].get("momentum_buffer") is not None

    @staticmethod
    def _rule(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: State) -> Tensor:
        g = penalized(flags, numbers, p, g)
        if "momentum" in flags:
            velocity, push = state["momentum_buffer"], g
            if "dampening" in flags:  # which spares the first step
                push = g * where(counted(state) == 1, 1, numbers.gain)
            assign(velocity, velocity * numbers.momentum + push)
            g = g + velocity * numbers.momentum if "nesterov" in flags else velocity
        return p - g * numbers.lr
