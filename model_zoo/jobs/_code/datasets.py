"""MNIST and WikiText-2 from their usual files, or learnable stand-ins of the same shape."""

import gzip
import hashlib
import struct
from dataclasses import dataclass
from pathlib import Path

import torch

SYNTHETIC = "synthetic"
SIDE, DIGITS = 28, 10
_IMAGES = {"full": 60_000, "tiny": 512}
_TOKENS = {"full": 2_088_628, "tiny": 4_000}
_WORDS = {"full": 33_278, "tiny": 64}
_UNSIGNED_BYTES = 0x0800
_FOLLOWERS = 4


@dataclass(frozen=True)
class Digits:
    name: str
    images: torch.Tensor
    labels: torch.Tensor


@dataclass(frozen=True)
class Text:
    name: str
    tokens: torch.Tensor
    words: int


def digits(data_dir: str | None, scale: str) -> Digits:
    if data_dir is None:
        labels = torch.randint(DIGITS, (_IMAGES[scale],))
        patterns = torch.randint(128, (DIGITS, 1, SIDE, SIDE), dtype=torch.uint8)
        noise = torch.randint(128, (len(labels), 1, SIDE, SIDE), dtype=torch.uint8)
        return Digits(SYNTHETIC, patterns[labels] + noise, labels)
    image_file, label_file = (
        _find(data_dir, f"train-{kind}-ubyte", f"train-{kind.replace('-', '.')}-ubyte")
        for kind in ("images-idx3", "labels-idx1")
    )
    contents = _read(image_file), _read(label_file)
    images, labels = _idx(contents[0], 3, image_file), _idx(contents[1], 1, label_file)
    if images.shape != (len(labels), SIDE, SIDE) or labels.max() >= DIGITS:
        raise ValueError(f"{image_file} and {label_file} are not MNIST's images and their labels")
    return Digits(_named("MNIST", *contents), images[:, None], labels.long())


def text(data_dir: str | None, scale: str) -> Text:
    if data_dir is None:
        return Text(SYNTHETIC, _chain(_TOKENS[scale], _WORDS[scale]), _WORDS[scale])
    content = _read(_find(data_dir, "wiki.train.tokens", "train.txt"))
    numbers: dict[bytes, int] = {}
    words = (word for line in content.splitlines() for word in (*line.split(), b"<eos>"))
    tokens = [numbers.setdefault(word, len(numbers)) for word in words]
    return Text(_named("WikiText-2", content), torch.tensor(tokens), len(numbers))


def _chain(length: int, words: int) -> torch.Tensor:
    """Each word is followed by one of a few others, which a model can learn."""
    followers = torch.randint(words, (words, _FOLLOWERS)).tolist()
    tokens = [0]
    for choice in torch.randint(_FOLLOWERS, (length - 1,)).tolist():
        tokens.append(followers[tokens[-1]][choice])
    return torch.tensor(tokens)


def _find(data_dir: str, *names: str) -> Path:
    for name in names:
        for pattern in (name, f"{name}.gz"):
            if found := sorted(filter(Path.is_file, Path(data_dir).rglob(pattern))):
                return found[0]
    raise FileNotFoundError(f"--data-dir {data_dir} has no {' or '.join(names)} in or below it")


def _read(file: Path) -> bytes:
    return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()


def _idx(content: bytes, dimensions: int, file: Path) -> torch.Tensor:
    start = 4 * (1 + dimensions)
    magic, *shape = struct.unpack(f">{1 + dimensions}I", content[:start].ljust(start, b"\0"))
    if (
        magic != _UNSIGNED_BYTES + dimensions
        or not 0 < len(content) - start == torch.Size(shape).numel()
    ):
        raise ValueError(f"{file} is cut short, or is not an IDX file of {dimensions} dimension(s)")
    return torch.frombuffer(bytearray(content[start:]), dtype=torch.uint8).reshape(shape)


def _named(name: str, *contents: bytes) -> str:
    return f"{name} {hashlib.sha256(b''.join(contents)).hexdigest()[:12]}"
