"""How often `reduce` keeps the cause of a slowdown of 10% that is planted among 50 layers.

    python -m benchmarks.buried_slowdowns [--count N]

The causes are those of planted_model.py that eager shows. One is kept if `reduce` finishes a
script that still has the planted work. Torch's minifier has no way to reduce a slowdown.
"""

import json
import os
import shutil
import tempfile
import timeit
from itertools import product
from pathlib import Path
from statistics import median

import click
import torch

from benchmarks import planted_model
from benchmarks.buried_bugs import reduced
from benchmarks.commands import benchfleet, rows_of

# Each with words that only a script with the planted work has. `{}` is the planted amount.
CAUSES = {"copy": ".clone()", "layer": "({}, 64)", "backward": "cumsum", "python": "sum(range("}
DEPTHS = (25, 8, 41)
MODEL = """
import torch
from torch import nn
from planted_model import WIDTH, Planted

def build(params):
    layers = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)) for _ in range(50)]
    planted = layers[params["depth"]]
    planted[0] = Planted(planted[0], params["cause"], params["amount"])
    return nn.Sequential(*layers)

def example_inputs(batch_size):
    return (torch.randn(batch_size, 16, WIDTH),)
"""


def amount_for(params: dict) -> int:
    """Times both arms in this process, and scales the cause until it adds a tenth."""
    code, amount = {}, 2000.0
    exec(MODEL.replace("from planted_model", "from benchmarks.planted_model"), code)
    (inputs,) = code["example_inputs"](4)
    for _ in range(8):
        steps = []
        for os.environ["PLANTED"] in "01":
            model = code["build"](params | {"amount": round(amount)})
            steps.append(lambda model=model: model(inputs).square().mean().backward())
        turns = ([timeit.timeit(step, number=1) for step in steps] for _ in range(60))
        added = median(new / old for old, new in turns) - 1
        if 0.09 < added < 0.115:
            break
        amount *= 0.1 / max(added, 0.02)
    del os.environ["PLANTED"]
    return round(amount)


def is_kept(cause: str, depth: int, work: Path, limit_s: float) -> bool | None:
    """Returns None if `compare` itself does not find the slowdown."""
    name, params = f"{cause}_{depth}", {"cause": cause, "depth": depth}
    params["amount"] = amount = amount_for(params)
    (folder := work / "zoo" / name).mkdir(parents=True)
    shutil.copy(planted_model.__file__, folder)
    (folder / "model.py").write_text(MODEL)
    (folder / "metadata.yaml").write_text(json.dumps({"params": params}))
    results, script = work / "results" / name, work / f"{name}.py"
    flags = ["--training", "--backend", "eager", "--threads", 1, "--executor", "local", "--explain"]
    flags += ["--baseline-env", "PLANTED=0", "--candidate-env", "PLANTED=1", "--device", "cpu"]
    chosen = ["--zoo", folder.parent, "--models", name, "--results", results]
    benchfleet("compare", *flags, *chosen, exits=(0, 1, 3))
    (row,) = rows_of(results)
    if row.verdict != "regressed":
        print(f"{name} is left out: it is {row.verdict}", flush=True)
        return None
    operators = reduced(results, name, script, limit_s)
    kept = operators is not None and CAUSES[cause].format(amount + 1) in script.read_text()
    print(f"{name:12} {row.ratio - 1:+.1%} kept: {kept}, operators: {operators}", flush=True)
    return kept


@click.command(help=__doc__)
@click.option("--count", default=10, help="Take only the first so many.")
@click.option("--limit", "limit_s", default=300.0, help="Seconds for each reduction.")
@click.option("--keep", type=Path, help="A new folder for the scripts and logs.")
def main(count: int, limit_s: float, keep: Path | None) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        work, plants = (keep or Path(temporary)).resolve(), [*product(DEPTHS, CAUSES)][:count]
        found = [is_kept(cause, depth, work, limit_s) for depth, cause in plants]
    print(f"{found.count(True)} of {len(found) - found.count(None)} kept their cause")


if __name__ == "__main__":
    main()
