"""The fused cross-entropy and its gradient."""

from __future__ import annotations

from nnframe.backends.cuda.runtime import device_assert
from nnframe.backends.cuda.runtime.launch import KERNELS, bind, instance
from nnframe.backends.cuda.runtime.nvrtc import THREADS
from nnframe.backends.cuda.runtime.sizes import ceil_div, threads_per_row
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import Ints, Spec, row_major
from nnframe.ops.nn.cross_entropy import CROSS_ENTROPY, CROSS_ENTROPY_GRAD

SOURCE = "cross_entropy.cu"


def _rows(call: Call, logits: Spec) -> tuple[int, Ints]:
    """Return the number of blocks, and the fields of cross_entropy.cu's `Rows`."""
    count, classes = logits.shape
    group_size = threads_per_row(count, classes)
    return ceil_div(count * group_size, THREADS), (
        count,
        classes,
        group_size,
        call.attrs.ignore_index,
    )


@KERNELS.register(CROSS_ENTROPY, row_major)
def _cross_entropy(call: Call) -> Kernel:
    logits, reduction = call.inputs[0], call.attrs.reduction
    blocks, rows = _rows(call, logits)
    reporting = (*rows, device_assert.address(), device_assert.code("cross_entropy"))
    if blocks == 1 and reduction != "none":
        function = instance(SOURCE, "small_loss", logits.dtype)
        return Kernel("cross_entropy", bind(function, 1, 4, *reporting, reduction == "mean"))
    kept = logits.dtype if reduction == "none" else logits.dtype.compute
    each = bind(instance(SOURCE, "row_losses", logits.dtype, kept), blocks, 4, *reporting)
    if reduction == "none":
        return Kernel("cross_entropy", each)
    total = bind(instance(SOURCE, "total_loss", logits.dtype), 1, 4, *rows, reduction == "mean")

    def launch(logits: int, labels: int, loss: int, statistics: int, losses: int) -> None:
        each(logits, labels, losses, statistics)
        total(labels, losses, loss, statistics)

    return Kernel("cross_entropy", launch, logits.shape[0] * kept.itemsize)


@KERNELS.register(CROSS_ENTROPY_GRAD, None, row_major)
def _cross_entropy_grad(call: Call) -> Kernel:
    g, logits = call.inputs[:2]
    blocks, rows = _rows(call, logits)
    function, stride = instance(SOURCE, "gradient", logits.dtype), g.strides[0] if g.ndim else 0
    return Kernel("cross_entropy_grad", bind(function, blocks, 5, *rows, stride))
