"""Named inputs that are kept in files, and so are the same on every node and in every run."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ...errors import CaseFailure, need_torchscript
from ...state.tensors import named_tensors, raw_bytes, tensors_in
from . import bundle


def read(file: str, index: int) -> Any:
    if not Path(file).is_file():
        raise CaseFailure(f"the input set's file {file} does not exist")
    if not zipfile.is_zipfile(file):
        raise CaseFailure(f"{file} is neither a bundle nor a TorchScript file; `bundle` makes one")
    return bundle.read(file) if bundle.is_bundle(file) else from_torchscript(file, index)


def is_torchscript(file: str) -> bool:
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def from_torchscript(file: str, index: int) -> Any:
    """Unlike a bundle, this runs the file's code: that is how its inputs are inflated."""
    if not is_torchscript(file):
        raise CaseFailure(f"{file} is not a TorchScript file; `bundle` makes a set from tensors")
    name = Path(file).name
    command = f"benchfleet bundle MODEL NAME {name} --index {index} --python OLDER_PYTHON"
    need_torchscript(
        name,
        f"`{command}` converts its inputs under an interpreter whose torch has it, such as "
        "2.14.1, into a set that any torch reads",
    )
    module = torch.jit.load(file, map_location="cpu")
    if not hasattr(module, "get_all_bundled_inputs"):
        raise CaseFailure(f"{file} has no bundled inputs")
    every = module.get_all_bundled_inputs()
    if index >= len(every):
        raise CaseFailure(f"{file} has {len(every)} bundled input(s), so there is no index {index}")
    return tuple(every[index])


def batch_size_of(inputs: Any) -> int:
    """A detector takes a list of images; most models take the batch as a first dimension."""
    arguments = inputs.values() if isinstance(inputs, Mapping) else inputs
    for argument in [inputs] if isinstance(inputs, torch.Tensor) else arguments:
        if isinstance(argument, list) and argument and isinstance(argument[0], torch.Tensor):
            return len(argument)
        if batched := [tensor for tensor in tensors_in(argument) if tensor.dim()]:
            return len(batched[0])
    return 1


def checksum(inputs: Any) -> str:
    plain = json.dumps(inputs, default=lambda value: type(value).__name__)
    content = hashlib.sha256(plain.encode())
    for name, tensor in named_tensors(inputs, ""):
        content.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        content.update(raw_bytes(tensor))
    return content.hexdigest()[:16]
