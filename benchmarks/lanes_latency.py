"""Do lanes move a latency by more than it moves between two plain runs?

    python -m benchmarks.lanes_latency [--rounds 3] [--backend inductor]

Four tiny models run on one worker, in turn without lanes and with two. The host's own speed
drifts, so each run with lanes is set against the plain runs before and after it.
"""

import math
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import fmean, geometric_mean

import click

from benchmarks.commands import benchfleet, rows_of

MODELS = ("dlrm_recommender", "gpt_decoder", "lstm_lm", "residual_cnn")


def latencies(backend: str, lanes: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as results:
        flags = ["--models", ",".join(MODELS), "--scale", "tiny", "--backend", backend]
        flags += ["--executor", "local", "--workers", 1, "--lanes", lanes, "--results", results]
        benchfleet("run", *flags)
        return {row.model: row.latency_ms for row in rows_of(Path(results))}


@click.command(help=__doc__)
@click.option("--rounds", default=3)
@click.option("--backend", default="inductor")
def main(rounds: int, backend: str) -> None:
    runs = [latencies(backend, lanes) for lanes in [1, *[2, 1] * rounds]]
    plain, with_lanes = runs[::2], runs[1::2]
    compared = {
        "lanes over plain": [
            *zip(with_lanes, plain[:-1], strict=True),
            *zip(with_lanes, plain[1:], strict=True),
        ],
        "plain over plain": list(pairwise(plain)),
    }
    for name, pairs in compared.items():
        ratios = [one[model] / other[model] for one, other in pairs for model in MODELS]
        apart = math.sqrt(fmean(math.log(ratio) ** 2 for ratio in ratios))
        print(f"{name}: {geometric_mean(ratios):.2f}, {apart:.0%} apart (rms of {len(ratios)})")


if __name__ == "__main__":
    main()
