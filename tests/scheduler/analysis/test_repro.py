"""Each script is run, and must end as its case did."""

import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from benchfleet.model_zoo import operators
from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.scheduler.child.protocol import Spec
from benchfleet.scheduler.store.results import Results
from benchfleet.schemas.case import Case
from benchfleet.schemas.comparison import Arm, Comparison
from benchfleet.schemas.plan import Partition, Plan
from benchfleet.schemas.run import Invocation
from benchfleet.schemas.setting import Setting
from benchfleet.schemas.suite import Operators
from tests.support.checkouts import Checkout
from tests.support.commands import ROOT, cli
from tests.support.scripts import script_runner
from tests.support.stores import make_plan, store_run
from tests.support.torchscript import JIT, needs_torchscript

COMPILED = "if torch.compiler.is_compiling(): "
SHOW = "print('saw', x.dtype, y.dtype, list(x.shape), self.training, y.double().sum().item())"
TWICE = """
class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return x.clone()
    @staticmethod
    def backward(ctx, grad): return 2 * grad
"""


@pytest.fixture(scope="module")
def run_script():
    with script_runner() as run:
        yield run


@pytest.fixture
def redo(plain_worker, run_script):
    """Measures a model, stores its row, and runs its script. Gives the row, code and output."""

    def measure_and_redo(model=None, code=None, config=None, bench=plain_worker, **setting):
        if model is None:
            name = f"redone_{len(list(bench.zoo.path.iterdir()))}"
            bench.zoo.add(name, **code or {})
            model = read(bench.zoo, name)
        row = bench.run_model(model, config=config, **setting)
        run = store(model, replace(bench.config.settings[0], **setting), row)
        run.evidence.add(bench.outcome.evidence)
        done = cli("repro", "results", model.name, "--output", "repro.py")
        assert done.exit_code == 0, done.output
        return row, *run_script("repro.py")

    return measure_and_redo


def read(zoo, name):
    return Catalogue([str(zoo)] if zoo else [], warn=print).read(name)


def store(model, setting, row=None, **plan):
    case = Case(model=model.name, setting=setting)
    partition = Partition(partition_id=0, models=(model.name,), estimated_s=1)
    plan = Plan(
        models={model.name: model},
        cases=(case,),
        partitions=(partition,),
        model_costs_s={model.name: 1},
        **plan,
    )
    if isinstance(row, dict | None):
        return store_run("results", plan, rows={model.name: row or {}})
    run = Results("results").run_to_join(plan, [0], None)
    run.begin(plan, Invocation(partition_ids=(0,)))
    run.add(row)
    return run


def first_seen(text):
    return re.search("^saw .*", text, re.MULTILINE)[0]


@pytest.mark.parametrize(
    "setting",
    [
        {"batch_size": 3},
        {"mode": "training", "precision": "amp", "optimizer": "adam"},
        {"precision": "bfloat16", "channels_last": True},
    ],
    ids=str,
)
def test_it_has_the_cases_weights_inputs_and_setting(redo, plain_worker, setting):
    row, code, output = redo(code={"forward": SHOW}, backend="eager", **setting)
    assert (row.status, code) == ("ok", 0), output
    assert first_seen(output) == first_seen(plain_worker.outcome.log)
    assert re.search(r"eager: [\d.]+ ms, backend: [\d.]+ ms", output)


@pytest.mark.parametrize(
    ("code", "setting", "status", "complaint"),
    [
        ({"forward": COMPILED + "y = y @ torch.ones(3, 3)"}, {}, "failed", "matmul"),
        ({"top": "import absent_package"}, {}, "failed", "absent_package"),
        ({"forward": "os._exit(0)"}, {"backend": "eager"}, "crashed", "code 0"),
        ({"forward": "os.kill(os.getpid(), 11)"}, {"backend": "eager"}, "crashed", "code -11"),
        (
            {"forward": "time.sleep(600)"},
            {"backend": "eager", "config": {"timeout_s": 1.5}},
            "timeout",
            "in forward",
        ),
        (
            {"bottom": "def loss(output): return output.sum() * torch.inf"},
            {"backend": "eager", "mode": "training"},
            "failed",
            "diverged",
        ),
        ({"bottom": "Model.forward = lambda self, x: x"}, {}, "failed", "zero graphs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_recurs(redo, code, setting, status, complaint):
    row, exit_code, output = redo(code=code, **setting)
    assert (row.status, exit_code) == (status, 1), output
    assert complaint in output


@pytest.mark.parametrize(
    ("code", "setting", "complaint"),
    [
        ({"forward": COMPILED + "y = y * 1.001"}, {}, "output: RMS error"),
        ({"forward": COMPILED + "y = y * 1.1"}, {"precision": "amp"}, "output: RMS error"),
        (
            {"top": TWICE, "forward": COMPILED + "y = Twice.apply(y)"},
            {"mode": "training"},
            "gradient of layer.weight",
        ),
        (
            {
                "init": "torch.manual_seed(1337); self.first = torch.randn(4, 8)",
                "forward": COMPILED + "y = self.layer(self.first)",
            },
            {},
            "call 4",
        ),
        ({"forward": "y = y + int.from_bytes(os.urandom(4))"}, {"backend": "eager"}, "output"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_answer_recurs(redo, code, setting, complaint):
    row, exit_code, output = redo(code=code, kind="accuracy", **setting)
    assert (row.status, exit_code) == ("accuracy_failed", 1), output
    assert complaint in output


def test_a_right_answer_with_dropout_and_running_statistics_agrees(redo):
    code = {
        "init": "self.norm, self.mix = torch.nn.BatchNorm1d(8), torch.randn(8, 8)",
        "forward": "y = torch.nn.functional.dropout(self.norm(y) @ self.mix, 0.5)",
    }
    row, exit_code, output = redo(code=code, kind="accuracy", mode="training", dynamic="batch")
    assert (row.status, exit_code, output) == ("ok", 0, "the results agree\n")


@pytest.mark.parametrize("backend", [JIT, "export"])
def test_backends_without_dynamo(redo, backend):
    row, code, output = redo(backend=backend, dynamic="shapes" if backend == "export" else None)
    assert (row.status, code) == ("ok", 0), output


@pytest.mark.slow
def test_a_mended_model_exits_0_in_a_plain_python_with_the_cases_variables(zoo):
    folder = zoo.add("a", "print('saw', os.environ['TORCHINDUCTOR_X'], torch.get_num_threads())")
    setting = Setting(backend="eager", device="cpu", env={"TORCHINDUCTOR_X": 'it\'s "on"\n1'})
    store(read(zoo, "a"), setting, {"status": "crashed", "reason": "a", "model_text": "other"})
    assert f"the code in {folder} has changed" in cli("repro", "results", "a").stderr
    done = subprocess.run([sys.executable, "repro.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 'saw it\'s "on"\n1 1\n' in done.stdout


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*(TorchScript|torch.jit|TypedStorage)")
def test_input_sets_from_code_and_from_files(redo, plain_worker):
    import torch
    from torch.utils.bundled_inputs import augment_model_with_bundled_inputs

    from benchfleet.scheduler.child.model.input_sets import bundle

    folder = plain_worker.zoo.add(
        "with_sets",
        SHOW,
        bottom="def example_inputs(n, input_set): return {'x': torch.ones(n, 8) * len(input_set)}",
        metadata="input_sets: {made: , kept: {file: kept.zip}, old: {file: old.pt, index: 1}}",
    )
    bundle.write([torch.arange(16.0).reshape(2, 8)], str(folder / "kept.zip"), True)
    scripted = torch.jit.script(torch.nn.Linear(8, 8))
    augment_model_with_bundled_inputs(scripted, [(torch.ones(1, 8),), (torch.ones(3, 8),)])
    scripted.save(str(folder / "old.pt"))
    for name in ("made", "kept", "old"):
        _, code, output = redo(read(plain_worker.zoo, "with_sets"), backend="eager", input_set=name)
        assert code == 0, output
        assert first_seen(output) == first_seen(plain_worker.outcome.log)


def test_every_form_of_model(redo, tmp_path):
    (checkout := Checkout(tmp_path / "checkout")).add("theirs")
    Path("net.py").write_text(
        "import torch\nclass Net(torch.nn.Tanh):\n"
        "    def get_example_inputs(self): return (torch.ones(3),)"
    )
    (backward, *_) = operators.models(Operators(names=["add"], tag="long"), ["cpu"], ["training"])
    for model, setting in [
        (read(checkout.models, "theirs"), {"mode": "training"}),
        (read(None, f"path:{tmp_path}/net.py,class:Net"), {}),
        (backward, {"mode": "training"}),
        (read(None, "algoperf_gnn"), {"mode": "training", "scale": "tiny"}),
        (read(None, "mnist"), {"mode": "training", "scale": "tiny"}),
    ]:
        row, code, output = redo(model, backend="eager", **setting)
        assert (row.status, code) == ("ok", 0), output


def test_a_models_own_compile_is_ignored_as_in_its_case(redo):
    code = {
        "forward": "assert not torch.compiler.is_compiling()",
        "bottom": "def build(): return torch.compile(Model(), backend='eager')",
    }
    row, exit_code, output = redo(code=code, backend="eager")
    assert (row.status, exit_code) == ("ok", 0), output


@pytest.mark.slow
def test_a_comparison_gives_its_candidate_and_no_secret(zoo, run_script):
    zoo.add("a", "print('saw', x.dtype, os.environ['SLOW'])")
    variables = {"SLOW": "yes", "HF_TOKEN": "hunter2", "MIRROR": "https://me:hunter2@example.com"}
    candidate = Arm(setting={"precision": "bfloat16", "env": variables})
    row = {"verdict": "regressed", "baseline_latency_ms": 2.5, "variant": "HF_TOKEN=hunter2"}
    comparison = Comparison(baseline=Arm(), candidate=candidate)
    store(read(zoo, "a"), Setting(backend="eager", device="cpu"), row, comparison=comparison)
    done, script = cli("repro", "results", "a"), Path("repro.py").read_text()
    assert "HF_TOKEN, MIRROR" in done.stderr
    assert "hunter2" not in script + done.output
    assert "which took 2.5 ms: regressed" in script
    assert first_seen(run_script("repro.py")[1]) == "saw torch.bfloat16 yes"


@pytest.mark.slow
def test_users_text_stays_text(zoo, run_script):
    name, text = "a\"'''{{ 1 }}\\", '"""\rraise SystemExit(7)\u2028\x00\U0001f600'
    zoo.add(name, bottom="def build(params): print(ascii(params)); return Model()")
    model = read(zoo, name)
    model = model.model_copy(
        update={"metadata": model.metadata.model_copy(update={"params": {text: [text, None]}})}
    )
    store(model, Setting(backend="eager", device="cpu"), {"status": "failed", "reason": text})
    assert cli("repro", "results", name).exit_code == 0
    code, output = run_script("repro.py")
    assert (code, output.splitlines()[0]) == (0, ascii({text: [text, None]}))


def values_in(script):
    return runpy.run_path(script, run_name="only_read")


def test_a_cards_script_has_its_switches(zoo):
    zoo.add("a")
    switches = {"precision": "amp", "compile_mode": "max-autotune", "tf32": True}
    setting = Setting(mode="training", device="cuda", **switches)
    store(read(zoo, "a"), setting, {"amp_dtype": "float16"})
    cli("repro", "results", "a")
    spec = Spec(**values_in("repro.py")["SPEC"])
    assert (spec.uses_cudagraphs, spec.allows_tf32, spec.amp_dtype) == (True, True, "float16")
    assert spec.compile_mode == "max-autotune"


BAGS = """
    class Model(torch.nn.EmbeddingBag):
        def __init__(self):
            super().__init__(20, 4)

    def example_inputs(batch_size):
        return torch.randint(20, (3 * batch_size,)), torch.arange(batch_size) * 3
"""
OWN_STEP = """
    def step(model, inputs, optimizer):
        loss = model(*inputs).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print("saw its own step")
        return loss
"""


@pytest.mark.parametrize(
    ("code", "setting", "said"),
    [
        ({"bottom": BAGS}, {"kind": "accuracy", "batch_size": 4}, "the results agree"),
        ({"bottom": OWN_STEP, "metadata": "step: step"}, {"mode": "training"}, "saw its own step"),
        ({}, {"mode": "training", "compile_step": True}, "speedup"),
        (
            {"forward": "y = x + 1"},
            {"kind": "accuracy", "batch_invariant": True},
            "the results agree",
        ),
    ],
    ids=["offsets", "own step", "compiled step", "batch invariance"],
)
def test_whatever_a_run_can_do_a_script_can(redo, code, setting, said):
    row, exit_code, output = redo(code=code, **setting)
    assert (row.status, exit_code, said in output) == ("ok", 0, True), output


def test_it_has_the_rules_that_its_case_had(redo):
    rules = "adjustments: [{mask_iou: 0.9, tolerance: 0.5}]"
    code = {"forward": COMPILED + "y = y * 1.001", "metadata": rules}
    row, exit_code, output = redo(code=code, kind="accuracy")
    assert (row.status, exit_code) == ("ok", 0), output
    assert values_in("repro.py")["SPEC"]["mask_iou"] == 0.9


def test_a_librarys_model_runs_from_wherever_its_script_is_sent(plain_worker, run_script, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"n_embd": 8, "n_head": 2, "n_layer": 1, "vocab_size": 30}
    config = transformers.GPT2Config(architectures=["GPT2LMHeadModel"], **sizes)
    config.save_pretrained(tmp_path / "net")
    setting = Setting(backend="eager", device="cpu", prompt_tokens=4, new_tokens=2)
    store(model := read(None, f"hf:{tmp_path}/net"), setting)
    Path("made").mkdir()
    assert cli("repro", "results", model.name, "--output", "made/bug.py").exit_code == 0
    shutil.move("made", "sent")
    script = Path("sent/bug.py").read_text()
    assert str(ROOT) not in script and len(script.splitlines()) < 50
    exit_code, output = run_script("sent/bug.py")
    assert (exit_code, "speedup" in output) == (0, True), output
    shutil.rmtree("sent/bug_code")
    assert "needs the folder" in run_script("sent/bug.py")[1]


def test_a_folder_of_the_users_is_never_written_into(zoo):
    zoo.add("a")
    store(read(zoo, "a"), Setting(device="cpu"))
    Path("repro_code").mkdir()
    done = cli("repro", "results", "a")
    assert (done.exit_code, "is in the way" in done.stderr) == (2, True)
    assert [*Path("repro_code").iterdir()] == []


def test_the_limit_of_an_earlier_releases_row_is_kept(zoo):
    zoo.add("a")
    row = {"status": "timeout", "reason": "timed out after 2.5 s (during timing)"}
    store(read(zoo, "a"), Setting(device="cpu"), row)
    cli("repro", "results", "a")
    assert values_in("repro.py")["PROCEDURE"]["timeout_s"] == 2.5


def test_a_zoo_is_found_beside_the_results_or_where_it_is_said_to_be(zoo, monkeypatch):
    zoo.add("a")
    store(read("zoo", "a"), Setting(device="cpu"))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("repro", "../results", "a").exit_code == 0
    shutil.move(zoo, "moved")
    assert "say where it is with --zoo" in cli("repro", "../results", "a").stderr
    assert cli("repro", "../results", "a", "--zoo", "moved").exit_code == 0
    assert str(Path("moved/a").resolve()) in Path("repro.py").read_text()
    done = cli("repro", "../results", "a", "--zoo", "moved", "--output", "moved/a/model.py")
    assert (done.exit_code, "model's own code" in done.stderr) == (2, True)


def test_an_ambiguous_name_gets_the_choices():
    settings = [Setting(device="cpu", mode=mode) for mode in ("inference", "training")]
    run = store_run("results", make_plan(["lstm_lm"], settings=settings))
    done = cli("repro", "results", "lstm_lm")
    assert done.exit_code == 2
    assert all(case.case_id in done.stderr for case in run.plan.cases)
    assert cli("repro", "results", "lstm_lm-tr").exit_code == 0
    assert values_in("repro.py")["SPEC"]["mode"] == "training"


def test_a_case_that_never_ran_is_refused():
    store(read(None, "lstm_lm"), Setting(device="cpu"), {"status": "skipped", "reason": "no timm"})
    done = cli("repro", "results", "lstm_lm")
    assert (done.exit_code, Path("repro.py").exists()) == (2, False)
    assert "never ran (skipped: no timm)" in done.stderr


def test_an_imported_row_is_refused():
    (run,) = (ROOT / "tests/released/format_1/results").glob("import-*")
    done = cli("repro", run, Results(str(run)).run().rows()[0].case_id)
    assert (done.exit_code, "has no plan" in done.stderr) == (2, True)


def test_a_script_gives_the_loss_its_targets_and_steps_every_optimizer(redo):
    more = """
        def example_targets(batch_size):
            return torch.randint(8, (batch_size,))

        def loss(output, targets):
            print("saw", targets.tolist())
            return torch.nn.functional.cross_entropy(output, targets)

        def optimizer(model):
            made = {name: torch.optim.SGD([one], 0.1) for name, one in model.named_parameters()}
            made["layer.bias"].register_step_post_hook(lambda *_: print("the second stepped"))
            return made
    """
    row, code, output = redo(code={"bottom": more}, mode="training", backend="eager")
    assert (row.status, code) == ("ok", 0), output
    assert "the second stepped" in output
