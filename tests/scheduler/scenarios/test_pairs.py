"""Comparisons in real processes, on one worker whose warm parents all these tests share."""

import re
from itertools import pairwise

import pytest

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.scheduler.scenarios.compare import pair
from benchfleet.scheduler.worker.messages import TimeShare
from benchfleet.schemas.comparison import Arm, Comparison, ComparisonRules
from tests.scheduler.scenarios.test_generation import ON_A_FAKE_CLOCK, TIMED
from tests.support.nvml import watch_as_a_card
from tests.support.torchscript import needs_torchscript
from tests.support.workers import started_worker

pytestmark = pytest.mark.slow

ARMS = {name: Arm(setting={"env": {"ARM": name}}) for name in ("baseline", "candidate")}
# So wide that an unchanged model passes at screening, however busy the machine is.
LENIENT = ComparisonRules(tolerance=0.9)
IN_CANDIDATE = "os.environ['ARM'] == 'candidate'"
NAP = "time.sleep(0.004)"


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    config = {"comparison": Comparison(**ARMS, rules=LENIENT)}
    with started_worker(
        tmp_path_factory.mktemp("pairs"), method={"repeat": 4}, config=config
    ) as one:
        yield one


def test_added_work_is_confirmed_on_fresh_processes_of_separate_starts(worker, tmp_path):
    note = f"open('{tmp_path}/starts', 'a').write(f'{{os.getppid()}} {{hash(\"x\")}}\\n')"
    row = worker.measure(f"time.sleep(0.012 if {IN_CANDIDATE} else 0.004)", top=note)
    assert (row.status, row.verdict, row.alternation) == ("ok", "regressed", "turns")
    assert 1.01 < row.ratio_low < row.ratio < row.ratio_high
    assert row.latency_ms > row.baseline_latency_ms
    assert len(row.pair_ratios) >= 7
    starts = [line.split() for line in (tmp_path / "starts").read_text().splitlines()]
    parents, hash_seeds = map(set, zip(*starts, strict=True))
    assert len(parents) == len(hash_seeds) == 2 * len(row.pair_ratios)


def test_the_idle_arm_is_frozen_with_its_threads_and_its_children(worker, tmp_path):
    ticking = f"""
        import threading
        LOG = os.open('{tmp_path}/log', os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        def note(what):
            os.write(LOG, f"{{os.environ['ARM']}} {{what}}\\n".encode())
        def tick(what):
            while True:
                note(what)
                time.sleep(0.001)
        if not os.fork():
            os.setsid()
            tick('child')
        threading.Thread(target=tick, args=['thread'], daemon=True).start()
    """
    # A signal takes a moment to land, so only the second half of a step is looked at.
    worker.measure(
        "time.sleep(0.02); note('begin'); time.sleep(0.02); note('end')",
        top=ticking,
        time_share=TimeShare(0.01, 300),
    )
    lines = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    marks = [k for k, (_, what) in enumerate(lines) if what in ("begin", "end")]
    steps = [lines[a:b] for a, b in pairwise(marks) if lines[a][1] == "begin"]
    assert {step[0][0] for step in steps} == {"baseline", "candidate"}
    assert {what for step in steps for _, what in step} == {"begin", "thread", "child"}
    assert all(len({arm for arm, _ in step}) == 1 for step in steps)


def test_memory_is_shown_always_and_judged_on_request(worker):
    hungry = f"{NAP}\nheld = torch.empty(2_000_000 if {IN_CANDIDATE} else 1_000_000)"
    shown = worker.measure(hungry)
    rules = LENIENT.model_copy(update={"metrics": ("latency", "memory")})
    judged = worker.measure(hungry, config={"comparison": Comparison(**ARMS, rules=rules)})
    assert shown.verdict == "pass"
    assert shown.memory_ratio == pytest.approx(2, abs=0.01)
    assert shown.cold_start_ratio_low < shown.cold_start_ratio < shown.cold_start_ratio_high
    assert (judged.verdict, judged.verdict_reason[:8]) == ("regressed", "memory +")


@pytest.mark.parametrize(
    ("code", "status", "verdict", "words"),
    [
        (f"assert not {IN_CANDIDATE}, 'oops'", "failed", "broken", "of candidate 1"),
        (
            f"if {IN_CANDIDATE}: os.kill(os.getpid(), signal.SIGSEGV)",
            "crashed",
            "broken",
            "SIGSEGV",
        ),
        ("assert False, 'both'", "failed", "broken", "both"),
        (f"assert {IN_CANDIDATE}, 'old bug'", "ok", "incomparable", "old bug"),
    ],
)
def test_an_arm_that_fails_is_named(worker, code, status, verdict, words):
    row = worker.measure(code)
    assert (row.status, row.verdict, row.ratio) == (status, verdict, None)
    assert words in row.verdict_reason


def test_unlike_batch_sizes_are_not_compared(worker):
    row = worker.measure(bottom=f"DEFAULT_EVAL_BSIZE = 4 if {IN_CANDIDATE} else 2")
    assert (row.verdict, row.ratio) == ("incomparable", None)
    assert "batch size is 2 in the baseline, and 4" in row.verdict_reason


def test_a_model_that_one_arm_lacks_or_newly_skips(worker, zoo):
    worker.zoo.add("lonely")
    zoo.add("lonely", metadata="not_implemented: [{device: cpu}]")
    skipping = Catalogue([str(zoo)], print).read("lonely")
    zoos = {str(one): one.path for one in (zoo, worker.zoo)}

    def verdict(arm, model):
        changed = {arm: ARMS[arm].model_copy(update={"models": {"lonely": model}})}
        return worker.run(
            "lonely", config={"comparison": Comparison(**ARMS | changed), "zoos": zoos}
        ).verdict

    assert (verdict("baseline", None), verdict("candidate", None)) == ("new", "missing")
    assert (verdict("baseline", skipping), verdict("candidate", skipping)) == ("new", "broken")


BUSY = "RuntimeError('CUDA error: CUDA-capable device(s) is/are busy or unavailable')"


def card_for_one(folder, error):
    return f"""
        import fcntl
        CARD = open('{folder}/card', 'w')
        try:
            fcntl.flock(CARD, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise {error}
    """


@pytest.mark.parametrize(
    ("error", "words"),
    [
        ("torch.OutOfMemoryError('the card is full')", "do not fit in memory"),
        ("RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED')", "do not fit in memory"),
        (BUSY, "exclusive"),
    ],
)
def test_arms_that_do_not_fit_together_alternate_as_whole_processes(worker, tmp_path, error, words):
    row = worker.measure(NAP, top=card_for_one(tmp_path, error))
    assert (row.status, row.verdict, row.alternation) == ("ok", "pass", "processes")
    assert any("whole processes" in note and words in note for note in row.suspect)


@pytest.fixture
def worker_with_a_card(tmp_path):
    config = {"comparison": Comparison(**ARMS, rules=LENIENT)}
    with started_worker(tmp_path, method={"repeat": 4}, config=config, place={"gpu": True}) as one:
        yield one


def test_on_a_card_an_arm_is_broken_only_if_it_fails_alone(
    worker_with_a_card, tmp_path, monkeypatch
):
    worker = worker_with_a_card
    vague = "RuntimeError('cuDNN error: CUDNN_STATUS_INTERNAL_ERROR')"
    row = worker.measure(NAP, top=card_for_one(tmp_path, vague))
    assert (row.status, row.verdict, row.alternation) == ("ok", "pass", "processes")
    assert any("CUDNN_STATUS_INTERNAL_ERROR" in note for note in row.suspect)

    # The baseline starts first, so that the candidate fails beside it.
    monkeypatch.setattr(pair.random, "sample", lambda arms, _: arms)
    row = worker.measure(f"if {IN_CANDIDATE}: raise {vague}")
    assert (row.verdict, "whole processes" in str(row.suspect)) == ("broken", False)


def test_a_card_that_a_stranger_holds_breaks_no_candidate(worker):
    row = worker.measure(top=f"raise {BUSY}")
    assert (row.verdict, worker.outcome.infrastructure_fault) == ("inconclusive", True)
    assert "exclusive" in row.verdict_reason


def test_a_spent_budget_is_inconclusive_and_never_a_pass(worker):
    one_pair = worker.measure(NAP, time_share=TimeShare(0.01, 300))
    assert (one_pair.verdict, one_pair.stop_reason, one_pair.ratio_high) == (
        "inconclusive",
        "budget",
        None,
    )
    assert re.search(r"About \d+ would settle it, with --budget \d+$", one_pair.verdict_reason)
    cut_off = worker.measure("time.sleep(60)", time_share=TimeShare(1, 1))
    assert (cut_off.status, cut_off.verdict) == ("not_run", "inconclusive")
    assert cut_off.wall_s < 30


@needs_torchscript
def test_a_wrong_capture_is_broken(worker):
    wrong = f"if (lambda: torch.jit.is_tracing())() and {IN_CANDIDATE}: y = y + 1"
    row = worker.measure(wrong, backend="jit")
    assert (row.status, row.verdict, row.ratio) == ("accuracy_failed", "broken", None)
    assert "jit differs from eager" in row.verdict_reason


@pytest.mark.parametrize(("processes", "others"), [(2, 0), (3, 1)])
def test_the_card_is_watched_and_the_other_arm_is_no_stranger(
    worker, monkeypatch, processes, others
):
    watch_as_a_card(monkeypatch, throttling=0x40, processes=processes)
    row = worker.measure(NAP)
    assert (row.gpu_other_processes, row.gpu_clock_mhz) == (others, 1410)
    assert "the card was throttled (hardware_thermal)" in row.suspect


def test_jobs_take_turns_by_the_epoch(worker):
    job = {"bottom": "def build_job(): return (lambda: time.sleep(0.02) or 0.5), 'none'"}
    row = worker.measure(**job, metadata="workload: job", mode="training")
    assert (row.verdict, row.final_loss, row.dataset) == ("pass", 0.5, "none")
    assert len(row.samples_ms) == 3 * len(row.pair_ratios)


def test_a_generation_is_judged_by_its_first_token_on_its_own(worker):
    comparison = Comparison(**ARMS, rules=ComparisonRules(tolerance=0.1))
    lengths = {"prompt_tokens": 5, "new_tokens": 60}
    row = worker.measure(bottom=TIMED, config={"comparison": comparison}, **lengths)
    assert (row.verdict, row.verdict_reason) == ("regressed", "ttft +14.3%"), row.reason
    assert (row.baseline_ttft_ms, row.ttft_ms, row.tpot_ratio) == (7, 8, 1)
    assert row.ratio == pytest.approx(126 / 125)


def test_a_slowdown_of_every_tenth_step_is_caught_by_the_mean(worker):
    step = (
        f"calls.append(1); now[0] += (3 if len(calls) % 10 == 0 and {IN_CANDIDATE} else 1) * 10**6"
    )
    comparison = Comparison(**ARMS)
    row = worker.measure(
        step,
        top=ON_A_FAKE_CLOCK + "calls = []",
        method={"repeat": 5},
        config={"comparison": comparison},
    )
    assert (row.ratio, row.mean_ratio) == (1, pytest.approx(1.2)), row.reason
    assert (row.verdict, row.verdict_reason) == ("regressed", "mean step +20.0%")
