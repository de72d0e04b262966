"""A run's `_status`: what each driver that is at work last said. It goes when the driver ends."""

import json
import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import psutil
from pydantic import AwareDatetime, ConfigDict, Field

from benchfleet.scheduler.store.folder import Folder
from benchfleet.schemas.base import Schema, digest
from benchfleet.schemas.errors import UserError

STATUS = "_status"
HEARTBEAT_EVERY_S = 10
SILENT_AFTER_S = 60
_OURS = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}\.json")


def _pid_space() -> str | None:
    """Two processes have the same one only if a process id means the same to both."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return digest([boot, str(Path("/proc/self/ns/pid").readlink())], 16)
    return None


class RunningCase(Schema):
    model_config = ConfigDict(extra="ignore")

    case_id: str
    worker: str
    node: str
    since: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    phase: str = "start"
    log_tail: str = ""


class Heartbeat(Schema):
    # Whoever watches may have an older release than the driver.
    model_config = ConfigDict(extra="ignore")

    partition_ids: tuple[int, ...]
    running: tuple[RunningCase, ...] = ()
    time_left_s: float | None = None
    at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    pid: int = Field(default_factory=os.getpid)
    pid_space: str | None = Field(default_factory=_pid_space)

    @property
    def age_s(self) -> float:
        return (datetime.now(UTC) - self.at).total_seconds()

    def driver_state(self) -> Literal["running", "silent", "died"]:
        """Only on the driver's own machine is its death certain."""
        if self.pid_space and self.pid_space == _pid_space() and _has_ended(self.pid):
            return "died"
        # One from the future comes from a wrong clock, and would look fresh for hours.
        return "running" if abs(self.age_s) < SILENT_AFTER_S else "silent"


def _has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def heartbeat_file(driver_id: str) -> str:
    return f"{STATUS}/{driver_id}.json"


def write_heartbeat(run: Folder, driver_id: str, heartbeat: Heartbeat) -> None:
    content = json.dumps(heartbeat.model_dump(), default=datetime.isoformat)
    run.write(heartbeat_file(driver_id), content.encode())


def heartbeats(run: Folder) -> dict[str, Heartbeat]:
    """They are keyed by the stamp that each driver took for its id."""
    folder, found = run / STATUS, {}
    for name in filter(_OURS.fullmatch, folder.files()):
        try:
            found[name.removesuffix(".json")] = Heartbeat(**json.loads(folder.read(name)))
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(f"{folder.location}/{name} is damaged: delete it") from error
        except UserError:
            # Its driver may have ended just now.
            if folder.exists(name):
                raise
    return found
