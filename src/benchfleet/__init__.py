"""benchfleet's Python API. Its subpackages are private."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from benchfleet.schemas.errors import ExitCode, UserError

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["Error", "Run", "measure", "open_results", "run"]


class Error(Exception):
    """A request that was refused, or results that cannot be read."""


@dataclass(frozen=True)
class Run:
    run_id: str
    # That of `benchfleet run`: 0, 1 if a case failed, or 3 if rows are missing.
    exit_code: int
    rows: "pa.Table"

    def __repr__(self) -> str:
        from benchfleet.scheduler.cli.output.notebook import as_text

        return as_text(self.run_id, self.rows.to_pylist())

    def _repr_html_(self) -> str:
        from benchfleet.scheduler.cli.output.notebook import as_html

        return as_html(self.run_id, self.rows.to_pylist())


def measure(
    module: Any,
    inputs: Any,
    flags: Sequence[str] = (),
    results: str | os.PathLike[str] = "results",
) -> Run:
    """Measures a live module on these inputs: a tensor, a tuple of arguments or a dict of keywords.

    It is copied into a process of its own, so neither it nor your process is changed.
    """
    from benchfleet.model_zoo.live import as_a_zoo

    if isinstance(flags, str):
        raise TypeError("flags is a list of strings, such as ['--backend', 'eager']")
    try:
        with as_a_zoo(module, inputs) as zoo:
            return run(None, ["--zoo", str(zoo), *flags], results=results)
    except UserError as error:
        raise Error(str(error)) from None


def run(
    suite: str | os.PathLike[str] | None = None,
    flags: Sequence[str] = (),
    *,
    results: str | os.PathLike[str] = "results",
    run_id: str | None = None,
) -> Run:
    """Runs a suite, with any further `flags` of `benchfleet run`. Progress goes to stderr.

    The driver is a process of its own, so your Ray, signals and environment are left alone.
    """
    import subprocess

    from benchfleet.scheduler.cli.commands.run import run_command
    from benchfleet.schemas.run import new_stamp

    if isinstance(flags, str):
        raise TypeError("flags is a list of strings, such as ['--backend', 'eager']")
    words = [*map(str, flags)]
    in_flags = run_command.values_in(words)
    arguments = {
        "suite": suite,
        "results": None if results == "results" else results,
        "run_id": run_id,
    }
    for name, argument in arguments.items():
        value, flag = argument and os.fspath(argument), f"--{name.replace('_', '-')}"
        if value and name not in in_flags:
            words.append(f"{flag}={value}")
        elif value and value != in_flags[name]:
            raise Error(f"{name} is '{value}', but flags has {flag} {in_flags[name]}: give one")
    results, run_id = in_flags.get("results", results), in_flags.get("run_id", run_id)
    if not (run_id or in_flags.get("resume")):
        words.append(f"--run-id={(run_id := new_stamp())}")
    # With that format, the run's folder is named on stderr.
    command = [sys.executable, "-P", "-m", __name__, "run", *words, "--format=json"]
    said = []
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as driver:
        try:
            for line in driver.stderr or ():
                said.append(line)
                print(line, end="", file=sys.stderr)
        except BaseException:
            # It then keeps the rows that it has, and stops its workers.
            driver.terminate()
            driver.communicate()
            raise
    if driver.returncode == ExitCode.BAD_INPUT:
        raise Error("".join(said).replace("Error: ", "error: ").rpartition("error: ")[2].strip())
    run_id = (
        run_id or "".join(said).rpartition("Parquet results: ")[2].split("\n")[0].split("/")[-1]
    )
    return Run(run_id, driver.returncode, open_results(results, run_id))


def open_results(results: str | os.PathLike[str], run_id: str | None = None) -> "pa.Table":
    """Returns each case's row: of one run, or else of every run, oldest first."""
    from benchfleet.scheduler.store.parquet import concatenate
    from benchfleet.scheduler.store.results import Results
    from benchfleet.schemas.masking import learn

    learn(os.environ)
    try:
        folder = Results.open(os.fspath(results))
        runs = folder.runs() if run_id is None else [folder.run(run_id)]
        return concatenate([one.table() for one in runs])
    except UserError as error:
        raise Error(str(error)) from None
