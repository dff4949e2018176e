"""Adam's relatives, which keep the same running mean of the gradient."""

from __future__ import annotations

from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError
from nnframe.ops.copy import assign
from nnframe.ops.elementwise.binary import where
from nnframe.optim.adam import WithBetas, decayed, moments
from nnframe.optim.fused import Numbers, State, counted, floats, penalized, update_mean
from nnframe.optim.optimizer import ParamGroup, Params
from nnframe.optim.options import Flags


class Adamax(WithBetas):
    """Adam with a fading maximum in place of the mean square (Kingma and Ba, 2015)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        flags = {"maximize": maximize, "differentiable": differentiable}
        super().__init__(params, lr, betas, eps, weight_decay=weight_decay, **flags)

    def _slots(self, flags: Flags) -> tuple[str, ...]:
        return "step", "exp_avg", "exp_inf"

    @staticmethod
    def _rule(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: State) -> Tensor:
        rate = numbers.lr / (1 - numbers.beta1 ** counted(state))
        g = penalized(flags, numbers, p, g)
        mean, peak = state["exp_avg"], state["exp_inf"]
        update_mean(mean, g, numbers.gain1)
        assign(peak, (peak * numbers.beta2).maximum(g.abs() + numbers.eps))
        return p - mean * rate / peak


class NAdam(WithBetas):
    """Adam with Nesterov's momentum, which rises over time (Dozat, 2016)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        decays = {"weight_decay": weight_decay, "momentum_decay": momentum_decay}
        flags = {"decoupled_weight_decay": decoupled_weight_decay, "maximize": maximize}
        super().__init__(params, lr, betas, eps, **decays, **flags, differentiable=differentiable)

    def _numbers(self, group: ParamGroup) -> dict[str, float]:
        return super()._numbers(group) | floats(group, "momentum_decay")

    def _slots(self, flags: Flags) -> tuple[str, ...]:
        return *super()._slots(flags), "mu_product"

    def _initial(self, parameter: Tensor, slot: str) -> float:
        return slot == "mu_product"

    @staticmethod
    def _rule(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: State) -> Tensor:
        step, product = counted(state), state["mu_product"]
        mu, next_mu = (
            numbers.beta1 * (1 - 0.96 ** (t * numbers.momentum_decay) / 2) for t in (step, step + 1)
        )
        assign(product, product * mu.float())
        of_gradient = numbers.lr * (1 - mu) / (1 - product.double())
        of_mean = numbers.lr * next_mu / (1 - product * next_mu)
        unbias = (1 - numbers.beta2**step).rsqrt()
        p, g = decayed(flags, numbers, p, g)
        mean, square = moments(numbers, g, state)
        return p - (g * of_gradient + mean * of_mean) / (square.sqrt() * unbias + numbers.eps)


class RAdam(WithBetas):
    """Adam that trusts the mean square only as its samples add up (Liu et al., 2020)."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": decoupled_weight_decay}
        flags = {"maximize": maximize, "differentiable": differentiable}
        super().__init__(params, lr, betas, eps, **decay, **flags)

    @staticmethod
    def _rule(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: State) -> Tensor:
        step = counted(state)
        rate, faded = numbers.lr / (1 - numbers.beta1**step), numbers.beta2**step
        most = 2 / numbers.gain2 - 1
        samples = most - 2 * step * faded / (1 - faded)
        trust = (samples - 4) * (samples - 2) * most / ((most - 4) * (most - 2) * samples)
        scale, is_enough = (trust * (1 - faded)).sqrt(), samples > 5
        p, g = decayed(flags, numbers, p, g)
        mean, square = moments(numbers, g, state)
        return p - mean * rate * where(is_enough, scale / (square.sqrt() + numbers.eps), 1)


class SparseAdam(WithBetas):
    """Adam on those rows of an embedding that have a gradient. The others' means do not fade."""

    _takes_sparse = True

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, maximize=maximize)
        for name in "lr", "eps":
            self._expect(self.defaults[name] > 0, self.defaults, name, "positive")

    def _step(self, skipped: Tensor | None) -> None:
        if dense := [p for p in self._parameters() if p.grad is not None and not p.grad.is_sparse]:
            raise ArgumentError(
                f"SparseAdam: a {dense[0]._spec} parameter has a dense gradient. Give it to Adam. "
                "A sparse one needs Embedding(sparse=True), and a table that only lookups use."
            )
        super()._step(skipped)

    @staticmethod
    def _rule(flags: Flags, numbers: Numbers, p: Tensor, g: Tensor, state: State) -> Tensor:
        step = counted(state)
        rate = numbers.lr * (1 - numbers.beta2**step).sqrt() / (1 - numbers.beta1**step)
        mean, square = moments(numbers, g, state)
        return p - mean * rate / (square.sqrt() + numbers.eps)
