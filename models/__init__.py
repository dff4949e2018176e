"""Ready-made models. This folder is installed as `nnframe.models`."""

from nnframe._utils.lazy_import import explain_missing
from nnframe.models.cells import SLSTM, LayerNormLSTM
from nnframe.models.classifier import LSTMClassifier
from nnframe.models.convnet import ConvNet
from nnframe.models.gpt2 import GPT2
from nnframe.models.language import LSTMLanguageModel, RecurrentLanguageModel
from nnframe.models.mlp import MLP
from nnframe.models.pretrained import from_pretrained
from nnframe.models.resnet import resnet18, resnet20, resnet34, resnet50
from nnframe.models.state_space import Mamba, MinGRU

__all__ = ["GPT2", "MLP", "ConvNet", "LSTMClassifier", "LSTMLanguageModel", "from_pretrained"]
__all__ += ["resnet18", "resnet20", "resnet34", "resnet50"]
__all__ += ["SLSTM", "LayerNormLSTM", "Mamba", "MinGRU", "RecurrentLanguageModel"]
__getattr__ = explain_missing(__name__, __all__)
