"""The time that `compare` takes on the smoke suite under inductor, over that of another checkout.

python -m benchmarks.compare_cost CHECKOUT

The two arms are alike, so each case should pass. How many pairs that takes depends on the noise.
"""

import tempfile
from collections import Counter
from pathlib import Path

import click

from benchmarks.commands import benchfleet, rows_of


@click.command(help=__doc__)
@click.argument("checkout", type=click.Path(exists=True, resolve_path=True, path_type=Path))
def main(checkout: Path) -> None:
    seconds = {}
    # Python would otherwise find the package in the current folder first.
    other = {"PYTHONPATH": str(checkout / "src"), "PYTHONSAFEPATH": "1"}
    for name, environment in {"this": {}, "other": other}.items():
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--suite", "smoke", "--candidate-env", "UNUSED=1", "--results", folder]
            seconds[name] = benchfleet("compare", *flags, environment=environment, exits=(0, 1))
            rows = rows_of(Path(folder))
        print(
            f"{name}: {seconds[name]:.0f} s, {sum(row.wall_s for row in rows):.0f} s of it in",
            f"cases; pairs {[len(row.pair_ratios) for row in rows]};",
            dict(Counter(row.verdict for row in rows)),
            flush=True,
        )
    print(f"{seconds['this'] / seconds['other']:.2f} of the other's time")


if __name__ == "__main__":
    main()
