"""What must not pass for a pass: comparisons, suspect rows, crashes, a compiler that gives up."""

from pathlib import Path

import pytest

from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.store.run import ImportedRun
from benchfleet.schemas.run import Origin
from benchfleet.schemas.setting import Setting
from tests.support.files import failure, gate, night, write

UNSETTLED = ["the step time never settled"]
ACCURACY = [Setting(kind="accuracy")]
COUNTS = {"calls_captured": 310, "unique_graphs": 2, "graph_breaks": 1, "recompiles": 0}
COUNTS |= {"fallbacks": 3, "cudagraph_skips": 0}


@pytest.mark.parametrize("accepted", [False, True])
def test_a_comparison_is_no_baseline(accepted):
    night("base", {"a": 100})
    run = night("other" if accepted else "base", {"a": 195}, verdict="regressed")
    if accepted:
        origin = Origin(source="other", measured_at=run.rows()[0].finished_at, accepted=True)
        ImportedRun(Results("base").folder / "accepted").store(run.rows(), origin)
    night("new", {"a": 195})
    done = gate("new", "base")
    assert (done.verdicts, done.cases["a"]["expected"]) == ({"a": "regressed"}, 100)
    assert "rows of `compare` are left out of the baseline: 1 in run" in done.stderr


def test_a_comparison_is_neither_judged_nor_accepted():
    night("base", {"a": 100})
    night("new", {"a": 150})
    night("new", {"a": 100}, verdict="pass")
    done = gate("new", "base")
    assert done.verdicts == {"a": "regressed"}
    assert "night-1 is a comparison, so the older run night-0 is judged" in done.stderr
    alone = gate("new/night-1", "base", "--update")
    assert (alone.exit_code, "only rows of `compare`" in alone.stderr) == (3, True)
    assert gate("base", "new/night-1").exit_code == 3


@pytest.mark.parametrize("latency", [50, 100, 200])
@pytest.mark.parametrize("side", ["base", "new"])
def test_a_suspect_figure_gets_no_plain_verdict(side, latency):
    for location, figure in {"base": 100, "new": latency}.items():
        night(location, {"a": figure}, suspect=UNSETTLED if location == side else None)
    done = gate("new", "base", "--threshold", 0.1)
    case = done.cases["a"]
    assert (case["verdict"], case["expected"], case["actual"]) == ("inconclusive", 100, latency)
    assert (done.exit_code, "never settled" in case["reason"]) == (1, True)
    assert "common model" not in done.stderr


@pytest.mark.parametrize(
    ("sentence", "doubted"),
    [
        ("the warm start found nothing in the cache", set()),
        (UNSETTLED[0], {"latency_ms"}),
        ("the card was throttled (thermal)", {"latency_ms", "cold_start_s"}),
        ("the interval is wide: ±30%, where the target is ±2.0%", {"latency_ms"}),
        ("the machine was busy: the case waited for a core", {"latency_ms", "cold_start_s"}),
        ("something that nobody has thought of", {"latency_ms", "cold_start_s"}),
        (
            "amp was not active: no operator ran in its dtype",
            {"latency_ms", "cold_start_s", "peak_memory_bytes"},
        ),
    ],
)
def test_a_doubt_touches_only_its_own_figures(sentence, doubted):
    same = {"latency_ms": 1, "cold_start_s": 1, "peak_memory_bytes": 1}
    night("base", dict.fromkeys(same, same))
    night("new", {column: same | {column: 2} for column in same}, suspect=[sentence])
    verdicts = gate("new", "base", "--metric", "cold_start,memory").verdicts
    assert verdicts == {name: "inconclusive" if name in doubted else "regressed" for name in same}


def test_suspect_nights_give_neither_the_level_nor_the_noise():
    for latency in [100, 160, 100.5, 70, 99.5, 180, 100, 130]:
        night("base", {"a": latency}, suspect=None if 99 < latency < 101 else UNSETTLED)
    night("new", {"a": 110})
    case = gate("new", "base").cases["a"]
    assert (case["verdict"], case["expected"]) == ("regressed", 100)


def test_a_doubt_that_comes_with_the_model_can_be_accepted():
    doubt = ["no float64 reference: it gives tensors of other shapes"]
    night("base", {"a": {}}, ACCURACY)
    night("new", {"a": {}}, ACCURACY, suspect=doubt)
    assert gate("new", "base", "--update").verdicts == {"a": "inconclusive"}
    night("new", {"a": {}}, ACCURACY, suspect=doubt)
    case = gate("new", "base").cases["a"]
    assert (case["verdict"], case["suspect"]) == ("pass", doubt)


def test_an_accepted_suspect_row_passes_for_itself_and_judges_no_other():
    night("new", {"a": 100}, suspect=UNSETTLED)
    assert "measure again: a" in gate("new", "base", "--update").stderr
    assert gate("new", "base").exit_code == 0
    night("new", {"a": 100})
    assert gate("new", "base").verdicts == {"a": "inconclusive"}


def test_a_suspect_figure_does_not_replace_one_in_a_file():
    path = write(Path("expected.csv"), "name,abs_latency\na,1.5\nb,1.5\n")
    night("new", {"a": {"suspect": UNSETTLED}, "b": {}}, latency_ms=9.5)
    assert "old figures in place: a" in gate("new", path, "--update").stderr
    assert path.read_text() == "name,abs_latency\na,1.5\nb,9.5\n"


@pytest.mark.parametrize(
    ("old", "new", "excused"),
    [
        ({}, failure("accuracy_failed"), True),
        (failure("accuracy_failed"), {}, True),
        *(({}, failure(s), False) for s in ("failed", "crashed", "timeout", "oom", "skipped")),
        (failure("crashed"), {}, False),
        ({"batch_size": 2}, {"batch_size": 4}, False),
    ],
)
def test_flaky_excuses_a_wobble_and_nothing_else(old, new, excused):
    night("base", {"a": old}, ACCURACY)
    night("new", {"a": new}, ACCURACY, flaky="it wobbles")
    assert gate("new", "base", "--junit", "gate.xml").exit_code == (0 if excused else 1)
    assert ("<failure" in Path("gate.xml").read_text()) is not excused


@pytest.mark.parametrize("kind", ["performance", "accuracy"])
def test_a_compiler_that_captures_less_is_reported(kind):
    changes = {
        "calls": ({"calls_captured": 12}, "regressed"),
        "graphs": ({"unique_graphs": 1}, "regressed"),
        "fallbacks": ({"fallbacks": 4}, "regressed"),
        "skips": ({"cudagraph_skips": 1}, "regressed"),
        "break": ({"graph_breaks": 2}, "regressed"),
        "gave_up": ({"graph_breaks": 0, "unique_graphs": 1, "calls_captured": 12}, "regressed"),
        "mended": ({"graph_breaks": 0, "unique_graphs": 1}, "improved"),
        "more": ({"calls_captured": 400, "fallbacks": 0}, "pass"),
        "unknown": (dict.fromkeys(COUNTS), "pass"),
    }
    settings, shared = [Setting(kind=kind)], COUNTS | {"latency_ms": 1}
    night("base", dict.fromkeys(changes, 1), settings, **shared)
    night("new", {name: new for name, (new, _) in changes.items()}, settings, **shared)
    done = gate("new", "base")
    assert done.verdicts == {name: verdict for name, (_, verdict) in changes.items()}
    assert done.cases["calls"]["reason"] == "calls captured went from 310 to 12"


def test_a_recompile_that_went_is_no_loss():
    night("base", {"a": 1}, calls_captured=20, unique_graphs=2, recompiles=1)
    night("new", {"a": 1}, calls_captured=10, unique_graphs=1, recompiles=0)
    assert gate("new", "base").verdicts == {"a": "pass"}


def test_a_break_that_an_old_row_did_not_count_is_not_new():
    night("base", {"counted": 1, "new": 1}, model_source="text", **COUNTS)
    rows = {"counted": {"graph_breaks": 2}, "new": {"graph_breaks": 2, "unique_graphs": 3}}
    night("new", rows, latency_ms=1, model_source="code", model_text="text", **COUNTS)
    assert gate("new", "base").verdicts == {"counted": "pass", "new": "regressed"}


def test_upstreams_counts_are_held_only_against_its_own():
    header = "name,abs_latency,calls_captured,unique_graphs,graph_breaks\n"
    theirs = write(Path("expected.csv"), f"{header}a,1,900,4,6\n")
    night("new", {"a": 1}, **COUNTS)
    assert gate("new", theirs).verdicts == {"a": "pass"}
    later = write(Path("actual.csv"), f"{header}a,1,12,4,6\n")
    assert gate(later, theirs).verdicts == {"a": "regressed"}


@pytest.mark.parametrize(
    ("code", "latency", "verdict"),
    [
        ("own_threads", 100, "pass"),
        ("own_threads", 200, "regressed"),
        ("busy_machine", 200, "inconclusive"),
        ("a code of a later release", 200, "inconclusive"),
    ],
)
def test_a_doubt_counts_by_its_code_however_it_is_worded(code, latency, verdict):
    night("base", {"a": 100}, doubts=[code], suspect=["the step time never settled"])
    night("new", {"a": latency}, doubts=[code], suspect=["in other words"])
    assert gate("new", "base").verdicts == {"a": verdict}


@pytest.mark.parametrize(
    "codes", [["doubtful_scaling"], None], ids=["ours", "an earlier release's"]
)
def test_a_note_on_scaling_hides_no_slowdown_of_ranks(codes):
    ranks, note = [Setting(parallel="ddp")], "the scaling efficiency is against a size 1 in doubt"
    night("base", {"a": 100}, ranks)
    night("new", {"a": 200}, ranks, doubts=codes, suspect=[note])
    assert gate("new", "base").verdicts == {"a": "regressed"}
