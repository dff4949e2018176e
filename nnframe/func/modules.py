"""Modules as functions of their parameters and buffers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from nnframe.core.modes import Substitution, using
from nnframe.core.tensor import Tensor
from nnframe.errors import ArgumentError, DTypeError
from nnframe.nn.modules.batchnorm import _BatchNorm
from nnframe.nn.modules.module import Module
from nnframe.ops.shape.join import stack

State = dict[str, Tensor]
Places = dict[str, tuple[dict[str, Any], str]]  # the dict that holds each name, and its key there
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
    places: Places = {}
    _find_members(module, "", places)
    values = _with_ties(given, places) if tie_weights else dict(given)
    if strict and values.keys() != places.keys():
        missing, unexpected = sorted(places.keys() - values), sorted(values.keys() - places)
        raise ArgumentError(f"functional_call: missing keys {missing}, unexpected {unexpected}.")
    for name in values.keys() - places:
        places[name] = _place(module, name)
    inputs = () if args is None else args if isinstance(args, tuple) else (args,)
    with _Substituted([(*places[name], x) for name, x in values.items()]):
        result = module(*inputs, **kwargs or {})
        for name in given:  # it may assign some
            holder, key = places[name]
            given[name] = holder[key]
    return result


def _find_members(module: Module, prefix: str, places: Places) -> None:
    own = vars(module)
    for holder in own["_parameters"], own["_buffers"]:
        for key in holder:
            if holder[key] is not None:
                places[prefix + key] = holder, key
    for name, child in own["_modules"].items():
        if child is not None:
            _find_members(child, f"{prefix}{name}.", places)


class _Substituted:
    """A block in which each holder has the value under the key."""

    def __init__(self, entries: list[tuple[dict[str, Any], str, Tensor]]) -> None:
        self.entries = entries

    def __enter__(self) -> None:
        self.originals = [holder.get(key, _ABSENT) for holder, key, _ in self.entries]
        self.mode = using(Substitution(partial(_Substituted, self.entries)))
        self.mode.__enter__()
        try:
            for holder, key, value in self.entries:
                holder[key] = value
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error: object) -> None:
        self.mode.__exit__()
        for (holder, key, _), original in zip(self.entries, self.originals):
            if original is _ABSENT:
                holder.pop(key, None)
            else:
                holder[key] = original


def _merged(dicts: Any) -> State:
    merged = dicts if isinstance(dicts, dict) else _joined(dicts)
    for name, x in merged.items():
        if x is not None and not isinstance(x, Tensor):
            raise DTypeError(f"functional_call: {name} must be a Tensor, not {type(x).__name__}.")
    return merged


def _joined(dicts: Any) -> State:
    parts = [dicts] if isinstance(dicts, Mapping) else dicts
    if not isinstance(parts, list | tuple) or not all(isinstance(x, Mapping) for x in parts):
        raise DTypeError("functional_call: expected a dict of tensors by name, or several dicts.")
    counts = Counter(name for part in parts for name in part)
    if repeated := [name for name in counts if counts[name] > 1]:
        raise ArgumentError(f"functional_call: {repeated} are in more than one of the dicts.")
    return {name: x for part in parts for name, x in part.items()}


def _with_ties(given: State, places: Places) -> State:
    """Give a tensor that has several names its value under all of them."""
    own = {name: id(holder[key]) for name, (holder, key) in places.items()}
    if len(set(own.values())) == len(own):
        return dict(given)
    chosen: dict[int, str] = {}
    for name in filter(own.__contains__, given):
        if given[other := chosen.setdefault(own[name], name)] is not given[name]:
            raise ArgumentError(
                f"functional_call: {other} and {name} are tied, but got two values. Pass one, or "
                "tie_weights=False."
            )
    return given | {name: given[chosen[x]] for name, x in own.items() if x in chosen}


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
