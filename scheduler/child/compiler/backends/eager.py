"""Plain PyTorch. Timed against itself, so its speedup shows the measurement's own noise."""

import torch

from ...model.loaded_model import LoadedModel


def prepare(loaded: LoadedModel) -> torch.nn.Module:
    return loaded.module
