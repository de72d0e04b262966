"""All that passes between the driver and a worker."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchfleet.schemas.case import Case, Model
from benchfleet.schemas.comparison import Comparison
from benchfleet.schemas.failure import Failure
from benchfleet.schemas.masking import mask
from benchfleet.schemas.row import Row
from benchfleet.schemas.setting import DeviceType, Method, Setting
from benchfleet.schemas.tree import Tree

DEFAULT_TIMEOUT_S = 1800.0
LOOPBACK = "127.0.0.1"

Address = tuple[str, int]


@dataclass(frozen=True)
class TimeShare:
    """A comparison starts no pair that would end after `share_s`, and is cut off at `limit_s`."""

    share_s: float
    limit_s: float
    # How much of the whole budget went before this case began.
    spent_s: float = 0

    def budget_for(self, seconds: float) -> float:
        """Estimates the whole budget under which this case would have had that long."""
        has_a_part = 0 < self.share_s < self.limit_s
        return self.spent_s + seconds * (self.limit_s / self.share_s if has_a_part else 1)


@dataclass(frozen=True)
class ZooCopy:
    """A user's zoo, on its way to another machine: each file's content and mode, by its path."""

    files: dict[str, tuple[bytes, int]]
    zoo_inside: str
    # What was too large to send, by its path here and its path on the driver's machine.
    links: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SentTree:
    """An arm's copy of a repository, as a worker is given it."""

    files: Path | ZooCopy
    # The user's checkouts, from none of which the arm may import.
    homes: list[str]
    # The path from its top of each zoo that lies in it.
    zoos: dict[str, Path]


@dataclass(frozen=True)
class Assignment:
    case: Case
    model: Model
    time_share: TimeShare | None = None
    # On several devices, the workers of the ranks from 1 on. They hear of it from this one.
    other_ranks: tuple[Address, ...] = ()
    lane: int = 0
    # Those that have yet to start, for each worker.
    cases_waiting: float = 0
    # It is called with the attempt in place of the case's scenario, and gives the outcome's answer.
    errand: Callable[[Any], object] | None = None


@dataclass(frozen=True)
class WorkerConfig:
    """What every worker of an invocation is told."""

    settings: list[Setting]
    method: Method = field(default_factory=Method)
    device_aliases: dict[str, str] = field(default_factory=dict)
    no_skip: bool = False
    timeout_s: float = DEFAULT_TIMEOUT_S
    memory_limit_bytes: int | None = None
    # For each backend, the models that use it: one of them may be what registers it.
    examples: dict[str, list[Model]] = field(default_factory=dict)
    # The driver's environment, if the worker is on its machine; else the node's own is used.
    environment: dict[str, str] | None = None
    # Each of the user's zoos: its path if the worker is on the driver's machine, else a copy.
    zoos: dict[str, Path | ZooCopy] = field(default_factory=dict)
    trees: dict[Tree, SentTree] = field(default_factory=dict)
    # The driver's, from which the user's relative paths start.
    working_folder: Path = field(default_factory=Path.cwd)
    comparison: Comparison | None = None
    # In the whole plan, among which a comparison shares its chance of a false alarm.
    planned_cases: int = 1
    # Under --pdb, where the driver lends its terminal.
    terminal: str | None = None
    # If any case takes several workers, what they know each other by.
    link_key: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Placement:
    """Where one worker runs. It takes the first of `core_sets` that nobody else has claimed."""

    node: str
    core_sets: list[list[int]]
    threads: int
    gpu: bool = False
    # What the user should know of it.
    warning: str | None = None
    # The node's, as the cluster knows it. Nothing listens on any other.
    address: str = LOOPBACK


@dataclass(frozen=True)
class Ready:
    """The columns that even a lost worker's rows can have, and where a lead finds it."""

    node: str
    cores: list[int]
    threads: int
    isolation: str
    device: DeviceType
    device_name: str
    link: Address | None = None


@dataclass(frozen=True)
class Refused:
    """The worker cannot do what was asked, and starting it again would not help."""

    cause: str


class Remark(str):
    """A notice that is no warning."""


@dataclass(frozen=True)
class Update:
    """It comes every few seconds even if nothing is new, unless the worker is stuck."""

    case_id: str | None = None
    phase: str | None = None
    log_tail: str = ""
    notices: tuple[str, ...] = ()
    # The case's, if that is settled. It stands should the worker never return another.
    outcome: "Outcome | None" = None
    lane: int = 0
    # What to store if the run is interrupted now. It is sent once, and holds until the next.
    so_far: "Outcome | None" = None
    # What the case has shown so far, for the person who is waiting.
    progress: str | None = None


@dataclass(frozen=True)
class Outcome:
    row: Row
    log: str = ""
    trace: bytes | None = None
    infrastructure_fault: bool = False
    # Compressed, by the ids that the row holds.
    evidence: dict[str, bytes] = field(default_factory=dict)
    # What torch's debugging switches wrote, by path.
    debug: dict[str, bytes] = field(default_factory=dict)
    # Whose worker an infrastructure fault befell.
    faulty_rank: int = 0
    lane: int = 0
    answer: Any = None


def new_row(assignment: Assignment, comparison: Comparison | None, ready: Ready | None) -> Row:
    """Returns all that is known before the case runs. The driver adds the run's own columns."""
    case, model, setting = assignment.case, assignment.model, assignment.case.setting
    setting = comparison.candidate.setting_from(setting) if comparison else setting
    columns = setting.columns(ready.device if ready else None)
    if ready:
        named = {"device_name": None} if columns["device"] != ready.device else {}
        columns = vars(ready) | named | columns
        del columns["link"]
    if setting.threads:
        columns["threads"] = setting.threads
    about = {"model": case.model, "flaky": model.metadata.flaky, "operator": model.operator}
    # A comparison's row has a verdict, even if it ends before its worker can judge it.
    verdict = "broken" if comparison else None
    return Row(run_id="", case_id=case.case_id, status="ok", verdict=verdict, **about | columns)


def end_row(row: Row, failure: Failure, phase: str | None = None, log_tail: str = "") -> None:
    """Its reason says what happened and when, and then has the end of the log."""
    status, (first, _, rest) = failure.status, mask(failure.message).partition("\n")
    headline = f"{first} (during {phase})" if phase else first
    row.reason = "\n".join(filter(None, [headline, rest, log_tail])) or status
    row.status, row.phase, row.failure = status, phase, failure.code
    row.failure_subject, row.failure_numbers = failure.subject, failure.numbers or None
    if row.verdict:
        row.verdict = "inconclusive" if status == "not_run" else row.verdict
        row.verdict_reason = headline
