"""Everything that `run` is asked, beyond what goes into the plan."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from benchfleet.scheduler.driver.dispatcher import Policy
from benchfleet.scheduler.worker.messages import DEFAULT_TIMEOUT_S


@dataclass(frozen=True)
class RunOptions:
    partition_id: int | None = None

    executor: Literal["ray", "local"] = "ray"
    address: str | None = None
    workers: int | None = None
    device_indexes: tuple[int, ...] = ()
    device_name: str | None = None
    wait_for_workers_s: float | None = None

    timeout_s: float = DEFAULT_TIMEOUT_S
    memory_limit_bytes: int | None = None
    budget_s: float | None = None
    # Verdicts of a comparison that decide nothing, and are to exit 0 all the same.
    allowed: tuple[str, ...] = ()
    policy: Policy = field(default_factory=Policy)

    results: str = "results"
    output: str | None = None
    run_id: str | None = None
    resume: bool = False
    only: bool = False
    # Under --pdb, the descriptor to which the debugger prints.
    pdb_output_fd: int | None = None
    # Relative paths start here. Ray has us leave it while it starts.
    working_folder: Path = field(default_factory=Path.cwd)
