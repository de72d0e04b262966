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
            path.chmod(0o444)
        return path.open("rb")
    except OSError as error:
        raise UserError(
            f"cannot lock {resource} at {path}: {error.strerror}; "
            "set BENCHFLEET_LOCK_DIR to a folder that all jobs on this host can write to"
        ) from error
