"""Runs a script in a thread that is then left waiting for ever.

Nothing is unwound, so no `finally`, `except` or exit handler of the script's can save anything.
"""

import ctypes
import runpy
import shlex
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from ...errors import CaseFailure
from .recording import Recording, patched
from .sparing import sparing_files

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
        changes.enter_context(sparing_files())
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
