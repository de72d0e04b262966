"""A folder on a local disk or in S3, in which a file appears whole or not at all."""

import os
import secrets
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TypeVar

from pyarrow import fs

from benchfleet.schemas.errors import IncompleteError, UserError, Warn
from benchfleet.schemas.text import as_utf8, printable

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 16
_LONGEST_OUTAGE_S = 600
_RETRY_EVERY_S = 1


def warn_on_stderr(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


@dataclass
class Patience:
    """Waits for a remote store to come back. All who use the store share one deadline."""

    is_interrupted: Callable[[], bool]
    _failing_since: float | None = None

    def call(self, action: Callable[[], T], folder: "Folder") -> T:
        while True:
            try:
                result = action()
            except FileNotFoundError:
                raise
            except OSError as error:
                if self._failing_since is None:
                    self._failing_since = time.monotonic()
                    folder.warn(
                        f"cannot reach {folder.location}: {error}. The rows are kept, and it is "
                        f"tried again for up to {_LONGEST_OUTAGE_S:g} s"
                    )
                waited_s = time.monotonic() - (self._failing_since or time.monotonic())
                if waited_s > _LONGEST_OUTAGE_S or self.is_interrupted():
                    raise
                time.sleep(_RETRY_EVERY_S)
            else:
                self._failing_since = None
                return result


@dataclass(frozen=True)
class Folder:
    filesystem: fs.FileSystem
    path: str
    location: str
    warn: Warn = field(compare=False)
    patience: Patience | None = field(default=None, compare=False)

    @classmethod
    def at(cls, location: str, warn: Warn = warn_on_stderr) -> "Folder":
        if "://" not in location:
            location = str(Path(os.path.expanduser(location)).absolute())  # noqa: PTH111
            if os.path.isfile(location):  # noqa: PTH113
                hint = "; `import` stores it in one" if location.endswith((".csv", ".json")) else ""
                raise UserError(f"{location} is a file, but results are a folder{hint}")
        elif not location.startswith("s3://"):
            raise UserError(f"{location}: results are a local folder or an s3:// address")
        if as_utf8(location) != location:
            raise UserError(f"{as_utf8(location)}: DuckDB and Arrow need a path that is UTF-8")

        warn = cache(warn)
        if not location.startswith("s3://"):
            return cls(fs.LocalFileSystem(), location, location, warn)
        location = location.rstrip("/")
        return cls(_s3(), location.removeprefix("s3://"), location, warn)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def name(self) -> str:
        return self.real_path.rpartition("/")[2]

    @property
    def real_path(self) -> str:
        return os.path.realpath(self.path) if self.is_local else self.path

    def __truediv__(self, name: str) -> "Folder":
        return replace(self, path=f"{self.path}/{name}", location=f"{self.location}/{name}")

    def exists(self, name: str = "") -> bool:
        path = f"{self.path}/{name}".rstrip("/")
        with self._reading(name):
            found = self._request(lambda: self.filesystem.get_file_info(path))
        return bool(found.type != fs.FileType.NotFound)

    def files(self, recursive: bool = False) -> list[str]:
        """Returns the finished files, by their paths from here."""
        files, folders = self._list()
        for name in folders if recursive else ():
            files += [f"{name}/{inner}" for inner in (self / name).files(recursive)]
        return sorted(files)

    def folders(self) -> list[str]:
        return sorted(self._list()[1])

    def ours_among(self, names: Iterable[str], is_ours: Callable[[str], object]) -> list[str]:
        """It warns once of each file that is not ours."""
        ours = []
        for name in names:
            if is_ours(name):
                ours.append(name)
            else:
                file = printable(f"{self.location}/{name}")
                self.warn(f"{file} is left alone: benchfleet did not write it under that name")
        return ours

    def read(self, name: str) -> bytes:
        def download() -> bytes:
            with self.filesystem.open_input_file(f"{self.path}/{name}") as file:
                return bytes(file.read())

        with self._reading(name):
            return Path(self.path, name).read_bytes() if self.is_local else self._request(download)

    def write(self, name: str, content: bytes) -> None:
        def upload() -> None:
            # An object appears only once its upload is complete.
            with self.filesystem.open_output_stream(path, compression=None) as file:
                file.write(content)

        with self._writing(name) as path:
            if self.is_local:
                try:
                    write_atomically(Path(path), content)
                except FileNotFoundError:
                    # The folder was moved or removed under the write, which makes it again.
                    write_atomically(Path(path), content)
            else:
                self._request(upload)

    def delete(self, name: str) -> None:
        with self._writing(name) as path, suppress(FileNotFoundError):
            self._request(lambda: self.filesystem.delete_file(path))

    def sync(self) -> None:
        """Makes the names of the files written so far survive a power cut."""
        if self.is_local:
            with self._writing(""):
                descriptor = os.open(self.path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """On S3 the work is mostly waiting, so the calls overlap."""
        if self.is_local:
            return [function(item) for item in items]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(function, items))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other invocations out meanwhile. S3 has no locks, so callers must do without."""
        if not self.is_local:
            yield
            return
        # Imported late, since it brings in asyncio, and readers need no lock.
        from filelock import FileLock

        with self._writing("_lock") as path:
            held = FileLock(path).acquire()
        with held:
            yield

    def _list(self) -> tuple[list[str], list[str]]:
        """Returns the files and the folders that are not hidden."""
        with self._reading(""):
            if self.is_local:
                # Arrow cannot list a folder in which one name is not UTF-8.
                kinds = {}
                with suppress(FileNotFoundError), os.scandir(self.path) as entries:
                    kinds = {entry.name: (entry.is_file(), entry.is_dir()) for entry in entries}
            else:
                inside = fs.FileSelector(self.path, True)
                found = self._request(lambda: self.filesystem.get_file_info(inside))
                kinds = {entry.base_name: (entry.is_file, not entry.is_file) for entry in found}
        visible = [name for name in kinds if not name.startswith(".")]
        names = self.ours_among(visible, lambda name: name.isascii() or as_utf8(name) == name)
        return [n for n in names if kinds[n][0]], [n for n in names if kinds[n][1]]

    def _request(self, action: Callable[[], T]) -> T:
        return self.patience.call(action, self) if self.patience else action()

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise UserError(f"cannot read {self.location}/{name}: {cause}") from error

    @contextmanager
    def _writing(self, name: str) -> Iterator[str]:
        try:
            yield f"{self.path}/{name}"
        except OSError as error:
            cause = error.strerror or error
            raise IncompleteError(f"cannot write {self.location}/{name}: {cause}") from error


def write_atomically(path: Path, content: bytes) -> None:
    # The leading dot hides it from pyarrow, and the ending from DuckDB's globs.
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _s3() -> fs.S3FileSystem:
    """AWS's variables configure it. It is built directly, as a URI would ask AWS its region."""
    return fs.S3FileSystem(
        endpoint_override=os.environ.get("AWS_ENDPOINT_URL_S3", os.environ.get("AWS_ENDPOINT_URL")),
        region=os.environ.get("AWS_REGION", os.environ.get("AWS_DEFAULT_REGION")),
    )
