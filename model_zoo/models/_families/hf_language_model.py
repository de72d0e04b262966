"""transformers' masked, causal and sequence-to-sequence language models.

`params.length` is the number of tokens in a sequence, for each scale.
"""

from typing import Any

import torch
from torch import nn

from .huggingface import configuration, make_model


class LanguageModel(nn.Module):
    """Gives the logits, and in training the loss. Inference does not pay for one."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        # One pass over a whole sequence has no use for a key-value cache.
        model.config.use_cache = False

    def forward(self, labels: torch.Tensor, **tokens: torch.Tensor) -> dict[str, torch.Tensor]:
        if not self.training:
            return {"logits": self.model(**tokens).logits}
        output = self.model(**tokens, labels=labels)
        return {"logits": output.logits, "loss": output.loss}


def build(scale: str, params: dict[str, Any], pretrained: bool) -> nn.Module:
    return LanguageModel(make_model(scale, params, pretrained))


def example_inputs(batch_size: int, scale: str, params: dict[str, Any]) -> dict[str, torch.Tensor]:
    config = configuration(scale, params)
    names = ["input_ids", "labels"] + ["decoder_input_ids"] * config.is_encoder_decoder
    shape = (batch_size, params["length"][scale])
    return {name: torch.randint(config.vocab_size, shape) for name in names}
