"""Prefill and decode for a transformers model, causal or encoder-decoder, on a static cache."""

import inspect
import sys
from typing import Any

import torch

from ... import private
from ...errors import Skip
from ...model.loaded_model import ChangeRegion, LoadedModel, seed_everything
from ...protocol import Spec
from .generation import GreedyGeneration, Halves


class LanguageModel:
    """It finds the transformers model that a module is, or holds."""

    def __init__(self, holder: torch.nn.Module, spec: Spec) -> None:
        assert spec.prompt_tokens and spec.new_tokens
        self._spec, self._prompt_tokens = spec, spec.prompt_tokens
        found = _able_to_generate(holder)
        self._has_encoder = bool(found.config.is_encoder_decoder)
        # The last token is chosen, but never fed back.
        self._cached_tokens = spec.new_tokens + (0 if self._has_encoder else spec.prompt_tokens - 1)
        self.module = _with_positions(found, max(self._cached_tokens, spec.prompt_tokens), spec)
        self.module.eval()

        named = inspect.signature(self.module.forward).parameters
        # transformers renamed this argument, and would swallow a name that it does not know.
        self._cache_argument = "cache" if "cache" in named else "past_key_values"
        self._options: dict[str, Any] = {"use_cache": True, "return_dict": True}
        self._options |= {"logits_to_keep": 1} if "logits_to_keep" in named else {}
        if self._cache_argument not in named:
            raise Skip(f"{type(found).__name__} takes no cache of keys and values")
        self._sampled_with: list[Any] = []
        self._sample_if_changed()

    def generation(self, loaded: LoadedModel, change: ChangeRegion) -> GreedyGeneration:
        self._sample_if_changed()
        return GreedyGeneration(self._halves, loaded, change)

    def prompt(self) -> torch.Tensor:
        vocabulary = self.module.get_input_embeddings().weight.shape[0]
        return torch.randint(vocabulary, (self._spec.batch_size, self._prompt_tokens))

    def _halves(self, loaded: LoadedModel) -> Halves:
        device = self._spec.device
        under_amp = torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if under_amp else self.module.dtype
        if self._has_encoder:
            return self._with_encoder(dtype)
        model, cache = self.module, self._static(self._sample, self._cached_tokens, dtype)
        options = self._options | {self._cache_argument: cache}

        # Two functions, since dynamo would take one's second shape for a recompile.
        def prefill(prompt: torch.Tensor) -> Any:
            return model(input_ids=prompt, **options).logits[:, -1]

        def decode(token: torch.Tensor) -> Any:
            return model(input_ids=token, **options).logits[:, -1]

        return prefill, decode, cache.reset

    def _with_encoder(self, dtype: torch.dtype) -> Halves:
        model, batch_size, device = self.module, self._spec.batch_size, self._spec.device
        cache = sys.modules["transformers"].EncoderDecoderCache(
            self._static(self._sample.self_attention_cache, self._cached_tokens, dtype),
            self._static(self._sample.cross_attention_cache, self._prompt_tokens, dtype),
        )
        options = self._options | {self._cache_argument: cache}
        generation = model.generation_config
        known = generation.decoder_start_token_id, generation.bos_token_id, generation.pad_token_id
        first = next((token for token in known if token is not None), 0)
        start, encoder = torch.full((batch_size, 1), first, device=device), model.get_encoder()
        # Kept at one address, where a replayed graph finds it.
        shape = batch_size, self._prompt_tokens, self._encoded_width
        encoded = torch.zeros(shape, dtype=model.dtype, device=device)
        if private.MARK_STATIC_ADDRESS.exists():
            private.MARK_STATIC_ADDRESS.get()(encoded)

        def decode(token: torch.Tensor) -> Any:
            output = model(decoder_input_ids=token, encoder_outputs=(encoded,), **options)
            return output.logits[:, -1]

        def prefill(prompt: torch.Tensor) -> Any:
            encoded.copy_(encoder(input_ids=prompt)[0])
            return decode(start)

        return prefill, decode, cache.reset

    def _sample_if_changed(self) -> None:
        """The cache must fit the model as it is now. One that was split has fewer heads."""
        weights = [(one.shape, hasattr(one, "placements")) for one in self.module.parameters()]
        if weights != self._sampled_with:
            self._sample, self._encoded_width = self._one_token()
            self._sampled_with = weights

    def _one_token(self) -> tuple[Any, int]:
        """Shows each layer's shapes. A model that is still on the CPU loads no kernel on a card."""
        token = torch.zeros((1, 1), dtype=torch.long, device=self.module.device)
        inputs = {"input_ids": token} | ({"decoder_input_ids": token} if self._has_encoder else {})
        with torch.no_grad():
            output = self.module(**inputs, **self._options)
        cache = output.get("cache") or output.get("past_key_values")
        layers = getattr(getattr(cache, "self_attention_cache", cache), "layers", None)
        if not layers or any(getattr(layer, "keys", None) is None for layer in layers):
            name = type(self.module).__name__
            raise Skip(f"{name} does not keep keys and values in each layer: give it a generator()")
        if self._has_encoder:
            return cache, output.encoder_last_hidden_state.shape[-1]
        return getattr(cache, "self_attention_cache", cache), 0

    def _static(self, sample: Any, length: int, dtype: torch.dtype) -> Any:
        """The cache is filled in now, since one that began empty would cause a second compile."""
        from .static_cache import CacheOfOneDtype

        cache = CacheOfOneDtype(config=self.module.config, max_cache_len=length)
        # A configuration may count the encoder's layers.
        del cache.layers[len(sample.layers) :]
        for layer, like in zip(cache.layers, sample.layers, strict=True):
            pair = (
                one.expand(self._spec.batch_size, -1, -1, -1) for one in (like.keys, like.values)
            )
            layer.lazy_initialization(*(one.to(self._spec.device, dtype) for one in pair))
        return cache


def _able_to_generate(holder: torch.nn.Module) -> Any:
    mixin = getattr(sys.modules.get("transformers"), "GenerationMixin", ())
    found: Any = next((one for one in holder.modules() if isinstance(one, mixin)), None)
    if found is None or not found.can_generate():
        raise Skip("the model cannot generate: it has no generator(), and no transformers decoder")
    if found.main_input_name != "input_ids":
        raise Skip(f"the model's prompt is {found.main_input_name}, not tokens")
    return found


def _with_positions(model: Any, needed: int, spec: Spec) -> Any:
    """Seeded weights can have more positions, which changes nothing in the work for a token."""
    text = model.config.get_text_config(decoder=True)
    if needed <= (has := getattr(text, "max_position_embeddings", None) or needed):
        return model
    if spec.pretrained:
        raise Skip(f"its weights have {has} positions, and this generation needs {needed}")
    text.max_position_embeddings = needed
    seed_everything()
    return type(model)(model.config)
