"""The models of upstream's Hugging Face suite that generate, with weights from the hub.

A timed step is one whole generation. An accuracy check is one forward pass, as upstream's is.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import SkipTest

import torch
import transformers
from huggingface_hub import errors, hf_hub_download
from torch import nn

from .hf_generation import Cache
from .shrinking import shrunk

_PROMPT = {"full": 1000, "tiny": 16}
# No token ends a sequence early: the two sides could stop at different ones.
_NEW_TOKENS = {"full": 2000, "tiny": 4}
# What Whisper-tiny's `generate` says of noise, the last of which ends it.
_TRANSCRIBED_TOKENS = 3
_AUDIO_SAMPLES = 30 * 16_000
_LOUDNESS = 0.1


class Logits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, **inputs: torch.Tensor) -> Any:
        return self.model(**inputs, use_cache=False).logits


class Greedy(nn.Module):
    """The loop stays in Python, so that there is one graph for the prompt and one for a token."""

    def __init__(self, model: Any, new_tokens: int) -> None:
        super().__init__()
        self.model, self.new_tokens = model, new_tokens
        self.cache: Any = None
        # transformers renamed this argument, and would swallow a name that it does not know.
        renamed = "cache" in inspect.signature(model.forward).parameters
        self.cache_argument = "cache" if renamed else "past_key_values"

    @torch.compiler.disable(recursive=False)
    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        self._empty_cache(input_ids)
        tokens = [input_ids]
        for _ in range(self.new_tokens):
            # Cloned, because a CUDA graph's next replay overwrites its output.
            tokens.append(self._next_token(tokens[-1]).clone())
        return torch.cat(tokens[1:], dim=1)

    def _next_token(self, tokens: torch.Tensor) -> Any:
        cache = {self.cache_argument: self.cache}
        return self.model(tokens, logits_to_keep=1, **cache).logits.argmax(dim=-1)

    @torch.compiler.disable
    def _empty_cache(self, prompt: torch.Tensor) -> None:
        """The cache is kept between calls, because CUDA graphs hold on to its addresses."""
        if self.cache is None:
            config, (batch_size, length) = self.model.config.get_text_config(), prompt.shape
            amp = torch.is_autocast_enabled(prompt.device.type)
            dtype = torch.get_autocast_dtype(prompt.device.type) if amp else self.model.dtype
            heads = config.num_key_value_heads
            width = (
                getattr(config, "head_dim", None)
                or config.hidden_size // config.num_attention_heads
            )
            self.cache = Cache(config=config, max_cache_len=length + self.new_tokens)
            self.cache.early_initialization(batch_size, heads, width, dtype, prompt.device)
        self.cache.reset()


class Transcriber(nn.Module):
    """As Whisper's `generate`, it listens twice: for the language, and then for the words."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    # In one graph, a compiler might see that the encoder is given the same input twice.
    @torch.compiler.disable(recursive=False)
    def forward(self, input_features: torch.Tensor, decoder_input_ids: torch.Tensor) -> Any:
        with_language = self._said(input_features, decoder_input_ids, 1).clone()
        return self._said(input_features, with_language, _TRANSCRIBED_TOKENS)

    def _said(self, features: torch.Tensor, tokens: torch.Tensor, count: int) -> torch.Tensor:
        """For so few tokens the decoder goes without a cache."""
        heard = self.model.get_encoder()(features)
        for _ in range(count):
            said = self.model(encoder_outputs=heard, decoder_input_ids=tokens, use_cache=False)
            tokens = torch.cat([tokens, said.logits[:, -1:].argmax(dim=-1)], dim=1)
        return tokens


@contextmanager
def _from_the_hub(name: str) -> Iterator[None]:
    """A copy in the hub's cache is enough, so this needs no network the second time."""
    try:
        # Its errors say why, and transformers' do not.
        hf_hub_download(name, "config.json")
        yield
    except (OSError, errors.HfHubHTTPError) as error:
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        if any(isinstance(one, errors.GatedRepoError) for one in causes):
            why = "it is gated: accept its licence there, and set HF_TOKEN"
        elif any(
            isinstance(one, (errors.LocalEntryNotFoundError, errors.HfHubHTTPError))
            for one in causes
        ):
            last = str(causes[-1]).strip().partition("\n")[0][:200]
            why = f"it cannot be reached ({type(causes[-1]).__name__}: {last})"
        else:
            raise
        raise SkipTest(f"{name} comes from the Hugging Face hub, and {why}") from error


def _is_speech(params: dict[str, Any]) -> bool:
    return bool(params["class"].startswith("Whisper"))


def _configuration(scale: str, params: dict[str, Any]) -> Any:
    if scale == "full":
        return transformers.AutoConfig.from_pretrained(params["model"])
    return shrunk(getattr(transformers, params["class"]).config_class, {}, params.get("tiny", {}))


def build(scale: str, params: dict[str, Any], kind: str, new_tokens: int | None) -> Any:
    architecture = getattr(transformers, params["class"])
    if scale == "tiny":
        model = architecture(_configuration(scale, params))
    else:
        loader = architecture if _is_speech(params) else transformers.AutoModelForCausalLM
        with _from_the_hub(params["model"]):
            model = loader.from_pretrained(params["model"], dtype=torch.float32)
    # --generate has a loop of its own.
    if new_tokens:
        return model
    if kind == "accuracy":
        return Logits(model)
    return Transcriber(model) if _is_speech(params) else Greedy(model, _NEW_TOKENS[scale])


def example_inputs(batch_size: int, scale: str, params: dict[str, Any]) -> dict[str, torch.Tensor]:
    config = _configuration(scale, params)
    if not _is_speech(params):
        words = config.get_text_config().vocab_size
        return {"input_ids": torch.randint(words, (batch_size, _PROMPT[scale]))}
    noise = torch.randn(batch_size, _AUDIO_SAMPLES) * _LOUDNESS
    extractor = transformers.WhisperFeatureExtractor(feature_size=config.num_mel_bins)
    features = extractor(noise.numpy(), sampling_rate=16_000, return_tensors="pt").input_features
    return {
        "input_features": features[..., : 2 * config.max_source_positions].contiguous(),
        "decoder_input_ids": torch.full((batch_size, 1), config.decoder_start_token_id),
    }
