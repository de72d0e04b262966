"""Every model of a TorchBench checkout through upstream's harness and ours, in eager.

    python -m benchmarks.checkout_parity CHECKOUT [--training] [--accuracy] [-k REGEX]

Lists where they part: in what is selected, in what runs, and in batch size. Exits 1 if upstream
runs a model that we do not, or at another size. Models download what they lack, as they always do.
"""

import csv
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.commands import benchfleet, rows_of

_HARNESS = "userbenchmark/dynamo/dynamobench"
# With no --only, upstream's harness starts itself once for each model that it selects.
_SELECTING = """
import json, subprocess, sys
import torchbench
names = []
subprocess.check_call = lambda command, **_: names.append(command[-1].removeprefix("--only="))
torchbench.torchbench_main()
print(json.dumps(names))
"""


@dataclass(frozen=True)
class Ending:
    """`status` is `ok`, `skipped` or `failed`."""

    status: str
    batch_size: int | None = None
    reason: str = ""

    def __str__(self) -> str:
        return f"ok at {self.batch_size}" if self.status == "ok" else self.status


class Upstream:
    def __init__(self, checkout: Path, flags: list[str], folder: Path, timeout_s: int) -> None:
        self._script = checkout / _HARNESS / "torchbench.py"
        self._output, self._timeout_s = folder / "upstream.csv", timeout_s
        # Its --nothing is eager against eager.
        self._flags = [*flags, "--nothing", "--output", str(self._output)]
        paths = [checkout, checkout / _HARNESS, *filter(None, [os.environ.get("PYTHONPATH")])]
        self._environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}

    def selected(self) -> set[str]:
        done = self._python("-c", _SELECTING, *self._flags)
        if done.returncode:
            raise SystemExit(f"upstream's harness does not start:\n{done.stderr[-2000:]}")
        return set(json.loads(done.stdout.splitlines()[-1]))

    def run(self, model: str) -> Ending:
        self._output.unlink(missing_ok=True)
        try:
            done = self._python(str(self._script), *self._flags, "--only", model)
        except subprocess.TimeoutExpired:
            return Ending("failed", reason="timed out")
        text = self._output.read_text() if self._output.exists() else ""
        line = next(csv.DictReader(text.splitlines()), {})
        if line.get("accuracy") == "pass_due_to_skip":
            return Ending("skipped")
        if line.get("accuracy") == "pass" or float(line.get("speedup") or 0):
            return Ending("ok", int(line["batch_size"]))
        errors = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", done.stdout + done.stderr, re.M)
        return Ending("failed", reason=errors[0] if errors else line.get("accuracy", ""))

    def _python(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [sys.executable, *arguments],
            env=self._environment,
            cwd=self._output.parent,
            timeout=self._timeout_s,
            capture_output=True,
            text=True,
        )


def ours(checkout: Path, flags: list[str], folder: Path, timeout_s: int) -> dict[str, Ending]:
    where = ["--zoo", checkout / "torchbenchmark/models", "--results", folder / "ours"]
    how = ["--backend", "eager", "--executor", "local", "--timeout", timeout_s]
    benchfleet("run", *flags, *where, *how, "--time-budget", 0.1, exits=(0, 1, 3))
    return {
        row.model: Ending(
            row.status if row.status in ("ok", "skipped") else "failed",
            row.batch_size,
            (row.reason or "").partition("\n")[0],
        )
        for row in rows_of(folder / "ours")
    }


def verdict(theirs: Ending, mine: Ending) -> str:
    if theirs.status != "ok":
        return "only ours runs" if mine.status == "ok" else "neither runs"
    if mine.status != "ok":
        return "ONLY UPSTREAM RUNS"
    return "the same" if mine.batch_size == theirs.batch_size else "OTHER BATCH SIZE"


@click.command(help=__doc__)
@click.argument("checkout", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--training", is_flag=True)
@click.option("--accuracy", is_flag=True)
@click.option("--device", default="cpu", show_default=True)
@click.option("--threads", type=click.IntRange(min=1))
@click.option("-k", "patterns", multiple=True, metavar="REGEX", help="Only models that match.")
@click.option("--timeout", "timeout_s", default=1800, show_default=True, help="For each model.")
def main(
    checkout: Path,
    training: bool,
    accuracy: bool,
    device: str,
    threads: int | None,
    patterns: tuple[str, ...],
    timeout_s: int,
) -> None:
    flags = ["--training" if training else "--inference", "--float32", "--device", device, "-n1"]
    flags += ["--accuracy" if accuracy else "--performance", *(f"-k{one}" for one in patterns)]
    flags += [f"-t{threads}"] * bool(threads)
    by_verdict: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        upstream = Upstream(checkout, flags, Path(folder), timeout_s)
        selected, endings = upstream.selected(), ours(checkout, flags, Path(folder), timeout_s)
        for model in sorted(selected | endings.keys()):
            theirs = upstream.run(model) if model in selected else Ending("skipped")
            mine = endings.get(model, Ending("skipped", reason="it is not in our plan"))
            by_verdict.setdefault(word := verdict(theirs, mine), []).append(model)
            print(f"{model}: {word}; upstream {theirs}, ours {mine}", flush=True)
            for whose, ending in (("upstream", theirs), ("ours", mine)):
                if ending.reason and model in selected:
                    print(f"    {whose}: {ending.reason[:200]}", flush=True)
    for word, models in sorted(by_verdict.items()):
        print(f"{word}, {len(models)}: {' '.join(models)}")
    sys.exit(any(word.isupper() for word in by_verdict))


if __name__ == "__main__":
    main()
