"""Layers on linear recurrences, which train in parallel over time. They are used as in cells.py."""

from __future__ import annotations

import math

import nnframe as nf
from nnframe import Tensor, nn
from nnframe.models.cells import State, check_sequence


class MinGRU(nn.Module):
    """The minimal GRU of Feng et al. (2024), whose gate and candidate depend on the input alone."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.gate, self.candidate = (nn.Linear(input_size, hidden_size) for _ in range(2))

    def forward(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        check_sequence(self, x, self.gate.in_features)
        z = self.gate(x).sigmoid()
        h = nf.linear_recurrence(1 - z, z * self.candidate(x), 1, state[0] if state else None)
        return h, (h[:, -1].clone(),)


class Mamba(nn.Module):
    """The selective state-space block of Gu and Dao (2023).

    Under `nf.compile`, its states of (batch, steps, channels, state_size) are never stored.
    """

    def __init__(
        self, width: int, state_size: int = 16, expand: int = 2, kernel_size: int = 4
    ) -> None:
        super().__init__()
        channels, rank = expand * width, math.ceil(width / 16)
        self.sizes = rank, state_size, state_size
        self.input, self.gate = (nn.Linear(width, channels, False) for _ in range(2))
        self.taps = nn.Parameter((2 * nf.rand(kernel_size, channels) - 1) / kernel_size**0.5)
        self.bias, self.skip = nn.Parameter(nf.zeros(channels)), nn.Parameter(nf.ones(channels))
        self.select = nn.Linear(channels, sum(self.sizes), False)
        self.interval = nn.Linear(rank, channels)
        intervals = (nf.rand(channels) * math.log(100)).exp() / 1000
        self.interval.bias = nn.Parameter(intervals.expm1().log())  # the inverse of softplus
        self.log_rates = nn.Parameter(nf.arange(1.0, state_size + 1).log().repeat(channels, 1))
        self.output = nn.Linear(channels, width, False)

    def forward(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """The state is the convolution's last inputs, and the recurrence's last state."""
        check_sequence(self, x, self.input.in_features)
        u, steps, silu = self.input(x), x.shape[1], nn.functional.silu
        past = state[0] if state else u.new_zeros(len(u), len(self.taps) - 1, u.shape[2])
        window = nf.cat([past, u], 1)
        u = silu(
            sum((window[:, k : k + steps] * tap for k, tap in enumerate(self.taps)), self.bias)
        )
        dt, b, c = self.select(u).split(self.sizes, 2)
        dt = nn.functional.softplus(self.interval(dt))
        decay = (dt.unsqueeze(3) * -self.log_rates.exp()).exp()
        inflow = (dt * u).unsqueeze(3) * b.unsqueeze(2)
        h = nf.linear_recurrence(decay, inflow, 1, state[1] if state else None)
        y = (h * c.unsqueeze(2)).sum(3) + self.skip * u
        return self.output(y * silu(self.gate(x))), (window[:, steps:].clone(), h[:, -1].clone())
