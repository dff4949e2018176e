"""The LSTM through cuDNN. Weights are packed for it at each call, so they are never stale.

The reserve holds the packed weights, cuDNN's own reserve, and as many more bytes as the value of
the `Math` in use. That tells the gradient kernel, whatever the settings are by then.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnframe.backends.cuda import cudnn
from nnframe.backends.cuda.elementwise import copies
from nnframe.backends.cuda.launch import KERNELS, Launch, lay_out
from nnframe.backends.cuda.library import LibraryError
from nnframe.backends.cuda.rnn import GATES, Layer, Math
from nnframe.backends.cuda.runtime import api, get_current_stream
from nnframe.core import dtypes
from nnframe.core.kernel import Call, Kernel
from nnframe.core.spec import ALIGNMENT, Spec, row_major
from nnframe.ops.rnn import LSTM, LSTM_GRAD

MAX_STEPS = 65535
MAX_ELEMENTS = (1 << 31) - 1


def repacker(layer: Layer, weights: Sequence[Spec], unpack: bool) -> Launch:
    """A launch on (packed, *weights) that copies the weights to cuDNN's layout, or from it."""
    pairs, places = [], []
    for which, (weight, offsets) in enumerate(zip(weights, layer.offsets())):
        gate = weight.nbytes // GATES
        whole = offsets == [offsets[0] + i * gate for i in range(GATES)]
        for i, offset in enumerate(offsets[:1] if whole else offsets):
            piece = weight.new((weight.numel // (1 if whole else GATES),))
            piece = piece.but(aligned=not offset % ALIGNMENT and not i * gate % ALIGNMENT)
            pairs.append((piece, piece))
            ends = [(1 + which, i * gate), (0, offset)]
            places += ends[::-1] if unpack else ends
    copy = copies(pairs)
    return lambda *starts: copy(*[starts[which] + offset for which, offset in places])


def _layer(call: Call) -> tuple[Layer, Math] | None:
    x, h0, _, *weights = call.inputs
    gates = GATES * call.outputs[0].numel
    if x.shape[0] > MAX_STEPS or max(x.numel, gates, sum(w.numel for w in weights)) > MAX_ELEMENTS:
        return None
    math = Math.TENSOR_CORES if x.dtype.itemsize == 2 else Math.DEFAULT
    if x.dtype is dtypes.float32 and not call.settings.tf32_cudnn:
        math = Math.EXACT
    try:
        return Layer(x, h0, math, training=call.attrs), math
    except LibraryError as error:
        if cudnn.refused(error):
            return None
        raise


@KERNELS.register(LSTM, row_major)
def _lstm(call: Call) -> Kernel | None:
    if (described := _layer(call)) is None:
        return None
    layer, math = described
    pack = repacker(layer, call.inputs[3:], unpack=False)
    _, after_weights, end = lay_out(layer.weight_bytes, layer.reserve_bytes)

    def train(*words: int) -> None:
        x, h0, c0, *weights, y, hn, cn, reserve, workspace = words
        pack(reserve, *weights)
        layer.forward(x, h0, c0, y, hn, cn, reserve, workspace, reserve + after_weights)

    def infer(*words: int) -> None:
        x, h0, c0, *weights, y, hn, cn, workspace = words
        pack(workspace, *weights)
        layer.forward(x, h0, c0, y, hn, cn, workspace, workspace + after_weights, 0)

    if layer.training:
        return Kernel("cuDNN lstm", train, layer.workspace_bytes or 1, reserve=end + math)
    return Kernel("cuDNN lstm", infer, after_weights + layer.workspace_bytes)


@KERNELS.register(LSTM_GRAD, row_major)
def _lstm_grad(call: Call) -> Kernel:
    _, _, _, x, h0, _, _, reserve, *weights = call.inputs
    need_dx, count = call.attrs, len(weights)
    layer = Layer(x, h0, Math(reserve.nbytes % ALIGNMENT), training=True)
    unpack = repacker(layer, weights, unpack=True)
    after_weights = lay_out(layer.weight_bytes)[1]
    sizes = (
        layer.workspace_bytes,
        layer.reserve_bytes,
        layer.weight_bytes,
        0 if need_dx else x.nbytes,
    )
    *starts, end = lay_out(*sizes)

    def launch(*words: int) -> None:
        gy, ghn, gcn, x, h0, c0, y, reserve = words[:8]
        dh0, dc0, *outputs, workspace = words[8 + count :]
        scratch, tape, packed, spare = (workspace + start for start in starts)
        stream = get_current_stream().ptr
        # cuDNN writes to its reserve, and ours must serve a second backward pass.
        api.memcpyAsync(
            tape, reserve + after_weights, layer.reserve_bytes, api.memcpyDeviceToDevice, stream
        )
        api.memsetAsync(packed, 0, layer.weight_bytes, stream)
        dx = outputs[count] if need_dx else spare
        layer.backward_data(y, gy, dx, (h0, ghn, dh0), (c0, gcn, dc0), reserve, scratch, tape)
        layer.backward_weights(x, h0, y, packed, scratch, tape)
        unpack(packed, *outputs[:count])

    return Kernel("cuDNN lstm_grad", launch, end)
