"""The workloads as one writes them in JAX: channels last, one `jax.jit`, donated buffers.

A model is a function of its parameters, its running statistics and a batch. It has the layers and
the names of its twin in models/, and finds its sizes in the weights.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu, sigmoid
from workloads import WORKLOADS

Arrays = dict[str, Array]
State = tuple[Arrays, Arrays, Arrays, Arrays, Array]  # parameters, statistics, Adam's three
Model = Callable[[Arrays, Arrays, Array], Array]
Objective = Callable[[Arrays, Arrays, Array, Array], tuple[Array, Arrays]]  # with new statistics


def linear(p: Arrays, name: str, x: Array) -> Array:
    return x @ p[f"{name}.weight"].astype(x.dtype) + p[f"{name}.bias"].astype(x.dtype)


def conv(p: Arrays, name: str, x: Array, stride: int = 1) -> Array:
    weight = p[f"{name}.weight"].astype(x.dtype)
    padding = [(size // 2, size // 2) for size in weight.shape[:2]]
    layouts = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, weight, (stride, stride), padding, None, None, layouts)


def max_pool(x: Array) -> Array:
    n, h, w, c = x.shape
    return x[:, : h // 2 * 2, : w // 2 * 2].reshape(n, h // 2, 2, w // 2, 2, c).max((2, 4))


def batch_norm(p: Arrays, stats: Arrays, name: str, x: Array) -> Array:
    """Also updates `stats`. The variance takes one pass, as it does in Flax."""
    dtype, x = x.dtype, x.astype("float32")
    mean, count = x.mean((0, 1, 2)), x.size // x.shape[-1]
    variance = jnp.maximum((x * x).mean((0, 1, 2)) - mean * mean, 0)
    for key, value in ("running_mean", mean), ("running_var", variance * count / (count - 1)):
        stats[f"{name}.{key}"] = 0.9 * stats[f"{name}.{key}"] + 0.1 * value
    y = (x - mean) * (lax.rsqrt(variance + 1e-5) * p[f"{name}.weight"]) + p[f"{name}.bias"]
    return y.astype(dtype)


def lstm(p: Arrays, layer: int, x: Array) -> Array:
    w_ih, w_hh, b_ih, b_hh = (
        p[f"lstm.{key}_l{layer}"] for key in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )

    def cell(state: tuple[Array, Array], projected: Array) -> tuple[tuple[Array, Array], Array]:
        h, c = state
        i, f, g, o = jnp.split(projected + h @ w_hh, 4, axis=1)
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        h = sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((x.shape[1], len(w_hh)))
    return lax.scan(cell, (zeros, zeros), x @ w_ih + (b_ih + b_hh))[1]


def mlp(p: Arrays, stats: Arrays, x: Array) -> Array:
    for name in "layers.0", "layers.1":
        x = relu(linear(p, name, x))
    return linear(p, "layers.2", x)


def convnet(p: Arrays, stats: Arrays, x: Array) -> Array:
    for name in "features.0", "features.3":
        x = max_pool(relu(conv(p, name, x) + p[f"{name}.bias"]))
    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)  # the order in which the weights expect it
    return linear(p, "classifier.4", relu(linear(p, "classifier.1", x)))


def resnet20(p: Arrays, stats: Arrays, x: Array) -> Array:
    norm = partial(batch_norm, p, stats)
    x = relu(norm("bn1", conv(p, "conv1", x)))
    for block in (f"layer{stage}.{i}" for stage in (1, 2, 3) for i in range(3)):
        stride = 2 if f"{block}.downsample.0.weight" in p else 1
        y = relu(norm(f"{block}.bn1", conv(p, f"{block}.conv1", x, stride)))
        y = norm(f"{block}.bn2", conv(p, f"{block}.conv2", y))
        if stride == 2:
            x = norm(f"{block}.downsample.1", conv(p, f"{block}.downsample.0", x, stride))
        x = relu(x + y)
    return linear(p, "fc", x.mean((1, 2)))


def resnet50(p: Arrays, stats: Arrays, x: Array) -> Array:
    """In bfloat16, with float32 weights."""

    def normed(layer: str, norm: str, x: Array, stride: int = 1) -> Array:
        return batch_norm(p, stats, norm, conv(p, layer, x, stride))

    x = relu(normed("conv1", "bn1", x.astype("bfloat16"), 2))
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for stage, depth in enumerate((3, 4, 6, 3), 1):
        for i in range(depth):
            block, stride = f"layer{stage}.{i}", 2 if stage > 1 and not i else 1
            y = relu(normed(f"{block}.conv1", f"{block}.bn1", x))
            y = relu(normed(f"{block}.conv2", f"{block}.bn2", y, stride))
            if not i:
                x = normed(f"{block}.downsample.0", f"{block}.downsample.1", x, stride)
            x = relu(x + normed(f"{block}.conv3", f"{block}.bn3", y))
    return linear(p, "fc", x.mean((1, 2))).astype("float32")


def language_model(p: Arrays, stats: Arrays, tokens: Array) -> Array:
    x = lstm(p, 1, lstm(p, 0, p["embedding.weight"][tokens.T]))
    return linear(p, "decoder", x.swapaxes(0, 1).reshape(tokens.size, -1))


MODELS: dict[str, Model] = {
    "mlp": mlp,
    "cnn": convnet,
    "resnet20": resnet20,
    "resnet50": resnet50,
    "charlstm": language_model,
    "wordlstm": language_model,
    "oddcnn": convnet,
    "oddlstm": language_model,
}


def train(objective: Objective, state: State, x: Array, y: Array) -> tuple[State, Array]:
    params, stats, means, squares, count = state
    (loss, stats), grads = jax.value_and_grad(objective, has_aux=True)(params, stats, x, y)
    count += 1
    means = {key: 0.9 * means[key] + 0.1 * g for key, g in grads.items()}
    squares = {key: 0.999 * squares[key] + 0.001 * g * g for key, g in grads.items()}
    rate, scale = 1e-3 / (1 - 0.9**count), lax.rsqrt(1 - 0.999**count)
    params = {
        key: value - rate * means[key] / (jnp.sqrt(squares[key]) * scale + 1e-8)
        for key, value in params.items()
    }
    return (params, stats, means, squares, count), loss


def cross_entropy(
    model: Model, params: Arrays, stats: Arrays, x: Array, y: Array
) -> tuple[Array, Arrays]:
    updated = dict(stats)
    log_probabilities = jax.nn.log_softmax(model(params, updated, x))
    return -jnp.take_along_axis(log_probabilities, y[:, None], 1).mean(), updated


def natural(key: str, weight: Any) -> Any:
    """A weight in the layout that JAX's libraries keep it in: outputs last."""
    if weight.ndim == 4:
        return weight.transpose(2, 3, 1, 0)
    return weight if key == "embedding.weight" else weight.T


def jitted_step(name: str, weights: dict[str, Any]) -> Callable[[], Array]:
    floats = {key: natural(key, w) for key, w in weights.items() if w.dtype.kind == "f"}
    stats = {key: w for key, w in floats.items() if ".running_" in key}
    params = {key: w for key, w in floats.items() if key not in stats}
    x, y = WORKLOADS[name].batch()
    batch = x.transpose(0, 2, 3, 1) if x.ndim == 4 else x, y
    return adam_step(partial(cross_entropy, MODELS[name]), params, stats, batch)


def ensemble_step(weights: dict[str, Any]) -> Callable[[], Array]:
    """Train copies of mlp, whose weights are stacked, by `vmap`."""

    def total(params: Arrays, stats: Arrays, x: Array, y: Array) -> tuple[Array, Arrays]:
        return jax.vmap(lambda own: cross_entropy(mlp, own, {}, x, y)[0])(params).sum(), stats

    params = {key: w.swapaxes(1, 2) if w.ndim == 3 else w for key, w in weights.items()}
    return adam_step(total, params, {}, WORKLOADS["mlp"].batch())


def burgers_step(weights: dict[str, Any], points: Any, viscosity: float) -> Callable[[], Array]:
    def u(params: Arrays, t: Array, x: Array) -> Array:
        h = jnp.stack([t, x])
        for i in range(4):
            h = jnp.tanh(linear(params, f"layers.{i}", h))
        return linear(params, "layers.4", h)[0]

    def slope(params: Arrays, t: Array, x: Array) -> tuple[Array, Array]:
        value, (u_t, u_x) = jax.value_and_grad(u, (1, 2))(params, t, x)
        return u_x, u_t + value * u_x

    def residual(params: Arrays, stats: Arrays, t: Array, x: Array) -> tuple[Array, Arrays]:
        u_xx, transport = jax.vmap(jax.grad(slope, 2, has_aux=True), (None, 0, 0))(params, t, x)
        return jnp.square(transport - viscosity * u_xx).mean(), stats

    return adam_step(residual, {key: w.T for key, w in weights.items()}, {}, tuple(points))


def adam_step(objective: Objective, params: Any, stats: Any, batch: Any) -> Callable[[], Array]:
    means, squares = ({key: 0 * w for key, w in params.items()} for _ in range(2))
    state = jax.device_put((params, stats, means, squares, jnp.zeros((), "float32")))
    batch = jax.device_put(batch)
    jitted = jax.jit(partial(train, objective), donate_argnums=0)

    def step() -> Array:
        nonlocal state
        loss: Array
        state, loss = jitted(state, *batch)
        return loss

    return step
