"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from nnframe.core.tensor import Tensor
from nnframe.errors import ShapeError
from nnframe.ops.checks import expect_dims
from nnframe.ops.shape.join import cat


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return cat([parameter.flatten() for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Put each parameter on its piece of the vector's memory."""
    expect_dims("vector_to_parameters", 1, vec=vec)
    targets = list(parameters)
    sizes = [target.numel() for target in targets]
    if len(vec) < sum(sizes):
        raise ShapeError(
            f"vector_to_parameters: the parameters have {sum(sizes)} elements, "
            f"but the vector only {len(vec)}. Pass the parameters that it was made from."
        )
    for target, piece in zip(targets, vec.detach()[: sum(sizes)].split(sizes)):
        target.data = piece.view(target.shape)
