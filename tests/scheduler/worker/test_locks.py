import errno
import fcntl
import os

import pytest

from benchfleet.scheduler.worker.host import locks
from benchfleet.schemas.errors import UserError


@pytest.fixture(autouse=True)
def on_nfs(monkeypatch, tmp_path):
    """There, flock(2) says, an exclusive lock needs a file that is open for writing."""

    def flock(file, operation, real=fcntl.flock):
        if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        real(file, operation)

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setenv("BENCHFLEET_LOCK_DIR", str(tmp_path))


def test_a_lock_holds_on_nfs_even_in_a_file_of_an_earlier_release(tmp_path):
    (earlier := tmp_path / "core-0.claim").touch(0o444)
    with locks.try_claim(["core 0"]), locks.turn(["core 0"], print):
        assert locks.try_claim(["core 0"]) is None
    assert earlier.stat().st_mode & 0o777 == 0o666


def test_a_file_system_without_locks_is_named(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(UserError, match=r"core-0.claim: No locks available; set BENCHFLEET_LOCK"):
        locks.try_claim(["core 0"])


def test_a_link_in_the_folder_is_not_followed(tmp_path):
    (own := tmp_path / "own").touch(0o600)
    (tmp_path / "core-0.claim").symlink_to(own)
    with pytest.raises(UserError, match="cannot lock"):
        locks.try_claim(["core 0"])
    assert own.stat().st_mode & 0o777 == 0o600
