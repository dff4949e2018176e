"""Layers, losses and the Module that they are built on."""

from nnframe.core.missing import explain_missing
from nnframe.nn import functional, init, utils
from nnframe.nn.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from nnframe.nn.conv import Conv1d, Conv2d
from nnframe.nn.linear import Embedding, Linear, PReLU
from nnframe.nn.loss import BCELoss, BCEWithLogitsLoss, CrossEntropyLoss, L1Loss, MSELoss, NLLLoss
from nnframe.nn.module import Module
from nnframe.nn.norm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from nnframe.nn.parameter import Parameter
from nnframe.nn.rnn import LSTM
from nnframe.nn.stateless import AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveMaxPool1d, AdaptiveMaxPool2d, AvgPool1d, AvgPool2d, CELU, Dropout, Dropout1d, Dropout2d, ELU, Flatten, GELU, GLU, Hardsigmoid, Hardswish, Hardtanh, Identity, LeakyReLU, LogSigmoid, LogSoftmax, MaxPool1d, MaxPool2d, Mish, ReLU, ReLU6, SELU, SiLU, Sigmoid, Softmax, Softplus, Softsign, Tanh, Unflatten

__all__ = ['AdaptiveAvgPool1d', 'AdaptiveAvgPool2d', 'AdaptiveMaxPool1d', 'AdaptiveMaxPool2d', 'AvgPool1d', 'AvgPool2d', 'BCELoss', 'BCEWithLogitsLoss', 'BatchNorm1d', 'BatchNorm2d', 'BatchNorm3d', 'CELU', 'Conv1d', 'Conv2d', 'CrossEntropyLoss', 'Dropout', 'Dropout1d', 'Dropout2d', 'ELU', 'Embedding', 'Flatten', 'GELU', 'GLU', 'Hardsigmoid', 'Hardswish', 'Hardtanh', 'Identity', 'L1Loss', 'LSTM', 'LeakyReLU', 'Linear', 'LogSigmoid', 'LogSoftmax', 'MSELoss', 'MaxPool1d', 'MaxPool2d', 'Mish', 'Module', 'ModuleDict', 'ModuleList', 'NLLLoss', 'PReLU', 'Parameter', 'ParameterDict', 'ParameterList', 'ReLU', 'ReLU6', 'SELU', 'Sequential', 'SiLU', 'Sigmoid', 'Softmax', 'Softplus', 'Softsign', 'Tanh', 'Unflatten', 'functional', 'init', 'utils']
__getattr__ = explain_missing(__name__, __all__)
