"""The bundle format: a zip of one JSON file and raw tensor data. Reading it runs no code."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ...errors import CaseFailure, describe_error
from ...state.tensors import raw_bytes

VERSION = 1
MAX_TENSOR_BYTES = 1 << 20
_INDEX = "inputs.json"


@dataclass(frozen=True)
class Pixels:
    """Stored as bytes, and read back as floats from 0 to 1."""

    values: torch.Tensor


def write(inputs: Any, file: str, check_size: bool) -> None:
    blobs: dict[str, bytes] = {}

    def encode(value: Any, name: str) -> Any:
        if isinstance(value, Pixels):
            return encode(value.values, name) | {"pixels": True}
        if isinstance(value, torch.Tensor):
            entry, content = _encode_tensor(value, name, check_size)
            blobs[member := f"{len(blobs)}.bin"] = content
            return entry | {"data": member}
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {"dict": {key: encode(item, f"{name}[{key!r}]") for key, item in value.items()}}
        if isinstance(value, list | tuple):
            kind = "list" if isinstance(value, list) else "tuple"
            return {kind: [encode(item, f"{name}[{k}]") for k, item in enumerate(value)]}
        if isinstance(value, bool | int | float | str | None):
            return {"value": value}
        raise CaseFailure(f"{name} is a {type(value).__name__}, which a bundle cannot hold")

    index = json.dumps({"version": VERSION, "inputs": encode(inputs, "inputs")}, indent=1)
    with zipfile.ZipFile(file, "w") as archive:
        for member, content in {_INDEX: index.encode(), **blobs}.items():
            # Undated, so that the same inputs give the same file.
            archive.writestr(zipfile.ZipInfo(member), content, zipfile.ZIP_DEFLATED)


def _encode_tensor(tensor: torch.Tensor, name: str, check: bool) -> tuple[dict[str, Any], bytes]:
    if tensor.layout != torch.strided or tensor.is_quantized:
        raise CaseFailure(f"{name} is sparse or quantized, which a bundle cannot hold")
    content = raw_bytes(tensor)
    first = content[: tensor.element_size()]
    constant = content == first * tensor.numel()
    if check and not constant and len(content) > MAX_TENSOR_BYTES:
        raise CaseFailure(
            f"{name} has shape {list(tensor.shape)} and takes {len(content):,} bytes, past the "
            f"limit of {MAX_TENSOR_BYTES:,} for a tensor that is not constant. "
            "--skip-size-check stores it all the same"
        )
    entry = {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "constant": constant,
        "channels_last": not tensor.is_contiguous()
        and tensor.is_contiguous(memory_format=torch.channels_last),
    }
    return entry, first if constant else content


def is_bundle(file: str) -> bool:
    with zipfile.ZipFile(file) as archive:
        return _INDEX in archive.namelist()


def read(file: str) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["version"] > VERSION:
                raise CaseFailure(
                    f"{file} is a bundle of version {index['version']}: upgrade benchfleet"
                )
            return _decode(index["inputs"], archive)
    except CaseFailure:
        raise
    except Exception as error:
        raise CaseFailure(f"{file} is damaged: {describe_error(error)}") from error


def _decode(entry: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    if "value" in entry:
        return entry["value"]
    if "dict" in entry:
        return {key: _decode(item, archive) for key, item in entry["dict"].items()}
    for name, kind in (("list", list), ("tuple", tuple)):
        if name in entry:
            return kind(_decode(item, archive) for item in entry[name])

    dtype, content = vars(torch)[entry["dtype"]], bytearray(archive.read(entry["data"]))
    flat = torch.frombuffer(content, dtype=dtype) if content else torch.empty(1, dtype=dtype)
    if entry["constant"]:
        flat = flat.expand(torch.Size(entry["shape"]).numel())
    layout = torch.channels_last if entry["channels_last"] else torch.contiguous_format
    tensor = flat.reshape(entry["shape"]).clone(memory_format=layout)
    return tensor / 255 if entry.get("pixels") else tensor
