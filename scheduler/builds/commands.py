"""Runs a build or a comparison so that it ends when `bisect` does, however that ends."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from benchfleet.scheduler.worker.host import machine
from benchfleet.scheduler.worker.process import supervisor

# A comparison needs a few seconds to store its rows and stop its workers.
_GRACE_S = 15


def run_to_the_end(
    command: Sequence[str],
    stdout: IO[bytes],
    stderr: IO[bytes],
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> int:
    """Whether it returns the exit code or raises, all that the command started has ended."""
    (owner_pipe, held_end), (reports, control) = os.pipe(), os.pipe()
    with os.fdopen(reports, "rb") as replies:
        try:
            with os.fdopen(owner_pipe), os.fdopen(control, "wb"):
                subprocess.run(
                    supervisor.command_for(
                        command, owner_pipe, control, machine.usable_cpus(), _GRACE_S
                    ),
                    pass_fds=[owner_pipe, control],
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
            last = json.loads([b"{}", *replies][-1]).get("reply")
            return int(last["code"]) if isinstance(last, dict) else 1
        finally:
            os.close(held_end)
            replies.read()
