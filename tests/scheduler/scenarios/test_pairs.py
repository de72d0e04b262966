"""Comparisons in real processes, on one worker whose warm parents all these tests share."""

import re
from dataclasses import replace
from itertools import pairwise

import psutil
import pytest

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.scheduler.scenarios.base import run_case
from benchfleet.scheduler.scenarios.compare import pair
from benchfleet.scheduler.worker.messages import TimeShare
from benchfleet.schemas.comparison import Arm, Comparison, ComparisonRules
from benchfleet.schemas.evidence import decode_causes
from tests.scheduler.scenarios.test_generation import ON_A_FAKE_CLOCK, TIMED
from tests.support.commands import wait_until
from tests.support.nvml import watch_as_a_card
from tests.support.torchscript import needs_torchscript
from tests.support.workers import started_worker

pytestmark = pytest.mark.slow

ARMS = {name: Arm(setting={"env": {"ARM": name}}) for name in ("baseline", "candidate")}
# So wide that an unchanged model passes at screening, however busy the machine is.
LENIENT = ComparisonRules(tolerance=0.9)
IN_CANDIDATE = "os.environ['ARM'] == 'candidate'"
# The kernel's real waits would be taken off the steps of a made-up clock.
NO_WAITS = """
from _benchfleet.scheduler.child.measure import contention
contention.Waiting.__exit__ = lambda *_: None
"""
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
    # The check of the answers may have taken an interpreter of its own for each arm.
    assert 0 <= len(parents) - 2 * len(row.pair_ratios) <= 2
    assert len(parents) == len(hash_seeds)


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
        top=ON_A_FAKE_CLOCK + "calls = []\n" + NO_WAITS,
        method={"repeat": 5},
        config={"comparison": comparison},
    )
    assert (row.ratio, row.mean_ratio) == (1, pytest.approx(1.2)), row.reason
    assert (row.verdict, row.verdict_reason) == ("regressed", "mean step +20.0%")


@pytest.fixture
def branch(worker, zoo):
    """Compares two zoos' models of one name, which then run in the same interpreter."""

    def compare(before, after, rules=LENIENT, **options):
        name = f"branched_{len([*worker.zoo.path.iterdir()])}"
        worker.zoo.add(name, **before)
        zoo.add(name, **after)
        candidate = Arm(models={name: Catalogue([str(zoo)], print).read(name)})
        comparison = Comparison(baseline=Arm(), candidate=candidate, rules=rules)
        zoos = {str(one): one.path for one in (zoo, worker.zoo)}
        return worker.run(name, config={"comparison": comparison, "zoos": zoos}, **options)

    return compare


def test_arms_that_can_fork_from_one_interpreter_do_and_each_has_its_own_layout(branch, tmp_path):
    facts = "hash('x'), torch.empty(100_000).data_ptr()"
    note = f"print({facts}, file=open('{tmp_path}/starts', 'a'))"
    row = branch(*({"forward": f"time.sleep({s})", "top": note} for s in (0.004, 0.012)))
    assert row.verdict == "regressed"
    seeds, addresses = zip(
        *map(str.split, (tmp_path / "starts").read_text().splitlines()), strict=True
    )
    assert seeds[::2] == seeds[1::2]
    assert len({*seeds}) == 4
    assert len({*addresses}) > 0.8 * len(addresses)


def test_an_arm_that_shares_its_interpreter_is_blamed_alone_and_leaves_no_orphan(branch, tmp_path):
    orphan = f"""
        if not os.fork():
            os.setsid()
            if not os.fork():
                print(os.getpid(), file=open('{tmp_path}/orphans', 'a'), flush=True)
                time.sleep(600)
            os._exit(0)
    """
    row = branch({"top": orphan}, {"top": orphan, "forward": "time.sleep(0.2); os._exit(3)"})
    assert (row.verdict, row.failure_numbers) == ("broken", {"exit_code": 3})
    orphans = [int(pid) for pid in (tmp_path / "orphans").read_text().split()]
    wait_until(lambda: not any(map(psutil.pid_exists, orphans)))
    assert branch({}, {}).status == "ok"


STALLING = """
def optimizer(parameters):
    made, steps = torch.optim.SGD(parameters, lr=0.01), iter(range(1, 10**9))
    def refresh(*_):
        if next(steps) % 190 == 0:
            torch.linalg.eigh(torch.rand(SIZE, SIZE))
    made.register_step_post_hook(refresh)
    return made
"""


def test_a_rare_slow_step_is_caught_and_explained(branch):
    arms = ({"bottom": STALLING.replace("SIZE", size)} for size in ("2", "1100"))
    rules, method = (
        ComparisonRules(tolerance=0.4, explain=True),
        {"repeat": None, "time_budget_s": 1},
    )
    row = branch(*arms, rules=rules, mode="training", method=method)
    assert (row.verdict, row.verdict_reason[:11]) == ("regressed", "mean step +")
    assert row.longest_period >= 200
    assert "eigh" in decode_causes(row.causes)[0].where


def test_a_case_leaves_time_for_those_that_wait_and_says_what_ended_its_profile(worker):
    slower = f"time.sleep(0.012 if {IN_CANDIDATE} else 0.004)"

    def with_others_waiting(attempt):
        attempt.assignment = replace(attempt.assignment, cases_waiting=10**6)
        run_case(attempt)

    row = worker.measure(slower, time_share=TimeShare(200, 300), scenario=with_others_waiting)
    assert (len(row.pair_ratios), row.stop_reason) == (1, "budget")

    def with_a_short_profile(attempt):
        def tell(so_far):
            told.append(so_far)
            if "profiling" in so_far:
                attempt.supervision.started -= 299.99 - attempt.supervision.elapsed_s

        attempt.tell = tell
        run_case(attempt)

    told, rules = [], LENIENT.model_copy(update={"explain": True})
    config = {"comparison": Comparison(**ARMS, rules=rules)}
    row = worker.measure(
        slower, config=config, time_share=TimeShare(300, 300), scenario=with_a_short_profile
    )
    assert row.verdict == "regressed"
    assert decode_causes(row.causes)[0].detail.startswith("the budget was spent after 0 of the 6")
    assert re.fullmatch(r"latency \+[\d.]+% after 1 pair\(s\), about \d+ s left", told[1])


def test_an_arm_has_stopped_before_the_other_goes_on(plain_worker):
    def states_after_freezing(attempt):
        with attempt.loaded() as process:
            for _ in range(50):
                process.thaw()
                process.commands.time_block("backend", 1)
                process.freeze()
                states.update(
                    psutil.Process(one.id).status() for one in psutil.Process(process.pid).threads()
                )

    states = set()
    spinning = """
        import threading
        threading.Thread(target=any, args=[(0 for _ in iter(int, 1))], daemon=True).start()
    """
    plain_worker.measure(top=spinning, backend="eager", scenario=states_after_freezing)
    assert states == {psutil.STATUS_STOPPED}
