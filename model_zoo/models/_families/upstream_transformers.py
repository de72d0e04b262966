"""The models of upstream's Hugging Face suite that it builds from a configuration.

They are given labels in inference too, and so compute their loss, as they do upstream.
"""

from typing import Any
from unittest.mock import patch

import torch
import transformers

from .shrinking import shrunk

_TINY_LENGTH = 16
# Small enough to drop nothing, and not 0, at which the operator would be left out.
_NO_DROPOUT = 1e-30


def _configured(scale: str, params: dict[str, Any]) -> tuple[Any, Any]:
    # As some are imported, they would look on the hub for attention kernels.
    with patch("huggingface_hub.constants.HF_HUB_OFFLINE", True):
        architecture = getattr(transformers, params.get("class", params["model"]))
    settings = params.get("full", {})
    if scale == "tiny":
        return architecture, shrunk(architecture.config_class, settings, params.get("tiny", {}))
    return architecture, architecture.config_class(**settings)


def build(scale: str, params: dict[str, Any]) -> Any:
    architecture, config = _configured(scale, params)
    model = architecture(config)
    # As upstream, once the model is built: a layer that has copied its rate keeps it.
    for name, value in vars(config).items():
        if "drop" in name and isinstance(value, float):
            setattr(config, name, _NO_DROPOUT)
    if hasattr(model.config, "use_cache"):
        model.config.use_cache = False
    return model


def example_inputs(batch_size: int, scale: str, params: dict[str, Any]) -> dict[str, torch.Tensor]:
    name, (_, config) = params["model"], _configured(scale, params)
    length = _TINY_LENGTH if scale == "tiny" else params["length"]
    shape, words = (batch_size, length), config.vocab_size
    # RoBERTa numbers its positions by the tokens that are not padding, and 512 would overrun them.
    tokens = torch.randint(1 if name.startswith("Roberta") else words, shape)
    if "Bart" in name:
        tokens[:, -1] = config.eos_token_id
    inputs = {"input_ids": tokens}
    if config.is_encoder_decoder and not name.endswith("CausalLM"):
        inputs["decoder_input_ids"] = tokens
    if name.endswith("QuestionAnswering"):
        ends = ("start_positions", "end_positions")
        return inputs | {end: torch.randint(length, (batch_size,)) for end in ends}
    if name.endswith("SequenceClassification"):
        return inputs | {"labels": torch.randint(config.num_labels - 1, (batch_size,))}
    return inputs | {"labels": torch.randint(words - name.endswith("Generation"), shape)}


def loss(output: Any) -> Any:
    return output.loss
