"""Quantises a model's linear layers by torchao. Like a precision, it holds for both sides."""

import importlib.util
from typing import Any

import torch

from ..errors import Skip
from .loaded_model import LoadedModel

_FOR_INT4 = ("cuda", "bfloat16")


def quantize(loaded: LoadedModel) -> None:
    spec = loaded.spec
    if spec.quantization is None:
        return
    if not importlib.util.find_spec("torchao"):
        raise Skip(
            "--quantization needs torchao, which is not installed; in a clone of benchfleet, run "
            "pip install '.[quantization]'"
        )
    if spec.quantization == "int4weightonly" and (spec.device, spec.precision) != _FOR_INT4:
        raise Skip("torchao's int4 kernel needs cuda and --bfloat16")
    from torchao import quantization

    # As upstream. `noquant` has these alone, and is what to set the others beside.
    quantization.utils.recommended_inductor_config_setter()
    if spec.quantization == "noquant":
        return
    before = _weight_types(loaded.module)
    quantization.quantize_(loaded.module, _recipe(quantization, spec.quantization))
    if _weight_types(loaded.module) == before:
        raise Skip(f"the model has no linear layer that {spec.quantization} can quantise")


def _recipe(library: Any, name: str) -> Any:
    if name == "int4weightonly":
        # The one layout whose kernel is part of torch.
        return library.Int4WeightOnlyConfig(int4_packing_format="tile_packed_to_4d")
    if name == "int8weightonly":
        return library.Int8WeightOnlyConfig()
    return library.Int8DynamicActivationInt8WeightConfig()


def _weight_types(module: torch.nn.Module) -> list[type]:
    return [type(one.weight) for one in module.modules() if isinstance(one, torch.nn.Linear)]
