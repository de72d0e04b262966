"""Faults are imitated, so that no test needs a bug of torch to stay."""

import math
import subprocess
import sys
from pathlib import Path

import pytest

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.scheduler.reducing import output_file
from benchfleet.scheduler.reducing.crew import Crew, CutShort
from benchfleet.scheduler.reducing.job import Reducing
from benchfleet.scheduler.reducing.report import bug_report
from benchfleet.scheduler.reducing.subject import why_not
from benchfleet.schemas.comparison import Arm, Comparison, ComparisonRules
from benchfleet.schemas.errors import IncompleteError, UserError
from benchfleet.schemas.evidence import Cause, encode_causes
from benchfleet.schemas.row import Row
from tests.support.commands import cli, finish, start_run
from tests.support.files import night

LAYERS = {
    "init": "self.rest = torch.nn.Sequential(*(Block(k) for k in range(4)))",
    "forward": "y = self.rest(y)",
}
BLOCK = """
class Block(torch.nn.Module):
    def __init__(self, k):
        super().__init__()
        self.inner, self.k = torch.nn.Linear(8, 8), k

    def forward(self, x):
        y = self.inner(x).tanh()
        if self.k == 2:
            {}
        return y + x
"""
# It fails in one way for a graph with a sine, and in another for any other with a tanh.
TWO_FAULTS = """
from torch._dynamo import register_backend

@register_backend
def fragile(graph, inputs):
    called = {str(node.target) for node in graph.graph.nodes}
    if "sin" in called:
        SINE
    if "tanh" in called:
        raise KeyError("tanh")
    return graph.forward
"""
HASTY = """
class Hasty(torch.optim.SGD):
    @torch.no_grad()
    def step(self):
        weights = self.param_groups[0]["params"]
        rates = [1 + (len(one) == 3) * torch.compiler.is_compiling() for one in weights]
        steps = [one.grad * rate for one, rate in zip(weights, rates)]
        torch._foreach_add_(weights, steps, alpha=-0.1)

def optimizer(parameters):
    return Hasty(parameters)
"""
CARELESS = """
import torch

class Cosines(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return (torch.cos if function is torch.Tensor.sin else function)(*args, **kwargs or {})

def compile(module, inputs):
    def step(*args):
        with Cosines():
            return module(*args)
    return step
"""


class OneWorker(Crew):
    """It gives its errands to a worker that is already there, which saves starting one."""

    def __init__(self, bench, name, most=math.inf, **options):
        self.said, self._bench, self._options, self._most = [], bench, options, most
        self._model = Catalogue([str(bench.zoo)], print).read(name)
        super().__init__(None, ["one"], None, self, lambda: False)

    def say(self, message):
        self.said.append(message)

    def do_all(self, doing, errands):
        if self.errands >= self._most and doing == "trying a script":
            raise CutShort
        answers = []
        for errand in errands:
            self.errands += 1
            scenario = lambda attempt, errand=errand: answers.append(errand(attempt))  # noqa: E731
            row = self._bench.run_model(self._model, scenario=scenario, **self._options)
            assert row.status == "ok", row.reason
        return answers


def reduced(bench, row, tolerance=None, **options):
    job = Reducing(row, tolerance)
    job.run(OneWorker(bench, row.model, **options), script_only=True)
    return job, job.search.script(job.best)


@pytest.mark.slow
def test_a_wrong_kernel_from_the_command_to_explain(zoo, tmp_path):
    zoo.add("deep", **LAYERS | {"top": BLOCK.format("y = y.relu()")})
    bug = "cpp.inject_relu_bug_TESTING_ONLY"
    flags = ["--zoo", zoo, "--only", "deep", "--accuracy", "--executor", "local", "-t", 1]
    # With this size, the search for smaller ones has less to try.
    flags += ["--batch-size", 2, "-c", f"{bug}=accuracy"]
    assert finish(start_run(*flags, cwd=tmp_path)).returncode == 1
    done = finish(start_run("results", "deep", cwd=tmp_path, command="reduce"))
    assert done.returncode == 0, done.stderr
    script = Path("bug.py").read_text()
    assert "1 operator(s)" in done.stdout and ".relu()" in script and "benchfleet" not in script
    assert len(script.splitlines()) <= 100
    assert "| `aot_eager` | right |" in done.stdout and "against float64" in done.stdout
    assert "lowerings: aten.relu.default" in cli("explain", "results").stdout
    Path("fixed.py").write_text(script.replace("backend='inductor'", "backend='eager'"))
    assert subprocess.run([sys.executable, "fixed.py"]).returncode == 0


@pytest.mark.parametrize(
    ("sine", "seen"),
    [("raise ValueError('sine') from OSError()", "ValueError: sine"), ("os.abort()", "code -6")],
)
def test_the_search_does_not_slide_to_another_fault(plain_worker, sine, seen):
    top = BLOCK.format("y = y.sin()") + TWO_FAULTS.replace("SINE", sine)
    row = plain_worker.measure(**LAYERS, top=top, backend="fragile", batch_size=2)
    job, script = reduced(plain_worker, row, backend="fragile", batch_size=2)
    assert job.best.tried.operators == 1 and ".sin()" in script
    assert seen in job.printed and "KeyError" not in job.printed


@pytest.mark.parametrize(
    ("backend", "line", "kept", "most"),
    [
        ("export", "y = y if y.sum() > 0 else -y", "torch.export.export", 6),
        ("careless:compile", "y = y.sin()", "pkgutil.resolve_name('careless:compile')", 3),
    ],
)
def test_a_backend_without_dynamo_is_reduced_too(plain_worker, tmp_path, backend, line, kept, most):
    (tmp_path / "careless.py").write_text(CARELESS)
    options = {"backend": backend, "kind": "accuracy", "batch_size": 2}
    options["config"] = {"working_folder": tmp_path}
    row = plain_worker.measure(**LAYERS, top=BLOCK.format(line), **options)
    job, script = reduced(plain_worker, row, **options)
    assert job.offered and job.best.tried.operators <= most and kept in script


def test_a_fault_in_python_keeps_its_source_and_a_cut_keeps_the_best_so_far(plain_worker):
    top = BLOCK.format("y = y * (1 + torch.compiler.is_compiling())")
    row = plain_worker.measure(**LAYERS, top=top, kind="accuracy")
    job, script = reduced(plain_worker, row, kind="accuracy", most=3)
    assert job.parts_of_the_user == ["Block"] and job.best.tried.operators == 4
    assert "backend='eager'" in script and job.printed
    assert "Not finished: the search for a smaller script" in bug_report(job, script)


def test_a_wrong_update_of_many_weights_at_once_comes_down_to_the_one(plain_worker):
    init = "self.rest = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(4)))"
    init += "; self.odd = torch.nn.Parameter(torch.ones(3))"
    options = {"kind": "accuracy", "mode": "training", "compile_step": True}
    row = plain_worker.measure("y = self.rest(y) * self.odd.sum()", init, bottom=HASTY, **options)
    job, script = reduced(plain_worker, row, **options)
    assert job.offered and script.count("nn.Parameter(") == 1 and "(3,)" in script


def test_a_fault_that_is_gone_is_not_invented(plain_worker):
    row = plain_worker.measure(kind="accuracy").model_copy(update={"status": "accuracy_failed"})
    with pytest.raises(IncompleteError, match="It may be gone"):
        reduced(plain_worker, row, kind="accuracy")


def test_a_slowdown_keeps_its_cause(plain_worker):
    arms = []
    for name, seconds in (("quick", 0.001), ("slowed", 0.004)):
        plain_worker.zoo.add(name, **LAYERS, top=BLOCK.format(f"time.sleep({seconds})"))
        arms.append(Arm(models={"slowed": Catalogue([str(plain_worker.zoo)], print).read(name)}))
    blamed = Cause("overhead", "rest.2: python", share=1, modules=["rest.2"])
    row = Row(run_id="", case_id="slowed", model="slowed", status="ok", verdict="regressed")
    row.baseline_latency_ms, row.ratio, row.causes = 1, 4, encode_causes([blamed])
    config = {
        "comparison": Comparison(
            baseline=arms[0], candidate=arms[1], rules=ComparisonRules(tolerance=0.5)
        )
    }
    job, script = reduced(plain_worker, row, 0.5, config=config, backend="eager")
    assert "sleep(0.001)" in script and "sleep(0.004)" in script and job.best.tried.operators == 3
    assert "regressed" in job.printed


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"status": "ok"}, "it is ok"),
        ({"status": "timeout"}, "it is timeout"),
        ({"status": "failed", "failure": "exception", "phase": "load"}, "no compiler"),
        ({"status": "accuracy_failed", "failure": "eager_varies"}, "no compiler"),
        ({"status": "ok", "verdict": "regressed", "ratio_low": 0.99}, "no slower"),
    ],
)
def test_what_no_compiler_did_is_refused(columns, cause):
    assert cause in why_not(Row(run_id="", case_id="m", model="m", reason="why", **columns))


def test_only_an_unedited_script_is_replaced():
    file = Path("bug.py")
    for text in ("first\n", "second\n"):
        output_file.write(file, text)
    file.write_text(edited := file.read_text().replace("second", "mine"))
    with pytest.raises(UserError, match="was edited"):
        output_file.write(file, "third\n")
    night("results", {"gpt_decoder": 2.0})
    done = cli("reduce", "results", "gpt_decoder")
    assert (done.exit_code, file.read_text()) == (2, edited)
    assert "cannot be reduced" in cli("reduce", "results", "gpt_decoder", "-o", "new.py").stderr
