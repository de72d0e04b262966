"""Compares two steps by running `benchfleet compare`, and remembers what it found."""

import json
import re
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from tempfile import TemporaryFile
from typing import Any

from benchfleet.scheduler.bisecting.search import Trial
from benchfleet.scheduler.bisecting.steps import Steps
from benchfleet.scheduler.builds.commands import run_to_the_end
from benchfleet.scheduler.builds.trees import DoesNotBuild
from benchfleet.scheduler.store.folder import Folder
from benchfleet.schemas.errors import ExitCode, IncompleteError, UserError
from benchfleet.schemas.masking import mask

_WORDS = {
    ("broken", "slow"): "broken",
    ("broken", "fast"): "sound",
    ("differs", "slow"): "different",
    ("differs", "fast"): "the same",
}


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

    def compare(self, earlier: int, later: int, ends: Trial | None, purpose: str) -> Trial:
        key = {"baseline": earlier, "candidate": later, "purpose": purpose}
        known = [entry for entry in self._earlier if key.items() <= entry.items()]
        finding = Trial(**known[0]["finding"]) if known else self._try(earlier, later, ends)
        self.entries.append(key | {"finding": asdict(finding)})
        # If the ends cannot be judged, the user has something to put right, and will try again.
        if not known and (purpose == "search" or finding.state == "slow"):
            self._folder.write(self._journal, json.dumps(self.entries).encode())
        state = _WORDS.get((finding.verdict, finding.state), finding.state)
        self._say(f"{purpose}: {self._steps.describe(later)} is {state} ({finding.detail})")
        return finding

    def _try(self, earlier: int, later: int, ends: Trial | None) -> Trial:
        flags = [*self._flags, *self._steps.flags]
        for arm, step in (("baseline", earlier), ("candidate", later)):
            try:
                flags += [_flag(arm, key) + f"={value}" for key, value in self._steps.arm(step)]
            except DoesNotBuild as cause:
                return Trial("unusable", f"{self._steps.describe(step)}: {mask(str(cause))}")
        if ends:
            flags = _only(ends.slowed, flags)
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
        return _finding(json.loads(output), ends.verdict if ends else None)


def _flag(arm: str, key: str) -> str:
    return "--against" if (arm, key) == ("baseline", "commit") else f"--{arm}-{key}"


def _only(slowed: Collection[str], flags: list[str]) -> list[str]:
    """Later steps need only the models at fault, so this replaces the user's filters."""
    pattern = "|".join(map(re.escape, slowed))
    return [
        *(flag for flag in flags if not flag.startswith("--filter=")),
        f"--filter=^({pattern})$",
    ]


def _finding(cases: list[dict[str, Any]], sought: str | None) -> Trial:
    """At the ends any fault will do. Between them, only the one that is `sought` counts."""

    def having(*verdicts: str) -> list[dict[str, Any]]:
        return [case for case in cases if case["verdict"] in verdicts]

    def say(chosen: list[dict[str, Any]]) -> str:
        notes = (case["reason"] or f"{case['ratio'] - 1:+.1%}" for case in chosen[:3])
        return "; ".join(
            f"{case['name']}: {note}" for case, note in zip(chosen, notes, strict=False)
        )

    for verdict in [sought] if sought else ["regressed", "broken", "differs"]:
        if bad := having(verdict):
            return Trial("slow", say(bad), {case["name"]: case["ratio"] for case in bad}, verdict)
    sought = sought or "regressed"
    good = having("pass", "improved")
    if sought != "regressed":
        # Speed does not matter then, but the answers must have been compared.
        ran = having("pass", "improved", "regressed", "inconclusive", "differs")
        good = [case for case in ran if sought == "broken" or not case["answer_unchecked"]]
    elif unsure := having("inconclusive", "differs"):
        return Trial("unsure", say(unsure))
    if having("broken") or not good:
        return Trial("unusable", say(having("broken") or cases) or "no case was compared")
    return Trial("fast", say(good), verdict=sought)
