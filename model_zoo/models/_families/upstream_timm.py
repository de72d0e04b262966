"""The models of upstream's timm suite. It loads real weights, as we do under --pretrained."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import timm
import torch
from timm.models import byobnet, efficientnet, ghostnet, mobilenetv3, mobilevit, nfnet, visformer
from timm.models.inception_v3 import InceptionA
from torch import nn

from .batch_norms import calibrated
from .classification import TINY_CLASSES, TINY_SIDE


def _inception(_name: str) -> Any:
    stem = timm.layers.ConvNormAct(3, 16, 3, stride=4)
    block = InceptionA(16, pool_features=16)
    return nn.Sequential(stem, block, timm.layers.ClassifierHead(240, TINY_CLASSES))


def _efficientnet(_name: str, stages: list[list[str]], act: str, pad_type: str = "") -> Any:
    blocks, layer = efficientnet.decode_arch_def(stages), timm.layers.get_act_layer(act)
    return efficientnet.EfficientNet(
        blocks, TINY_CLASSES, num_features=32, stem_size=8, act_layer=layer, pad_type=pad_type
    )


def _mobilenetv3(_name: str) -> Any:
    blocks = efficientnet.decode_arch_def([["ir_r2_k5_s2_e3_c8_se0.25"], ["cn_r1_k1_s1_c32"]])
    return mobilenetv3.MobileNetV3(
        blocks, TINY_CLASSES, stem_size=8, num_features=32, act_layer=nn.Hardswish
    )


def _ghostnet(_name: str) -> Any:
    stages = [[[3, 16, 16, 0, 1]], [[5, 32, 24, 0.25, 2]]]
    return ghostnet.GhostNet(stages, num_classes=TINY_CLASSES)


def _nfnet(name: str) -> Any:
    sizes = {"depths": (1, 1), "channels": (32, 64), "stem_chs": 32, "group_size": 8}
    config = replace(nfnet.model_cfgs[name], num_features=32, **sizes)
    return nfnet.NormFreeNet(config, num_classes=TINY_CLASSES)


def _repvgg(name: str) -> Any:
    full = byobnet.model_cfgs[name]
    blocks = (replace(full.blocks[0], d=2, c=16), replace(full.blocks[1], d=1, c=32))
    return byobnet.ByobNet(replace(full, blocks=blocks, stem_chs=8), num_classes=TINY_CLASSES)


def _mobilevit(name: str) -> Any:
    full = mobilevit.model_cfgs[name]
    narrowing, attending = full.blocks[2]
    options = attending.block_kwargs | {"transformer_dim": 16, "transformer_depth": 1}
    blocks = (replace(narrowing, c=16), replace(attending, c=16, block_kwargs=options))
    config = replace(full, blocks=blocks, num_features=32)
    return byobnet.ByobNet(config, num_classes=TINY_CLASSES)


def _visformer(_name: str) -> Any:
    sizes = {"img_size": TINY_SIDE, "patch_size": 8, "init_channels": 8, "embed_dim": 32}
    stages = {"depth": (1, 1, 1), "attn_stage": "011", "spatial_conv": "100"}
    return visformer.Visformer(
        num_classes=TINY_CLASSES, num_heads=2, group=2, embed_norm=nn.BatchNorm2d, **sizes, **stages
    )


_TINY: dict[str, Callable[..., nn.Module]] = {
    "efficientnet": _efficientnet,
    "ghostnet": _ghostnet,
    "inception": _inception,
    "mobilenetv3": _mobilenetv3,
    "mobilevit": _mobilevit,
    "nfnet": _nfnet,
    "repvgg": _repvgg,
    "visformer": _visformer,
}


def build(scale: str, params: dict[str, Any], pretrained: bool, mode: str) -> nn.Module:
    name = params["model"]
    options = {"num_classes": TINY_CLASSES, **params["tiny"]} if scale == "tiny" else {}
    if architecture := options.pop("architecture", None):
        del options["num_classes"]
        model = _TINY[architecture](name, **options)
    else:
        model = timm.create_model(name, pretrained=pretrained, drop_rate=0.0, **options)
    if pretrained:
        return model
    _open_every_branch(model)
    return calibrated(model, *example_inputs(4, scale, params, mode))


def _open_every_branch(model: nn.Module) -> None:
    """timm starts many scales at or near 0, and a check would then see nothing of their branch.

    Nor may a last norm's be all 1: the mean of its output, which is the loss, would be constant.
    """
    for name, parameter in model.named_parameters():
        if "bias" in name or parameter.min() != parameter.max():
            continue
        if parameter.squeeze().dim() > 1:
            nn.init.normal_(parameter, std=0.02)
        else:
            nn.init.uniform_(parameter, *((0.5, 1.5) if parameter.max() >= 1 else (0.1, 0.3)))


def example_inputs(
    batch_size: int, scale: str, params: dict[str, Any], mode: str
) -> tuple[torch.Tensor]:
    shape = (3, TINY_SIDE, TINY_SIDE)
    if scale == "full":
        with torch.device("meta"):
            model = timm.create_model(params["model"])
        # Some are tested on larger images than they were trained on.
        sizes = timm.data.resolve_data_config(model=model, use_test_size=mode != "training")
        shape = sizes["input_size"]
    pixels = torch.randint(256, (batch_size, *shape), dtype=torch.float32)
    return ((pixels - pixels.mean()) / pixels.std(),)


def loss(output: Any, params: dict[str, Any]) -> Any:
    output = output[0] if isinstance(output, tuple) else output
    return output.sum() / output.numel() / params.get("loss_divisor", 1)
