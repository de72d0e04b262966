"""What is kept of real cases, and what `explain` then makes of two of them."""

import json

import pytest

from benchfleet.scheduler.scenarios.base import scenario_for
from benchfleet.scheduler.store.results import Results
from benchfleet.schemas.evidence import CaseEvidence, Environment
from benchfleet.schemas.run import Invocation
from tests.support.commands import cli
from tests.support.stores import make_plan

BLOCKS = """
class Block(torch.nn.Module):
    def __init__(self, marked):
        super().__init__()
        self.up, self.marked = torch.nn.Linear(8, 8), marked

    def forward(self, x):
        y = torch.sin(self.up(x))
        if self.marked:
            {change}
        return y * x
"""


def measure(worker, change="pass", **options):
    init = "self.blocks = torch.nn.Sequential(Block(False), Block(True))"
    worker.zoo.add("net", "y = self.blocks(y)", init, BLOCKS.format(change=change))
    row = worker.run("net", **options)
    assert row.status == "ok", row.reason
    return worker.outcome


def store(location, outcome, **columns):
    plan = make_plan(["net"])
    run = Results(str(location)).run_to_join(plan, [0], None)
    run.begin(plan, Invocation(partition_ids=(0,)))
    run.evidence.add(outcome.evidence)
    run.add(outcome.row.model_copy(update={"run_id": run.run_id} | columns), debug=outcome.debug)
    return run


def explain(tmp_path, old, new, *more):
    store(tmp_path / "old", old), store(tmp_path / "new", new)
    done = cli("explain", "--actual", "new", "--expected", "old", "--format", "json", *more)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def parts_of(worker, change="pass", **setting):
    found = {}

    def scenario(attempt):
        with (one := scenario_for(attempt)).started():
            one.prepare_turns()
            found.update(one.process.commands.attribute(3, mean=False))
            # Nothing was left marked, or had to be compiled again.
            one.time("backend", 1)

    measure(worker, change, scenario=scenario, **setting)
    return {(p.kind, p.step_pass, *source): ms for p, ms in found.items() for source in p.sources}


@pytest.fixture(scope="module")
def plain(inductor_worker):
    return measure(inductor_worker, method={"count_calls": True})


def test_a_case_keeps_its_code_and_the_modules_behind_each_kernel(plain, tmp_path):
    run, row = store(tmp_path / "results", plain), plain.row
    (graph,) = run.evidence.value(row.evidence_id, CaseEvidence).graphs
    calls = [(kernel.generated, kernel.sources) for kernel in graph.kernels]
    assert calls[:3] == [
        (False, [("layer", "aten.addmm")]),
        (False, [("blocks.0.up", "aten.addmm")]),
        (True, [("blocks.0", "aten.mul"), ("blocks.0", "aten.sin")]),
    ]
    first, last = graph.kernels[2].lines
    assert "sin" in "".join(run.evidence.text(graph.code).split("\n")[first - 1 : last])
    assert row.flops == 3 * 2 * row.batch_size * 8 * 8
    environment = run.evidence.value(row.environment_id, Environment)
    assert environment.packages["torch"] == row.torch_version
    assert environment.tools["python"] == row.python_version
    assert "g++" in environment.tools["compiler"]


def test_gathering_it_adds_nothing_to_the_log(plain):
    assert "scheduler/child" not in plain.log


def test_another_compile_of_the_same_code_has_the_same_evidence(plain, inductor_worker, tmp_path):
    again = measure(inductor_worker, method={"count_calls": True})
    same = ("code_hash", "evidence_id", "environment_id")
    assert [getattr(again.row, one) for one in same] == [getattr(plain.row, one) for one in same]
    assert again.row.compile_calls == pytest.approx(plain.row.compile_calls, rel=0.01)
    phases = again.row.compile_calls_by_phase
    assert sum(phases.values()) == again.row.compile_calls
    assert min(phases[name] for name in ("dynamo", "aot_autograd", "inductor")) > 1000
    assert {line["cause"] for line in explain(tmp_path, plain, again)} <= {"machine", "unknown"}


def test_an_edit_is_named_by_its_file_its_kernel_and_its_calls(plain, inductor_worker, tmp_path):
    edited = measure(inductor_worker, "y = torch.tanh(y).softmax(0)", method={"count_calls": True})
    model, kernel, calls, *_ = explain(tmp_path, plain, edited, "net")
    assert (model["rank"], model["cause"], model["where"]) == (1, "model", "model.py")
    assert (kernel["cause"], kernel["share"]) == ("kernel", None)
    assert kernel["where"].startswith("blocks.1: ") and "aten.tanh" in kernel["where"]
    assert any(line[0] == "+" and "tanh" in line for line in kernel["detail"].splitlines())
    assert calls["cause"] == "overhead" and calls["candidate"] > calls["baseline"]
    assert calls["where"].partition(":")[0].endswith(".py")
    assert "+++ candidate" in cli("explain", "--actual", "new", "--expected", "old").stdout


def test_a_write_in_place_is_among_its_kernels_operators(inductor_worker, tmp_path):
    outcome = measure(inductor_worker, "self.up.bias.copy_(self.up.bias.cos())")
    run = store(tmp_path / "results", outcome)
    (graph,) = run.evidence.value(outcome.row.evidence_id, CaseEvidence).graphs
    (writer,) = [one for one in graph.kernels if ("blocks.1", "aten.cos") in one.sources]
    first, last = writer.lines
    assert ".cos()" in "".join(run.evidence.text(graph.code).split("\n")[first - 1 : last])


def test_a_new_break_comes_first_with_its_line(plain, inductor_worker, tmp_path):
    broken = measure(inductor_worker, "torch._dynamo.graph_break()")
    lines = (inductor_worker.zoo.path / "net/model.py").read_text().splitlines()
    number = next(k for k, line in enumerate(lines, 1) if "graph_break()" in line)
    first, *_ = explain(tmp_path, plain, broken)
    assert (first["cause"], first["where"]) == ("graph_break", f"model.py:{number}")
    gate = cli("gate", "--actual", "new", "--expected", "old", "--format", "markdown")
    assert f"graph break: model.py:{number}" in gate.stdout


def test_an_accepted_baseline_keeps_what_explain_needs(plain, tmp_path):
    source = store(tmp_path / "results", plain)
    assert cli("gate", "--actual", "results", "--expected", "baseline", "--update").exit_code == 0
    accepted = Results(str(tmp_path / "baseline")).run()
    assert accepted.evidence.of_rows(accepted.rows()) == plain.evidence
    assert len(plain.evidence) == len((source.folder / "_evidence").files()) == 5


def test_a_models_own_variable_is_named_but_never_a_secret(plain_worker, tmp_path):
    reads = "os.environ.get('UNROLL'), os.environ.get('HUB_TOKEN'), os.environ.get('SERVER')"
    secrets = {"HUB_TOKEN": "31337123", "SERVER": "https://me:hunter2@example.org"}
    outcome = measure(plain_worker, reads, backend="eager", env={"UNROLL": "4"} | secrets)
    run = store(tmp_path / "results", outcome)
    assert run.evidence.value(outcome.row.evidence_id, CaseEvidence).variables["UNROLL"] == "4"
    stored = "".join(map(run.evidence.text, outcome.evidence))
    assert "hunter2" not in stored and "31337123" not in stored


def test_a_recompile_keeps_its_guard(plain_worker):
    row = plain_worker.measure(
        "if self.first:\n    self.first = False\n    y = y + 1", "self.first = True"
    )
    (reason,) = row.recompile_reasons
    assert reason.startswith("model.py:") and "first" in reason


def test_what_torchs_debugging_switches_write_is_kept(inductor_worker, tmp_path):
    switches = {"TORCH_TRACE": str(tmp_path / "asked"), "TORCH_COMPILE_DEBUG": "1"}
    run = store(tmp_path / "results", measure(inductor_worker, env=switches))
    kept = (run.folder / run.rows()[0].debug_path).files(recursive=True)
    assert any(name.endswith("/output_code.py") for name in kept)
    (trace,) = (name for name in kept if name.startswith("trace/"))
    assert "dynamo_start" in (tmp_path / "asked" / trace.removeprefix("trace/")).read_text()


def test_eager_time_goes_to_modules_forward_and_backward(plain_worker):
    parts = parts_of(plain_worker, "time.sleep(0.02)", backend="eager", mode="training")
    assert parts["python", "forward", "blocks.1", "python"] >= 20
    assert parts.keys() >= {
        ("operator", "forward", "blocks.0.up", "aten.addmm"),
        ("operator", "backward", "blocks.1", "aten.cos"),
        ("operator", "backward", "blocks.1.up", "aten.mm"),
    }
    assert any(step_pass == "optimizer" for _, step_pass, *_ in parts)
    assert min(parts.values()) >= 0


def test_compiled_time_goes_to_the_same_modules_across_a_break(inductor_worker):
    parts = parts_of(inductor_worker, "torch._dynamo.graph_break()", mode="training")
    assert parts.keys() >= {
        ("guards", "forward", "", "guards"),
        ("library", "forward", "blocks.0.up", "aten.addmm"),
        ("library", "forward", "blocks.1.up", "aten.addmm"),
        ("kernel", "forward", "blocks.1", "aten.sin"),
        ("kernel", "backward", "blocks.0", "aten.cos"),
        ("kernel", "backward", "blocks.1", "aten.cos"),
    }
