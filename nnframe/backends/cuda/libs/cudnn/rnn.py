"""The binding of cuDNN's RNN API."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

from nnframe.backends.cuda.libs.cudnn import api as cudnn
from nnframe.backends.cuda.libs.cudnn.api import TYPES, declare
from nnframe.backends.cuda.libs.cudnn.enums import Math, RnnMode
from nnframe.backends.cuda.runtime.library import Resource
from nnframe.core.spec import Spec, dense_strides
from nnframe.ops.nn.rnn_cells import Cell

# From cudnn_adv.h.
CUDNN_RNN_ALGO_STANDARD = 0
CUDNN_RNN_DOUBLE_BIAS = 2
CUDNN_LINEAR_INPUT = 0
CUDNN_RNN_PADDED_IO_DISABLED = 0
CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED = 1
CUDNN_WGRAD_MODE_ADD = 0

_set_dropout = declare("cudnnSetDropoutDescriptor", "pp f pl l")
_set_layer = declare("cudnnSetRNNDescriptor_v8", "p iiiii iii iiii p i")
_set_sequence = declare("cudnnSetRNNDataDescriptor", "p ii iii pp")
_set_tensor = declare("cudnnSetTensorNdDescriptor", "p ii pp")
_weight_space = declare("cudnnGetRNNWeightSpaceSize", "pp p")
_weight_params = declare("cudnnGetRNNWeightParams", "pp i lp i pp pp")
_spaces = declare("cudnnGetRNNTempSpaceSizes", "pp ip pp")
_forward = declare("cudnnRNNForward", "pp ip pp pp ppp ppp lp lp lp")
_backward_data = declare("cudnnRNNBackwardData_v8", "pp p ppp pp pppp pppp lp lp lp")
_backward_weights = declare("cudnnRNNBackwardWeights_v8", "pp ip pp pp pp lp lp lp")


def _new(kind: str) -> Resource:
    return Resource(
        *(declare(f"cudnn{verb}{kind}Descriptor", "p") for verb in ("Create", "Destroy"))
    )


def _ints(*values: int) -> Any:
    return (ctypes.c_int * len(values))(*values)


def _sequence(x: Spec, width: int) -> Resource:
    descriptor, (steps, batch, _) = _new("RNNData"), x.shape
    lengths = _ints(*[steps] * batch)
    _set_sequence(
        descriptor,
        TYPES[x.dtype],
        CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED,
        steps,
        batch,
        width,
        lengths,
        None,
    )
    return descriptor


def _state(spec: Spec) -> Resource:
    descriptor = _new("Tensor")
    _set_tensor(
        descriptor, TYPES[spec.dtype], 3, _ints(*spec.shape), _ints(*dense_strides(spec.shape))
    )
    return descriptor


class RnnDescriptors:
    """The descriptors and buffer sizes of one RNN problem. Its methods take addresses."""

    def __init__(
        self,
        cell: Cell,
        x: Spec,
        states: Sequence[Spec],
        math: Math,
        training: bool,
        layers: int = 1,
    ) -> None:
        (self.parts, _, width), hidden = states[0].shape, states[-1].shape[2]
        directions, self.gates, self.projects = self.parts // layers, cell.gates, width != hidden
        self.training, self.handle = training, cudnn.handle()
        self.x, self.y = _sequence(x, x.shape[2]), _sequence(x, directions * width)
        self.h, self.c = _state(states[0]), _state(states[-1])

        self.layer, self.dropout = _new("RNN"), _new("Dropout")
        self.handle.run(lambda handle: _set_dropout(self.dropout, handle, 0, None, 0, 0))
        kind = (
            CUDNN_RNN_ALGO_STANDARD,
            RnnMode[cell.name],
            CUDNN_RNN_DOUBLE_BIAS,
            directions - 1,
            CUDNN_LINEAR_INPUT,
        )
        types = (TYPES[x.dtype], TYPES[x.dtype.compute], math)
        sizes = (x.shape[2], hidden, width, layers)
        _set_layer(self.layer, *kind, *types, *sizes, self.dropout, CUDNN_RNN_PADDED_IO_DISABLED)

        weights, workspace, reserve = c_size_t(), c_size_t(), c_size_t()
        self.handle.run(_weight_space, self.layer, byref(weights))
        self.handle.run(_spaces, self.layer, training, self.x, byref(workspace), byref(reserve))
        self.weight_bytes, self.workspace_bytes = weights.value, workspace.value
        self.reserve_bytes = reserve.value if training else 0

    def offsets(self) -> list[list[int]]:
        """Return, for each of PyTorch's parameters, its gates' byte offsets in cuDNN's weights."""
        base = 1 << 12  # cuDNN only adds to this address
        of_matrix, of_bias, matrix, bias = _new("Tensor"), _new("Tensor"), c_void_p(), c_void_p()
        results = (of_matrix, byref(matrix), of_bias, byref(bias))
        offsets, gates = [], self.gates
        for part in range(self.parts):  # each direction of each layer
            matrices, biases = [], []
            for gate in range(2 * gates + self.projects):  # on the input, then on the state
                self.handle.run(
                    _weight_params, self.layer, part, self.weight_bytes, base, gate, *results
                )
                matrices.append((matrix.value or 0) - base)
                biases.append((bias.value or 0) - base)
            offsets += [found[i : i + gates] for found in (matrices, biases) for i in (0, gates)]
            offsets += [matrices[-1:]] * self.projects
        return offsets

    def _spaces(self, weights: int, workspace: int, reserve: int) -> tuple[int, ...]:
        return (
            self.weight_bytes,
            weights,
            self.workspace_bytes,
            workspace,
            self.reserve_bytes,
            reserve,
        )

    def forward(self, x: int, y: int, first: list[int], last: list[int], *spaces: int) -> None:
        """Run the forward pass. `spaces` are the packed weights, the workspace and the reserve."""
        operands = (self.x, x, self.y, y, self.h, first[0], last[0], self.c, first[1], last[1])
        self.handle.run(
            _forward, self.layer, self.training, None, *operands, *self._spaces(*spaces)
        )

    def backward_data(
        self, y: int, gy: int, dx: int, h: tuple[int, ...], c: tuple[int, ...], *spaces: int
    ) -> None:
        """Compute the inputs' gradients.

        `h` and `c` each hold the first state, the last state's gradient and the first state's.
        """
        operands = (self.y, y, gy, self.x, dx, self.h, *h, self.c, *c)
        self.handle.run(_backward_data, self.layer, None, *operands, *self._spaces(*spaces))

    def backward_weights(self, x: int, h0: int, y: int, *spaces: int) -> None:
        """Add to the packed gradients, which come first in `spaces`, after `backward_data`."""
        operands = (self.x, x, self.h, h0, self.y, y)
        self.handle.run(
            _backward_weights,
            self.layer,
            CUDNN_WGRAD_MODE_ADD,
            None,
            *operands,
            *self._spaces(*spaces),
        )
