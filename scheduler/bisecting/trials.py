"""Compares two steps by running `benchfleet compare`, and remembers what it found."""

import json
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from tempfile import TemporaryFile
from typing import Any

from benchfleet.scheduler.bisecting.commands import run_to_the_end
from benchfleet.scheduler.bisecting.search import Trial
from benchfleet.scheduler.bisecting.steps import DoesNotBuild, Steps
from benchfleet.scheduler.store.folder import Folder
from benchfleet.schemas.errors import ExitCode, IncompleteError, UserError
from benchfleet.schemas.masking import mask


class Trials:
    """It records each trial in the file `journal`, so that a repeated search resumes."""

    def __init__(
        self,
        steps: Steps,
        flags: Sequence[str],
        folder: Folder,
        journal: str,
        say: Callable[[str], None],
    ) -> None:
        self._steps, self._flags, self._say = steps, flags, say
        self._folder, self._journal = folder, journal
        self.entries: list[dict[str, Any]] = []
        self._earlier: list[dict[str, Any]] = []
        if folder.exists(journal):
            try:
                self._earlier = json.loads(folder.read(journal))
            except ValueError as error:
                raise UserError(f"{folder.location}/{journal} is damaged: use --restart") from error
            say(f"resuming after {len(self._earlier)} comparison(s); --restart forgets them")

    def compare(self, earlier: int, later: int, slowed: dict[str, float], purpose: str) -> Trial:
        key = {"baseline": earlier, "candidate": later, "purpose": purpose}
        known = [entry for entry in self._earlier if key.items() <= entry.items()]
        finding = Trial(**known[0]["finding"]) if known else self._try(earlier, later, slowed)
        self.entries.append(key | {"finding": asdict(finding)})
        # If the ends cannot be judged, the user has something to put right, and will try again.
        if not known and (purpose == "search" or finding.state == "slow"):
            self._folder.write(self._journal, json.dumps(self.entries).encode())
        self._say(f"{purpose}: {self._steps.describe(later)} is {finding.state} ({finding.detail})")
        return finding

    def _try(self, earlier: int, later: int, slowed: dict[str, float]) -> Trial:
        flags = list(self._flags)
        for arm, step in (("baseline", earlier), ("candidate", later)):
            try:
                flags += [f"--{arm}-{key}={value}" for key, value in self._steps.arm(step)]
            except DoesNotBuild as cause:
                return Trial("unusable", f"{self._steps.describe(step)}: {mask(str(cause))}")
        if slowed:
            flags = _only(slowed, flags)
        command = [sys.executable, "-P", "-m", "benchfleet", "compare", *flags, "--format=json"]
        with TemporaryFile() as stdout, TemporaryFile() as stderr:
            code = run_to_the_end(command, stdout, stderr)
            for file in (stdout, stderr):
                file.seek(0)
            output, errors = stdout.read(), stderr.read()
        last_words = errors.decode(errors="replace").strip().rpartition("error: ")[2]
        if code == ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        if code == ExitCode.BAD_INPUT:
            return Trial("unusable", last_words)
        if not output:
            raise IncompleteError(f"compare exited with code {code}: {last_words}")
        return _finding(json.loads(output))


def _only(slowed: dict[str, float], flags: list[str]) -> list[str]:
    """Later steps need only the models that got slower, so this replaces the user's filters."""
    pattern = "|".join(map(re.escape, slowed))
    return [
        *(flag for flag in flags if not flag.startswith("--filter=")),
        f"--filter=^({pattern})$",
    ]


def _finding(cases: list[dict[str, Any]]) -> Trial:
    def having(*verdicts: str) -> list[dict[str, Any]]:
        return [case for case in cases if case["verdict"] in verdicts]

    def say(chosen: list[dict[str, Any]]) -> str:
        notes = (case["reason"] or f"{case['ratio'] - 1:+.1%}" for case in chosen[:3])
        return "; ".join(
            f"{case['name']}: {note}" for case, note in zip(chosen, notes, strict=False)
        )

    if slower := having("regressed"):
        return Trial("slow", say(slower), {case["name"]: case["ratio"] for case in slower})
    if unsure := having("inconclusive"):
        return Trial("unsure", say(unsure))
    if having("broken") or not having("pass", "improved"):
        return Trial("unusable", say(having("broken") or cases) or "no case was compared")
    return Trial("fast", say(having("pass", "improved")))
