"""Models in a TorchBench checkout, run as they are."""

import sys

import pytest

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.model_zoo.skips import AS_LISTED, Skips
from benchfleet.scheduler.worker import zoo_transfer
from benchfleet.schemas.adjustment import adjust
from benchfleet.schemas.device import NamedDevice
from benchfleet.schemas.setting import Setting
from tests.support.checkouts import Checkout
from tests.support.commands import cli, planned_cases

SIZES = "DEFAULT_TRAIN_BSIZE = 5\nDEFAULT_EVAL_BSIZE = 7\n"
ON_CPU = "devices: {cpu: {eval_batch_size: 9}}"


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "benchmark")


@pytest.fixture
def measure(checkout, plain_worker):
    def run(name, **setting):
        model = Catalogue([str(checkout.models)], pytest.fail).read(name)
        return plain_worker.run_model(model, **{"backend": "eager"} | setting)

    return run


def test_sizes_in_code_and_in_metadata_go_through_our_one_rule(checkout, measure, plain_worker):
    checkout.add("free", SIZES, ON_CPU)
    checkout.add("fixed", SIZES + "ALLOW_CUSTOMIZE_BSIZE = False", ON_CPU)
    rows = [measure("free"), measure("fixed"), measure("free", mode="training")]
    sizes = [(row.status, row.batch_size, row.batch_size_source) for row in rows]
    assert sizes == [("ok", 9, "device"), ("ok", 7, "model"), ("ok", 5, "model")]
    assert "made for train at 5" in plain_worker.outcome.log
    assert "invoked" not in plain_worker.outcome.log
    assert measure("fixed", batch_size=2).status == "skipped"


def test_a_test_that_the_model_does_not_implement_is_skipped(checkout, measure):
    checkout.add("shy", "def __init__(self, **_):\n    raise NotImplementedError('needs CUDA')")
    row = measure("shy")
    assert row.status == "skipped"
    assert "needs CUDA" in row.reason


def test_torchbench_yaml_gives_sizes_tolerances_and_skips(checkout, measure):
    for name in ("sized", "loose", "untrainable"):
        checkout.add(name, SIZES, ON_CPU)
    checkout.configure("""
        batch_size: {inference: {sized: 3}}
        accuracy: {max_batch_size: {loose: 2}}
        tolerance: {even_higher: [loose]}
        others: &OTHERS [untrainable]
        skip: {test: {training: [*OTHERS]}, all: }
    """)
    assert measure("sized").batch_size == 3
    loose = measure("loose", kind="accuracy")
    assert (loose.batch_size, loose.accuracy_tolerance) == (2, 8e-2)
    assert "skip.test.training in torchbench.yaml" in measure("untrainable", mode="training").reason


def test_planning_imports_nothing_and_only_overrides_the_checkouts_skips(checkout, tmp_path):
    checkout.add("explosive", "raise SystemExit('imported')")
    checkout.configure("skip: {all: [explosive]}")
    _, whole = planned_cases(tmp_path, "--zoo", checkout.models)
    _, only = planned_cases(tmp_path, "--zoo", checkout.models, "--only", "explosive")
    assert whole["models"]["explosive"]["metadata"]["not_implemented"]
    assert "not_implemented" not in only["models"]["explosive"]["metadata"]


def test_a_bad_size_or_the_wrong_folder_is_refused(checkout):
    checkout.add("sized")
    checkout.configure("batch_size: {training: {sized: -1}}")
    assert "the batch size of sized" in cli("plan", "--zoo", checkout.models).stderr
    assert f"give {checkout.models}" in cli("plan", "--zoo", checkout.root).stderr


def test_a_checkout_runs_on_a_node_that_was_sent_it(checkout, plain_worker, tmp_path):
    checkout.add("travelling", SIZES)
    model = Catalogue([str(checkout.models)], pytest.fail).read("travelling")
    sent = zoo_transfer.unpack(zoo_transfer.pack(model.zoo, [model]), tmp_path / "node")
    checkout.root.rename(tmp_path / "gone")
    row = plain_worker.run_model(model.model_copy(update={"zoo": str(sent)}), backend="eager")
    assert (row.status, row.batch_size) == ("ok", 7)


def skipped_by(checkout, name, skips=AS_LISTED, device="cpu", **setting):
    metadata = Catalogue([str(checkout.models)], pytest.fail, skips).read(name).metadata
    rule = metadata.rule_against(Setting(**setting), NamedDevice(device, "a card"))
    return rule and (rule.reason or "its metadata")


def test_the_metadatas_skips_are_for_the_pytest_front_end_alone(checkout):
    checkout.add("modest", SIZES, "not_implemented: [{device: cpu}]")
    assert skipped_by(checkout, "modest") is None
    assert skipped_by(checkout, "modest", Skips(listed=False, as_pytest=True)) == "its metadata"


@pytest.mark.parametrize(
    ("key", "skipped", "spared"),
    [
        ("skip.freezing.cuda", {"device": "cuda", "freezing": True}, {"freezing": True}),
        ("skip.freezing.cpu", {"freezing": True}, {}),
        ("skip.control_flow", {"backend": "aot_inductor"}, {"backend": "export"}),
        ("skip.multiprocess", {"skips": Skips(listed=False)}, {"parallel": "own"}),
        ("slow", {"skips": Skips(slow=True)}, {}),
        (
            "accuracy.skip.eager_not_deterministic",
            {"kind": "accuracy", "mode": "training"},
            {"kind": "accuracy"},
        ),
    ],
)
def test_a_list_skips_only_the_cases_that_upstream_does(checkout, key, skipped, spared):
    checkout.add("listed")
    checkout.configure("{" + key.replace(".", ": {") + ": [listed]" + "}" * (key.count(".") + 1))
    assert f"{key} in torchbench.yaml" in skipped_by(checkout, "listed", **skipped)
    assert skipped_by(checkout, "listed", **spared) is None


def test_a_model_for_several_processes_names_the_flag_and_one_for_arm_runs_elsewhere(
    checkout, monkeypatch
):
    checkout.add("ranked")
    checkout.add("heavy")
    checkout.configure(
        "skip: {multiprocess: [ranked], device: {cpu: [ranked], cpu_aarch64: [heavy]}}"
    )
    assert "--multiprocess" in skipped_by(checkout, "ranked")
    for machine in ("x86_64", "aarch64"):
        monkeypatch.setattr("platform.machine", lambda machine=machine: machine)
        assert bool(skipped_by(checkout, "heavy")) == (machine == "aarch64")


def test_a_listed_canary_is_selected_and_any_other_runs_by_name(checkout, measure, tmp_path):
    checkout.add("settled")
    for name in ("promoted", "on_trial"):
        checkout.add(name, SIZES, among="canary_models")
    checkout.configure("canary_models: [promoted]")
    cases, _ = planned_cases(tmp_path, "--zoo", checkout.models)
    assert [model for model, _ in cases] == ["promoted", "settled"]
    assert [measure(name).batch_size for name in ("promoted", "on_trial")] == [7, 7]


def test_a_default_that_the_constructor_changes_is_seen_without_building(
    checkout, measure, plain_worker
):
    constructor = """
def __init__(self, test, device, batch_size=None, extra_args=[]):
    if device == "cpu":
        self.DEFAULT_EVAL_BSIZE = 2
    super().__init__(test, device, batch_size, extra_args)
"""
    checkout.add("frugal", SIZES + constructor)
    row = measure("frugal")
    assert (row.status, row.batch_size, row.batch_size_source) == ("ok", 2, "model")
    assert plain_worker.outcome.log.count("made for") == 1
    assert measure("frugal", mode="training").batch_size == 5
    # Upstream checks at 4, be the default larger or smaller.
    assert measure("frugal", kind="accuracy").batch_size == 4


def test_a_size_that_must_not_change_is_still_the_devices(checkout, measure):
    checkout.add("stubborn", SIZES, ON_CPU)
    checkout.configure("dont_change_batch_size: [stubborn]")
    assert measure("stubborn", kind="accuracy").batch_size == 9
    assert "fixed at 9" in measure("stubborn", batch_size=2).reason


def with_forward(body):
    return f"""
def get_module(self):
    import torch, types
    class Net(torch.nn.Linear):
        config = types.SimpleNamespace(use_cache=True)
        def forward(self, x):
            {body}
    return Net(4, 4), (torch.ones(self.batch_size, 4),)
"""


@pytest.mark.parametrize(
    ("name", "seen"),
    [
        ("maml", "True True [7, 4]"),
        ("hf_Any", "False False [7, 4]"),
        ("yolov3", "False True [7, 3, 384, 512]"),
    ],
)
def test_the_rules_in_upstreams_code_are_obeyed(checkout, measure, plain_worker, name, seen):
    show = "print('saw', torch.is_grad_enabled(), self.config.use_cache, [*x.shape]); return x[0]"
    checkout.add(name, SIZES + with_forward(show), "eval_nograd: true")
    assert measure(name).status == "ok"
    assert f"saw {seen}\n" in plain_worker.outcome.log


def test_only_the_model_that_upstream_compiles_nothing_of_may_run_eager(checkout, measure):
    rows = []
    for name in ("microbench_unbacked_tolist_sum", "another"):
        checkout.add(name, SIZES + with_forward("return torch.compiler.disable(torch.relu)(x)"))
        rows.append(measure(name, backend="aot_eager"))
    assert [(row.status, row.unique_graphs) for row in rows] == [("ok", 0), ("failed", None)]
    assert "the model's rules let it run eager, and no graph was compiled" in rows[0].suspect


def test_a_model_that_upstream_runs_in_another_precision_says_so(checkout, measure, plain_worker):
    show = "print('saw', self.weight.dtype, (y := super().forward(x)).dtype); return y"
    checkout.add("delicate", SIZES + with_forward(show))
    checkout.configure("dtype: {force_amp_for_fp16_bf16_models: [delicate]}")
    row = measure("delicate", precision="float16")
    assert (row.status, row.precision) == ("ok", "float16")
    assert "the model's rules run it in amp, not float16" in row.suspect
    assert "saw torch.float32 torch.bfloat16" in plain_worker.outcome.log


def test_the_rest_of_torchbench_yaml_reaches_the_case(checkout):
    checkout.add("m")
    checkout.configure("""
        tolerance:
          freezing: {even_higher: [m]}
          use_iou_for_bool_masks: [m]
          iou_thresholds: {m: 0.95}
        require_larger_multiplier_for_smaller_tensor: [m]
        non_deterministic: [m]
        disable_cudagraph: [m]
        only_training: [m]
        dtype: {amp_dtype_bfloat16: [m]}
    """)
    metadata = Catalogue([str(checkout.models)], pytest.fail).read("m").metadata
    card = NamedDevice("cuda", "a card")
    frozen = adjust(metadata, Setting(precision="amp", freezing=True), card)
    assert frozen.tolerance == 8e-2
    assert frozen.spec == {
        "cudagraphs": False,
        "amp_dtype": "bfloat16",
        "mask_iou": 0.95,
        "noisy_small_tensors": True,
    }
    assert [doubt.text for doubt in frozen.doubts] == [
        "the model's rules run it with amp in bfloat16, not float16",
        "the model's rules run it without cudagraphs",
    ]
    trained = adjust(metadata, Setting(mode="training", eval_mode=True), card)
    assert (trained.tolerance, trained.spec["eval_mode"]) == (1e-3, False)
    assert adjust(metadata, Setting(), card).tolerance is None
    assert metadata.flaky == "non_deterministic in torchbench.yaml"


def test_a_missing_package_gives_the_command_that_installs_it(checkout, measure):
    checkout.add("needy", "import no_such_package.part")
    checkout.add("outdated", "import torch.no_such_part")
    for file in (checkout.root / "install.py", checkout.models / "needy/requirements.txt"):
        file.touch()
    row = measure("needy")
    assert row.status == "skipped"
    assert row.reason.startswith("the model needs no_such_package, which is not installed")
    assert f"in {checkout.root}, run {sys.executable} install.py needy" in row.reason
    assert "-m pip install -r torchbenchmark/models/needy/requirements.txt" in row.reason
    assert measure("outdated").status == "failed"
