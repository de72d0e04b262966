"""Times `summary`, `query` and `gate` on a large store of made-up rows.

    python -m benchmarks.store_scale FOLDER

FOLDER is filled on first use and reused afterwards. Each command is a fresh process, timed from
start to exit. Exits 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

TARGET_S = 2.0
TIGHTER_TARGETS_S = {"aggregate query": 1.0, "gate against ten runs": 1.0}
TARGET_BYTES = 10**9
SAMPLES_PER_ROW = 30
AGGREGATE = (
    "select model, count(*), median(latency_ms), geomean(speedup) from results "
    "where status = 'ok' group by model order by model limit 20"
)
BENCHFLEET = [sys.executable, "-c", "from benchfleet.scheduler.cli.main import main; main()"]
PLAIN_DUCKDB = """
import duckdb, sys
duckdb.sql(f"create view results as select * from '{sys.argv[1]}/*/*.parquet'")
duckdb.sql(sys.argv[2]).fetchall()
"""


def fill(folder: Path, runs: int, cases: int, seed: int) -> None:
    """Writes what that many finished and compacted runs leave behind."""
    import numpy as np
    import pyarrow as pa

    from benchfleet.scheduler.store import parquet, row_files
    from benchfleet.scheduler.store.parquet import to_table
    from benchfleet.scheduler.store.results import Results
    from benchfleet.scheduler.store.run import PLAN, encode_plan
    from benchfleet.schemas.case import Case
    from benchfleet.schemas.plan import Model, Partition, Plan
    from benchfleet.schemas.row import Row
    from benchfleet.schemas.run import Invocation
    from benchfleet.schemas.setting import Setting

    names = tuple(f"model_{k:05}" for k in range(cases))
    plan = Plan(
        models={name: Model(name=name) for name in names},
        cases=tuple(Case(model=name, setting=Setting(device="cpu")) for name in names),
        partitions=(Partition(partition_id=0, models=names, estimated_s=1),),
        model_costs_s=dict.fromkeys(names, 1.0),
    )
    fixed = {
        **Setting(device="cpu").columns("cpu"),
        "status": "ok",
        "batch_size": 8,
        "partition_id": 0,
        "total_partitions": 1,
        "threads": 2,
        "device_name": "made-up CPU",
        "torch_version": "2.14.1",
        "peak_memory_bytes": 10**8,
        "machine_noise": 0.01,
    }
    template = to_table(
        [Row(run_id="", case_id=c.case_id, model=c.model, **fixed) for c in plan.cases]
    )
    plan_file, random = encode_plan(plan), np.random.default_rng(seed)
    results, size = Results(str(folder)), cases * SAMPLES_PER_ROW
    for night in range(runs):
        latency = np.linspace(1, 100, cases) * random.lognormal(0, 0.01, cases)
        samples = np.repeat(latency, SAMPLES_PER_ROW) * random.lognormal(0, 0.02, size)
        offsets = np.arange(cases + 1, dtype="int32") * SAMPLES_PER_ROW
        started_at = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=night)
        figures = {
            "finished_at": pa.repeat(pa.scalar(started_at, pa.timestamp("us", "UTC")), cases),
            "latency_ms": pa.array(latency),
            "eager_latency_ms": pa.array(latency * 1.5),
            "speedup": pa.array(random.lognormal(0.4, 0.1, cases)),
            "cold_start_s": pa.array(random.lognormal(2, 0.5, cases)),
            "samples_ms": pa.ListArray.from_arrays(offsets, samples),
            "eager_samples_ms": pa.ListArray.from_arrays(offsets, samples * 1.5),
        }
        run = results.run_to_join(plan, [0], f"night-{night:04}")
        table = parquet.with_run_id(template, run.run_id)
        for name, values in figures.items():
            table = table.set_column(table.schema.get_field_index(name), name, values)
        run.folder.write(PLAN, plan_file)
        run.begin(plan, Invocation(partition_ids=(0,), started_at=started_at))
        row_files.write(run.folder, f"rows+{night:016x}", table)


def fill_all(folder: Path, runs: int, rows: int, cases: int) -> None:
    fill(folder / "store", runs, rows, seed=0)
    fill(folder / "one-run", 1, rows, seed=0)
    fill(folder / "actual", 1, cases, seed=1)
    fill(folder / "baseline", 10, cases, seed=2)
    for name, time_us in {"actual": 30, "expected": 10}.items():
        lines = (f"PyTorch,add,add_{k},short,False,{time_us + k / cases}\n" for k in range(cases))
        header = "Benchmarking Framework,Benchmarking Module Name,Case Name,tag,run_backward"
        (folder / f"{name}.csv").write_text(f"{header},Execution Time\n{''.join(lines)}")


def measure(command: list[str], folder: Path, repeat: int) -> tuple[float, float, int]:
    """The median seconds by the clock and of CPU, and the most resident bytes."""
    seconds, cpu_seconds, peak = [], [], 0
    for _ in range(repeat):
        start = time.perf_counter()
        with (folder / "output.txt").open("w") as output:
            process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - start)
        cpu_seconds.append(usage.ru_utime + usage.ru_stime)
        process.returncode = os.waitstatus_to_exitcode(status)
        printed = (folder / "output.txt").read_text()
        if process.returncode not in (0, 1) or "Traceback" in printed:
            sys.exit(f"{command[3:]} failed:\n{printed[-2000:]}")
        peak = max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    return statistics.median(seconds), statistics.median(cpu_seconds), peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=1000, help="in each run")
    parser.add_argument("--cases", type=int, default=10_000, help="for gate")
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--fill-only", action="store_true")
    options = parser.parse_args()
    folder = options.folder.absolute() / f"{options.runs}x{options.rows}-{options.cases}"
    if options.fill_only:
        if not (folder / "expected.csv").exists():
            fill_all(folder, options.runs, options.rows, options.cases)
        return 0
    # In a process of its own: a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, *sys.argv, "--fill-only"], check=True)

    def gate(actual: str, expected: str) -> list[str]:
        return [*BENCHFLEET, "gate", "--actual", actual, "--expected", expected]

    references = {
        "summary of a one-run store": [*BENCHFLEET, "summary", "one-run"],
        "DuckDB alone": [sys.executable, "-c", PLAIN_DUCKDB, "store", AGGREGATE],
        "summary of the same run": [*BENCHFLEET, "summary", "actual"],
    }
    small, plain, same = references
    trials = {
        "summary of the latest run": ([*BENCHFLEET, "summary", "store"], small),
        "aggregate query": ([*BENCHFLEET, "query", "store", AGGREGATE], plain),
        "gate against one run": (gate("actual", "baseline/night-0009"), same),
        "gate against ten runs": (gate("actual", "baseline"), same),
        "gate on two CSVs, all regressed": (gate("actual.csv", "expected.csv"), same),
    }
    reference_s = {k: measure(v, folder, options.repeat)[0] for k, v in references.items()}
    print(f"{options.runs * options.rows:,} rows in {options.runs:,} runs; {options.cases:,} cases")
    missed = False
    for name, (command, reference) in trials.items():
        seconds, cpu_s, peak = measure(command, folder, options.repeat)
        met = seconds < TIGHTER_TARGETS_S.get(name, TARGET_S) and peak < TARGET_BYTES
        missed |= not met
        print(
            f"{name:32} {seconds:5.2f} s ({cpu_s:.2f} s of CPU) {peak / 1e6:5.0f} MB  "
            f"{'met' if met else 'MISSED':6} "
            f"{seconds / reference_s[reference]:.2f}x {reference} ({reference_s[reference]:.2f} s)"
        )
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
