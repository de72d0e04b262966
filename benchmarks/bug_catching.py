"""How many of torch's real compiler bugs the accuracy check catches, beside upstream's harness.

    python -m benchmarks.bug_catching [--checkout FOLDER] [--upstream FOLDER] [--only NAME,NAME]

Each model in compiler_bugs/ states its KIND of bug and the FLAGS that it needs. Its
`evidence(compiled)` returns what a user would see go wrong, and is called with and without
`torch.compile`. A bug whose evidence is the same both ways is fixed in this torch, or does not
arise on this processor, and is left out of the rates.
"""

import csv
import multiprocessing
import os
import random
import re
import runpy
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import torch
import torch._inductor.config

from benchmarks.commands import benchfleet, rows_of

ZOO = Path(__file__).resolve().parent / "compiler_bugs"
# Upstream's harness always uses this seed, so the evidence is for the values that it will see.
SEED = 1337
# Upstream wants a class. Becoming the model, and not wrapping it, leaves the graph as it is.
ADAPTER = """
import runpy
import torch

code = runpy.run_path({source!r})


class Model(torch.nn.Module):
    def __new__(cls):
        torch.manual_seed({seed})
        model = code["build"]().train({training})
        inputs = code["example_inputs"](4)
        model.get_example_inputs = lambda: inputs
        return model
"""


@dataclass(frozen=True)
class Bug:
    name: str
    report: str
    kind: str
    flags: tuple[str, ...]
    may_raise: bool

    @property
    def source(self) -> Path:
        return ZOO / self.name / "model.py"

    def is_caught_by(self, outcome: str) -> bool:
        """A model that fails for some other reason is not a catch."""
        if outcome in {"failed", "crashed", "fail_to_run"}:
            return self.may_raise
        return outcome in {"accuracy_failed", "fail_accuracy"}


def read_bug(source: Path) -> Bug:
    code = runpy.run_path(str(source))
    (report,) = re.findall(r"pytorch#\d+", code["__doc__"])
    may_raise = code.get("MAY_RAISE", code["KIND"] == "error")
    return Bug(source.parent.name, report, code["KIND"], tuple(code["FLAGS"].split()), may_raise)


def warm_up() -> None:
    """Pays once, before any fork, for the compiler's imports and its probe of the processor."""
    # A pool of threads would not survive the fork.
    torch.set_num_threads(1)
    with torch._inductor.config.patch(compile_threads=1):
        torch.compile(lambda x: x + 1)(torch.ones(16))


def apart(work: Callable[[], str], log: Path) -> str:
    """Runs it in a fork, since a bug may spoil the compiler's state or end the process."""
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()

    def child() -> None:
        with log.open("w") as stream:
            os.dup2(stream.fileno(), 1)
            os.dup2(stream.fileno(), 2)
        torch._inductor.config.compile_threads = 1
        answers.put(work())

    process = context.Process(target=child)
    process.start()
    process.join()
    if process.exitcode and process.exitcode < 0:
        return "crashed"
    if answers.empty():
        raise SystemExit(f"{log.stem} broke down\n{log.read_text()[-2000:]}")
    return answers.get()


def reproduce(bug: Bug) -> str:
    def evidence(compiled: Callable[..., object]) -> object:
        torch.manual_seed(SEED)
        random.seed(SEED)
        return runpy.run_path(str(bug.source))["evidence"](compiled)

    expected = evidence(lambda function: function)
    try:
        found = evidence(partial(torch.compile, dynamic="--dynamic-shapes" in bug.flags or None))
    except Exception:
        return "raised"
    if isinstance(expected, torch.dtype):
        return "same" if found == expected else "differs"
    try:
        # Far more than rounding explains, in models this small.
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    except AssertionError:
        return "differs"
    return "same"


def reproducing(bugs: list[Bug], folder: Path) -> list[Bug]:
    kept = []
    for bug in bugs:
        outcome = apart(partial(reproduce, bug), folder / f"{bug.name}.log")
        if outcome in ({"raised", "crashed"} if bug.kind == "error" else {"differs"}):
            kept.append(bug)
        else:
            print(f"{bug.name} ({bug.report}) is left out: {outcome}", flush=True)
    return kept


def ours(bugs: list[Bug], checkout: Path | None, folder: Path) -> dict[str, str]:
    # Python would otherwise find the package in the current folder first.
    environment = {"PYTHONPATH": str(checkout / "src"), "PYTHONSAFEPATH": "1"} if checkout else {}
    outcomes = {}
    for number, flags in enumerate(sorted({bug.flags for bug in bugs})):
        names, results = [bug.name for bug in bugs if bug.flags == flags], folder / f"run{number}"
        command = ["run", "--accuracy", *flags, "--device", "cpu", "--executor", "local"]
        command += ["--zoo", str(ZOO), "--models", ",".join(names), "--results", str(results)]
        # A version that does not take the flags exits with 2, and writes no rows.
        benchfleet(*command, environment=environment, exits=(0, 1, 2))
        outcomes |= dict.fromkeys(names, "refused")
        if any(results.rglob("*.parquet")):
            outcomes |= {row.model: row.status for row in rows_of(results)}
    return outcomes


def upstream(bug: Bug, harness: Path, folder: Path) -> str:
    training = "--training" in bug.flags
    adapter, output = folder / f"{bug.name}_adapter.py", folder / f"{bug.name}.csv"
    adapter.write_text(ADAPTER.format(source=str(bug.source), seed=SEED, training=training))
    script = harness / "userbenchmark/dynamo/dynamobench/torchbench.py"
    # It always compiles the whole step, and on a CPU that step has no optimizer.
    flags = [flag for flag in bug.flags if flag != "--compile-step"]
    flags += ["--inference"] * (not training) + ["--inductor", "--float32", "--device", "cpu"]
    only = f"path:{adapter},class:Model"
    sys.argv = [str(script), "--accuracy", *flags, "--only", only, "--output", str(output)]
    sys.path.insert(0, str(script.parent))
    os.chdir(folder)
    runpy.run_path(str(script), run_name="__main__")
    (line,) = csv.DictReader(output.read_text().splitlines())
    return line["accuracy"]


def report(bugs: list[Bug], outcomes: dict[str, dict[str, str]]) -> None:
    for bug in bugs:
        cells = (
            f"{judge} {'caught' if bug.is_caught_by(its[bug.name]) else 'MISSED'} ({its[bug.name]})"
            for judge, its in outcomes.items()
        )
        print(f"{bug.name:18} {bug.report} {bug.kind:11}", ", ".join(cells), *bug.flags)
    for judge, its in outcomes.items():
        caught = sum(bug.is_caught_by(its[bug.name]) for bug in bugs)
        print(f"{judge}: caught {caught} of {len(bugs)}, {caught / len(bugs):.0%}")


FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command(help=__doc__)
@click.option("--checkout", type=FOLDER, help="Another checkout of benchfleet, to run instead.")
@click.option("--upstream", "harness", type=FOLDER, help="A checkout of pytorch/benchmark.")
@click.option("--only", help="Names of models, with commas between.  [default: all]")
def main(checkout: Path | None, harness: Path | None, only: str | None) -> None:
    sources = {source.parent.name: source for source in sorted(ZOO.glob("*/model.py"))}
    names = only.split(",") if only else list(sources)
    if unknown := [name for name in names if name not in sources]:
        raise click.BadParameter(f"no such model: {', '.join(unknown)}", param_hint="--only")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        # One of the bugs spoils the compile cache.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "cache")
        warm_up()
        bugs = reproducing([read_bug(sources[name]) for name in names], folder)
        print(f"{len(bugs)} of {len(names)} reproduce on torch {torch.__version__}", flush=True)
        outcomes = {"benchfleet": ours(bugs, checkout, folder)}
        if harness:
            outcomes["upstream"] = {
                bug.name: apart(partial(upstream, bug, harness, folder), folder / f"{bug.name}.log")
                for bug in bugs
            }
    if bugs:
        report(bugs, outcomes)


if __name__ == "__main__":
    main()
