"""An op of your own: a NumPy kernel, a gradient, and a C expression that fuses on the GPU."""

import numpy as np

import nnframe as nf

snake = nf.custom_op(
    "snake",
    lambda x, a: x + np.sin(a * x) ** 2 / a,
    gradient=lambda g, x, a, y: (
        g * (1 + (2 * a * x).sin()),
        g * (x * (2 * a * x).sin() - (y - x)) / a,
    ),
    expression="x + sin(a * x) * sin(a * x) / a",
)

x = nf.randn(4, 3, dtype=nf.float64, device="auto").requires_grad_()
a = (nf.rand(3, dtype=nf.float64, device="auto") + 0.5).requires_grad_()
print(nf.autograd.gradcheck(snake, (x, a)))

compiled = nf.compile(lambda x, a: snake(x, a).tanh())
print(nf.allclose(compiled(x, a), snake(x, a).tanh()))
