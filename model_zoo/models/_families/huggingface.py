"""Builds a transformers model from its configuration alone, so that nothing is downloaded.

`params.model` is the class. `params.full` holds the settings in which the published model differs
from the class's defaults, and `params.tiny` those that then shrink it.
"""

from typing import Any

import transformers


def configuration(scale: str, params: dict[str, Any]) -> Any:
    settings = params.get("full", {}) | (params["tiny"] if scale == "tiny" else {})
    return getattr(transformers, params["model"]).config_class(**settings)


def seeded_model(scale: str, params: dict[str, Any]) -> Any:
    return getattr(transformers, params["model"])(configuration(scale, params))
