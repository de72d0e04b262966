"""Inductor's probe of the processor and its precompiled headers, kept between invocations.

Each invocation works on a copy of what a warm parent made. So nothing that a case compiles can
reach a later one, and a cold start is as cold with the copy as without it.
"""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...schemas.setting import is_compiler_variable
from . import private
from .errors import describe_error

_MOST_BYTES = 2 << 30
_ABANDONED_AFTER_S = 3600
_READ_BY_COMPILERS = (
    *("CXX", "CC", "CFLAGS", "CXXFLAGS", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"),
    *("LD_LIBRARY_PATH", "ATEN_CPU_CAPABILITY"),
)
_EMPTY_KERNEL = '#include <torch/csrc/inductor/cpp_prefix.h>\nextern "C" void kernel(float* x) {}'


class Toolchain:
    """Make it before inductor is imported, which is when that chooses where its headers go.

    Parents that share a temporary folder share the work. `kept_in` is the user's cache folder.
    """

    def __init__(self, kept_in: str | None) -> None:
        key = _key()
        self.folder = Path(tempfile.gettempdir(), f"toolchain-{key}")
        self._archive = Path(kept_in, f"{key}.zip") if kept_in else None
        self._began, self._ended = (self.folder.with_suffix(f".{x}") for x in ("began", "ended"))
        self._helper: int | None = None
        self.folder.mkdir(exist_ok=True)
        os.environ["TMPDIR"] = tempfile.tempdir = str(self.folder)

    def begin(self) -> None:
        """Headers take longest, so a child builds them while this process imports."""
        if not private.BUILD_KERNEL.exists():
            return
        with self._locked():
            if self._began.exists():
                return
            self._began.touch()
            if self._restore():
                return
        if helper := os.fork():
            self._helper = helper
            return
        try:
            # Should the probe disagree, these headers are for other flags, and go unused.
            private.TRUST_THE_ISA.set_if_there(True)
            _build_empty_kernel()
        finally:
            os._exit(0)

    def finish(self) -> tuple[float | None, str | None]:
        """Returns the seconds that it took whichever parent was first, or else its error."""
        try:
            _build_empty_kernel()
        except private.Lacking:
            return None, None
        except Exception as error:
            # Only the worker knows whether its cases need C++ at all.
            return None, describe_error(error)
        finally:
            if self._helper:
                os.waitpid(self._helper, 0)
        # No parent takes a case before this is done, so no case's files are kept.
        with self._locked():
            if not self._ended.exists():
                self._ended.touch()
                # A cache that cannot be written costs only time.
                with suppress(OSError):
                    self._keep()
        return self._ended.stat().st_mtime - self._began.stat().st_mtime, None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self.folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _restore(self) -> bool:
        if not (self._archive and self._archive.is_file()):
            return False
        with tempfile.TemporaryDirectory() as unpacked:
            try:
                # It checks each file's checksum as it goes.
                with zipfile.ZipFile(self._archive) as archive:
                    archive.extractall(unpacked)
            except (zipfile.BadZipFile, EOFError, OSError):
                with suppress(OSError):
                    self._archive.unlink()
                return False
            shutil.copytree(unpacked, self.folder, copy_function=os.replace, dirs_exist_ok=True)
        with suppress(OSError):
            os.utime(self._archive)
        return True

    def _keep(self) -> None:
        if self._archive is None or self._archive.exists():
            return
        kept_in = self._archive.parent
        kept_in.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=kept_in, suffix=".part") as part:
            with zipfile.ZipFile(part, "w") as archive:
                for file in self.folder.rglob("*"):
                    name = file.relative_to(self.folder)
                    # Another parent may be at work in a temporary folder of its own.
                    if file.is_file() and not name.parts[0].startswith(("tmp", "cc")):
                        archive.write(file, name)
            part.flush()
            os.link(part.name, self._archive)
        drop_the_oldest(kept_in)


def drop_the_oldest(kept_in: Path, most_bytes: int = _MOST_BYTES) -> None:
    """A run that is reading one loses nothing, since it holds the file open."""
    archives = sorted(kept_in.glob("*.zip"), key=lambda one: -one.stat().st_mtime)
    total = 0
    for archive in archives:
        total += archive.stat().st_size
        if total > most_bytes:
            archive.unlink(missing_ok=True)
    for part in kept_in.glob("*.part"):
        if time.time() - part.stat().st_mtime > _ABANDONED_AFTER_S:
            part.unlink(missing_ok=True)


def _build_empty_kernel() -> None:
    """This makes inductor probe the vector ISA and precompile its headers, under file locks."""
    private.BUILD_KERNEL.get()(["float*"], _EMPTY_KERNEL)


def _key() -> str:
    """Hashes all that the probe and the headers depend on. Torch hashes the headers' text too."""
    torch = sys.modules["torch"]
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    variables = {
        name: value
        for name, value in sorted(os.environ.items())
        if name in _READ_BY_COMPILERS or (is_compiler_variable(name) and "CACHE" not in name)
    }
    facts = [
        *(sys.executable, sys.version, platform.libc_ver(), _processor(), variables),
        *(torch.__file__, torch.__version__, torch.version.git_version),
        private.EXTENSION_FILE.exists() and _stamp(private.EXTENSION_FILE.get()),
        compiler and (_stamp(compiler), _version_of(compiler)),
    ]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


def _stamp(file: str) -> tuple[str, int, int]:
    found = Path(file).stat()
    return os.path.realpath(file), found.st_size, found.st_mtime_ns


def _version_of(compiler: str) -> bytes:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run([compiler, "--version"], capture_output=True, timeout=30).stdout
    return b""


def _processor() -> list[str]:
    """A home folder may be shared by unlike machines."""
    lines = [platform.machine()]
    with suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        lines += [line for line in first if line.startswith(("model", "flags", "Features", "CPU"))]
    return lines
