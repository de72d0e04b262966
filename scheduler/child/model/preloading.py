"""Imports a large library once, for all the cases that would each import it."""

import importlib
import sys

import torch

from . import imported_code

# What a model of each library goes on to import. The top of transformers imports almost nothing.
_MODULES = {
    "transformers": ("transformers.modeling_utils", "transformers.models.auto.modeling_auto"),
    "diffusers": ("diffusers.models.modeling_utils",),
}


def preload(packages: list[str]) -> bool:
    """Returns whether this process can still be forked."""
    imported_code.note_what_is_ours()
    threads = torch.get_num_threads()
    # OpenMP's threads would not survive a fork.
    torch.set_num_threads(1)
    try:
        for package in packages:
            for name in _MODULES.get(package, (package,)):
                importlib.import_module(name)
    except Exception:
        # The case will import it for itself, and its row will have the error.
        return False
    torch.set_num_threads(threads)
    cards = (sys.modules.get(f"torch.{name}") for name in ("cuda", "xpu"))
    return not any(card and card.is_initialized() for card in cards)
