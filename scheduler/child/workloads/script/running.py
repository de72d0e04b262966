"""Runs a script in a thread that is then left waiting for ever.

Nothing is unwound, so no `finally`, `except` or exit handler of the script's can save anything.
"""

import builtins
import ctypes
import io
import os
import runpy
import shlex
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from ...errors import CaseFailure
from .recording import Recording, patched

_RELEASE_THREADS = 2


def run_until(recording: Recording, file: Path, arguments: str) -> None:
    """Returns when the recording is complete or the script has ended. Raises as it does."""
    stopped, errors = threading.Event(), list[BaseException]()

    def stop() -> None:
        # With more threads than cores, OpenMP spins less between regions, and steps take longer.
        with suppress(AttributeError):
            ctypes.CDLL(None).omp_pause_resource_all(_RELEASE_THREADS)
        stopped.set()
        threading.Event().wait()

    def run() -> None:
        try:
            with recording.watching(stop):
                runpy.run_path(str(file), run_name="__main__")
        except BaseException as error:
            errors.append(error)
        stop()

    sys.argv = [str(file), *shlex.split(arguments)]
    sys.path.insert(0, str(file.resolve().parent))
    with ExitStack() as changes:
        changes.enter_context(_sparing_files())
        # Only the main thread may set a handler, and the worker needs the usual ones.
        changes.enter_context(patched(signal, "signal", lambda _: lambda *_: signal.SIG_DFL))
        changes.enter_context(recording.patches())
        threading.Thread(target=run, name="script", daemon=True).start()
        stopped.wait()
    for error in errors:
        if isinstance(error, Exception):
            raise error
        if code := getattr(error, "code", 1):
            raise CaseFailure(f"{file} exited before its first step, with {code!r}")
    if recording.problem:
        raise recording.problem


@contextmanager
def _sparing_files() -> Iterator[None]:
    """What the script would overwrite, and all that it gives `torch.save`, goes to a copy."""
    folder, copies, new = Path(tempfile.mkdtemp()), dict[Path, Path](), set[Path]()

    def diverted(file: Any, writes: bool, always: bool = False) -> Any:
        if not isinstance(file, str | os.PathLike):
            return file
        path = Path(os.fsdecode(file)).absolute()
        # A library's cache goes on with a download where it left off.
        is_cache = path.is_relative_to(folder.parent) or ".cache" in path.parts
        if writes and not (is_cache or path in copies or path in new):
            if always or path.is_file():
                copies[path] = folder / f"{len(copies)}-{path.name}"
            else:
                new.add(path)
        return copies.get(path, file)

    def opening(real: Callable[..., Any]) -> Callable[..., Any]:
        def open_(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            place = diverted(file, writes=not {*"wa+"}.isdisjoint(mode))
            if place is not file and "w" not in mode and not place.exists():
                with real(file, "rb") as old, real(place, "wb") as copy:
                    shutil.copyfileobj(old, copy)
            return real(place, mode, *args, **kwargs)

        return open_

    def saving(real: Callable[..., Any]) -> Callable[..., Any]:
        return lambda obj, f, *rest, **named: real(obj, diverted(f, True, True), *rest, **named)

    with (
        patched(builtins, "open", opening),
        patched(io, "open", opening),
        patched(torch, "save", saving),
    ):
        yield
