"""Runs the main job on this machine's card, or else on its CPU, and prints each check's figure.

It needs a checkout and torch. Our other dependencies come from `wheels/`, if `make offline-wheels`
filled it, and nothing is installed. The results stay in the folder that it names. Given the
names of some checks, it runs only those.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace as Row
from typing import Any

import torch

CHECKOUT = Path(__file__).resolve().parent.parent
ZOO = CHECKOUT / "scripts/device_zoo"
ON_CUDA = torch.cuda.is_available()
# Time on a card is scarce, and a run that hangs must leave the others theirs.
LIMIT_S, LIMIT_OF_A_RUN_S = (8 * 60 - 30, 180) if ON_CUDA else (math.inf, 900)
TO_END_A_RUN_S = 10
MIB = 2**20
# On a CPU, inductor would make these runs longer and show nothing more.
BACKEND = "inductor" if ON_CUDA else "aot_eager"
AMP = {"mode": "training", "precision": "amp"}
OPERATOR = "add_M64_N64_K64_cpu_bwdall_BACKWARD"

# Each run's command line, and its suite. A run starts when a check first asks for its rows.
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "training": (
        "run --warm-start-latency --time-budget 2",
        {"models": "gpt_decoder", "settings": [AMP, AMP | {"kind": "accuracy"}]},
    ),
    "unchanged": (
        f"compare --backend {BACKEND} --time-budget 1 --budget {90 if ON_CUDA else 180}",
        {"models": "tuned_kernels"},
    ),
    "lanes": (
        f"run --lanes 2 --training --backend {BACKEND} --repeat 5",
        {"models": ["convolutions", "tuned_kernels"]},
    ),
    "generation": (
        f"run --generate --new-tokens 8 --backend {BACKEND} --repeat 5",
        {"models": "own_cache"},
    ),
    "memory": ("run --repeat 5", {"models": ["large_temporary", "too_large", "half_the_card"]}),
    "eager": (
        "run --training --backend eager --repeat 5",
        {"models": [OPERATOR, "mnist_hogwild", "convolutions", "recurrent", "busy_hub"]},
    ),
    "replays": (
        f"run --backend {BACKEND} --repeat 5 --count-calls",
        {"models": ["moving_weight", "ready_pool"]},
    ),
    "accuracy": (
        "run --accuracy --training --amp --backend aot_eager",
        {"models": ["deep_attention", "wrong_gradient"]},
    ),
    "slower": (
        "compare --backend eager --candidate-env MORE_ROWS=1 --explain --time-budget 0.5",
        {"models": "many_launches"},
    ),
    "ranks": (
        f"run --parallel tp --world-size 2 --workers 2 --backend {BACKEND} --repeat 5",
        {"models": "tuned_kernels"},
    ),
    "plain": ("run --disable-cudagraphs --repeat 5", {"models": "large_temporary"}),
}

# Whether it held, or None where only a card can tell, and its figure.
Finding = tuple[bool | None, str]
NEEDS_CUDA: Finding = None, "it needs CUDA"


class NoTimeLeft(Exception):
    pass


class Runs:
    def __init__(self, folder: Path) -> None:
        self._folder, self._deadline = folder, time.monotonic() + LIMIT_S
        self._begun: set[str] = set()

    def row(self, run: str, status: str = "ok", **columns: object) -> Row:
        """A run that was cut short still has the rows of the cases that had ended."""
        import benchfleet

        if run not in self._begun:
            self._start(run)
        rows = benchfleet.open_results(self._folder / run).to_pylist()
        if not (found := [Row(**row) for row in rows if columns.items() <= row.items()]):
            raise LookupError(f"the run stored no such row: see {run}.log")
        if (row := found[0]).status == status:
            return row
        if row.failure == "not_reached" and time.monotonic() > self._deadline:
            raise NoTimeLeft
        raise ValueError(f"{row.model} is {row.status}, not {status}: {row.reason}")

    def _start(self, run: str) -> None:
        if (left_s := self._deadline - time.monotonic()) < 0:
            raise NoTimeLeft
        self._begun.add(run)
        (words, suite), file = RUNS[run], self._folder / f"{run}.yaml"
        file.write_text(json.dumps(suite))
        line = [sys.executable, "-P", "-m", "benchfleet", *words.split()]
        line += ["--workers=1"] * ("--workers" not in words)
        line += ["--executor=local", "--scale=tiny", f"--suite={file}"]
        line += [f"--zoo={ZOO}", f"--results={self._folder / run}"]
        with (
            (self._folder / f"{run}.log").open("w") as log,
            subprocess.Popen(line, stdout=log, stderr=log) as driver,
        ):
            try:
                with suppress(subprocess.TimeoutExpired):
                    driver.wait(min(left_s, LIMIT_OF_A_RUN_S))
            finally:
                driver.terminate()
                with suppress(subprocess.TimeoutExpired):
                    driver.wait(TO_END_A_RUN_S)
                driver.kill()


# They run in the order in which they stand here, which is that of their importance.
CHECKS: list[Callable[[Runs], Finding]] = []


def check(function: Callable[[Runs], Finding]) -> Callable[[Runs], Finding]:
    CHECKS.append(function)
    return function


def on_a_card(held: object) -> bool | None:
    return bool(held) if ON_CUDA else None


def has(row: Row, *doubts: str) -> bool:
    return not set(doubts).isdisjoint(row.doubts or ())


@check
def device(runs: Runs) -> Finding:
    row = runs.row("training", kind="performance")
    figure = f"{row.device}: {row.device_name}, torch {row.torch_version}"
    return (row.device == "cuda") == ON_CUDA, figure


@check
def amp_training(runs: Runs) -> Finding:
    row = runs.row("training", kind="performance")
    figure = f"{row.latency_ms:.2f} ms in {row.amp_dtype}, {row.speedup:.2f}x"
    held = not has(row, "idle_amp", "unobserved", "unguarded")
    return held, f"{figure}; doubts: {row.suspect}"


@check
def accuracy(runs: Runs) -> Finding:
    row = runs.row("training", kind="accuracy")
    return not row.suspect, f"{row.accuracy_margin:.2f} of the bound is used"


@check
def cold_start(runs: Runs) -> Finding:
    row = runs.row("training", kind="performance")
    figure = f"{row.cold_start_s:.1f} s, warm {row.warm_start_s:.1f} s"
    held = row.cold_cache_hits == 0 < row.cache_hits and not has(row, "unguarded_start")
    return held, f"{figure}, toolchain {row.toolchain_s:.1f} s"


@check
def cudagraphs(runs: Runs) -> Finding:
    if not ON_CUDA:
        return NEEDS_CUDA
    row = runs.row("training", kind="performance")
    held = row.cudagraph_skips == 0 and not has(row, "recorded_again")
    return held, f"{row.cudagraph_skips} skipped; doubts: {row.doubts}"


@check
def event_time(runs: Runs) -> Finding:
    if not ON_CUDA:
        return NEEDS_CUDA
    row = runs.row("training", kind="performance")
    figure = f"{row.device_latency_ms:.3f} ms, and {row.latency_ms:.3f} ms with no events"
    return 0.5 < row.device_latency_ms / row.latency_ms < 1.25, figure


@check
def nvml(runs: Runs) -> Finding:
    if not ON_CUDA:
        return NEEDS_CUDA
    row = runs.row("training", kind="performance")
    return (
        bool(row.gpu_clock_mhz and row.gpu_power_w) and row.gpu_throttle_reasons is not None,
        f"{row.gpu_clock_mhz} MHz, {row.gpu_power_w} W, throttled by {row.gpu_throttle_reasons}, "
        f"other processes: {row.gpu_other_processes}",
    )


@check
def unchanged_code(runs: Runs) -> Finding:
    row = runs.row("unchanged")
    pairs = ", ".join(f"{ratio:.3f}" for ratio in row.pair_ratios)
    # Its budget is too short for a noisy machine, so only an alarm counts against it.
    return row.verdict in ("pass", "inconclusive"), f"{row.verdict}, from the pairs {pairs}"


@check
def lanes_in_training(runs: Runs) -> Finding:
    rows = [runs.row("lanes", model=name) for name in ("convolutions", "tuned_kernels")]
    starts = " and ".join(f"{row.cold_start_s:.1f} s" for row in rows)
    return all(row.lanes == 2 for row in rows), f"cold starts of {starts}"


@check
def generation(runs: Runs) -> Finding:
    row = runs.row("generation")
    held = 0 < row.ttft_ms < row.latency_ms and not has(row, "without_cudagraphs", "recorded_again")
    return held, f"{row.ttft_ms:.3f} ms, then {row.tpot_ms:.3f} ms a token; doubts: {row.doubts}"


@check
def memory(runs: Runs) -> Finding:
    row = runs.row("memory", model="large_temporary")
    eager, compiled = row.eager_peak_memory_bytes / MIB, row.peak_memory_bytes / MIB
    return (
        min(eager, compiled) >= 64 and abs(eager - compiled) < 8,
        f"a temporary of 64 MiB gives {eager:.0f} MiB in eager, and {compiled:.0f} MiB compiled",
    )


@check
def out_of_memory(runs: Runs) -> Finding:
    row = runs.row("memory", "oom", model="too_large")
    return row.latency_ms is None, row.reason[:80]


@check
def each_side_fits(runs: Runs) -> Finding:
    row = runs.row("memory", model="half_the_card")
    figure = f"{row.peak_memory_bytes / MIB:.0f} MiB a side; doubts: {row.doubts}"
    return on_a_card(has(row, "sides_apart")), figure


@check
def operator_backward(runs: Runs) -> Finding:
    row = runs.row("eager", model=OPERATOR)
    return row.latency_ms > 0, f"{row.latency_ms * 1000:.1f} us"


@check
def operator_energy(runs: Runs) -> Finding:
    if not ON_CUDA:
        return NEEDS_CUDA
    row = runs.row("eager", model=OPERATOR)
    if (joules := row.gpu_energy_per_step_j) is None:
        return None, "this card counts no energy of its own"
    watts = joules * 1000 / row.latency_ms
    figure = f"{joules:.2g} J a call, or {watts:.0f} W, in a case of {row.wall_s:.0f} s"
    return 5 < watts < 1.5 * row.gpu_power_limit_w and row.wall_s < 60, figure


@check
def a_job(runs: Runs) -> Finding:
    row = runs.row("eager", model="mnist_hogwild")
    # At its tiny scale it has too few batches to learn, so the loss is that of a guess.
    whole = abs(row.final_loss - math.log(10)) < 0.5 and 0 < sum(row.epoch_s) < row.total_s
    return whole, f"loss {row.final_loss:.2f} after {row.total_s:.1f} s"


@check
def peak_of_an_rnn(runs: Runs) -> Finding:
    rnn, other = (runs.row("eager", model=name) for name in ("recurrent", "convolutions"))
    if not ON_CUDA:
        return NEEDS_CUDA
    peaks = [row.peak_flops_per_s / 1e12 for row in (rnn, other)]
    return peaks[0] == peaks[1], f"{peaks[0]:.0f} TFLOPS, and {peaks[1]:.0f} for convolutions"


@check
def a_busy_hub(runs: Runs) -> Finding:
    row = runs.row("eager", "not_run", model="busy_hub")
    return row.failure == "unavailable", row.reason[:80]


@check
def recording_again(runs: Runs) -> Finding:
    row = runs.row("replays", model="moving_weight")
    return on_a_card(has(row, "recorded_again", "without_cudagraphs")), f"doubts: {row.suspect}"


@check
def compile_workers(runs: Runs) -> Finding:
    row = runs.row("replays", model="ready_pool")
    figure = f"a cold start of {row.cold_start_s:.1f} s, with {row.compile_calls} calls"
    return on_a_card(not has(row, "unguarded_start")), figure


@check
def deep_attention(runs: Runs) -> Finding:
    row = runs.row("accuracy", model="deep_attention")
    return not row.suspect, f"{row.accuracy_margin:.2f} of the bound is used"


@check
def a_wrong_gradient(runs: Runs) -> Finding:
    row = runs.row("accuracy", "accuracy_failed", model="wrong_gradient")
    return row.failure_subject.startswith("gradient"), row.reason[:80]


@check
def a_slower_kernel(runs: Runs) -> Finding:
    row = runs.row("slower")
    figure = f"{row.verdict}: {row.ratio:.2f}x over {len(row.pair_ratios)} pairs"
    return row.verdict == "regressed", figure


@check
def its_cause(runs: Runs) -> Finding:
    causes = json.loads(runs.row("slower").causes)
    false_gain = any(one["cause"] == "overhead" and one["share"] < -0.2 for one in causes)
    figure = "; ".join(f"{one['where']} {one['share']:.0%}" for one in causes)
    return on_a_card(causes[0]["where"].startswith("heavy") and not false_gain), figure


@check
def tensor_parallel(runs: Runs) -> Finding:
    if (torch.cuda.device_count() if ON_CUDA else len(os.sched_getaffinity(0))) < 2:
        return None, "it needs two devices"
    row = runs.row("ranks")
    figure = f"{row.collective_ms:.3f} ms in collectives, cold start {row.cold_start_s:.1f} s"
    return not has(row, "no_collective"), figure


@check
def memory_of_a_replay(runs: Runs) -> Finding:
    if not ON_CUDA:
        return NEEDS_CUDA
    replayed, plain = runs.row("memory", model="large_temporary"), runs.row("plain")
    ratio = replayed.peak_memory_bytes / plain.peak_memory_bytes
    return 0.8 < ratio < 1.25, f"{ratio:.2f} times that without cudagraphs"


@check
def a_lock(_: Runs) -> Finding:
    """A checkout is often in a home folder, and that on NFS."""
    from benchfleet.scheduler.worker.host import locks

    with tempfile.TemporaryDirectory(dir=CHECKOUT) as folder:
        os.environ["BENCHFLEET_LOCK_DIR"] = folder
        with locks.try_claim(["a card"]) or nullcontext() as first:
            held = first is not None and locks.try_claim(["a card"]) is None
    return held, "it is exclusive, on the checkout's file system"


def outcome_of(one: Callable[[Runs], Finding], runs: Runs) -> tuple[str, str]:
    """A check that breaks does not cost the others their few minutes on the card."""
    try:
        held, figure = one(runs)
    except NoTimeLeft:
        return "NOT RUN", "no time was left"
    except Exception as error:
        return "FAILED", f"{type(error).__name__}: {error}"
    return {True: "ok", False: "FAILED", None: "-"}[held], figure


def main() -> int:
    started, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="device-check-"))
    if unknown := {*sys.argv[1:]} - {one.__name__ for one in CHECKS}:
        sys.exit(f"no check is called {min(unknown)}")
    chosen = [one for one in CHECKS if one.__name__ in sys.argv[1:]] or CHECKS
    words = Counter[str]()
    with tempfile.TemporaryDirectory() as packages:
        for wheel in (CHECKOUT / "wheels").glob("*.whl"):
            zipfile.ZipFile(wheel).extractall(packages)
        sys.path[:0] = ours = [str(CHECKOUT / "src"), packages]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*ours, os.getenv("PYTHONPATH")]))
        runs = Runs(folder)
        for one in chosen:
            word, figure = outcome_of(one, runs)
            print(f"{word:8}{one.__name__:20}{figure}", flush=True)
            words[word] += 1
    counts = f"{words['FAILED']} failed and {words['NOT RUN']} were not run"
    print(f"{counts}, in {time.monotonic() - started:.0f} s. Rows and logs: {folder}")
    return 1 if words["FAILED"] else 3 if words["NOT RUN"] else 0


if __name__ == "__main__":
    sys.exit(main())
