"""torchvision's image classifiers.

`params.name` is torchvision's name for the model. `params.tiny` names one of the small networks
below as its `architecture`, and holds that function's arguments.
"""

from collections.abc import Callable
from typing import Any

from torch import nn
from torchvision import models
from torchvision.ops import Conv2dNormActivation

from .classification import TINY_CLASSES, TINY_SIDE, example_inputs, loss, ready

__all__ = ["build", "example_inputs", "loss"]


def _around(width: int, *blocks: nn.Module) -> nn.Module:
    """Adds a stem and a head to some blocks, since the library's class has fixed widths."""
    return nn.Sequential(
        Conv2dNormActivation(3, width, stride=2),
        *blocks,
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(width, TINY_CLASSES),
    )


def _resnet(block: str, width: int, depth: int, **options: int) -> nn.Module:
    kind = getattr(models.resnet, block)
    return _around(width, *(kind(width, width // kind.expansion, **options) for _ in range(depth)))


def _shufflenet(width: int) -> nn.Module:
    return _around(width, models.shufflenetv2.InvertedResidual(width, width, stride=1))


def _squeezenet(width: int) -> nn.Module:
    return _around(width, models.squeezenet.Fire(width, width // 4, width // 2, width // 2))


def _vgg(width: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        *models.vgg.make_layers([width, "M", width, "M"]),
        nn.Flatten(),
        nn.Linear(width * (TINY_SIDE // 4) ** 2, hidden),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(hidden, TINY_CLASSES),
    )


def _mobilenet_v2(width: int, expansion: int) -> nn.Module:
    return _around(width, models.mobilenetv2.InvertedResidual(width, width, 1, expansion))


def _mobilenet_v3(width: int, expanded: int) -> Any:
    block = models.mobilenetv3.InvertedResidualConfig(
        width, 5, expanded, width, use_se=True, activation="HS", stride=1, dilation=1, width_mult=1
    )
    return models.MobileNetV3([block], last_channel=expanded, num_classes=TINY_CLASSES)


def _densenet(**options: Any) -> Any:
    return models.DenseNet(num_classes=TINY_CLASSES, **options)


TINY: dict[str, Callable[..., nn.Module]] = {
    "densenet": _densenet,
    "mobilenet_v2": _mobilenet_v2,
    "mobilenet_v3": _mobilenet_v3,
    "resnet": _resnet,
    "shufflenet": _shufflenet,
    "squeezenet": _squeezenet,
    "vgg": _vgg,
}


def build(scale: str, params: dict[str, Any], pretrained: bool) -> nn.Module:
    if pretrained:
        trained: nn.Module = models.get_model(params["name"], weights="DEFAULT")
        return trained
    if scale == "full":
        return ready(models.get_model(params["name"], weights=None), scale)
    options = dict(params["tiny"])
    return ready(TINY[options.pop("architecture")](**options), scale)
