"""L-BFGS: Newton's steps, with the curvature estimated from the last gradients (Nocedal, 1980)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnframe.core.modes import Autocast, thread, using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, ShapeError
from nnframe.ops.shape.join import cat
from nnframe.optim.line_search import Point, strong_wolfe
from nnframe.optim.optimizer import Optimizer, ParamGroup, Params

_VECTORS = ("d", "prev_flat_grad", "old_dirs", "old_stps")  # in the state, alone or in lists


class _Objective:
    """The closure, as a function of all parameters in one vector."""

    def __init__(self, parameters: list[Tensor], closure: Callable[[], Any]) -> None:
        self.parameters, self.closure, self.casts = parameters, closure, thread.autocast
        self.calls, self.first_loss = 0, None

    @staticmethod
    def _joined(tensors: list[Tensor]) -> Tensor:
        return cat([x.reshape(x.numel()).to(x.dtype.compute) for x in tensors])

    def place(self) -> Tensor:
        return self._joined(self.parameters)

    def move(self, place: Tensor) -> None:
        for p, part in zip(self.parameters, place.split([p.numel() for p in self.parameters])):
            p.copy_(part.view(p.shape))

    def evaluate(self) -> tuple[float, Tensor]:
        with using(self.casts, without=Autocast, grad=True):
            loss = self.closure()
        if loss is None:
            raise ArgumentError("LBFGS: the closure returned None. End it with `return loss`.")
        self.calls, self.first_loss = self.calls + 1, self.first_loss if self.calls else loss
        grads = [p.new_zeros(p.shape) if p.grad is None else p.grad for p in self.parameters]
        return float(loss), self._joined([grad.to_dense() for grad in grads])

    def search(self, start: Point, direction: Tensor, t: float, group: ParamGroup) -> Point:
        """Move to a good point in this direction."""
        origin = self.place()

        def probe(t: float) -> Point:
            self.move(origin + direction * t)
            loss, grad = self.evaluate()
            return Point(t, loss, float(grad @ direction), grad)

        resolution = 1e-9 / _largest(direction)
        best = strong_wolfe(probe, start, t, group["max_eval"] - self.calls, resolution)
        self.move(origin + direction * best.t)
        return best


def _largest(x: Tensor) -> float:
    return float(x.abs().max())


def _remember(state: dict[str, Any], grad: Tensor, size: int) -> None:
    """Add the last step and its change of the gradient, unless they show no upward curve."""
    change, step = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curve := change @ step) > 1e-10:
        for key, newest in (("old_dirs", change), ("old_stps", step), ("ro", 1 / curve)):
            state[key] = [*state[key], newest][-size:]
        state["H_diag"] = curve / (change @ change)


def _direction(state: dict[str, Any], grad: Tensor) -> Tensor:
    """Return minus the gradient, times the estimate of the inverse Hessian."""
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"]))
    direction, weights = -grad, []
    for change, step, inverse in reversed(history):
        weights.append(step @ direction * inverse)
        direction -= change * weights[-1]
    direction *= state["H_diag"]
    for change, step, inverse in history:
        direction += step * (weights.pop() - change @ direction * inverse)
    return direction


class LBFGS(Optimizer):
    """Each `step` makes up to `max_iter` iterations, on one group of parameters on one device."""

    def __init__(
        self,
        params: Params,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        limits = {"max_iter": max_iter, "max_eval": max_eval, "history_size": history_size}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(params, {"lr": lr, "line_search_fn": line_search_fn} | limits | tolerances)

    def add_param_group(self, param_group: ParamGroup) -> None:
        if self.param_groups:
            raise ArgumentError("LBFGS treats all parameters as one vector, so it takes one group.")
        super().add_param_group(param_group)

    def _check(self, group: ParamGroup) -> None:
        self._expect(group["lr"] >= 0, group, "lr", "0 or more")
        self._expect(group["history_size"] >= 1, group, "history_size", "1 or more")
        is_known = group["line_search_fn"] in (None, "strong_wolfe")
        self._expect(is_known, group, "line_search_fn", 'None or "strong_wolfe"')

    def _adopted(self, parameter: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        state, size = super()._adopted(parameter, saved), sum(p.numel() for p in self._parameters())
        for key in (key for key in _VECTORS if key in state):
            for vector in state[key] if isinstance(state[key], list) else [state[key]]:
                if vector.shape != (size,):
                    raise ShapeError(
                        f"load_state_dict: the saved {key} is {tuple(vector.shape)}, "
                        f"but the parameters have {size} elements."
                    )
        return state

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Optimize, and return the closure's first loss. If it raises, nothing has changed."""
        if closure is None:
            raise ArgumentError(
                "LBFGS: step needs a closure that clears the gradients, calls backward and returns "
                "the loss."
            )
        self._check(group := self.param_groups[0])
        objective, holder = _Objective(group["params"], closure), group["params"][0]
        state: dict[str, Any] = {"func_evals": 0, "n_iter": 0, "H_diag": 1}
        state |= {"old_dirs": [], "old_stps": [], "ro": []} | self.state.get(holder, {})
        with using(without=Autocast, grad=False):
            before = objective.place()
            try:
                self._minimize(objective, state, group)
            except BaseException:
                objective.move(before)
                raise
        self.state[holder] = state | {"func_evals": state["func_evals"] + objective.calls}
        return objective.first_loss

    @staticmethod
    def _minimize(objective: _Objective, state: dict[str, Any], group: ParamGroup) -> None:
        loss, grad = objective.evaluate()
        for left in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                return
            t = float(group["lr"])
            if state["n_iter"]:
                _remember(state, grad, group["history_size"])
            else:
                t /= max(1, float(grad.abs().sum()))
            direction = _direction(state, grad)
            state.update(n_iter=state["n_iter"] + 1, d=direction, t=t)
            state.update(prev_flat_grad=grad, prev_loss=loss)
            if (slope := float(grad @ direction)) > -group["tolerance_change"]:
                return
            if group["line_search_fn"]:
                start = Point(0, loss, slope, grad)
                state["t"], loss, _, grad = objective.search(start, direction, t, group)
            else:
                objective.move(objective.place() + direction * t)
                if left:  # the next call may bring another batch
                    loss, grad = objective.evaluate()
            if (
                objective.calls >= group["max_eval"]
                or _largest(direction) * state["t"] <= group["tolerance_change"]
                or abs(loss - state["prev_loss"]) < group["tolerance_change"]
            ):
                return
