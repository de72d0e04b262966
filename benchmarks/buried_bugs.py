"""How far `reduce` cuts a real bug that is buried among 50 layers, beside torch's minifier.

    python -m benchmarks.buried_bugs [--count N] [--only NAME,NAME] [--limit SECONDS]

The bugs are those of compiler_bugs/, in an order and at depths that a fixed seed decides. One that
the accuracy check no longer sees once it is buried is left out. A tool succeeds if its script has
at most 10 operators. Ours counts calls of torch, and the minifier's counts ATen's nodes.
"""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import click

from benchmarks.bug_catching import ZOO, Bug, read_bug
from benchmarks.commands import benchfleet, rows_of

MOST_OPERATORS = 10
UNDER_THE_MINIFIER = """
import torch, model
torch.manual_seed(1337)
torch.set_num_threads(1)
module, inputs = model.build({params}).train({training}), model.example_inputs(4)
step = torch.compile(module, dynamic={dynamic})
with torch.set_grad_enabled({training}):
    for _ in range(4):
        outputs = step(*inputs)
        if {training}:
            sum(y.square().mean() for y in outputs if y.requires_grad).backward()
"""


def bury(bug: Bug, depth: int, zoo: Path) -> Path:
    (folder := zoo / bug.name).mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("buried_model.py"), folder / "model.py")
    shutil.copy(bug.source, folder / "core.py")
    (folder / "metadata.yaml").write_text(json.dumps({"params": {"depth": depth}}))
    return folder


def reduced(results: Path, name: str, script: Path, limit_s: float) -> int | None:
    """Returns the operators of the script, if `reduce` finished one."""
    flags = ["--output", script, "--budget", limit_s, "--script-only", "--workers", 1]
    command = [sys.executable, "-m", "benchfleet", "reduce", results, name, *flags]
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    script.with_suffix(".log").write_text(done.stderr + done.stdout)
    return None if done.returncode else int(re.findall(r"has (\d+) operator", done.stdout)[0])


def minified(bug: Bug, depth: int, folder: Path, limit_s: float) -> int | None:
    """Returns the nodes of the smallest graph that torch's minifier saved, if it saw the bug."""
    training, dynamic = "--training" in bug.flags, "--dynamic-shapes" in bug.flags or None
    text = UNDER_THE_MINIFIER.format(params={"depth": depth}, training=training, dynamic=dynamic)
    (folder / "start.py").write_text(text)
    level = "2" if bug.kind == "error" else "4"
    deadline = time.monotonic() + limit_s
    asking = {"TORCHDYNAMO_REPRO_AFTER": "aot", "TORCHDYNAMO_REPRO_LEVEL": level}
    run_until(deadline, ["start.py"], folder, asking)
    for launcher in [*folder.rglob("minifier_launcher.py")][:1]:
        # Its default starts an interpreter for each try. That is slow, but an error needs it.
        quickly = ["--no-isolate"] * (bug.kind != "error")
        run_until(deadline, [str(launcher), "minify", *quickly], folder, {})
    saved = [*folder.rglob("minifier_launcher.py"), *folder.rglob("checkpoints/*.py")]
    saved += folder.rglob("repro.py")
    nodes = (len(re.findall(r" = torch\.ops\.", one.read_text())) for one in saved)
    return min(nodes, default=None)


def run_until(deadline: float, arguments: list[str], folder: Path, more: dict[str, str]) -> None:
    variables = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
    with (folder / "minifier.log").open("a") as log:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | variables | more,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        with suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def measure(
    bug: Bug, depth: int, work: Path, limit_s: float, beside: bool
) -> dict[str, int | None]:
    folder, results = bury(bug, depth, work / "zoo"), work / "results" / bug.name
    flags = ["--accuracy", *bug.flags, "--device", "cpu", "--threads", 1, "--executor", "local"]
    chosen = ["--zoo", folder.parent, "--models", bug.name, "--results", results]
    benchfleet("run", *flags, *chosen, exits=(0, 1))
    (row,) = rows_of(results)
    if not bug.is_caught_by(row.status):
        print(f"{bug.name} is left out: buried, it is {row.status}", flush=True)
        return {}
    began = time.monotonic()
    ours = reduced(results, bug.name, work / f"{bug.name}.py", limit_s)
    print(f"{bug.name} ({bug.kind}): reduce {ours}, {time.monotonic() - began:.0f} s", flush=True)
    if not beside:
        return {"reduce": ours}
    began, theirs = time.monotonic(), minified(bug, depth, folder, limit_s)
    print(f"{bug.name}: minifier {theirs}, {time.monotonic() - began:.0f} s", flush=True)
    return {"reduce": ours, "minifier": theirs}


@click.command(help=__doc__)
@click.option("--count", type=int, help="Take only the first so many.")
@click.option("--only", help="Names of models, with commas between.")
@click.option("--limit", "limit_s", default=480.0, help="Seconds for each tool on each bug.")
@click.option("--minifier/--no-minifier", "beside", default=True, help="It takes most of the time.")
@click.option("--keep", type=Path, help="A new folder for the scripts and logs.")
def main(
    count: int | None, only: str | None, limit_s: float, beside: bool, keep: Path | None
) -> None:
    chance, sources = random.Random(0), sorted(ZOO.glob("*/model.py"))
    chance.shuffle(sources)
    buried = [(source, chance.randrange(5, 45)) for source in sources][:count]
    buried = [one for one in buried if not only or one[0].parent.name in only.split(",")]
    small, seen = Counter(), 0
    with tempfile.TemporaryDirectory() as temporary:
        for source, depth in buried:
            found = measure(
                read_bug(source), depth, (keep or Path(temporary)).resolve(), limit_s, beside
            )
            seen += bool(found)
            small.update(tool for tool, n in found.items() if n is not None and n <= MOST_OPERATORS)
    for tool in ("reduce", "minifier")[: 1 + beside]:
        print(f"{tool}: {small[tool]} of {seen} came down to {MOST_OPERATORS} operators or fewer")


if __name__ == "__main__":
    main()
