"""The benchmarks. pytest-benchmark times one command to a case process, which is one step."""

import time
from functools import partial
from typing import Any

import pytest

from benchfleet.scheduler.pytest_plugin.session import Session
from benchfleet.scheduler.scenarios.performance import Performance
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.errors import CaseEnded
from benchfleet.scheduler.worker.host import machine
from benchfleet.schemas.row import Row

pytestmark = pytest.mark.benchmark(
    warmup=True, warmup_iterations=3, timer=time.perf_counter, group="hub"
)


class TestBenchNetwork:
    def test_train(
        self, fleet: Session, model: str, device: str, backend: str, benchmark: Any
    ) -> None:
        _report(fleet.run(model, "training", device, backend, partial(_time, benchmark)), benchmark)

    def test_eval(
        self,
        fleet: Session,
        model: str,
        device: str,
        backend: str,
        benchmark: Any,
        pytestconfig: pytest.Config,
    ) -> None:
        spec: dict[str, Any] = (
            {"eval_nograd": False} if pytestconfig.getoption("disable_nograd") else {}
        )
        check_jit = backend == "jit" and pytestconfig.getoption("check_opt_vs_noopt_jit")
        scenario = partial(_time, benchmark, check_jit=check_jit, **spec)
        _report(fleet.run(model, "inference", device, backend, scenario), benchmark)


class TestWorker:
    """These time commands with no work in them, which is our share of each benchmark above."""

    def test_worker_noop(self, fleet: Session, benchmark: Any) -> None:
        with fleet.idle_process() as process:
            assert benchmark(process.commands.ping) is None

    def test_worker_store(self, fleet: Session, benchmark: Any) -> None:
        with fleet.idle_process() as process:
            benchmark(process.commands.store, "x", 1)
            assert process.commands.fetch("x") == 1

    def test_worker_load(self, fleet: Session, benchmark: Any) -> None:
        with fleet.idle_process() as process:
            process.commands.store("x", 1)
            assert benchmark(process.commands.fetch, "x") == 1


def _time(benchmark: Any, attempt: Attempt, check_jit: bool = False, **spec: Any) -> None:
    """It does as `run` does, but pytest-benchmark asks for the steps and holds the clock."""
    scenario = Performance(attempt)
    with scenario.started(own_step=True, **spec):
        commands = scenario.process.commands
        if check_jit and (mismatch := commands.check_jit_optimizations()):
            raise CaseEnded("accuracy_failed", mismatch)
        attempt.enter("timing")
        benchmark(commands.step)
        scenario.read_card()
        scenario.finish()


def _report(row: Row, benchmark: Any) -> None:
    if row.status == "skipped":
        pytest.skip(row.reason or "")
    if row.status != "ok":
        # Whatever was timed before it failed is no result.
        benchmark.has_error = benchmark.has_error or bool(benchmark.stats)
        pytest.fail(f"{row.status}: {row.reason}", pytrace=False)
    benchmark.extra_info.update(
        row.model_dump(
            include={"batch_size", "backend", "device_name", "threads", "precision", "suspect"}
        ),
        machine_state=vars(machine.state((row.cores or [0])[0])),
        test="train" if row.mode == "training" else "eval",
    )
