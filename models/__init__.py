"""Ready-made models. This folder is installed as `nnframe.models`."""

from nnframe.core.missing import explain_missing
from nnframe.models.convnet import ConvNet
from nnframe.models.language import LSTMLanguageModel
from nnframe.models.mlp import MLP
from nnframe.models.resnet import resnet20

__all__ = ["MLP", "ConvNet", "LSTMLanguageModel", "resnet20"]
__getattr__ = explain_missing(__name__, __all__)
