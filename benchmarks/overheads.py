"""What benchfleet itself costs: for a command, a run, a case and a step.

python -m benchmarks.overheads
"""

import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import torch

from benchfleet.scheduler.child.devices import open_device
from benchfleet.scheduler.child.measure.timing import time_steps
from benchfleet.scheduler.child.model.loaded_model import LoadedModel
from benchfleet.scheduler.child.protocol import Spec
from benchfleet.scheduler.child.workloads import workload_for
from benchmarks.commands import benchfleet, rows_of, write_trivial_zoo

STEPS_IN_A_BLOCK = 10


def commands() -> None:
    for arguments in (["--help"], ["list"], ["plan", "--suite", "nightly"]):
        print(f"{' '.join(arguments)}: {median(benchfleet(*arguments) for _ in range(5)):.2f} s")


def start_up(folder: Path) -> None:
    command = [sys.executable, "-m", "benchfleet", "run", "--only", "dlrm_recommender"]
    command += ["--scale", "tiny", "--repeat", "1", "--results", str(folder)]
    started, seen = time.monotonic(), {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as driver:
        for line in driver.stderr:
            seen[line.split()[0].decode()] = time.monotonic() - started
    (row,) = rows_of(folder)
    parts = seen["preparing"], row.import_s, row.toolchain_s
    print("start-up: Ray {:.1f} s, imports {:.1f} s, toolchain {:.1f} s;".format(*parts), end=" ")
    print(f"ready after {seen['worker']:.1f} s, {seen['worker'] / sum(parts):.2f} of their sum")


def fixed_cost(folder: Path) -> None:
    write_trivial_zoo(folder / "zoo", 40)
    flags = ["--backend", "eager", "--repeat", 1, "--results", folder / "trivial"]
    benchfleet("run", "--zoo", folder / "zoo", *flags)
    ends = sorted(row.finished_at.timestamp() for row in rows_of(folder / "trivial"))
    print(
        f"from one trivial case's row to the next: {median(b - a for a, b in pairwise(ends)):.2f} s"
    )


def step_overhead() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    module, cpu = torch.nn.Linear(256, 256), open_device("cpu")

    def bare_ms(batch: torch.Tensor) -> float:
        started = time.perf_counter()
        for _ in range(STEPS_IN_A_BLOCK):
            module(batch)
        return (time.perf_counter() - started) * 1000 / STEPS_IN_A_BLOCK

    batch = torch.randn(round(512 / min(bare_ms(torch.randn(512, 256)) for _ in range(9))), 256)
    step = workload_for(LoadedModel(Spec(backend="eager"), module, (batch,), {})).step("backend")
    blocks = [
        (
            sum(time_steps(step, STEPS_IN_A_BLOCK, cpu).samples_ms) / STEPS_IN_A_BLOCK,
            bare_ms(batch),
        )
        for _ in range(500)
    ]
    overhead = median(timed / bare for timed, bare in blocks) - 1
    print(
        f"a step of {median(bare for _, bare in blocks):.2f} ms: {overhead:+.2%} over a bare loop"
    )


if __name__ == "__main__":
    commands()
    with tempfile.TemporaryDirectory() as scratch:
        start_up(Path(scratch, "start"))
        fixed_cost(Path(scratch))
    step_overhead()
