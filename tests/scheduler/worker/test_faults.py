"""A model's faults end its own case, leave nothing behind, and spare the next model."""

import random
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest

from benchfleet.scheduler.worker import outbox
from benchfleet.scheduler.worker.messages import Update
from benchfleet.scheduler.worker.process.log import HEAD_BYTES, TAIL_BYTES
from tests.support.clusters import processes_using
from tests.support.commands import QUICK, cli, query

STUBBORN = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork(): os._exit(0)
print("grandchild", os.getpid(), flush=True)
time.sleep(600)
"""


@pytest.fixture
def suffer(plain_worker):
    """Measures a faulty model, then checks the aftermath."""
    scratch = plain_worker.scratch

    def measure(*code, **options):
        before = len(processes_using(scratch))
        row = plain_worker.measure(*code, backend="eager", **options)
        outcome = plain_worker.outcome
        assert len(processes_using(scratch)) <= before
        assert not list(scratch.glob("case-*"))
        assert (row.speedup, row.latency_ms) == (None, None)
        assert f"(during {row.phase})" in row.reason
        assert plain_worker.measure(backend="eager").status == "ok"
        return row, outcome

    return measure


@pytest.mark.parametrize(
    ("where", "fault", "status", "phase", "complaint"),
    [
        (
            "forward",
            "raise ValueError('bad shape')",
            "failed",
            "first call",
            "ValueError: bad shape",
        ),
        ("top", "import not_installed", "failed", "import", "No module named 'not_installed'"),
        ("init", "import ctypes; ctypes.string_at(0)", "crashed", "load", "SIGSEGV"),
        ("forward", "sys.exit(0)", "crashed", "first call", "exited with code 0"),
        ("forward", "os._exit(0)", "crashed", "first call", "exited with code 0"),
        ("forward", "os.killpg(0, signal.SIGKILL)", "crashed", "first call", "SIGKILL"),
        ("forward", "raise torch.OutOfMemoryError('on card')", "oom", "first call", "on card"),
        ("forward", "torch.empty(2**55)", "oom", "first call", "can't allocate memory"),
        ("bottom", "del build", "failed", "load", "defines no function build()"),
        ("bottom", "def build(): return 3", "failed", "load", "not a torch.nn.Module"),
    ],
)
def test_a_fault_gets_its_status_phase_and_log(suffer, where, fault, status, phase, complaint):
    row, outcome = suffer(**{where: f"print('last words')\n{fault}"})
    assert (row.status, row.phase, outcome.infrastructure_fault) == (status, phase, False)
    assert complaint in row.reason.splitlines()[0]
    assert "last words" in row.reason
    assert "last words" in outcome.log


def test_a_hang_that_ignores_sigterm_and_has_an_escaped_grandchild(suffer):
    row, outcome = suffer(STUBBORN, config={"timeout_s": 3})
    assert (row.status, row.phase) == ("timeout", "first call")
    pids = [int(line.split()[1]) for line in outcome.log.splitlines() if "grandchild" in line]
    assert len(pids) == 2
    assert not any(
        psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie" for pid in pids
    )


def test_a_death_is_noticed_though_a_child_keeps_the_pipes_open(suffer):
    row, _ = suffer("if os.fork() == 0: time.sleep(600)\nos._exit(7)")
    assert (row.status, "code 7" in row.reason) == ("crashed", True)


def test_passing_the_memory_limit_is_oom_at_the_batch_size_asked_for(suffer):
    hog = "kept = [torch.ones(25_000_000) for _ in range(12)]\ntime.sleep(60)"
    row, _ = suffer(hog, batch_size=64, config={"memory_limit_bytes": 10**9})
    assert (row.status, row.batch_size) == ("oom", 64)
    assert "memory limit of 1.00 GB" in row.reason


def test_endless_output_is_cut_to_its_start_and_end(suffer):
    row, outcome = suffer("print('start')\nwhile True: print('x' * 999)", config={"timeout_s": 3})
    assert row.status == "timeout"
    assert outcome.log.startswith("start\n")
    assert "bytes left out" in outcome.log
    assert len(outcome.log) < HEAD_BYTES + TAIL_BYTES + 100
    assert len(row.reason) < 2000


def test_a_killed_warm_parent_is_an_infrastructure_fault(suffer):
    row, outcome = suffer("print('bye')\nos.kill(os.getppid(), signal.SIGKILL)\ntime.sleep(600)")
    assert (row.status, outcome.infrastructure_fault) == ("crashed", True)
    assert row.reason.startswith("the warm parent was killed by SIGKILL")
    assert row.reason.endswith("bye")


def test_unusable_metadata_fails_without_running_the_model(plain_worker):
    row = plain_worker.measure(top="print('imported')", metadata="default_eval_bsize: 0")
    assert (row.status, plain_worker.outcome.log) == ("failed", "")
    assert "metadata.yaml: default_eval_bsize" in row.reason


ODD_VALUES = [
    *(
        "None",
        "True",
        "-1",
        "0",
        "2**80",
        "10**5000",
        "float('nan')",
        "1e308",
        "1j",
        "...",
        "object",
    ),
    *(
        "''",
        "'\\udce9\\x00\\n'",
        "b'\\xff'",
        "'x' * 10**6",
        "[[]] * 9",
        "{(1,): 2}",
        "iter(int, 0)",
    ),
    *("(print, 'é\\udce9')", "(lambda: 2**2000, None)", "(lambda: 'text', 'a')", "torch.empty(0)"),
    *("Hostile()", "(lambda cycle: cycle.append(cycle) or cycle)([])"),
]
HOSTILE = """
class Hostile(Exception):
    def __str__(self): raise self
    __repr__ = __int__ = __float__ = __iter__ = __str__
"""
HOOKS = ["build()", "example_inputs(n)", "loss(y)", "optimizer(p)", "count(y)", "build_job()"]


def test_whatever_a_hook_returns_or_raises_the_run_ends_with_a_row_for_each_case(local, zoo):
    draw = random.Random(0)
    pairs = [(hook, value) for hook in [*HOOKS, None] for value in ODD_VALUES]
    for number, (hook, value) in enumerate(draw.sample(pairs, 60)):
        ending = draw.choice(
            ["return {}"] * 4 + ["raise Exception({})", "raise {}", "sys.exit({})"]
        )
        code = f"def {hook}: {ending.format(value)}" if hook else f"DEFAULT_TRAIN_BSIZE = {value}"
        metadata = "workload: job" if "job" in code else "input_sets: {one: }"
        zoo.add(f"m{number}", top=HOSTILE, bottom=code, metadata=metadata)
    zoo.add("sound")
    done = local.run("--zoo", zoo, *QUICK, "--training", "--memory-limit", "3GB", cwd=".")
    rows = query("results", "select * from attempts order by model")
    assert (done.returncode, len(rows), rows[-1]["status"]) == (1, 61, "ok"), done.stderr
    assert all(row["reason"] for row in rows if row["status"] != "ok")
    assert cli("summary", "results").exit_code == 0


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("def count(output): return 2**80", "its results are unusable"),
        ("def count(output): sys.stdout.close(); raise KeyError('after closing')", "after closing"),
        (
            "[os.write(k, b'hello\\n') for k in range(3, 20) if is_socket(k)]",
            "is unusable: Invalid",
        ),
    ],
)
def test_a_reply_that_cannot_be_used_fails_its_case(suffer, code, complaint):
    top = "def is_socket(k): return 'socket' in os.path.realpath(f'/proc/self/fd/{k}')"
    row, outcome = suffer(top=top, bottom=code, metadata="input_sets: {one: }", input_set="one")
    assert (row.status, outcome.infrastructure_fault) == ("failed", False)
    assert complaint in row.reason


def test_a_worker_shows_that_it_is_well_until_a_wait_has_taken_too_long(monkeypatch):
    monkeypatch.setattr(outbox, "HEARTBEAT_S", 0.01)
    box = outbox.Outbox()
    assert box.take() == Update()
    box.expect(-60)
    with ThreadPoolExecutor() as pool:
        beat = pool.submit(box.take)
        assert not wait([beat], timeout=0.3).done
        box.expect(60)
        assert beat.result(timeout=60) == Update()
