"""Locks on cores and cards that every benchfleet process on a host respects.

A *claim* lasts for a worker's life, and only steers other workers elsewhere. A *turn* lasts for
one case, and is exclusive. The kernel releases both when their holder dies.

filelock does not fit here: it polls, so a job that runs case after case would starve another.
"""

import fcntl
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from benchfleet.schemas.errors import UserError

# Not under TMPDIR, which CI jobs on one host do not share.
_DEFAULT_FOLDER = "/var/tmp/benchfleet-locks"


def core_resources(cores: Sequence[int]) -> list[str]:
    return [f"core {core}" for core in cores]


def card_resource(uuid_or_id: str | None) -> str:
    return f"gpu {uuid_or_id}"


def machine_id() -> str:
    """All processes on one kernel get the same id, whatever their host names."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return socket.gethostname()


def folder_id() -> str:
    """All processes that share their locks get the same id. Ask once a lock has been taken."""
    found = _folder().stat()
    return f"{machine_id()} {found.st_dev} {found.st_ino}"


def try_claim(resources: Sequence[str]) -> ExitStack | None:
    """Claims all of them until the stack is closed, or none if any is taken."""
    with ExitStack() as held:
        if all(_try_lock(held.enter_context(_open(name, "claim"))) for name in resources):
            return held.pop_all()
    return None


def claim_first(core_sets: Sequence[list[int]], held: ExitStack) -> list[int] | None:
    """Claims the first set that nobody else has, until `held` is closed."""
    for cores in core_sets:
        if claim := try_claim(core_resources(cores)):
            held.enter_context(claim)
            return cores
    return None


@contextmanager
def turn(resources: Sequence[str], on_wait: Callable[[str], None]) -> Iterator[None]:
    with ExitStack() as held:
        # One order for everyone rules out deadlock.
        for name in sorted(resources):
            file = held.enter_context(_open(name, "turn"))
            if not _try_lock(file):
                on_wait(name)
                fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise _cannot_lock(Path(file.name), error) from error
    return True


def _folder() -> Path:
    return Path(os.environ.get("BENCHFLEET_LOCK_DIR", _DEFAULT_FOLDER))


def _open(resource: str, kind: str) -> BinaryIO:
    folder = _folder()
    path = folder / f"{resource.replace(' ', '-').replace('/', '-')}.{kind}"
    try:
        # Jobs of other users must be able to lock these too, whatever our umask.
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
        return _for_locking(path)
    except OSError as error:
        raise _cannot_lock(path, error) from error


def _for_locking(path: Path) -> BinaryIO:
    """NFS gives an exclusive lock only on a file that is open for writing."""
    reading = open(path, "rb", opener=_not_through_a_link)  # noqa: SIM115
    # Earlier releases made it read-only, which only its owner can change.
    with suppress(PermissionError):
        os.fchmod(reading.fileno(), 0o666)
    try:
        writing = open(path, "r+b", opener=_not_through_a_link)  # noqa: SIM115
    except PermissionError:
        return reading
    reading.close()
    return writing


def _not_through_a_link(path: str, flags: int) -> int:
    """Anyone can write to the folder, and so could point a name there at a file of ours."""
    return os.open(path, flags | os.O_NOFOLLOW)


def _cannot_lock(path: Path, error: OSError) -> UserError:
    return UserError(
        f"cannot lock {path}: {error.strerror}; "
        "set BENCHFLEET_LOCK_DIR to a local folder that all jobs on this host can write to"
    )
