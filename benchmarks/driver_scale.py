"""What the driver spends on a row, and whether that grows with the run. On real Ray.

    python -m benchmarks.driver_scale [--real-cases]

By default the workers answer at once, so the driver sets the pace, as in a large fleet. With real
cases, 16 workers set it, and the driver's time also holds its waiting between their rows.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import psutil

from benchmarks.commands import rows_of, write_trivial_zoo
from tests.support.clusters import LoopbackCluster
from tests.support.commands import RUN_SUITE

REPEATING = [sys.executable, Path(__file__).with_name("repeating_workers.py")]


def measure(ray: LoopbackCluster, command: list[object], cases: int, folder: Path) -> None:
    write_trivial_zoo(folder / "zoo", cases)
    flags = ["--zoo", "zoo", "--backend", "eager", "--repeat", 1, "--time-budget", 0.001]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    arguments = [*map(str, command + flags)]
    driver = subprocess.Popen(arguments, cwd=folder, env=os.environ | ray.environment, **pipes)
    process, readings, first, last = psutil.Process(driver.pid), [], cases // 10, cases - 1
    for line in driver.stderr:
        if line.startswith((f"[{first}/", f"[{last}/")):
            cpu_s = sum(process.cpu_times()[:2])
            readings.append((cpu_s, time.monotonic(), process.memory_info().rss))
    driver.wait()
    passed = sum(row.status == "ok" for row in rows_of(folder / "results"))
    (began_cpu_s, began, _), (cpu_s, ended, resident) = readings
    print(
        f"{passed} of {cases} ok: {(cpu_s - began_cpu_s) / (last - first) * 1000:.1f} ms a case,",
        f"{(last - first) / (ended - began):.0f} cases a second, {resident / 1e6:.0f} MB",
        flush=True,
    )


@click.command(help=__doc__)
@click.option("--real-cases", is_flag=True)
def main(real_cases: bool) -> None:
    program, workers = (RUN_SUITE, 16) if real_cases else (REPEATING, 4)
    with LoopbackCluster() as ray, tempfile.TemporaryDirectory() as scratch:
        ray.add_node(cpus=workers, gpus=workers)
        for cases in (200, 2000) if real_cases else (1000, 5000):
            measure(ray, [*program, "--workers", workers], cases, Path(scratch, str(cases)))


if __name__ == "__main__":
    main()
