"""Keeps two commands from changing one file or baseline at once, which would lose a change."""

import fcntl
import os
import random
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from benchfleet.scheduler.store.folder import Folder
from benchfleet.schemas.errors import IncompleteError
from benchfleet.schemas.run import new_stamp

_CLAIMS = "_claims"
# An update takes seconds, so a claim that stands this long was left by a command that died.
_ABANDONED_AFTER_S = 120


@contextmanager
def updating_file(path: Path) -> Iterator[None]:
    """Read the file only inside it. The lock's file is removed, since this may be a checkout."""
    real = Path(os.path.realpath(path))
    lock = real.with_name(f".{real.name[:200]}.lock")
    with ExitStack() as held:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            while not _holds(lock, held.enter_context(lock.open("ab")).fileno()):
                held.close()
        except OSError as error:
            raise IncompleteError(f"cannot write {path}: {error.strerror}") from error
        held.callback(lock.unlink, missing_ok=True)
        yield


def _holds(lock: Path, descriptor: int) -> bool:
    """It is False if the last holder removed the file while we waited for it."""
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), lock.stat())
    return False


def updating_folder(folder: Folder) -> AbstractContextManager[None]:
    return folder.locked() if folder.is_local else _claimed(folder / _CLAIMS)


@contextmanager
def _claimed(claims: Folder) -> Iterator[None]:
    """S3 has no locks. But of two who each write a claim and then look, one sees the other's."""
    ours, first_seen = new_stamp(), dict[str, float]()
    try:
        while True:
            claims.write(ours, b"claimed")
            if not (others := set(claims.files()) - {ours}):
                break
            claims.delete(ours)
            claims.warn(f"waiting for another update, which has a claim in {claims.location}")
            first_seen = {name: first_seen.get(name, time.monotonic()) for name in others}
            for name, seen_at in first_seen.items():
                if time.monotonic() - seen_at > _ABANDONED_AFTER_S:
                    claims.delete(name)
            time.sleep(random.uniform(0.1, 1))
        yield
    finally:
        claims.delete(ours)
