"""Our step time on two ranks, over that of a plain torchrun script of the same model.

    python -m benchmarks.beside_torchrun [--rounds 3] [--parallel ddp --parallel fsdp]

Each rank has a core of its own, under eager and glibc's default allocator. The script is
`plain_ranks.py`, which has nothing of benchfleet's. It takes its steps between our timed blocks,
since a shared machine's speed changes by half within seconds. The target is 0.9 to 1.1.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import click

from benchfleet.scheduler.child.protocol import Block, Side
from benchfleet.scheduler.scenarios.ranks import Ranks
from benchfleet.scheduler.worker.attempt import Attempt
from tests.support.workers import Bench, two_workers

SCRIPT, RANKS, WARMUP_TURNS = Path(__file__).with_name("plain_ranks.py"), 2, 3
METHOD = {"repeat": 30, "time_budget_s": None, "allocator": "system"}


def start_script(parallel: str, folder: str) -> subprocess.Popen[str]:
    """Its ranks meet in files, since torchrun's own store listens on every interface."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    command += [f"--rdzv-endpoint={folder}/agent", str(SCRIPT), parallel, f"file://{folder}/store"]
    variables = {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | variables, text=True, **pipes)


def step_ms(script: subprocess.Popen[str]) -> float:
    print(file=script.stdin, flush=True)
    return float(script.stdout.readline())


class BesideScript(Ranks):
    def __init__(self, attempt: Attempt, script: subprocess.Popen[str], ratios: list[float]):
        super().__init__(attempt)
        self._script, self._ratios = script, ratios

    def time(self, side: Side, steps: int) -> Block:
        block = super().time(side, steps)
        if side == "backend":
            self._ratios.append(median(block.samples_ms) / step_ms(self._script))
        return block


def measure(workers: Bench, parallel: str) -> float:
    ratios: list[float] = []
    with tempfile.TemporaryDirectory() as folder, start_script(parallel, folder) as script:
        for _ in range(WARMUP_TURNS):
            step_ms(script)
        row = workers.run(
            "blocks",
            METHOD,
            parallel=parallel,
            world_size=RANKS,
            scenario=lambda attempt: BesideScript(attempt, script, ratios).run(),
        )
        script.communicate()
    if row.status != "ok":
        raise SystemExit(row.reason)
    print(f"{parallel}: ours {row.latency_ms:.1f} ms, {median(ratios):.3f} of the script's")
    return median(ratios)


@click.command(help=__doc__)
@click.option("--rounds", default=3)
@click.option("--parallel", "parallels", multiple=True, default=["ddp", "fsdp"])
def main(rounds: int, parallels: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as folder, two_workers(Path(folder)) as workers:
        (model := workers.zoo.path / "blocks").mkdir()
        shutil.copy(SCRIPT, model / "model.py")
        for parallel in parallels:
            found = [measure(workers, parallel) for _ in range(rounds)]
            spread = f"{min(found):.3f} to {max(found):.3f}"
            print(f"{parallel}: {median(found):.3f} of torchrun's step time ({spread})", flush=True)


if __name__ == "__main__":
    main()
