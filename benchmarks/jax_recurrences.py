"""The layers of models/state_space.py in JAX, on its `associative_scan`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp


def recurrence(a: Any, b: Any) -> Any:
    return jax.lax.associative_scan(lambda x, y: (x[0] * y[0], y[0] * x[1] + y[1]), (a, b), axis=1)[
        1
    ]


def linear(w: dict[str, Any], name: str, x: Any) -> Any:
    return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)


def min_gru(w: dict[str, Any], x: Any) -> Any:
    z = jax.nn.sigmoid(linear(w, "gate", x))
    return recurrence(1 - z, z * linear(w, "candidate", x))


def mamba(w: dict[str, Any], x: Any) -> Any:
    window = jnp.pad(linear(w, "input", x), [(0, 0), (len(w["taps"]) - 1, 0), (0, 0)])
    taps = (window[:, k : k + x.shape[1]] * tap for k, tap in enumerate(w["taps"]))
    u, rank = jax.nn.silu(sum(taps, w["bias"])), w["interval.weight"].shape[1]
    dt, b, c = jnp.split(linear(w, "select", u), [rank, rank + w["log_rates"].shape[1]], 2)
    dt = jax.nn.softplus(linear(w, "interval", dt))
    decay = jnp.exp(dt[..., None] * -jnp.exp(w["log_rates"]))
    h = recurrence(decay, (dt * u)[..., None] * b[:, :, None])
    y = (h * c[:, :, None]).sum(3) + w["skip"] * u
    return linear(w, "output", y * jax.nn.silu(linear(w, "gate", x)))


def jitted_passes(name: str, layer: Any, x: Any) -> Callable[[], Any]:
    """Return a function that gives the loss of a PyTorch layer, once it has all gradients."""
    forward = {"MinGRU": min_gru, "Mamba": mamba}[name]
    weights = {key: jnp.asarray(w.cpu().numpy()) for key, w in layer.state_dict().items()}
    passes = jax.jit(jax.value_and_grad(lambda w, x: jnp.square(forward(w, x)).mean()))
    inputs = jnp.asarray(x.cpu().numpy())
    return lambda: passes(weights, inputs)[0]
