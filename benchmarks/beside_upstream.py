"""The same models, batch sizes and cores through upstream's harness and through ours, in turn.

    python -m benchmarks.beside_upstream CHECKOUT [--rounds 3] [--batch-size N] [--lanes N]

Upstream gets an empty compile cache for each model. It keeps its precompiled headers from one
model to the next, as we do, but not from one round to the next.
"""

import csv
import math
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean, geometric_mean, median, stdev

import click
from scipy.special import stdtrit

from benchmarks.commands import benchfleet, rows_of

MODELS = (
    *("dcgan", "hf_Bert", "hf_Whisper", "lennard_jones", "nanogpt", "phlippe_resnet"),
    *("pyhpc_equation_of_state", "timm_vovnet"),
)
FLAGS = [*("--performance", "--inference", "--inductor", "--float32", "--cold-start-latency")]
FLAGS += ["--device", "cpu", "--threads", str(len(os.sched_getaffinity(0)))]


@dataclass(frozen=True)
class Round:
    """The suite's seconds, and each model's figures."""

    wall_s: float
    compile_s: float
    batch_sizes: dict[str, int]
    speedups: dict[str, float]
    latencies_ms: dict[str, float]


def upstream(checkout: Path, flags: list[str], folder: Path) -> Round:
    script, output = checkout / "userbenchmark/dynamo/dynamobench/torchbench.py", folder / "out.csv"
    started = time.monotonic()
    for model in MODELS:
        variables = {
            "PYTHONPATH": checkout,
            "TMPDIR": folder,
            "TORCHINDUCTOR_CACHE_DIR": folder / model,
        }
        command = [sys.executable, script, *flags, "--only", model, "--output", output]
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        subprocess.run(command, env=environment, cwd=folder, capture_output=True, check=True)
    seconds = time.monotonic() - started
    lines = list(csv.DictReader(output.read_text().splitlines()))
    return Round(
        seconds,
        sum(float(line["compilation_latency"]) for line in lines),
        {line["name"]: int(line["batch_size"]) for line in lines},
        {line["name"]: float(line["speedup"]) for line in lines},
        {line["name"]: float(line["abs_latency"]) for line in lines},
    )


def ours(checkout: Path, flags: list[str], folder: Path) -> Round:
    selection = ["--zoo", checkout / "torchbenchmark/models", "--models", ",".join(MODELS)]
    seconds = benchfleet("run", *flags, *selection, "--no-skip", "--results", folder)
    rows = rows_of(folder)
    if failed := [row.model for row in rows if row.status != "ok"]:
        raise SystemExit(f"these did not run: {failed}")
    if warm := [row.model for row in rows if row.cold_cache_hits]:
        raise SystemExit(f"these cold starts found a cache: {warm}")
    timed_s = sum(sum(row.samples_ms + row.eager_samples_ms) for row in rows) / 1000
    print(f"of ours: {sum(row.wall_s for row in rows):.0f} s in cases, {timed_s:.0f} s timed")
    return Round(
        seconds,
        sum(row.compile_s for row in rows),
        {row.model: row.batch_size for row in rows},
        {row.model: row.speedup for row in rows},
        {row.model: row.latency_ms for row in rows},
    )


def report_speedups(rounds: dict[str, list[Round]]) -> None:
    spreads: dict[str, list[float]] = {name: [] for name in rounds}
    for model in MODELS:
        speedups = {name: [one.speedups[model] for one in its] for name, its in rounds.items()}
        logs = {name: [math.log(value) for value in values] for name, values in speedups.items()}
        for name in rounds:
            spreads[name].append(stdev(logs[name]))
        count = len(logs["ours"])
        error = math.hypot(*map(stdev, logs.values())) / math.sqrt(count)
        difference = abs(fmean(logs["ours"]) - fmean(logs["upstream"]))
        agree = difference <= stdtrit(2 * count - 2, 0.975) * error
        cells = (f"{n} {geometric_mean(speedups[n]):.2f}x ±{spreads[n][-1]:.1%}" for n in rounds)
        print(model, *cells, "agree" if agree else "differ", sep=", ")
    for name in rounds:
        rms = math.sqrt(fmean(spread**2 for spread in spreads[name]))
        print(f"{name}: run-to-run spread of speedups {rms:.1%} rms")


def report_times(rounds: dict[str, list[Round]]) -> None:
    walls = {name: median(one.wall_s for one in its) for name, its in rounds.items()}
    for name, its in rounds.items():
        compile_s, share = median(one.compile_s for one in its), walls[name] / walls["upstream"]
        print(
            f"{name}: {walls[name]:.0f} s, {share:.2f} of upstream's; {compile_s:.0f} s compiling"
        )
    pairs = {
        "with lanes, over without": zip(rounds.get("with lanes", ()), rounds["ours"], strict=False),
        "one plain run over the next": pairwise(rounds["ours"]),
    }
    for name, runs in pairs.items():
        if logs := [
            math.log(a.latencies_ms[m] / b.latencies_ms[m]) for a, b in runs for m in MODELS
        ]:
            rms = math.sqrt(fmean(value**2 for value in logs))
            print(f"latency {name}: {math.exp(fmean(logs)):.3f}, {rms:.1%} rms")


@click.command(help=__doc__)
@click.argument("checkout", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--rounds", type=click.IntRange(min=1), default=3)
@click.option("--lanes", type=click.IntRange(min=2), help="Run ours with these as well.")
@click.option("--batch-size", type=click.IntRange(min=1), help="[default: each model's own]")
def main(checkout: Path, rounds: int, lanes: int | None, batch_size: int | None) -> None:
    flags = FLAGS + ["--batch-size", str(batch_size)] * bool(batch_size)
    turns = {"ours": (ours, flags), "upstream": (upstream, flags)}
    if lanes:
        turns = {"with lanes": (ours, [*flags, "--lanes", str(lanes)])} | turns
    measured: dict[str, list[Round]] = {name: [] for name in turns}
    for _ in range(rounds):
        for name, (harness, given) in turns.items():
            with tempfile.TemporaryDirectory() as folder:
                measured[name].append(result := harness(checkout, given, Path(folder)))
            print(name, result, flush=True)
        if result.batch_sizes != measured["ours"][-1].batch_sizes:
            raise SystemExit("the two harnesses chose different batch sizes: give --batch-size")
    if rounds > 1:
        report_speedups({name: measured[name] for name in ("upstream", "ours")})
    report_times(measured)


if __name__ == "__main__":
    main()
