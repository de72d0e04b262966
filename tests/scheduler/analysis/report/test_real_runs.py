"""The page against the command line, on runs of each kind that really ran."""

import re
import shlex
import venv
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import pytest
import torch

from tests.scheduler.analysis.report.reading import (
    assert_shows,
    assert_shows_causes,
    assert_shows_summary,
    cards,
    column,
    cut_off,
    drawn,
    lines,
    printed_lines,
    type_filter,
)
from tests.support.clusters import ThisMachine
from tests.support.commands import QUICK, cli, query
from tests.support.stores import make_plan, store_run
from tests.support.zoos import Zoo

INPUT_SETS = """
def example_inputs(batch_size, input_set):
    return (torch.full((batch_size, 8), float(len(input_set))),)
"""
WRONG = """
from torch._dynamo import register_backend

@register_backend
def off_by_one(graph, inputs):
    return lambda *args: [output + 1 for output in graph(*args)]
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two nights on two workers. On the second, both input sets are slow and a model crashes."""
    folder = tmp_path_factory.mktemp("fleet")
    zoo, machine = Zoo(folder / "zoo"), ThisMachine(folder)
    sleep = "time.sleep(float(os.environ['STEP_S']))"
    zoo.add("detector", sleep, bottom=INPUT_SETS, metadata="input_sets: {day: {}, night: {}}")
    zoo.add("fragile", init="float(os.environ['STEP_S']) > 0.01 and os.abort()")
    for step_s, exit_code in [("0.001", 0), ("0.05", 1)]:
        flags = ["--zoo", zoo, "--workers", 2, "--threads", 1, *QUICK]
        done = machine.run(*flags, cwd=folder, environment={"STEP_S": step_s})
        assert done.returncode == exit_code, done.stderr
    return folder / "results"


def test_input_sets_on_several_workers(open_report, fleet):
    page = open_report("--baseline", fleet, results=fleet)
    assert_shows_summary(page, fleet)
    assert cards(page)[1:3] == ["2 of 3 cases passed", "1 failed"]
    assert cards(page)[0].startswith("Gate failed")
    judged = printed_lines("gate", "--actual", fleet, "--expected", fleet)
    slower = [line for line in judged if line.get("name") == "detector"]
    assert {(line["inputs"], line["batch"]) for line in slower} == {("day", "8"), ("night", "8")}
    assert all("band" in line for line in slower)
    # The page says more in these two.
    assert_shows(
        page, [{k: line[k] for k in line.keys() - {"reason", "verdict"}} for line in slower]
    )
    assert all("STEP_S" in line["cause"] for line in slower)
    page.click("#changes td button >> text=fragile")
    command = shlex.split(page.inner_text("#changes .command"))
    assert cli(*command[1:]).exit_code == 0
    assert "fragile" in Path("repro_fragile.py").read_text()
    workers = {row["worker"] for row in query(fleet)}
    assert page.locator("#workers .ytick").count() == len(workers) == 2
    type_filter(page, "failed")
    assert column(page, "#cases", "status") == ["crashed"]
    assert page.locator("#trends option").all_text_contents()[0].startswith("fragile")


def test_inductor_beside_eager_and_a_failed_accuracy_check(open_report, inductor_worker):
    zoo = inductor_worker.zoo
    zoo.add("reported", "y = y.sin() + 1", top=WRONG)
    asked = [{"backend": "eager"}, {}]
    asked += [{"kind": "accuracy", "backend": backend} for backend in ("eager", "off_by_one")]
    settings = [replace(inductor_worker.config.settings[0], **one) for one in asked]
    run = store_run("results", make_plan(["reported"], settings=settings), rows={"reported": None})
    rows = [inductor_worker.run("reported", **one) for one in asked]
    run.add_all([row.model_copy(update={"run_id": run.run_id}) for row in rows])
    eager, compiled, _, wrong = rows

    page = open_report()
    assert_shows_summary(page)
    assert cards(page)[:2] == ["3 of 4 cases passed", "1 failed"]
    beside = {line["metric"]: line for line in lines(page, "#variants")}
    assert f"({compiled.latency_ms / eager.latency_ms:.2f}x" in beside["step ms"]["inductor"]
    assert beside["accuracy"]["off_by_one"].startswith("accuracy_failed")
    assert compiled.speedup in drawn(page, "speedups")[0]
    phases = page.locator("#cold-start .legendtext").all_text_contents()
    assert {"dynamo", "inductor", "kernels"} < set(phases)
    assert wrong.reason.partition("\n")[0] in page.inner_text("#failures")
    page.click("#failures summary")
    assert_shows_causes(page, "#failures", "reported", "results", wrong.case_id)
    assert column(page, "#failures .opened", "cause")[0] == "divergence"


@pytest.fixture(scope="module")
def other_python(tmp_path_factory):
    """An environment of its own, which borrows our packages."""
    folder = tmp_path_factory.mktemp("other")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "ours.pth").write_text(str(Path(torch.__file__).parent.parent))
    return folder / "bin/python"


def test_whole_jobs(open_report, local):
    flags = ["--suite", "release", "--models", "mnist,wlm_lstm", "--scale", "tiny", "--epochs", 2]
    assert local.run(*flags, cwd=Path()).returncode == 0
    page = open_report()
    assert_shows_summary(page)
    rows = query("results")
    for title, key in {"total s": "total_s", "loss": "final_loss"}.items():
        page.click(f"#cases th >> text={title}")
        assert column(page, "#cases", "model") == [
            r["model"] for r in sorted(rows, key=itemgetter(key))
        ]
    assert [len(cell.split(", ")) for cell in column(page, "#cases", "epoch s")] == [2, 2]
    assert cut_off(page, "#cases") == []


def test_a_comparison_of_two_interpreters(open_report, local, zoo, other_python):
    top = f"OTHER = sys.executable == {str(other_python)!r}"
    zoo.add("slowed", "time.sleep(0.04 if OTHER else 0.002)", top=top)
    zoo.add("wrecked", "assert not OTHER, 'bad build'", top=top)
    flags = ["--zoo", zoo, "--candidate-python", other_python, "--threads", 1, "--explain"]
    done = local.run(*flags, *QUICK, cwd=Path(), command="compare")
    assert done.returncode == 1, done.stderr

    page = open_report()
    assert_shows_summary(page)
    assert cards(page)[:2] == ["1 broken", "1 regressed"]
    arms = page.inner_text("#verdicts > p")
    assert "baseline: as given, under torch" in arms
    assert f"candidate: {other_python}, under torch" in arms
    wrecked, slowed = lines(page, "#verdicts")
    assert "bad build" in wrecked["reason"]
    assert 2 < float(slowed["baseline ms"]) < float(slowed["candidate ms"])
    assert re.search(r"\] at 99\.\d+%$", slowed["step"])
    assert slowed["cold start"].endswith(" at 95%")
    assert "passed" not in page.inner_text("main")
    page.click("#verdicts td button >> text=slowed")
    assert_shows_causes(page, "#verdicts", "slowed", "results", "slowed")
    assert slowed["cause"].startswith("overhead")
    assert drawn(page, "verdicts")[0][0] > 50
    assert cut_off(page, "#verdicts") == []
