"""Recurrent layers through cuDNN. Weights are packed for it at each call, so they are never stale.

The reserve holds the packed weights, cuDNN's own reserve, and as many more bytes as the value of
the `Math` in use. That tells the gradient kernel, whatever the settings are by then.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.backends.cuda.libs.cudnn import api as cudnn
from nnframe.backends.cuda.libs.cudnn.enums import Math
from nnframe.backends.cuda.libs.cudnn.rnn import RnnDescriptors
from nnframe.backends.cuda.ops.elementwise.map import copies
from nnframe.backends.cuda.ops.rnn import persistent, single_block
from nnframe.backends.cuda.runtime.device import api, get_current_stream
from nnframe.backends.cuda.runtime.launch import KERNELS, Launch
from nnframe.backends.cuda.runtime.library import LibraryError
from nnframe.backends.cuda.runtime.recording import in_python, recorded
from nnframe.backends.cuda.runtime.sizes import workspace_offsets
from nnframe.core import dtypes
from nnframe.core.runtime.backend import Call, Kernel
from nnframe.core.spec import ALIGNMENT, Spec, row_major
from nnframe.ops.nn.recurrence import Pass
from nnframe.ops.nn.rnn import FOLDED_STEPS, RNN, RNN_GRAD, Layer

MAX_STEPS = 65535
MAX_ELEMENTS = (1 << 31) - 1


def repacker(descriptors: RnnDescriptors, weights: Sequence[Spec], unpack: bool) -> Launch:
    """Return a launch on (packed, *weights) that copies weights to cuDNN's layout, or from it."""
    pairs, places = [], []
    for which, (weight, offsets) in enumerate(zip(weights, descriptors.offsets(), strict=True)):
        gate = weight.nbytes // len(offsets)
        if offsets == [offsets[0] + i * gate for i in range(len(offsets))]:
            offsets = offsets[:1]
        for i, offset in enumerate(offsets):
            piece = weight.new((weight.numel // len(offsets),))
            piece = piece.but(aligned=not offset % ALIGNMENT and not i * gate % ALIGNMENT)
            pairs.append((piece, piece))
            ends = [(1 + which, i * gate), (0, offset)]
            places += ends[::-1] if unpack else ends
    copy = copies(pairs)
    return recorded(lambda *starts: copy(*[starts[which] + offset for which, offset in places]))


def _ours_is_faster(call: Call) -> bool:
    layer: Layer = call.attrs
    x, states, _ = layer.grouped(call.inputs)
    how, sizes = Pass(layer.cell, call.settings.tf32_cudnn), (*x.shape[:2], states[-1].shape[2])
    if states[0].shape != states[-1].shape and x.shape[0] < FOLDED_STEPS:
        return False  # our kernels would run the projection as separate ops
    if single_block.suits(how, x.dtype, sizes):
        for backward in {False, layer.training}:  # so that they compile side by side
            single_block.function_for(how, x.dtype, sizes[2], backward)
        return True
    if x.shape[0] < persistent.MIN_STEPS:
        return True  # packing would cost as much as the steps
    passes = [persistent.candidates(how, x.dtype, sizes, back) for back in {False, layer.training}]
    if not all(passes):
        return False
    for best, *_ in passes:
        persistent.function_for(how, x.dtype, best)
    return True


def _describe(call: Call) -> tuple[RnnDescriptors, Math] | None:
    layer: Layer = call.attrs
    x, states, weights = layer.grouped(call.inputs)
    gates = layer.cell.gates * x.shape[0] * states[-1].numel
    if x.shape[0] > MAX_STEPS or max(x.numel, gates, sum(w.numel for w in weights)) > MAX_ELEMENTS:
        return None
    math = Math.TENSOR_OP if x.dtype.itemsize == 2 else Math.DEFAULT  # which allows TF32
    if x.dtype is dtypes.float32 and not call.settings.tf32_cudnn:
        math = Math.FMA
    try:
        return RnnDescriptors(layer.cell, x, states, math, layer.training), math
    except LibraryError as error:
        if cudnn.refused(error):
            return None
        raise


def _pair(states: list[int]) -> list[int]:
    return [*states, 0][:2]


@KERNELS.register(RNN, row_major)
def _rnn(call: Call) -> Kernel | None:
    layer: Layer = call.attrs
    if not call.settings.cudnn or (not call.settings.cudnn_rnn and _ours_is_faster(call)):
        return None
    if not (described := _describe(call)):
        return None
    descriptors, math = described
    pack = repacker(descriptors, layer.grouped(call.inputs)[2], unpack=False)
    _, after_weights, end = workspace_offsets(descriptors.weight_bytes, descriptors.reserve_bytes)

    @in_python
    def launch(*words: int) -> None:
        x, first, weights = layer.grouped(words[: len(call.inputs)])
        y, last, (packed, *rest) = layer.grouped(words[len(call.inputs) :])
        pack(packed, *weights)
        spaces = (rest[0], packed + after_weights) if rest else (packed + after_weights, 0)
        descriptors.forward(x, y, _pair(first), _pair(last), packed, *spaces)

    if layer.training:
        return Kernel("cuDNN rnn", launch, descriptors.workspace_bytes or 1, reserve=end + math)
    return Kernel("cuDNN rnn", launch, after_weights + descriptors.workspace_bytes)


@KERNELS.register(RNN_GRAD, row_major)
def _rnn_grad(call: Call) -> Kernel:
    layer: Layer = call.attrs
    x, states, weights = layer.grouped(call.outputs)
    descriptors = RnnDescriptors(
        layer.cell, x, states, Math(call.inputs[1].nbytes % ALIGNMENT), training=True
    )
    unpack = repacker(descriptors, weights, unpack=True)
    after_weights = workspace_offsets(descriptors.weight_bytes)[1]
    *starts, end = workspace_offsets(
        descriptors.workspace_bytes, descriptors.reserve_bytes, descriptors.weight_bytes
    )

    @in_python
    def launch(y: int, reserve: int, *words: int) -> None:
        gy, glast, operands = layer.grouped(words)
        x, first, _ = layer.grouped(operands)
        dx, dfirst, (*dweights, workspace) = layer.grouped(operands[len(call.outputs) :])
        scratch, tape, packed = (workspace + start for start in starts)
        stream = get_current_stream().ptr
        # cuDNN writes to its reserve, and ours must serve a second backward pass.
        api.memcpyAsync(
            tape,
            reserve + after_weights,
            descriptors.reserve_bytes,
            api.memcpyDeviceToDevice,
            stream,
        )
        api.memsetAsync(packed, 0, descriptors.weight_bytes, stream)
        h, c = zip(*map(_pair, (first, glast, dfirst)))
        descriptors.backward_data(y, gy, dx, h, c, reserve, scratch, tape)
        descriptors.backward_weights(x, first[0], y, packed, scratch, tape)
        unpack(packed, *dweights)

    return Kernel("cuDNN rnn_grad", launch, end)
