"""The errands that try a script: in a fresh case process, or on its own as a user would."""

import json
import math
import shutil
import signal
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from benchfleet.scheduler.builds.commands import run_to_the_end
from benchfleet.scheduler.child.protocol import USES_FILE
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.errors import CaseEnded
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.masking import mask
from benchfleet.schemas.reduction import Fault, Tried, TrySwitches
from benchfleet.schemas.setting import is_outside_backend

# One write past a buffer ends in any of these, by what happens to lie there.
_OF_BAD_MEMORY = (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS)


@dataclass(frozen=True)
class RanAlone:
    exit_code: int
    stdout: str
    stderr: str


def crash_of(ended: CaseEnded) -> Fault:
    numbers = ended.failure.numbers
    mark = "bad memory" if numbers.get("signal") in _OF_BAD_MEMORY else json.dumps(numbers)
    return Fault("crash", mark, str(ended))


def try_script(
    arm: Arm, text: str, switches: TrySwitches, other_sizes: list[dict[str, int]], attempt: Attempt
) -> tuple[Tried, list[str]]:
    """Also returns the uses of the subsystem that is switched off."""
    setup, part = attempt.setup, Attempt(attempt.setup, attempt.assignment, arm)
    with setup.parents.process(part.runtime, attempt.supervision) as process:
        operators = None
        try:
            operators = process.commands.open_script(text, switches, _backend_folder(part))
            tried = process.commands.check_script(other_sizes)
        except CaseEnded as ended:
            if operators is not None and ended.status == "crashed":
                tried = Tried(crash_of(ended), operators=operators)
            else:
                tried = Tried(unusable=str(ended))
        uses = process.tmp / USES_FILE
        return tried, json.loads(uses.read_text()) if uses.exists() else []


def subsystems(arm: Arm, backend: str, attempt: Attempt) -> list[str]:
    runtime = Attempt(attempt.setup, attempt.assignment, arm).runtime
    with attempt.setup.parents.process(runtime, attempt.supervision) as process:
        return process.commands.subsystems(backend)


def run_alone(arm: Arm, text: str, own_variables: Collection[str], attempt: Attempt) -> RanAlone:
    """It runs in an empty folder, with no compiled code, and must set its own variables."""
    part, parents = Attempt(attempt.setup, attempt.assignment, arm), attempt.setup.parents
    given = (launch := parents.warm(part.runtime).launch).environment
    variables = {name: value for name, value in given.items() if name not in own_variables}
    if path := _backend_folder(part):
        variables["PYTHONPATH"] = ":".join(filter(None, [given.get("PYTHONPATH"), path]))
    attempt.setup.outbox.expect(math.inf)
    with parents.empty_folder() as folder, TemporaryFile() as stdout, TemporaryFile() as stderr:
        Path(folder, "bug.py").write_text(text)
        # The probe of the processor and the precompiled headers would take most of its time.
        toolchain = next(launch.toolchain_folder.glob("toolchain-*/"), folder)
        if (probed := toolchain / "parent-cache/torchinductor_cache_dir").is_dir():
            shutil.copytree(probed, folder / "cache")
        variables |= {"TMPDIR": str(toolchain), "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
        code = run_to_the_end([part.runtime.python, "bug.py"], stdout, stderr, folder, variables)
        for file in (stdout, stderr):
            file.seek(0)
        printed = (mask(file.read().decode(errors="replace")) for file in (stdout, stderr))
        return RanAlone(code, *(one.replace(f"{folder}/", "").strip() for one in printed))


def _backend_folder(attempt: Attempt) -> str | None:
    is_outside = is_outside_backend(attempt.setting.backend)
    return str(attempt.setup.config.working_folder) if is_outside else None
