"""Plain PyTorch. Timed against itself, so its speedup shows the measurement's own noise."""

import torch

from ..subject import Subject


def prepare(subject: Subject) -> torch.nn.Module:
    return subject.module
