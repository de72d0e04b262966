"""Greedy decoding with a key-value cache, for transformers' causal language models.

`params.length` is the prompt's length and `params.new_tokens` the number of tokens to generate,
for each scale. No token ends a sequence early, so that every step does the same work.
"""

import inspect
from typing import Any

import torch
import transformers
from torch import nn

from .huggingface import configuration, make_model


class Cache(transformers.StaticCache):
    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        # Under amp the rotary embedding widens the keys to float32, and not the values.
        return super().update(keys.to(values.dtype), values, *args, **kwargs)


class Generator(nn.Module):
    def __init__(self, model: Any, new_tokens: int) -> None:
        super().__init__()
        self.model, self.new_tokens = model, new_tokens
        self.caches: dict[tuple[torch.Size, torch.dtype], Cache] = {}
        # transformers renamed this argument, and would swallow a name that it does not know.
        renamed = "cache" in inspect.signature(model.forward).parameters
        self.cache_argument = "cache" if renamed else "past_key_values"

    # The loop stays in Python. Traced, it would unroll into a copy of the model for each token;
    # this way there is one graph for the prompt and one for every later token.
    @torch.compiler.disable(recursive=False)
    def forward(self, prompt: torch.Tensor) -> dict[str, torch.Tensor]:
        cache = self._empty_cache(prompt)
        latest, steps = prompt, []
        for _ in range(self.new_tokens):
            # Cloned, because a CUDA graph's next replay overwrites its outputs.
            steps.append([tensor.clone() for tensor in self._step(latest, cache)])
            latest = steps[-1][0]
        tokens, logits = zip(*steps, strict=True)
        return {"tokens": torch.cat(tokens, dim=1), "logits": torch.cat(logits, dim=1)}

    def _step(self, tokens: torch.Tensor, cache: Cache) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.model(tokens, logits_to_keep=1, **{self.cache_argument: cache}).logits
        return logits.argmax(dim=-1), logits

    @torch.compiler.disable
    def _empty_cache(self, prompt: torch.Tensor) -> Cache:
        """The cache is kept between calls, because CUDA graphs hold on to its addresses."""
        amp = torch.is_autocast_enabled(prompt.device.type)
        dtype = torch.get_autocast_dtype(prompt.device.type) if amp else self.model.dtype
        if (cache := self.caches.get((prompt.shape, dtype))) is None:
            config, (batch_size, length) = self.model.config, prompt.shape
            cache = Cache(config=config, max_cache_len=length + self.new_tokens)
            heads = config.num_key_value_heads
            cache.early_initialization(batch_size, heads, config.head_dim, dtype, prompt.device)
            self.caches[prompt.shape, dtype] = cache
        cache.reset()
        return cache


def build(scale: str, params: dict[str, Any], pretrained: bool) -> nn.Module:
    return Generator(make_model(scale, params, pretrained), params["new_tokens"][scale])


def example_inputs(batch_size: int, scale: str, params: dict[str, Any]) -> tuple[torch.Tensor]:
    vocabulary = configuration(scale, params).vocab_size
    return (torch.randint(vocabulary, (batch_size, params["length"][scale])),)
