"""How long three everyday questions take with default flags, over another checkout's time.

python -m benchmarks.time_to_answer CHECKOUT [--only rerun,minilm,slowdown] [--budget SECONDS]
"""

import tempfile
from pathlib import Path

import click

from benchmarks.commands import benchfleet, rows_of

LOOP = """
import torch


class Loop(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(256, 256)

    def forward(self, x):
        for _ in range(TIMES):
            x = torch.tanh(self.layer(x))
        return x


build = Loop


def example_inputs(batch_size):
    return (torch.randn(batch_size, 256),)
"""
MINILM = """
import torch
import transformers


def build():
    return transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")


def example_inputs(batch_size):
    return {"input_ids": torch.randint(30000, (batch_size, 64))}
"""


def zoos(folder: Path, before: str, after: str) -> list[object]:
    for name, source in {"before": before, "after": after}.items():
        (folder / name / "net").mkdir(parents=True, exist_ok=True)
        (folder / name / "net/model.py").write_text(source)
    return ["--baseline-zoo", folder / "before", "--candidate-zoo", folder / "after"]


def questions(folder: Path, budget: float | None) -> dict[str, list[object]]:
    eager = ["compare", "--backend", "eager", *(["--budget", budget] if budget else [])]
    loops = (LOOP.replace("TIMES", times) for times in ("50", "51"))
    return {
        "rerun": ["run", "--only", "dlrm_recommender", "--scale", "tiny"],
        "minilm": [*eager, *zoos(folder / "minilm", MINILM, MINILM)],
        "slowdown": [*eager, *zoos(folder / "slowdown", *loops)],
    }


@click.command(help=__doc__)
@click.argument("checkout", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--only", default="rerun,minilm,slowdown")
@click.option("--budget", type=float, help="For each comparison, which may take a quarter hour.")
def main(checkout: Path, only: str, budget: float | None) -> None:
    # Python would otherwise find the package in the current folder first.
    other = {"PYTHONPATH": str(checkout / "src"), "PYTHONSAFEPATH": "1"}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        asked = questions(folder, budget)
        for name in only.split(","):
            seconds = {}
            for side, environment in {"this": {}, "other": other}.items():
                command = [*asked[name], "--results", results := folder / f"{name}-{side}"]
                environment = environment | {"BENCHFLEET_CACHE_DIR": str(folder / "cache")}
                for _ in range(2 if name == "rerun" else 1):
                    seconds[side] = benchfleet(*command, environment=environment, exits=(0, 1, 3))
                (row,) = rows_of(results)
                found = f"cold start {row.cold_start_s:.2f} s"
                if row.verdict:
                    found = f"{row.verdict} after {len(row.pair_ratios)} pairs, at {row.ratio:.3f}"
                print(f"{name}, {side}: {seconds[side]:.1f} s, {found}", flush=True)
            print(
                f"{name}: {seconds['this'] / seconds['other']:.2f} of the other's time", flush=True
            )


if __name__ == "__main__":
    main()
