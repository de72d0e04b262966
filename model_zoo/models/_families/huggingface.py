"""Builds a transformers model from its configuration alone, unless asked for real weights.

`params.model` is the class. `params.full` holds the settings in which the published model differs
from the class's defaults, and `params.tiny` those that then shrink it. `params.checkpoint` names
its pretrained weights.
"""

from typing import Any

import torch
import transformers


def configuration(scale: str, params: dict[str, Any]) -> Any:
    settings = params.get("full", {}) | (params["tiny"] if scale == "tiny" else {})
    return getattr(transformers, params["model"]).config_class(**settings)


def make_model(scale: str, params: dict[str, Any], pretrained: bool) -> Any:
    architecture = getattr(transformers, params["model"])
    if pretrained:
        return architecture.from_pretrained(params["checkpoint"], dtype=torch.float32)
    return architecture(configuration(scale, params))
