"""Do a job's first two or three epochs take as long, each, as ten do?

python -m benchmarks.epochs [FLAGS OF run]
"""

import sys
import tempfile
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.commands import benchfleet, rows_of

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as results:
        benchfleet("run", "--suite", "release", "--epochs", 10, *sys.argv[1:], "--results", results)
        for row in rows_of(Path(results)):
            mean_s = fmean(row.epoch_s)
            shorter = (f"{n} epochs {fmean(row.epoch_s[:n]) / mean_s:.3f}" for n in (2, 3))
            scatter = f"later epochs vary by {stdev(row.epoch_s[3:]) / mean_s:.1%}"
            print(f"{row.model}: {mean_s:.3g} s an epoch", *shorter, scatter, sep="; ")
