"""Our step time on two ranks, over that of a plain torchrun script of the same model.

    python -m benchmarks.beside_torchrun [--rounds 3] [--parallel ddp --parallel fsdp]

The two take turns, each rank on a core of its own, under eager and glibc's default allocator. The
script is `plain_ranks.py`, which has nothing of benchfleet's. The target is 0.9 to 1.1.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import click

from benchmarks.commands import benchfleet, rows_of

SCRIPT, RANKS, STEPS = Path(__file__).with_name("plain_ranks.py"), 2, 30


def ours_ms(parallels: tuple[str, ...], folder: Path) -> dict[str, float]:
    (model := folder / "zoo/blocks").mkdir(parents=True)
    shutil.copy(SCRIPT, model / "model.py")
    flags = ["--zoo", model.parent, "--training", "--backend=eager", "--device=cpu", "--threads=1"]
    flags += ["--world-size", RANKS, "--repeat", STEPS, "--allocator=system", "--executor=local"]
    benchfleet("run", *flags, "--parallel", ",".join(parallels), "--results", folder / "results")
    rows = rows_of(folder / "results")
    for row in rows:
        print(
            *(f"  {row.parallel} is suspect: {one}\n" for one in row.suspect or ()), sep="", end=""
        )
    return {row.parallel: row.latency_ms for row in rows}


def plain_ms(parallel: str, folder: Path) -> float:
    """Its ranks meet in files, since torchrun's own store listens on every interface."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    command += [f"--rdzv-endpoint={folder}/{parallel}-agent", SCRIPT]
    variables = {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    arguments = [parallel, str(STEPS), f"file://{folder}/{parallel}-store"]
    done = subprocess.run(
        [*command, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"torchrun exited with {done.returncode}\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


@click.command()
@click.option("--rounds", default=3)
@click.option("--parallel", "parallels", multiple=True, default=["ddp", "fsdp"])
def main(rounds: int, parallels: tuple[str, ...]) -> None:
    ratios: dict[str, list[float]] = {parallel: [] for parallel in parallels}
    for number in range(1, rounds + 1):
        with tempfile.TemporaryDirectory() as folder:
            for parallel, ours in ours_ms(parallels, Path(folder)).items():
                ratios[parallel].append(ours / (plain := plain_ms(parallel, Path(folder))))
                print(f"round {number}, {parallel}: ours {ours:.1f} ms, torchrun {plain:.1f} ms")
    for parallel, found in ratios.items():
        spread = f"{min(found):.3f} to {max(found):.3f}"
        print(f"{parallel}: {median(found):.3f} of torchrun's step time ({spread})")


if __name__ == "__main__":
    main()
