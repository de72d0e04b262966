"""Runs one case without a worker, by the commands that a worker would give. `repro` writes for it.

It imports torch only once the variables are set and any other processes have been started.
"""

import faulthandler
import os
import resource
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NoReturn

from .errors import failure_for
from .parent import point_caches_at
from .protocol import SIDES, Block, Code, Commands, Rendezvous, Side, Spec

_WARMUP_STEPS = 5
# A process that ends with any other code was cut short, even if that code is 0.
_FINISHED, _FAILED = 99, 98


@dataclass(frozen=True)
class Procedure:
    """`steps` are the timed ones of each side, or a job's epochs."""

    steps: int = 1
    tolerance: float | None = None
    # Whether to do it all again, on the caches that the first time filled.
    warm_start: bool = False
    # Whether to run it in a child process, so that any way of dying is reported.
    in_a_child: bool = False
    timeout_s: float | None = None
    memory_limit_bytes: float | None = None


def redo(
    folder: str,
    variables: dict[str, str],
    code: dict[str, Any],
    spec: dict[str, Any],
    procedure: dict[str, Any],
) -> NoReturn:
    """Exits 1 if the case fails."""
    if not variables.items() <= os.environ.items():
        # Some are read only as a process starts.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | variables)
    asked, how, folder = Spec(**spec), Procedure(**procedure), str(Path(folder).absolute())
    asked = replace(asked, input_file=asked.input_file and f"{folder}/{asked.input_file}")
    run = partial(_run, Code(folder, **code), asked, how)
    with tempfile.TemporaryDirectory() as scratch:
        point_caches_at(f"{scratch}/caches")
        for start in range(1 + how.warm_start):
            places = _places(asked, f"{scratch}/rendezvous-{start}")
            if asked.parallel or how.in_a_child or how.warm_start:
                passed = _in_children([partial(run, place) for place in places], scratch)
            else:
                passed = run(None)
            if not passed:
                sys.exit(1)
    sys.exit(0)


def _places(spec: Spec, file: str) -> list[Rendezvous | None]:
    """Returns the place of each rank that this process is to start."""
    if not (size := spec.world_size):
        return [None]
    if "LOCAL_RANK" in os.environ:
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT")
        rank, size, local, here, port = (int(os.environ[name]) for name in names)
        address = os.environ["MASTER_ADDR"]
        return [Rendezvous(rank, size, local, here, spec.device, address, port, None, {})]
    # They meet in a file and talk on loopback, so no port is open to the network.
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return [
        Rendezvous(rank, size, rank, size, spec.device, "127.0.0.1", None, file, loopback)
        for rank in range(size)
    ]


def _in_children(runs: list[Callable[[], bool]], scratch: str) -> bool:
    """The first to fail ends the others, which would wait for it."""
    waiting = set()
    for run in runs:
        if child := os.fork():
            waiting.add(child)
            continue
        try:
            tempfile.tempdir = tempfile.mkdtemp(dir=scratch)
            passed = run()
            sys.stdout.flush()
            os._exit(_FINISHED if passed else _FAILED)
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            os._exit(1)
    try:
        while waiting:
            child, status = os.wait()
            waiting.discard(child)
            if (code := os.waitstatus_to_exitcode(status)) != _FINISHED:
                if code != _FAILED:
                    print(f"the process ended early, with code {code}", file=sys.stderr)
                return False
        return True
    finally:
        for child in waiting:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _run(code: Code, spec: Spec, how: Procedure, place: Rendezvous | None) -> bool:
    faulthandler.enable()
    commands, merged = _commands_at(place, spec)
    if how.timeout_s:
        faulthandler.dump_traceback_later(how.timeout_s, exit=True)
    if how.memory_limit_bytes:
        threading.Thread(target=_watch_memory, args=[how.memory_limit_bytes], daemon=True).start()
    try:
        commands.import_model(code)
        commands.load(spec)
        if spec.kind == "accuracy":
            complaint = _check(commands, how)
        elif spec.workload == "job":
            complaint = _epochs(commands, how)
        else:
            complaint = _time(commands, how, merged)
    except Exception as error:
        complaint = failure_for(error).message
    if complaint:
        print(complaint, file=sys.stderr)
    return not complaint


def _commands_at(place: Rendezvous | None, spec: Spec) -> tuple[Commands, Callable[[Block], Block]]:
    """It also gives the function that makes one block of the blocks of all ranks."""
    if place is None:
        from .commands import CaseCommands

        return CaseCommands(), lambda block: block
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[place.local_rank * spec.threads :][: spec.threads] or cores)
    from .parallel.commands import RankCommands

    commands = RankCommands()
    if place.rank:
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    elif place.port and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        # Most of torchrun's settings keep a store on that port already.
        commands.listen(place.address, place.port)
    commands.join(place)

    def merged(block: Block) -> Block:
        return Block.merged([Block(**one) for one in commands.world.gathered(vars(block))])

    return commands, merged


def _check(commands: Commands, how: Procedure) -> str | None:
    result = commands.check_accuracy(how.tolerance)
    for doubt in result.suspect:
        print(doubt.text)
    if result.mismatch:
        return result.mismatch.message
    print("the results agree")
    return None


def _epochs(commands: Commands, how: Procedure) -> str | None:
    for _ in range(how.steps):
        block = commands.time_block("backend", 1)
        print(f"epoch: {block.samples_ms[0] / 1000:.3g} s, loss {block.loss}")
    return None


def _time(commands: Commands, how: Procedure, merged: Callable[[Block], Block]) -> str | None:
    print(f"first call, with all start-up costs: {commands.first_call().seconds:.3g} s")
    commands.graphs()
    if mismatch := commands.check_capture():
        return mismatch
    samples_ms: dict[Side, list[float]] = {side: [] for side in SIDES}
    for side in SIDES:
        commands.time_block(side, _WARMUP_STEPS)
    for side in SIDES * how.steps:
        block = merged(commands.time_block(side, 1))
        if block.recompiled:
            return f"recompiled in the timed loop: {block.recompiled}"
        samples_ms[side] += block.samples_ms
    eager, backend = map(median, samples_ms.values())
    print(f"eager: {eager:.4g} ms, backend: {backend:.4g} ms, speedup: {eager / backend:.3g}")
    for doubt in commands.observe().suspect:
        print(f"suspect: {doubt.text}")
    if (peak := commands.peak_memory("backend")) is not None:
        print(f"peak memory: {peak / 1e6:.3g} MB")
    return None


def _watch_memory(limit_bytes: float) -> None:
    while resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 <= limit_bytes:
        time.sleep(0.01)
    print("past the memory limit", file=sys.stderr, flush=True)
    os._exit(1)
