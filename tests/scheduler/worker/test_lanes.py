"""Two cases under way on one worker, in real processes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.scheduler.driver.dispatcher import Dispatcher, Policy
from benchfleet.scheduler.scenarios.base import run_case
from benchfleet.scheduler.worker.doctor import suggest_lanes
from benchfleet.scheduler.worker.host import machine
from benchfleet.scheduler.worker.messages import Assignment
from benchfleet.schemas.case import Case
from tests.support.commands import QUICK, cli, query
from tests.support.stores import make_plan, store_run
from tests.support.workers import started_worker

# A model's first call stands for its compile. Each notes when it ran, and on which cores.
NOTING = """
from pathlib import Path
HERE, calls = Path({folder!r}), []

def note(what):
    with (HERE / "log").open("a") as log:
        print(time.monotonic(), what, len(os.sched_getaffinity(0)), file=log)

def wait_for(name, what="waiting"):
    while not (HERE / name).exists():
        note(what)
        time.sleep(0.005)
"""
QUICK_ONE = """
calls.append(1)
if len(calls) == 1:
    wait_for("slow_has_begun")
elif len(calls) < 8:
    time.sleep(0.1)
    note("timed")
    (HERE / "quick_is_timed").touch()
"""
SLOW_ONE = """
calls.append(1)
if len(calls) == 1:
    began = time.monotonic()
    (HERE / "slow_has_begun").touch()
    wait_for("quick_is_timed", "compiling")
    (HERE / "took").write_text(str(time.monotonic() - began))
"""


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    if len(machine.usable_cpus()) < 2:
        pytest.skip("each lane needs a core")
    with started_worker(tmp_path_factory.mktemp("lanes"), method={"lanes": 2}) as one:
        yield one


def together(bench, *names):
    catalogue = Catalogue([str(bench.zoo)], print)
    cases = [Case(model=name, setting=bench.config.settings[0]) for name in names]
    assigned = [Assignment(one, catalogue.read(one.model), lane=k) for k, one in enumerate(cases)]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda one: bench.worker.run(one, run_case), assigned))


@pytest.mark.slow
def test_one_is_stopped_while_the_other_is_timed_and_that_is_not_its_time(bench, tmp_path):
    top = NOTING.format(folder=str(tmp_path))
    bench.zoo.add("quick", QUICK_ONE, top=top)
    bench.zoo.add("slow", SLOW_ONE, top=top)
    quick, slow = (outcome.row for outcome in together(bench, "quick", "slow"))
    assert (quick.status, slow.status, slow.lanes) == ("ok", "ok", 2), (quick.reason, slow.reason)

    lines = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    cores = {what: {n for _, w, n in lines if w == what} for what in ("timed", "compiling")}
    assert cores == {"timed": {"2"}, "compiling": {"1"}}
    timed = [float(at) for at, what, _ in lines if what == "timed"]
    assert not [at for at, what, _ in lines if what != "timed" and timed[0] < float(at) < timed[-1]]
    assert slow.cold_start_s < float((tmp_path / "took").read_text()) - (timed[-1] - timed[0])


@pytest.mark.slow
def test_inductors_own_timing_has_the_device_alone(bench, tmp_path):
    tuning = """
        if not calls:
            calls.append(note("before"))
            benchmarker.benchmark_cpu(lambda: note("tuning"), warmup=1, rep=1)
            note("after")
    """
    top = NOTING.format(folder=str(tmp_path))
    imports = "from torch._inductor.runtime.benchmarking import benchmarker"
    bench.zoo.add("tuned", tuning, top=top + imports)
    (outcome,) = together(bench, "tuned")
    assert outcome.row.status == "ok", outcome.row.reason
    seen = {tuple(line.split()[1:]) for line in (tmp_path / "log").read_text().splitlines()}
    assert seen == {("before", "1"), ("tuning", "2"), ("after", "1")}


@pytest.mark.slow
def test_a_backward_pass_may_tune_on_its_own_thread_while_the_first_call_is_alone(bench, tmp_path):
    tuning = """
        if not calls:
            calls.append(note("first call"))
            tune = lambda: benchmarker.benchmark_cpu(lambda: note("tuning"), warmup=1, rep=1)
            (autograds := threading.Thread(target=tune, daemon=True)).start()
            autograds.join(60)
            assert not autograds.is_alive(), "a deadlock"
    """
    top = NOTING.format(folder=str(tmp_path)) + (
        "import threading\n"
        "from torch._inductor.runtime.benchmarking import benchmarker\n"
        # As under cuDNN's benchmark mode, the whole first call then has the device alone.
        "torch._inductor.config.autotune_in_subproc = True"
    )
    bench.zoo.add("tuned_backward", tuning, top=top)
    (outcome,) = together(bench, "tuned_backward")
    assert outcome.row.status == "ok", outcome.row.reason
    seen = {line.split(" ", 1)[1] for line in (tmp_path / "log").read_text().splitlines()}
    assert seen == {"first call 2", "tuning 2"}


@pytest.mark.slow
def test_a_case_that_runs_out_beside_another_is_tried_alone(bench, tmp_path):
    top = NOTING.format(folder=str(tmp_path))
    holds = (
        "(HERE / 'held').touch(); wait_for('refused'); time.sleep(0.3); (HERE / 'held').unlink()"
    )
    bench.zoo.add("holder", init=holds, top=top)
    wants = """
        wait_for("refused" if (HERE / "refused").exists() else "held")
        if (HERE / "held").exists():
            (HERE / "refused").touch()
            raise MemoryError
    """
    bench.zoo.add("hungry", init=wants, top=top)
    _, hungry = together(bench, "holder", "hungry")
    assert hungry.row.status == "ok", hungry.row.reason
    assert hungry.log.startswith("==== beside other cases\nMemoryError")


@pytest.mark.slow
def test_with_little_memory_free_cases_do_not_overlap(bench, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: (20 << 30, 100 << 30))
    for name in "ab":
        bench.zoo.add(name, top="print(time.time()); time.sleep(0.3); print(time.time())")
    first, second = sorted(o.log.split() for o in together(bench, "a", "b"))
    assert float(first[1]) < float(second[0])


def test_a_run_has_lanes_and_every_case_gets_its_row(executor, zoo, tmp_path):
    for name in "abc":
        zoo.add(name)
    done = executor.run("--zoo", zoo, *QUICK, "--lanes=2", "--workers=1", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    rows = query(tmp_path / "results")
    assert [(row["status"], row["lanes"]) for row in rows] == [("ok", 2)] * 3
    assert {row["worker"] for row in rows} == {"w0.0", "w0.1"}


def test_the_lanes_of_a_worker_share_its_partition():
    plan = make_plan(["a", "b"], ["c", "d"])
    dispatcher = Dispatcher(plan, plan.cases, Policy(steal=False))
    for name in ("w0.0", "w0.1", "w1.0", "w1.1"):
        dispatcher.join(name, beside=f"{name[:2]}.0")
    assert [task.case.model for _, task in dispatcher.assign()] == ["a", "b", "c", "d"]


def test_cold_starts_under_unlike_lanes_are_not_compared():
    plan = make_plan(["m"])
    for lanes, cold_s in ((None, 10.0), (2, 20.0)):
        rows = {"m": {"lanes": lanes, "cold_start_s": cold_s, "latency_ms": 1.0}}
        store_run("results", plan, rows=rows)
    sides = ("--actual=results", "--expected=results", "--format=json")
    assert json.loads(cli("gate", *sides).stdout)[0]["verdict"] == "pass"
    (judged,) = json.loads(cli("gate", *sides, "--metric=cold_start").stdout)
    assert (judged["verdict"], "lanes was 1, is 2" in judged["reason"]) == ("incomparable", True)
    lines = json.loads(cli("history", "results", "--metric=cold_start", "--format=json").stdout)
    assert [line["runs"] for line in lines] == [1, 1]


@pytest.mark.parametrize(
    ("cores", "gigabytes", "lanes"), [(2, 16, 1), (4, 16, 2), (16, 9, 2), (32, 99, 4)]
)
def test_doctor_suggests_lanes_by_cores_and_memory(cores, gigabytes, lanes):
    assert suggest_lanes(cores, gigabytes * 10**9).found.startswith(f"{lanes},")


@pytest.mark.parametrize("flags", [["compare"], ["plan", "--ddp"], ["search-batch-size"]])
def test_lanes_are_refused_where_they_cannot_be(flags):
    assert "--lanes is for `run`" in cli(*flags, "--lanes=2").stderr
