"""Runs one command, and sees to it that nothing it starts outlives it or its owner.

The owner, such as a worker, holds the other end of a pipe, which closes however the owner ends.
"""

import ctypes
import json
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def command_for(
    command: Sequence[str], owner_pipe: int, control: int, cores: list[int], grace_s: float = 0
) -> list[str]:
    """With `grace_s`, a command that has lost its owner is asked to end before it is killed."""
    return [
        sys.executable,
        "-P",
        __file__,
        json.dumps([owner_pipe, control, cores, grace_s]),
        *command,
    ]


def kill_descendants(root: psutil.Process, spared: Collection[int] = ()) -> None:
    """Repeats until none is left alive, because they may be forking meanwhile."""
    while living := [p for p in root.children(recursive=True) if p.pid not in spared and _alive(p)]:
        for process in living:
            with suppress(psutil.Error):
                process.kill()


def _alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _reset_inherited_state(cores: list[int]) -> None:
    # Ray blocks SIGINT in its workers, and a core dump would land in the model's folder.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        os.sched_setaffinity(0, cores)
        # Orphans come to us rather than to init, even those that left their session.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _supervise(owner_pipe: int, control: int, grace_s: float, command: list[str]) -> None:
    child = subprocess.Popen(command, pass_fds=[control], start_new_session=True)

    def kill_when_abandoned() -> None:
        os.read(owner_pipe, 1)
        if grace_s:
            with suppress(ProcessLookupError):
                os.kill(child.pid, signal.SIGTERM)
            # If it ends sooner, so does this process.
            time.sleep(grace_s)
        kill_descendants(psutil.Process())

    threading.Thread(target=kill_when_abandoned, daemon=True).start()
    pid, status = os.wait()
    while pid != child.pid:
        pid, status = os.wait()
    kill_descendants(psutil.Process())
    with suppress(ChildProcessError):
        while os.wait():
            pass
    _report(control, {"of": "parent", "code": os.waitstatus_to_exitcode(status)})


def _report(control: int, reply: object) -> None:
    """The supervisor reports its own id, and at the end a `protocol.Exit`."""
    with suppress(OSError):
        os.write(control, json.dumps({"reply": reply}).encode() + b"\n")


def main() -> None:
    (owner_pipe, control, cores, grace_s), command = json.loads(sys.argv[1]), sys.argv[2:]
    # Ray kills a dying worker's direct children, and we must outlive the worker to do our job.
    if os.fork():
        os._exit(0)
    _report(control, os.getpid())
    _reset_inherited_state(cores)
    _supervise(owner_pipe, control, grace_s, command)
    os._exit(0)


if __name__ == "__main__":
    main()
