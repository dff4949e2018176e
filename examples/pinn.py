"""Solve Burgers' equation with a physics-informed network, and compare with the exact solution.

u_t + u u_x = viscosity u_xx for -1 < x < 1 and 0 < t < 1, from u = -sin(pi x), with u = 0 at the
ends. The network sees no solution, only how far it is from satisfying the equation.
"""

from __future__ import annotations

import argparse
import math

import nnframe as nf
from nnframe import func, nn, optim

POINTS, HIDDEN, RATE = 256, 32, 1e-2


class Solution(nn.Module):
    """u at the points (x, t). Its form meets the initial and the boundary conditions exactly."""

    def __init__(self) -> None:
        super().__init__()
        layers = nn.Linear(2, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, HIDDEN), nn.Tanh()
        self.net = nn.Sequential(*layers, nn.Linear(HIDDEN, 1))

    def forward(self, x: nf.Tensor, t: nf.Tensor) -> nf.Tensor:
        change: nf.Tensor = self.net(nf.stack([x, t], -1))[..., 0]
        return t * (1 - x * x) * change - nf.sin(math.pi * x)


def exact(x: nf.Tensor, t: nf.Tensor, viscosity: float) -> nf.Tensor:
    """Return u at one point by the Cole-Hopf transform: a weighted mean of its initial values."""
    z = nf.linspace(-12, 12, 801, device=x.device)
    angle = math.pi * (x - z * nf.sqrt(4 * viscosity * t))
    weights = nf.softmax(-angle.cos() / (2 * math.pi * viscosity) - z * z, 0)
    return -(weights * angle.sin()).sum()


def residual(u: Solution, x: nf.Tensor, t: nf.Tensor, viscosity: float) -> nf.Tensor:
    """No point depends on another, so the gradient of a sum has the derivative at each."""

    def slope(x: nf.Tensor) -> tuple[nf.Tensor, tuple[nf.Tensor, ...]]:
        value, pull_back = func.vjp(u, x, t)
        u_x, u_t = pull_back(nf.ones_like(value))
        return u_x.sum(), (value, u_x, u_t)

    u_xx, (value, u_x, u_t) = func.grad(slope, has_aux=True)(x)
    result: nf.Tensor = u_t + value * u_x - viscosity * u_xx
    return result


def train(u: Solution, viscosity: float, steps: int, device: nf.device) -> None:
    optimizer = optim.Adam(u.parameters(), lr=RATE)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    @nf.compile
    def step() -> nf.Tensor:
        x, t = nf.rand(2, POINTS, device=device)
        loss = residual(u, 2 * x - 1, t, viscosity).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    for i in range(1, steps + 1):
        loss = step()
        schedule.step()
        if i % 500 == 0:
            print(f"step {i}: mean squared residual {loss.item():.2e}")


@nf.no_grad()
def relative_error(u: Solution, viscosity: float, device: nf.device) -> float:
    axes = nf.linspace(-1, 1, 101, device=device), nf.linspace(0, 1, 21, device=device)
    x, t = nf.cartesian_prod(*axes).T
    truth = nf.vmap(exact)(x, t, viscosity=viscosity)
    return float((u(x, t) - truth).norm() / truth.norm())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--viscosity", type=float, default=0.05, help="a smaller one gives a steeper front")
    add("--steps", type=int, default=2000)
    add("--device", default="auto", help="cpu, cuda, cuda:N; default: a GPU if there is one")
    args = parser.parse_args()
    nf.manual_seed(0)
    try:
        if args.steps < 1 or not args.viscosity >= 0.002:  # below that, `exact` is not exact
            raise ValueError("--steps must be at least 1, and --viscosity at least 0.002.")
        u = Solution().to(device := nf.device(args.device))
    except ValueError as fault:
        parser.exit(1, f"error: {fault}\n")
    train(u, args.viscosity, args.steps, device)
    print(f"relative L2 error: {relative_error(u, args.viscosity, device):.4f}")


if __name__ == "__main__":
    main()
