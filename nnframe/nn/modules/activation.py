"""Layers without weights: each keeps its arguments and calls one function with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar, dataclass_transform

from nnframe.core.tensor import Tensor
from nnframe.errors import DTypeError
from nnframe.nn import functional as F
from nnframe.nn.functional.dropping import check_probability
from nnframe.nn.functional.pooling import OutputSize
from nnframe.nn.modules.module import Module
from nnframe.ops import views
from nnframe.ops.checks import Sizes


@dataclass_transform(eq_default=False)
class Stateless(Module):
    """A subclass names its `function`, and declares that function's options as fields."""

    _function: ClassVar[Callable[..., Any]]
    _options: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        if function is not None:
            cls._function = staticmethod(function)
        if cls.__module__.startswith("nnframe."):  # users' subclasses stay ordinary classes
            declared: Any = dataclass(eq=False, repr=False)(cls)
            cls._options = tuple(field.name for field in fields(declared))

    def __post_init__(self) -> None:
        super().__init__()
        if any(isinstance(getattr(self, name), Tensor) for name in self._options):
            name = type(self).__name__
            raise DTypeError(f"{name} takes options, not tensors. Make it first: {name}()(x).")

    def forward(self, input: Tensor) -> Any:
        return self._call(input)

    def _call(self, *inputs: Tensor) -> Any:
        options = {name: getattr(self, name) for name in self._options}
        return type(self)._function(*inputs, **options)

    def extra_repr(self) -> str:
        changed = (
            name for name in self._options if getattr(self, name) != getattr(type(self), name, ...)
        )
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in changed)


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Stateless, function=views.flatten):
    start_dim: int = 1
    end_dim: int = -1


class ReLU(Stateless, function=F.relu):
    inplace: bool = False


class ReLU6(Stateless, function=F.relu6):
    inplace: bool = False


class LeakyReLU(Stateless, function=F.leaky_relu):
    negative_slope: float = 0.01
    inplace: bool = False


class ELU(Stateless, function=F.elu):
    alpha: float = 1.0
    inplace: bool = False


class CELU(Stateless, function=F.celu):
    alpha: float = 1.0
    inplace: bool = False


class SELU(Stateless, function=F.selu):
    inplace: bool = False


class GELU(Stateless, function=F.gelu):
    approximate: str = "none"


class SiLU(Stateless, function=F.silu):
    inplace: bool = False


class Mish(Stateless, function=F.mish):
    inplace: bool = False


class GLU(Stateless, function=F.glu):
    dim: int = -1


class Sigmoid(Stateless, function=F.sigmoid):
    pass


class LogSigmoid(Stateless, function=F.logsigmoid):
    pass


class Tanh(Stateless, function=F.tanh):
    pass


class Softsign(Stateless, function=F.softsign):
    pass


class Softplus(Stateless, function=F.softplus):
    beta: float = 1.0
    threshold: float = 20.0


class Hardtanh(Stateless, function=F.hardtanh):
    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


class Hardsigmoid(Stateless, function=F.hardsigmoid):
    inplace: bool = False


class Hardswish(Stateless, function=F.hardswish):
    inplace: bool = False


class Threshold(Stateless, function=F.threshold):
    threshold: float
    value: float
    inplace: bool = False


class Hardshrink(Stateless, function=F.hardshrink):
    lambd: float = 0.5


class Softshrink(Stateless, function=F.softshrink):
    lambd: float = 0.5


class Tanhshrink(Stateless, function=F.tanhshrink):
    pass


class Softmin(Stateless, function=F.softmin):
    dim: int | None = None


class Softmax(Stateless, function=F.softmax):
    dim: int | None = None


class LogSoftmax(Stateless, function=F.log_softmax):
    dim: int | None = None


class Softmax2d(Stateless, function=partial(F.softmax, dim=-3)):
    pass


class Unflatten(Stateless):
    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        return views.unflatten(input, self.dim, self.unflattened_size)


class _Pairwise(Stateless):
    def forward(self, x1: Tensor, x2: Tensor) -> Any:  # type: ignore[override]
        return self._call(x1, x2)


class CosineSimilarity(_Pairwise, function=F.cosine_similarity):
    dim: int = 1
    eps: float = 1e-8


class PairwiseDistance(_Pairwise, function=F.pairwise_distance):
    p: float = 2.0
    eps: float = 1e-6
    keepdim: bool = False


class _Dropout(Stateless):
    p: float = 0.5
    inplace: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability(type(self).__name__, self.p)

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, self.p, self.training, self.inplace)


class _Pool(Stateless):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.stride = self.kernel_size if self.stride is None else self.stride


class _MaxPool(_Pool):
    dilation: Sizes = 1
    return_indices: bool = False
    ceil_mode: bool = False


class _AvgPool(_Pool):
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None


class _AdaptiveAvgPool(Stateless):
    output_size: OutputSize


class _AdaptiveMaxPool(_AdaptiveAvgPool):
    return_indices: bool = False


class Dropout(_Dropout, function=F.dropout):
    pass


class Dropout1d(_Dropout, function=F.dropout1d):
    pass


class Dropout2d(_Dropout, function=F.dropout2d):
    pass


class Dropout3d(_Dropout, function=F.dropout3d):
    pass


class MaxPool1d(_MaxPool, function=F.max_pool1d):
    pass


class MaxPool2d(_MaxPool, function=F.max_pool2d):
    pass


class MaxPool3d(_MaxPool, function=F.max_pool3d):
    pass


class AvgPool1d(_AvgPool, function=F.avg_pool1d):
    pass


class AvgPool2d(_AvgPool, function=F.avg_pool2d):
    pass


class AvgPool3d(_AvgPool, function=F.avg_pool3d):
    pass


class AdaptiveMaxPool1d(_AdaptiveMaxPool, function=F.adaptive_max_pool1d):
    pass


class AdaptiveMaxPool2d(_AdaptiveMaxPool, function=F.adaptive_max_pool2d):
    pass


class AdaptiveMaxPool3d(_AdaptiveMaxPool, function=F.adaptive_max_pool3d):
    pass


class AdaptiveAvgPool1d(_AdaptiveAvgPool, function=F.adaptive_avg_pool1d):
    pass


class AdaptiveAvgPool2d(_AdaptiveAvgPool, function=F.adaptive_avg_pool2d):
    pass


class AdaptiveAvgPool3d(_AdaptiveAvgPool, function=F.adaptive_avg_pool3d):
    pass


class _MaxUnpool(_Pool):
    def forward(  # type: ignore[override]
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Any:
        options = self.kernel_size, self.stride, self.padding, output_size
        return type(self)._function(input, indices, *options)


class MaxUnpool1d(_MaxUnpool, function=F.max_unpool1d):
    pass


class MaxUnpool2d(_MaxUnpool, function=F.max_unpool2d):
    pass


class MaxUnpool3d(_MaxUnpool, function=F.max_unpool3d):
    pass


class LocalResponseNorm(Stateless, function=F.local_response_norm):
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
