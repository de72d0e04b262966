"""Greedy generation of an exact number of tokens. Its two regions are prefill and decode."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter_ns
from typing import Any

import torch

from ... import devices
from ...errors import CaseFailure
from ...model.loaded_model import ChangeRegion, LoadedModel, built_module, seed_everything
from ...model.model_code import ModelCode
from ...protocol import Spec

Half = Callable[[torch.Tensor], torch.Tensor]
# Prefill, decode, and what is to be done before each generation, outside any graph.
Halves = tuple[Half, Half, Callable[[], None] | None]


class GreedyGeneration:
    """Each has a cache of its own. Called with the prompt, it returns the new tokens."""

    def __init__(
        self, make: Callable[[LoadedModel], Halves], loaded: LoadedModel, change: ChangeRegion
    ) -> None:
        self._make, self._loaded, self._change = make, loaded, change
        self._synchronize = devices.open_device(loaded.spec.device).synchronize
        self._new_tokens = loaded.spec.new_tokens or 1
        # By the weights' dtype, which an accuracy check changes for its reference.
        self._halves: dict[torch.dtype | None, Halves] = {}
        self.first_token_ns: list[int] = []

    def __call__(self, prompt: torch.Tensor) -> dict[str, torch.Tensor]:
        if self._loaded.spec.kind == "accuracy":
            return {"logits": self._under_forced_tokens(prompt)}
        started = perf_counter_ns()
        logits, decode = self._prefill(prompt)
        tokens = [logits.argmax(-1, keepdim=True)]
        self._synchronize()
        self.first_token_ns.append(perf_counter_ns() - started)
        for _ in range(self._new_tokens - 1):
            logits = decode(tokens[-1])
            tokens.append(logits.argmax(-1, keepdim=True))
        return {"tokens": torch.cat(tokens, 1), "logits": logits}

    def _under_forced_tokens(self, prompt: torch.Tensor) -> torch.Tensor:
        """Feeds the prompt again, since two runs that chose tokens would part at a tie."""
        logits, decode = self._prefill(prompt)
        # Copies, since a replayed graph writes over its outputs.
        every = [logits.clone()]
        for position in range(self._new_tokens - 1):
            token = prompt[:, position % prompt.shape[1]] % logits.shape[-1]
            every.append(decode(token.unsqueeze(1)).clone())
        return torch.stack(every, 1)

    def _prefill(self, prompt: torch.Tensor) -> tuple[torch.Tensor, Half]:
        dtype = next((one.dtype for one in self._loaded.module.parameters()), None)
        if dtype not in self._halves:
            prefill, decode, reset = self._make(self._loaded)
            self._halves[dtype] = self._change(prefill), self._change(decode), reset
        prefill, decode, reset = self._halves[dtype]
        if reset:
            reset()
        logits = prefill(prompt)
        if not isinstance(logits, torch.Tensor) or logits.shape[:-1] != prompt.shape[:1]:
            found = (
                list(logits.shape) if isinstance(logits, torch.Tensor) else type(logits).__name__
            )
            raise CaseFailure(
                f"prefill should return the next token's logits, [batch, vocabulary], not {found}"
            )
        return logits, decode


def build(code: ModelCode, spec: Spec) -> LoadedModel:
    if hook := code.hook("generator", spec):
        loaded = LoadedModel.build(code, spec)
        _check_prompt(loaded)
        return replace(loaded, program=partial(GreedyGeneration, partial(_halves_from, hook)))

    from . import language_model

    model = language_model.LanguageModel(built_module(code, spec), spec)
    seed_everything()
    return LoadedModel(spec, model.module, (model.prompt(),), {}, program=model.generation).placed()


def _check_prompt(loaded: LoadedModel) -> None:
    wanted = [loaded.spec.batch_size, loaded.spec.prompt_tokens]
    shapes = [list(one.shape) for one in loaded.inputs]
    if shapes != [wanted] or len(loaded.args) != 1 or loaded.inputs[0].is_floating_point():
        raise CaseFailure(
            "to generate, example_inputs(batch_size, prompt_tokens) should return one tensor of "
            f"token ids of shape {wanted}, but its shapes are {shapes[:4]}"
        )


def _halves_from(hook: Callable[..., Any], loaded: LoadedModel) -> Halves:
    match hook(loaded.module):
        case (prefill, decode) if callable(prefill) and callable(decode):
            return prefill, decode, None
    raise CaseFailure("generator(model) should return two functions: prefill and decode")
