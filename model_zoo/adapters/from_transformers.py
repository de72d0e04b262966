"""`hf:<id or folder>`: a transformers model for text, images or speech, from its configuration."""

from typing import Any

import torch
import transformers

_TOKENS = 128
_ONE_SECOND_OF_AUDIO = 16_000


def _configured(name: str) -> tuple[Any, Any]:
    config = transformers.AutoConfig.from_pretrained(name)
    # One pass over a whole sequence has no use for a key-value cache.
    config.use_cache = False
    named = [getattr(transformers, known, None) for known in config.architectures or []]
    return next(filter(None, named), None) or transformers.MODEL_MAPPING[type(config)], config


def build(params: dict[str, Any], pretrained: bool) -> Any:
    architecture, config = _configured(params["name"])
    if pretrained:
        return architecture.from_pretrained(params["name"], config=config, dtype=torch.float32)
    return architecture(config)


def example_inputs(batch_size: int, params: dict[str, Any]) -> dict[str, torch.Tensor]:
    architecture, config = _configured(params["name"])
    main = architecture.main_input_name
    if main == "input_ids":
        inputs = {main: _tokens(batch_size, config)}
    elif main == "pixel_values":
        vision = getattr(config, "encoder", None) or getattr(config, "vision_config", config)
        size = getattr(vision, "image_size", 224)
        height, width = (size, size) if isinstance(size, int) else size
        inputs = {main: torch.randn(batch_size, getattr(vision, "num_channels", 3), height, width)}
    elif main == "input_values":
        inputs = {main: torch.randn(batch_size, _ONE_SECOND_OF_AUDIO)}
    elif main == "input_features" and hasattr(config, "num_mel_bins"):
        frames = 2 * config.max_source_positions
        inputs = {main: torch.randn(batch_size, config.num_mel_bins, frames)}
    else:
        raise ValueError(f"cannot make up {main} for {architecture.__name__}: give it a model.py")
    if config.is_encoder_decoder and hasattr(config.get_text_config(decoder=True), "vocab_size"):
        inputs["decoder_input_ids"] = _tokens(batch_size, config)
    return inputs


def _tokens(batch_size: int, config: Any) -> torch.Tensor:
    text = config.get_text_config(decoder=True)
    # RoBERTa and its kin keep two positions for themselves.
    positions = getattr(text, "max_position_embeddings", _TOKENS + 2) - 2
    return torch.randint(text.vocab_size, (batch_size, min(_TOKENS, positions)))
