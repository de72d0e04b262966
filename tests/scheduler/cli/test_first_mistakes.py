"""What a newcomer gets wrong on the first day, and what they are told."""

import shlex
from pathlib import Path

import pytest

from benchfleet.scheduler.worker.messages import Placement, WorkerConfig
from benchfleet.scheduler.worker.process.runtimes import Runtimes
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.setting import Setting
from tests.support.commands import cli
from tests.support.stores import make_plan, store_run


@pytest.fixture(autouse=True)
def first_day(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_zoo/mine").mkdir(parents=True)
    Path("my_zoo/mine/model.py").touch()
    Path("perf.csv").write_text("name,abs_latency\na,1.5\n")
    store_run("shards/0", make_plan(["a"]))


@pytest.mark.parametrize(
    ("line", "code", "told"),
    [
        ("rnu", 2, "did you mean 'run'"),
        ("plan my_zoo", 2, "select with --zoo DIR"),
        ("plan --zoo my_zoo/mine/model.py", 2, "give its folder, my_zoo/mine"),
        ("plan --zoo elsewhere", 2, "no such folder in /"),
        ("plan --suite my_zoo", 2, "is given with --zoo"),
        ("plan --partition-id 2", 2, "--total-partitions says how many"),
        ("plan --plan absent.json", 2, "absent.json: No such file or directory\n"),
        ("validate my_zoo", 0, "no metadata.yaml, which is optional"),
        ("validate my_zoo/mine/model.py", 2, "`run --backend eager` tries the code"),
        ("merge shards", 3, "shards/*` joins them"),
        ("summary shards", 3, "shards/*` joins them"),
        ("gate --actual shards --expected perf.csv", 3, "shards/*` joins them"),
        ("summary perf.csv", 2, "`import` stores it"),
        ("gate --actual perf.csv --expected perf.csv --threshold 10", 0, "no slowdown can fail"),
        ("gate --actual perf.csv --expected perf.csv --threshold 10%", 0, "10.0%"),
        ("""query shards/0 'from results where status = "ok"'""", 2, "takes single quotes"),
    ],
)
def test_a_command_line_mistake_names_its_remedy(line, code, told):
    done = cli(*shlex.split(line))
    assert (done.exit_code, told in done.output) == (code, True), done.output


def test_an_environment_given_for_its_interpreter():
    Path("env/bin").mkdir(parents=True)
    Path("env/bin/python").touch()
    with pytest.raises(UserError, match=r"did you mean env/bin/python\?"):
        Runtimes(WorkerConfig([]), Placement("here", [], 1), []).of(Setting(python="env/"))


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("def example_inputs(): pass", "should define example_inputs(batch_size)"),
        ("def build(width): pass", "missing a required argument: 'width'"),
        ("def build(): return torch.nn.GELU", "returned the class GELU, not an instance"),
    ],
)
def test_a_mistake_in_a_model_names_its_remedy(plain_worker, code, told):
    assert told in plain_worker.measure(bottom=code).reason


@pytest.mark.parametrize(("speedup", "warned"), [(1.5, True), (1.2, False)])
def test_a_first_gate_says_when_eager_slowed_as_much(speedup, warned):
    plan = make_plan(["a"])
    store_run("old", plan, rows={"a": {"latency_ms": 1.0, "speedup": 1.5}})
    store_run("new", plan, rows={"a": {"latency_ms": 1.25, "speedup": speedup}})
    done = cli("gate", "--actual", "new", "--expected", "old")
    assert (done.exit_code, "the machine may be the cause" in done.output) == (1, warned)


def test_a_plan_warns_of_metadata_that_would_fail_its_run():
    Path("my_zoo/mine/metadata.yaml").write_text("default_eval_bsize: 0")
    assert "mine will fail, since its metadata is unusable" in cli("plan", "--zoo", "my_zoo").stderr


def test_a_section_of_a_checkouts_settings_is_refused_rather_than_passed_over():
    Path("torchbenchmark/models/m").mkdir(parents=True)
    Path("torchbenchmark/models/m/__init__.py").touch()
    Path("torchbench.yaml").write_text("batch_size:\n  inference:\n    m:32\n")
    done = cli("plan", "--zoo", "torchbenchmark/models")
    assert (done.exit_code, "batch_size.inference should be a mapping" in done.stderr) == (2, True)
