"""How often the gate cries wolf against one earlier run, and how often it sees a doubled step.

It runs the smoke suite in eager again and again, and gates each run against each earlier one. For
a doubled step, the later run's times are doubled as they are read.

    python -m benchmarks.gate_alarms FOLDER [--runs 8]
"""

from collections import Counter
from itertools import combinations
from pathlib import Path

import click

from benchfleet.scheduler.analysis.gate.gate import GateRules, gate
from benchfleet.scheduler.analysis.gate.sides import GateSide, StoredRun, open_side
from benchmarks.commands import benchfleet


def verdicts(old: StoredRun, new: StoredRun, factor: float) -> list[str]:
    changed = StoredRun(new.run)
    changed.entries = [one._replace(latency_ms=one.latency_ms * factor) for one in new.entries]
    outcome = gate(GateSide("new", [changed]), GateSide("old", [old]), GateRules())
    return [case.finding.verdict for case in outcome.cases]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--runs", default=8)
def main(folder: Path, runs: int) -> None:
    for _ in range(runs):
        benchfleet("run", "--suite", "smoke", "--backend", "eager", "--results", folder)
    pairs = [*combinations(open_side(str(folder)).runs, 2)]
    same = [verdicts(*pair, 1) for pair in pairs]
    alarms = sum(not {"regressed", "improved"}.isdisjoint(one) for one in same)
    print(f"unchanged: {alarms} of {len(same)} pairs of runs have an alarm,", end=" ")
    print(f"and {sum({*one} != {'pass'} for one in same)} are red;", end=" ")
    print(dict(Counter(verdict for one in same for verdict in one)))
    print("doubled:", dict(Counter(verdict for pair in pairs for verdict in verdicts(*pair, 2))))


if __name__ == "__main__":
    main()
