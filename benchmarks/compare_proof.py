"""How often does `compare` cry wolf, and how often does it catch real added work?

One run of five unlike models, each several times unchanged and slowed by 1, 2, 3 and 5%, with
default flags. Beside it, a fixed 7% rule on two separate runs, given the same time for each case.

    python -m benchmarks.compare_proof FOLDER [--load] [--backend inductor] [--apart]
"""

import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from itertools import product
from pathlib import Path
from statistics import fmean, geometric_mean, stdev

import click
import numpy as np

from benchfleet.model_zoo.folders import BUILT_IN_MODELS
from benchfleet.scheduler.worker.process.runtimes import case_environment
from benchmarks.commands import benchfleet, rows_of

MODELS = ("dlrm_recommender", "gpt_decoder", "lstm_lm", "residual_cnn", "unet")
PERCENTS = (0, 1, 2, 3, 5)
BATCH_SIZE, FIXED_RULE = 16, 1.07
ZOOS = ("before", "after")
TEMPLATE = Path(__file__).with_name("slowed_model.py")


def write_zoos(folder: Path, compared: dict[int, int], backend: str) -> None:
    """The zoos `before` and `after` differ only in how many additions their models make."""
    threads = len(os.sched_getaffinity(0))
    for model in MODELS:
        params = {"source": str(BUILT_IN_MODELS / model / "model.py"), "additions": 0}
        percents = [percent for percent in compared if percent]
        question = json.dumps([params, BATCH_SIZE, [one / 100 for one in percents], backend])
        # With the allocator that the arms will have, on which a step's time depends.
        environment = case_environment(os.environ, {}, threads, {}, steady=True)
        command = [sys.executable, "-W", "ignore", TEMPLATE, question]
        answer = subprocess.check_output(command, env=environment) if percents else "[]"
        additions = dict(zip(percents, json.loads(answer), strict=True))
        for (percent, count), zoo in product(compared.items(), ZOOS):
            for copy in range(count):
                (place := folder / zoo / f"{model}-{percent}-{copy}").mkdir(parents=True)
                shutil.copy(TEMPLATE, place / "model.py")
                added = additions.get(percent, 0) if zoo == "after" else 0
                metadata = {"params": params | {"additions": added}}
                metadata["default_eval_bsize"] = BATCH_SIZE
                (place / "metadata.yaml").write_text(json.dumps(metadata))


def burst_for_ever(core: int) -> None:
    """Busy for about a third of the time, on more memory than the caches hold."""
    os.sched_setaffinity(0, [core])
    values = np.ones(4_000_000)
    while True:
        until = time.monotonic() + random.uniform(0.02, 0.3)
        while time.monotonic() < until:
            values *= 1.0
        time.sleep(random.uniform(0.05, 0.6))


def percent_of(name: str) -> int:
    return int(name.split("-")[1])


def fixed_rule(
    folder: Path, flags: list[str], seconds_per_case: float, percents: list[int]
) -> dict[str, float]:
    """Each case's latency in a candidate run over that in an earlier baseline run."""
    copies = [(0, 1), *((percent, 0) for percent in percents)]
    names = [f"{model}-{percent}-{copy}" for model in MODELS for percent, copy in copies]
    timing = ["--time-budget", seconds_per_case / 2, "--target-interval", 1e-9]
    latencies = []
    for zoo in ZOOS:
        results = folder / f"separate-{zoo}"
        selection = ["--zoo", folder / zoo, "--models", ",".join(names), "--results", results]
        benchfleet("run", *flags, *timing, *selection)
        rows = rows_of(results)
        latencies.append({r.model: np.median(r.samples_ms + r.eager_samples_ms) for r in rows})
    return {name: latencies[1][name] / latencies[0][name] for name in names}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--load", is_flag=True, help="Beside a bursty process on every core.")
@click.option("--backend", default="eager")
@click.option("--no-fixed-rule", is_flag=True, help="Leave out the separate runs.")
@click.option("--apart", is_flag=True, help="Give the arms interpreters of their own.")
@click.option(
    "--copies", nargs=5, type=int, default=(10, 1, 1, 3, 2), help="Of each model, at 0 to 5%."
)
def main(
    folder: Path,
    load: bool,
    backend: str,
    no_fixed_rule: bool,
    apart: bool,
    copies: tuple[int, ...],
) -> None:
    compared = {percent: count for percent, count in zip(PERCENTS, copies, strict=True) if count}
    cores = sorted(os.sched_getaffinity(0))
    write_zoos(folder, compared, backend)
    for core in cores if load else []:
        multiprocessing.Process(target=burst_for_ever, args=[core], daemon=True).start()
    flags = ["--backend", backend]
    arms = ["--baseline-zoo", folder / "before", "--candidate-zoo", folder / "after"]
    arms += ["--candidate-env", "UNUSED=1"] * apart
    benchfleet("compare", *flags, *arms, "--results", folder / "compared", exits=(0, 1, 3))
    rows = rows_of(folder / "compared")
    seconds_per_case = fmean(row.wall_s for row in rows)
    ruled = {} if no_fixed_rule else fixed_rule(folder, flags, seconds_per_case, list(compared))

    print(f"{seconds_per_case:.1f} s for each case, on average")
    print(f"contention: {fmean(row.contention for row in rows):.3f} on average")
    for percent in compared:
        cases = [row for row in rows if percent_of(row.model) == percent]
        ratios = [ratio for name, ratio in ruled.items() if percent_of(name) == percent]
        print(
            f"{percent}% added, {geometric_mean(row.ratio for row in cases) - 1:+.1%} measured:",
            dict(Counter(row.verdict for row in cases)),
            f"in {fmean(len(row.pair_ratios) for row in cases):.1f} pairs; the fixed rule:",
            f"{sum(ratio > FIXED_RULE for ratio in ratios)} slower and",
            f"{sum(ratio < 1 / FIXED_RULE for ratio in ratios)} faster of {len(ratios)}",
        )
    for model, percent in product(MODELS, compared):
        cases = [row for row in rows if row.model.startswith(f"{model}-{percent}-")]
        scatter = fmean(stdev(row.pair_ratios) for row in cases)
        print(
            f"{model}, {percent}% added: {geometric_mean(row.ratio for row in cases) - 1:+.1%},",
            f"{sum(row.verdict in ('regressed', 'improved') for row in cases)} of {len(cases)},",
            f"{fmean(len(row.pair_ratios) for row in cases):.0f} pairs, scatter {scatter:.1%}",
        )
    unchanged = [row for row in rows if not percent_of(row.model)]
    noise = {
        m: [round(x, 4) for r in unchanged if r.model.startswith(m) for x in r.pair_ratios]
        for m in MODELS
    }
    (folder / "noise.json").write_text(json.dumps(noise))
    separate = [ratio for name, ratio in ruled.items() if not percent_of(name)]
    for name, ratios in {
        "a pair": [x for xs in noise.values() for x in xs],
        "separate runs": separate,
    }.items():
        if ratios:
            print(f"unchanged code, {name}: {np.sqrt(np.mean(np.log(ratios) ** 2)):.1%} rms")


if __name__ == "__main__":
    main()
