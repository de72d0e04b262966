"""The same models, batch size and cores through upstream's harness and through ours, in turn.

    python -m benchmarks.beside_upstream CHECKOUT [--rounds 3]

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
from pathlib import Path
from statistics import fmean, geometric_mean, median, stdev

import click
from scipy.special import stdtrit

from benchmarks.commands import benchfleet, rows_of

MODELS = (
    *("BERT_pytorch", "dcgan", "hf_Whisper", "lennard_jones", "nanogpt", "phlippe_resnet"),
    *("pyhpc_equation_of_state", "timm_vovnet"),
)
THREADS = len(os.sched_getaffinity(0))
FLAGS = [*("--performance", "--inference", "--inductor", "--float32", "--cold-start-latency")]
FLAGS += ["--device", "cpu", "--batch-size", "1", "--threads", str(THREADS)]

# Seconds for the suite, and each model's speedup.
Round = tuple[float, dict[str, float]]


def upstream(checkout: Path, folder: Path) -> Round:
    script, output = checkout / "userbenchmark/dynamo/dynamobench/torchbench.py", folder / "out.csv"
    started = time.monotonic()
    for model in MODELS:
        variables = {
            "PYTHONPATH": checkout,
            "TMPDIR": folder,
            "TORCHINDUCTOR_CACHE_DIR": folder / model,
        }
        command = [sys.executable, script, *FLAGS, "--only", model, "--output", output]
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        subprocess.run(command, env=environment, cwd=folder, capture_output=True, check=True)
    seconds = time.monotonic() - started
    with output.open() as file:
        return seconds, {line["name"]: float(line["speedup"]) for line in csv.DictReader(file)}


def ours(checkout: Path, folder: Path) -> Round:
    selection = ["--zoo", checkout / "torchbenchmark/models", "--models", ",".join(MODELS)]
    seconds = benchfleet("run", *FLAGS, *selection, "--no-skip", "--results", folder)
    rows = rows_of(folder)
    if warm := [row.model for row in rows if row.cold_cache_hits]:
        raise SystemExit(f"these cold starts found a cache: {warm}")
    parts = {
        name: sum(getattr(row, name) for row in rows)
        for name in ("cold_start_s", "load_s", "wall_s")
    }
    print("of ours:", {name: round(total) for name, total in parts.items()})
    return seconds, {row.model: row.speedup for row in rows}


def report(rounds: dict[str, list[Round]]) -> None:
    spreads: dict[str, list[float]] = {name: [] for name in rounds}
    for model in MODELS:
        speedups = {name: [found[model] for _, found in its] for name, its in rounds.items()}
        logs = {name: [math.log(value) for value in values] for name, values in speedups.items()}
        for name in rounds:
            spreads[name].append(stdev(logs[name]))
        count = len(logs["ours"])
        noise = (
            stdtrit(2 * count - 2, 0.975)
            * math.hypot(*map(stdev, logs.values()))
            / math.sqrt(count)
        )
        agree = abs(fmean(logs["ours"]) - fmean(logs["upstream"])) <= noise
        cells = (f"{n} {geometric_mean(speedups[n]):.2f}x ±{spreads[n][-1]:.1%}" for n in rounds)
        print(model, *cells, "agree" if agree else "differ", sep=", ")
    walls = {name: median(seconds for seconds, _ in its) for name, its in rounds.items()}
    for name in rounds:
        rms = math.sqrt(fmean(spread**2 for spread in spreads[name]))
        print(f"{name}: {walls[name]:.0f} s, run-to-run spread of speedups {rms:.1%} rms")
    print(f"ours / upstream: {walls['ours'] / walls['upstream']:.2f}")


@click.command(help=__doc__)
@click.argument("checkout", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--rounds", type=click.IntRange(min=2), default=3)
def main(checkout: Path, rounds: int) -> None:
    measured: dict[str, list[Round]] = {"upstream": [], "ours": []}
    for _ in range(rounds):
        for harness in (ours, upstream):
            with tempfile.TemporaryDirectory() as folder:
                measured[harness.__name__].append(result := harness(checkout, Path(folder)))
            print(harness.__name__, result, flush=True)
    report(measured)


if __name__ == "__main__":
    main()
