import importlib.util
from pathlib import Path

import click

from benchfleet.scheduler.cli.commands.common import Command
from benchfleet.schemas.errors import UserError

_TESTS = Path(__file__).parents[2] / "pytest_plugin" / "test_bench.py"


@click.command("bench", cls=Command, context_settings={"ignore_unknown_options": True})
@click.argument("pytest_flags", nargs=-1, type=click.UNPROCESSED, metavar="[PYTEST'S FLAGS]")
def bench_command(pytest_flags: tuple[str, ...]) -> int:
    """Benchmark with pytest, as TorchBench's test_bench.py does.

    Takes the flags of pytest and pytest-benchmark, and --cpu_only, --cuda_only, --mps_only,
    --disable_nograd, --check_opt_vs_noopt_jit, --total-partitions, --partition-id, --strategy,
    --zoo, --suite, --scale and --python. Its exit code is pytest's.
    """
    if not importlib.util.find_spec("pytest_benchmark"):
        raise UserError("bench needs pytest-benchmark; in a clone, run pip install '.[bench]'")
    import pytest

    # Rooted at the tests, so that their names are the same wherever benchfleet is installed.
    ours = [
        "-p",
        "benchfleet.scheduler.pytest_plugin.plugin",
        "-p",
        "no:cacheprovider",
        "--noconftest",
    ]
    place = ["-c", "/dev/null", "--rootdir", str(_TESTS.parent), str(_TESTS)]
    return int(pytest.main([*ours, *place, *pytest_flags]))
