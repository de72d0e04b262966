"""timm's image classifiers.

`params.name` is timm's name for the model, and `params.options` go to it with the name.
`params.tiny` holds the options that shrink it. Where timm takes none, `architecture` there names
one of the small networks below.
"""

from collections.abc import Callable
from typing import Any

import timm
from timm.models import efficientnet, regnet, vovnet
from torch import nn

from .classification import TINY_CLASSES, example_inputs, loss, ready

__all__ = ["build", "example_inputs", "loss"]


def _efficientnet(stages: list[list[str]], **options: Any) -> Any:
    blocks = efficientnet.decode_arch_def(stages)
    return efficientnet.EfficientNet(blocks, act_layer=nn.SiLU, **options)


def _regnet(width: int, group_size: int, se_ratio: float, num_classes: int) -> Any:
    block = regnet.Bottleneck(width, width, group_size=group_size, se_ratio=se_ratio)
    return _around(width, block, num_classes)


def _vovnet(width: int, layers: int, num_classes: int) -> Any:
    return _around(width, vovnet.OsaBlock(width, width // 2, width, layers), num_classes)


def _around(width: int, block: nn.Module, classes: int) -> nn.Module:
    """Adds a stem and a head to one block, since the library's class always has four stages."""
    stem = timm.layers.ConvNormAct(3, width, 3, stride=2)
    return nn.Sequential(stem, block, timm.layers.ClassifierHead(width, classes))


def _resnest(width: int, radix: int, num_classes: int) -> Any:
    block = timm.models.resnest.ResNestBottleneck(
        width, width // 4, radix=radix, avd=True, is_first=True, act_layer=nn.ReLU
    )
    return _around(width, block, num_classes)


TINY: dict[str, Callable[..., nn.Module]] = {
    "efficientnet": _efficientnet,
    "regnet": _regnet,
    "resnest": _resnest,
    "vovnet": _vovnet,
}


def build(scale: str, params: dict[str, Any], pretrained: bool) -> nn.Module:
    if pretrained:
        trained: nn.Module = timm.create_model(params["name"], True, **params.get("options", {}))
        return trained
    shrink = {"num_classes": TINY_CLASSES, **params["tiny"]} if scale == "tiny" else {}
    if architecture := shrink.pop("architecture", None):
        return ready(TINY[architecture](**shrink), scale)
    options = params.get("options", {}) | shrink
    return ready(timm.create_model(params["name"], pretrained=False, **options), scale)
