"""Image classifiers with torchvision's names, keys and published weights."""

# ruff: noqa: F401 (`__all__` comes from the registry)
from nnframe._utils.lazy_import import explain_missing as _explain_missing
from nnframe.vision.models import registry, weights
from nnframe.vision.models.alexnet import AlexNet, alexnet
from nnframe.vision.models.convnext import (
    ConvNeXt,
    convnext_base,
    convnext_large,
    convnext_small,
    convnext_tiny,
)
from nnframe.vision.models.densenet import (
    DenseNet,
    densenet121,
    densenet161,
    densenet169,
    densenet201,
)
from nnframe.vision.models.efficientnet import (
    EfficientNet,
    efficientnet_b0,
    efficientnet_b1,
    efficientnet_b2,
    efficientnet_b3,
    efficientnet_b4,
    efficientnet_b5,
    efficientnet_b6,
    efficientnet_b7,
    efficientnet_v2_l,
    efficientnet_v2_m,
    efficientnet_v2_s,
)
from nnframe.vision.models.mobilenetv2 import MobileNetV2, mobilenet_v2
from nnframe.vision.models.mobilenetv3 import MobileNetV3, mobilenet_v3_large, mobilenet_v3_small
from nnframe.vision.models.registry import (
    get_model,
    get_model_builder,
    get_model_weights,
    get_weight,
    list_models,
)
from nnframe.vision.models.resnet import (
    ResNet,
    resnet18,
    resnet34,
    resnet50,
    resnet101,
    resnet152,
    resnext50_32x4d,
    resnext101_32x8d,
    resnext101_64x4d,
    wide_resnet50_2,
    wide_resnet101_2,
)
from nnframe.vision.models.shufflenetv2 import (
    ShuffleNetV2,
    shufflenet_v2_x0_5,
    shufflenet_v2_x1_0,
    shufflenet_v2_x1_5,
    shufflenet_v2_x2_0,
)
from nnframe.vision.models.squeezenet import SqueezeNet, squeezenet1_0, squeezenet1_1
from nnframe.vision.models.vgg import (
    VGG,
    vgg11,
    vgg11_bn,
    vgg13,
    vgg13_bn,
    vgg16,
    vgg16_bn,
    vgg19,
    vgg19_bn,
)
from nnframe.vision.models.vision_transformer import (
    VisionTransformer,
    vit_b_16,
    vit_b_32,
    vit_h_14,
    vit_l_16,
    vit_l_32,
)
from nnframe.vision.models.weights import Weights, WeightsEnum

__all__ = [
    "AlexNet", "ConvNeXt", "DenseNet", "EfficientNet", "MobileNetV2", "MobileNetV3", "ResNet",
    "ShuffleNetV2", "SqueezeNet", "VGG", "VisionTransformer", "Weights", "WeightsEnum", "get_model",
    "get_model_builder", "get_model_weights", "get_weight", "list_models",
]  # fmt: skip
__all__ += [*registry.BUILDERS, *weights.BY_NAME]
globals().update(weights.BY_NAME)
__getattr__ = _explain_missing(__name__, __all__)
