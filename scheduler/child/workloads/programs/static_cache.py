"""Imported only once a model has imported transformers."""

from typing import Any

import torch
import transformers


class CacheOfOneDtype(transformers.StaticCache):  # type: ignore[misc]
    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *args: Any, **kwargs: Any
    ) -> Any:
        # Under amp a rotary embedding widens the keys to float32, and not the values.
        dtype = self.layers[layer].keys.dtype
        return super().update(keys.to(dtype), values.to(dtype), layer, *args, **kwargs)
