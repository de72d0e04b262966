"""Does the driver's cost for a case grow with the run? On real Ray, with 16 logical GPUs.

python -m benchmarks.driver_scale
"""

import tempfile
from pathlib import Path

import psutil

from benchmarks.commands import rows_of, write_trivial_zoo
from tests.support.clusters import LoopbackCluster

WORKERS = 16


def measure(cluster: LoopbackCluster, cases: int, folder: Path) -> tuple[float, float]:
    """The driver's processor seconds for each case, and its resident bytes at the last."""
    write_trivial_zoo(folder / "zoo", cases)
    flags = ["--zoo", "zoo", "--backend", "eager", "--repeat", 1, "--time-budget", 0.001]
    driver = cluster.start_run(*flags, "--workers", WORKERS, cwd=folder)
    process, readings = psutil.Process(driver.pid), []
    for line in driver.stderr:
        if line.startswith(("[1/", f"[{cases - 1}/")):
            readings.append((sum(process.cpu_times()[:2]), process.memory_info().rss))
        if line.startswith(f"[{cases}/"):
            break
    driver.communicate()
    rows = rows_of(folder / "results")
    workers, passed = {row.worker for row in rows}, sum(row.status == "ok" for row in rows)
    (began_s, _), (ended_s, resident) = readings
    seconds = (ended_s - began_s) / (cases - 2)
    print(f"{passed} of {cases} ok on {len(workers)} workers:", end=" ")
    print(f"{seconds * 1000:.1f} ms a case, {resident / 1e6:.0f} MB", flush=True)
    return seconds, resident


if __name__ == "__main__":
    with LoopbackCluster() as ray, tempfile.TemporaryDirectory() as scratch:
        ray.add_node(cpus=WORKERS, gpus=WORKERS)
        small, large = (measure(ray, cases, Path(scratch, str(cases))) for cases in (200, 2000))
    print(f"2,000 over 200: time {large[0] / small[0]:.2f}, memory {large[1] / small[1]:.2f}")
