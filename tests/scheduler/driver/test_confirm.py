"""`gate --confirm`, on real runs in a real repository."""

import json
from pathlib import Path

import pytest

from tests.support.commands import QUICK, query, run
from tests.support.files import gate, night
from tests.support.repositories import Repository
from tests.support.zoos import Zoo, steps_of

# A file outside the repository stands for the machine, which no comparison can bring back.
MACHINE = "float(open('{}').read())"


@pytest.fixture
def project(tmp_path, local):
    made = Repository(tmp_path / "project")
    (machine := tmp_path / "machine").write_text("1")

    def model(name, step_ms):
        top = steps_of(f"{step_ms} * {MACHINE.format(machine)}")
        Zoo(made.path / "bench").add(name, top=top)

    def measure(**variables):
        flags = ["--zoo=bench", *QUICK, "--threads=1", "--results=../results"]
        assert local.run(*flags, cwd=made.path, environment=variables).returncode == 0

    def confirm(**variables):
        flags = ["--actual=../results", "--expected=../results", "--confirm", "--format=json"]
        done = run(*flags, cwd=made.path, command="gate", environment=variables)
        return done.returncode, {case["name"]: case for case in json.loads(done.stdout)}

    made.model, made.measure, made.confirm, made.machine = model, measure, confirm, machine
    return made


def test_the_machine_is_cleared_and_a_commit_and_a_variable_are_not(project):
    project.model("edited", 4)
    project.model("innocent", 4)
    project.model("switched", "(12 if os.environ.get('SLOW_PATH_ON') else 4)")
    first = project.commit()
    project.measure()
    project.machine.write_text("10")
    project.model("edited", 8)
    project.commit()
    project.measure(SLOW_PATH_ON="1")
    assert query("results", "select commit from results order by finished_at")[0]["commit"] == first
    assert gate("results", "results").verdicts["innocent"] != "pass"

    project.machine.write_text("1")
    code, cases = project.confirm(SLOW_PATH_ON="1")
    verdicts = {name: case["verdict"] for name, case in cases.items()}
    assert verdicts == {"edited": "regressed", "switched": "regressed", "innocent": "pass"}, cases
    assert code == 1
    assert cases["edited"]["reason"].startswith("by a comparison")
    assert cases["edited"]["change"] == pytest.approx(1)
    assert cases["edited"]["cause"]
    assert len(query("results")) == 6


def test_a_baseline_that_was_never_committed_cannot_be_rebuilt(project):
    project.model("net", 4)
    project.commit()
    project.model("net", 2)
    project.measure()
    project.model("net", 4.01)
    project.measure()
    code, cases = project.confirm()
    assert (code, cases["net"]["verdict"]) == (1, "incomparable")
    assert "cannot be rebuilt: it ran code that is not in its commit" in cases["net"]["reason"]


def test_rows_with_no_environment_keep_their_verdict_and_say_why():
    night("old", {"a": 1})
    night("new", {"a": 2})
    done = gate("new", "old", "--confirm")
    assert (done.exit_code, done.verdicts) == (1, {"a": "regressed"})
    assert "does not record its environment" in done.cases["a"]["reason"]
    assert not [*Path().rglob("_confirmations")]
