"""Check the gradient of a layer that you wrote yourself, and see a wrong one being caught."""

from __future__ import annotations

import argparse
from typing import Any

import nnframe as nf
from nnframe.autograd import Function, GradcheckError, gradcheck, gradgradcheck


class Snake(Function):
    """The activation x + sin²(ax) / a, with a trained frequency a for each feature."""

    @staticmethod
    def forward(ctx: Any, x: nf.Tensor, a: nf.Tensor) -> nf.Tensor:
        ctx.save_for_backward(x, a)
        return x + (a * x).sin() ** 2 / a

    @staticmethod
    def backward(ctx: Any, grad: nf.Tensor) -> tuple[nf.Tensor, nf.Tensor]:
        x, a = ctx.saved_tensors
        wave = (2 * a * x).sin()
        return grad * (1 + wave), (grad * (x * wave / a - ((a * x).sin() / a) ** 2)).sum(0)


class WrongSnake(Snake):
    """The same, but its gradient for a forgets the quotient rule."""

    @staticmethod
    def backward(ctx: Any, grad: nf.Tensor) -> tuple[nf.Tensor, nf.Tensor]:
        x, a = ctx.saved_tensors
        wave = (2 * a * x).sin()
        return grad * (1 + wave), (grad * x * wave / a).sum(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:N; default: a GPU if there is one"
    )
    args = parser.parse_args()
    nf.manual_seed(0)
    try:  # finite differences need float64
        x = nf.randn(4, 3, dtype=nf.float64, device=args.device, requires_grad=True)
    except ValueError as error:
        parser.exit(1, f"error: {error}\n")
    a = x.new_tensor([0.5, 1.0, 2.0], requires_grad=True)

    print("Snake, first derivative:", gradcheck(Snake.apply, (x, a)))
    print("Snake, second derivative:", gradgradcheck(Snake.apply, (x, a)))
    try:
        gradcheck(WrongSnake.apply, (x, a))
    except GradcheckError as error:
        print("WrongSnake is caught:", error)
    else:
        parser.exit(1, "WrongSnake was not caught.\n")


if __name__ == "__main__":
    main()
