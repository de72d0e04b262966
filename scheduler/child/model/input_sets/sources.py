"""Reads the images and tensors from which a bundle is made."""

import importlib
from pathlib import Path
from typing import Any

import torch

from ...errors import CaseFailure, describe_error
from . import from_torchscript, is_torchscript
from .bundle import Pixels

_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".ppm")
_TENSORS = (".pt", ".pth", ".npy")


def gather(files: list[str], index: int) -> Any:
    """The images are the first argument, and each other file one more, unless it holds several."""
    contents = [_read(file, index) for file in files]
    images = [content.values for content in contents if isinstance(content, Pixels)]
    others = [content for content in contents if not isinstance(content, Pixels)]
    if not images:
        whole = len(others) == 1 and not isinstance(others[0], torch.Tensor)
        return others[0] if whole else tuple(others)
    alike = len({image.shape for image in images}) == 1
    return (Pixels(torch.stack(images)) if alike else [*map(Pixels, images)], *others)


def _read(file: str, index: int) -> Any:
    suffix = Path(file).suffix.lower()
    if suffix not in _IMAGES + _TENSORS:
        raise CaseFailure(f"{file}: a set is made from {', '.join(_IMAGES + _TENSORS)} files")
    if is_torchscript(file):
        return from_torchscript(file, index)
    try:
        if suffix in _IMAGES:
            return _image(file)
        if suffix == ".npy":
            return torch.tensor(importlib.import_module("numpy").load(file, allow_pickle=False))
        content = torch.load(file, map_location="cpu", weights_only=True)
    except ModuleNotFoundError as error:
        package = "pillow" if error.name == "PIL" else error.name
        raise CaseFailure(
            f"{file} cannot be read without {package}, which is not installed"
        ) from error
    except Exception as error:
        cause = "it holds more than tensors" if "Weights only" in str(error) else None
        raise CaseFailure(f"{file} cannot be read: {cause or describe_error(error)}") from error
    if not isinstance(content, torch.Tensor | tuple | list | dict):
        raise CaseFailure(f"{file} holds a {type(content).__name__}, not tensors")
    return content


def _image(file: str) -> Pixels:
    opened = importlib.import_module("PIL.Image").open(file)
    # A camera stores a portrait sideways, with a note to turn it.
    image = importlib.import_module("PIL.ImageOps").exif_transpose(opened).convert("RGB")
    pixels = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8)
    return Pixels(pixels.reshape(image.height, image.width, 3).permute(2, 0, 1).contiguous())
