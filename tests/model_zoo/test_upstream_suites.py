"""Upstream's Hugging Face and timm suites."""

from pathlib import Path
from unittest import SkipTest

import pytest
import torch

from benchfleet.model_zoo import upstream
from benchfleet.model_zoo.suites import read_suite
from benchfleet.scheduler.child.errors import failure_for
from benchfleet.scheduler.child.state.tensors import tensors_in
from benchfleet.schemas.adjustment import adjust
from benchfleet.schemas.batch_size import resolve_batch_size
from benchfleet.schemas.device import NamedDevice
from benchfleet.schemas.setting import Setting
from tests.model_zoo.loading import CATALOGUE, code_and_spec, forward, loaded_model
from tests.support.commands import planned_cases
from tests.support.files import gate, night, write

pytestmark = pytest.mark.usefixtures("offline")

CPU = NamedDevice("cpu", "a processor")
HUGGINGFACE, TIMM = (read_suite(f"upstream-{one}", print).models for one in ("huggingface", "timm"))


def test_the_suites_have_every_model_of_the_tables_and_the_nightly_has_none(tmp_path):
    assert (len(HUGGINGFACE), len(TIMM)) == (40, 18)
    assert sorted(HUGGINGFACE + TIMM) == sorted(upstream.names())
    assert not set(CATALOGUE.names) & set(upstream.names())
    cases, _ = planned_cases(tmp_path, "--suite", "upstream-huggingface")
    assert sorted(model for model, _ in cases) == sorted(HUGGINGFACE)


@pytest.mark.parametrize("name", HUGGINGFACE + TIMM)
def test_each_takes_a_step_at_the_tiny_scale(name):
    generates = "/" in name
    with loaded_model(name, mode="inference" if generates else "training") as loaded:
        output = forward(loaded)
        if not generates:
            loaded.loss(output).backward()
    parameters = list(loaded.module.parameters())
    assert sum(one.numel() for one in parameters) < 250_000
    assert len(loaded.inputs[0]) == 3
    assert all(tensor.isfinite().all() for tensor in tensors_in(output))
    matrices = [one.grad is not None and one.grad.any() for one in parameters if one.ndim > 1]
    # A decoder that stands alone has layers for an encoder's output, which it never uses.
    assert generates or (all(matrices) if name in TIMM else sum(matrices) > len(matrices) / 2)


@pytest.mark.parametrize(
    ("name", "mode", "shapes"),
    [
        ("BertForMaskedLM", "inference", [[16, 512]] * 2),
        ("OPTForCausalLM", "training", [[2, 2048]] * 2),
        ("T5Small", "inference", [[4, 1024]] * 3),
        ("GPT2ForSequenceClassification", "training", [[4, 1024], [4]]),
        ("dm_nfnet_f0", "training", [[128, 3, 192, 192]]),
        ("dm_nfnet_f0", "inference", [[128, 3, 256, 256]]),
        ("mobilevit_s", "inference", [[64, 3, 256, 256]]),
    ],
)
def test_full_inputs_have_upstreams_shapes(name, mode, shapes):
    size = resolve_batch_size(CATALOGUE.read(name).metadata, Setting(mode=mode), CPU).size
    with code_and_spec(name, scale="full", mode=mode) as (code, spec), torch.device("meta"):
        inputs = code.hook("example_inputs", spec)(size)
    assert [list(tensor.shape) for tensor in tensors_in(inputs)] == shapes


@pytest.mark.parametrize(
    ("name", "millions"), [("DistillGPT2", 82), ("T5Small", 61), ("AllenaiLongformerBase", 149)]
)
def test_a_published_configuration_has_the_published_size(name, millions):
    with code_and_spec(name, scale="full") as (code, spec), torch.device("meta"):
        model = code.hook("build", spec)()
    assert round(sum(one.numel() for one in model.parameters()) / 1e6) == millions


@pytest.mark.parametrize(
    ("name", "setting", "size", "tolerance"),
    [
        ("BertForMaskedLM", {}, 1, 1e-3),
        ("BertForMaskedLM", {"precision": "bfloat16"}, 1, None),
        ("GPT2ForSequenceClassification", {"batch_invariant": True}, 8, 5e-3),
        ("MT5ForConditionalGeneration", {"mode": "training"}, 1, 2e-2),
        ("repvgg_a2", {"mode": "training"}, 8, 1e-2),
        ("beit_base_patch16_224", {"mode": "training"}, 8, 0.16),
        ("adv_inception_v3", {"freezing": True, "batch_invariant": True}, 16, 8e-2),
    ],
)
def test_accuracy_has_upstreams_size_and_tolerance(name, setting, size, tolerance):
    metadata, setting = CATALOGUE.read(name).metadata, Setting(kind="accuracy", **setting)
    assert resolve_batch_size(metadata, setting, CPU).size == size
    assert adjust(metadata, setting, CPU).tolerance == tolerance


def test_timms_loss_is_the_mean_output_and_one_models_a_thousandth_of_it():
    for name, expected in (("repvgg_a2", 2), ("mobilevit_s", 0.002)):
        with code_and_spec(name) as (code, spec):
            assert code.hook("loss", spec)(torch.tensor([1.0, 3.0])) == pytest.approx(expected)


def test_a_generation_gives_the_tokens_of_transformers_own_and_a_check_the_logits():
    with loaded_model("Qwen/Qwen3-0.6B") as loaded:
        tokens, again = forward(loaded), forward(loaded)
        own = loaded.module.model.generate(**loaded.kwargs, max_new_tokens=4, do_sample=False)
    assert tokens.tolist() == again.tolist() == own[:, 16:].tolist()
    with loaded_model("Qwen/Qwen3-0.6B", kind="accuracy") as loaded:
        assert forward(loaded).shape == (3, 16, 128)


def test_a_hub_model_is_skipped_with_the_reason_when_the_hub_is_out_of_reach(monkeypatch, tmp_path):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(SkipTest) as raised, loaded_model("openai/whisper-tiny", scale="full"):
        pass
    failure = failure_for(raised.value)
    assert failure.status == "skipped"
    assert "openai/whisper-tiny comes from the Hugging Face hub, and it cannot" in failure.message


def test_only_runs_a_model_that_upstream_leaves_out(tmp_path):
    def rules(*flags):
        plan = planned_cases(tmp_path, "--suite", "upstream-huggingface", *flags)[1]
        return plan["models"]["GPTJForCausalLM"]["metadata"].get("not_implemented")

    assert "upstream leaves it out" in rules()[0]["reason"]
    assert rules("--only", "GPTJForCausalLM") is None


def test_its_expected_accuracy_files_pair_with_our_rows_by_name():
    names = ["DistillGPT2", "openai/whisper-tiny", "deit_tiny_patch16_224.fb_in1k"]
    passed = {"graph_breaks": 0, "batch_size": 1}
    night("ours", dict.fromkeys(names, passed), [Setting(kind="accuracy", device="cuda")])
    lines = "".join(f"{name},pass,0\n\n\n\n" for name in names)
    file = write(Path("inductor_huggingface_inference.csv"), f"name,accuracy,graph_breaks\n{lines}")
    assert gate("ours", file).verdicts == dict.fromkeys(names, "pass")


def test_a_loop_that_stays_in_python_as_a_generations_does_is_no_recompile(plain_worker):
    loop = """
        once = Model.forward
        Model.forward = torch.compiler.disable(lambda self, x: once(self, once(self, x)), False)
    """
    row = plain_worker.measure(bottom=loop)
    assert (row.status, row.reason) == ("ok", None)
