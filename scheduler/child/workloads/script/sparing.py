"""Keeps a script that is only being measured from harming the files that were there before it.

What it would overwrite, and all that it gives `torch.save`, goes to a copy. What it would delete or
move stays, as when it clears its output folder.
"""

import builtins
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .recording import patched

_CACHES = {".cache", "__pycache__"}
_Original = Callable[..., Any]


@contextmanager
def sparing_files() -> Iterator[None]:
    files = _Sparing()
    changes: list[tuple[Any, str, _Original]] = [
        *((owner, "open", files.open) for owner in (builtins, io)),
        *((os, name, files.delete) for name in ("remove", "unlink", "rmdir")),
        *((os, name, files.move) for name in ("rename", "replace")),
        (shutil, "rmtree", files.delete),
        (os, "mkdir", files.make_folder),
        (torch, "save", files.save),
    ]
    with ExitStack() as held:
        for owner, name, change in changes:
            held.enter_context(patched(owner, name, partial(partial, change)))
        yield


class _Sparing:
    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp())
        self._copies: dict[Path, Path] = {}
        # What the script made, and what it takes to be gone.
        self._new, self._spared = set[Path](), set[Path]()

    def open(self, real: _Original, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        place = self._diverted(file, writes=not {*"wax+"}.isdisjoint(mode))
        if place is not file and "w" not in mode and not place.exists():
            with real(file, "rb") as old, real(place, "wb") as copy:
                shutil.copyfileobj(old, copy)
        return real(place, mode, *args, **kwargs)

    def save(self, real: _Original, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        return real(obj, self._diverted(f, writes=True, always=True), *args, **kwargs)

    def delete(self, real: _Original, path: Any, *args: Any, **kwargs: Any) -> None:
        # Only `rmtree` names a file by its open folder, and that call has been judged already.
        if kwargs.get("dir_fd") is None and self._is_the_users(_absolute(path)):
            self._spared.add(_absolute(path))
        else:
            real(path, *args, **kwargs)

    def make_folder(self, real: _Original, path: Any, *args: Any, **kwargs: Any) -> None:
        place = _absolute(path)
        if not (place.is_dir() and _is_within(place, self._spared)):
            real(path, *args, **kwargs)
            self._new.add(place)

    def move(self, real: _Original, src: Any, dst: Any, **kwargs: Any) -> None:
        source, target = _absolute(src), _absolute(dst)
        if source in self._copies:
            self._copies[target] = self._copies[source]
        elif not (self._is_the_users(source) or self._is_the_users(target)):
            real(src, dst, **kwargs)
            self._new.add(target)
        elif source.is_file():
            place = self._diverted(target, writes=True, always=True)
            (shutil.copyfile if self._is_the_users(source) else shutil.move)(source, place)
        else:
            self._spared.add(source)

    def _diverted(self, file: Any, writes: bool, always: bool = False) -> Any:
        if not isinstance(file, str | os.PathLike):
            return file
        path = _absolute(file)
        if writes and not (self._is_cache(path) or path in self._copies or path in self._new):
            if always or path.is_file():
                self._copies[path] = self._folder / f"{len(self._copies)}-{path.name}"
            elif not path.exists():
                self._new.add(path)
        return self._copies.get(path, file)

    def _is_the_users(self, path: Path) -> bool:
        return os.path.lexists(path) and not (_is_within(path, self._new) or self._is_cache(path))

    def _is_cache(self, path: Path) -> bool:
        """A library's cache goes on with a download where it left off."""
        return path.is_relative_to(self._folder.parent) or not _CACHES.isdisjoint(path.parts)


def _absolute(file: Any) -> Path:
    return Path(os.fsdecode(file)).absolute()


def _is_within(path: Path, places: set[Path]) -> bool:
    return not places.isdisjoint([path, *path.parents])
