"""Modules as functions of their parameters and buffers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from nnframe.core.modes import Substitution, using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError
from nnframe.nn.modules.batchnorm import _BatchNorm
from nnframe.nn.modules.module import Module
from nnframe.ops.shape.join import stack

State = dict[str, Tensor]
_ABSENT: Any = object()


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: State | Sequence[State],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call the module with these tensors in place of its own, which it has again afterwards."""
    given = _merged(parameter_and_buffer_dicts)
    own: State = dict(module.named_parameters(remove_duplicate=False))
    own |= module.named_buffers(remove_duplicate=False)
    values = _with_ties(given, own) if tie_weights else given
    if strict and values.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - values), sorted(values.keys() - own)
        raise ArgumentError(f"functional_call: missing keys {missing}, unexpected {unexpected}.")
    places = {name: _place(module, name) for name in values}
    inputs = () if args is None else args if isinstance(args, tuple) else (args,)
    with _substituted(places, dict(values)):
        result = module(*inputs, **kwargs or {})
        given |= {name: places[name][0][places[name][1]] for name in given}  # it may assign some
    return result


@contextmanager
def _substituted(places: dict[str, Any], values: State) -> Iterator[None]:
    originals = {name: holder.get(key, _ABSENT) for name, (holder, key) in places.items()}
    try:
        for name, (holder, key) in places.items():
            holder[key] = values[name]
        with using(Substitution(partial(_substituted, places, values))):
            yield
    finally:
        for name, (holder, key) in places.items():
            if originals[name] is _ABSENT:
                holder.pop(key, None)
            else:
                holder[key] = originals[name]


def _merged(dicts: Any) -> State:
    parts = [dicts] if isinstance(dicts, Mapping) else dicts
    if not isinstance(parts, list | tuple) or not all(isinstance(x, Mapping) for x in parts):
        raise DTypeError("functional_call: expected a dict of tensors by name, or several dicts.")
    counts = Counter(name for part in parts for name in part)
    if repeated := [name for name in counts if counts[name] > 1]:
        raise ArgumentError(f"functional_call: {repeated} are in more than one of the dicts.")
    merged = dicts if isinstance(dicts, dict) else {k: x for part in parts for k, x in part.items()}
    for name, x in merged.items():
        if not isinstance(x, Tensor | None):
            raise DTypeError(f"functional_call: {name} must be a Tensor, not {type(x).__name__}.")
    return merged


def _with_ties(given: State, own: State) -> State:
    """Give a tensor that has several names its value under all of them."""
    chosen: dict[int, str] = {}
    for name in filter(own.__contains__, given):
        if given[other := chosen.setdefault(id(own[name]), name)] is not given[name]:
            raise ArgumentError(
                f"functional_call: {other} and {name} are tied, but got two values. Pass one, or "
                "tie_weights=False."
            )
    return given | {name: given[chosen[id(x)]] for name, x in own.items() if id(x) in chosen}


def _place(module: Module, name: str) -> tuple[dict[str, Any], str]:
    path, _, key = name.rpartition(".")
    owner = module.get_submodule(path)
    holders: list[dict[str, Any]] = [owner._parameters, owner._buffers]
    return next((holder for holder in holders if key in holder), vars(owner)), key


def stack_module_state(models: Sequence[Module]) -> tuple[State, State]:
    """Return the parameters and the buffers of an ensemble, stacked for `vmap`, as new leaves."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise ArgumentError(
            "stack_module_state: expected one or more models of one class, in the same mode."
        )

    def stacked(name: str, states: list[State]) -> Tensor:
        if len(needs := {state[name].requires_grad for state in states}) > 1:
            raise ArgumentError(f"stack_module_state: {name} is frozen in only some of the models.")
        return stack([state[name].detach() for state in states]).requires_grad_(needs.pop())

    parameters: list[State] = [dict(model.named_parameters()) for model in models]
    buffers = [dict(model.named_buffers()) for model in models]
    first, second = ({name: stacked(name, x) for name in x[0]} for x in (parameters, buffers))
    return first, second


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Drop the batch norms' running statistics, which the samples of a `vmap` would share."""
    for module in root.modules():
        if isinstance(module, _BatchNorm):
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root
