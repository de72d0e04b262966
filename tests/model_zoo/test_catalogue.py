"""The built-in metadata and suites."""

import json
import tomllib

import pytest

from benchfleet.model_zoo.extras import EXTRA_OF, how_to_install
from benchfleet.schemas.batch_size import BatchSize, resolve_batch_size
from benchfleet.schemas.device import NamedDevice
from benchfleet.schemas.setting import Setting
from tests.model_zoo.loading import MODELS
from tests.support.commands import ROOT, cli

A100 = NamedDevice(type="cuda", name="NVIDIA A100-SXM4-40GB")


def planned(*flags):
    done = cli("plan", *flags, "--format", "json")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)["partitions"]


def selected(*flags):
    return set(planned(*flags)[0]["models"])


def needing(*packages):
    return {name for name, model in MODELS.items() if set(packages) & set(model.metadata.requires)}


def test_there_are_at_least_forty_models_and_all_are_valid():
    assert len(MODELS) >= 40
    assert cli("validate").exit_code == 0
    assert all(model.metadata.description for model in MODELS.values())


def test_the_suites_cover_their_families():
    assert selected("--suite", "nightly") == set(MODELS)
    assert selected("--suite", "vision") == needing("torchvision", "timm")
    assert selected("--suite", "huggingface") == needing("transformers", "diffusers")
    torch_only = selected("--suite", "torch-only")
    assert torch_only == set(MODELS) - needing(*EXTRA_OF)
    assert torch_only == selected("--suite", "nightly", "--torch-only")
    assert torch_only == selected("--suite", "smoke") | selected("--suite", "algoperf")
    assert (len(selected("--suite", "smoke")), len(selected("--suite", "algoperf"))) == (6, 8)


@pytest.mark.parametrize("scale", ["tiny", "full"])
def test_the_planner_uses_each_models_own_cost(scale):
    metadata = [model.metadata for model in MODELS.values()]
    costs = [one.cost_for(scale) * (len(one.input_sets) or 1) for one in metadata]
    (partition,) = planned("--models", ",".join(MODELS), "--scale", scale)
    assert partition["estimated_s"] == pytest.approx(sum(costs))


def test_only_training_a_generator_is_not_implemented():
    rules = {n: m.metadata.not_implemented for n, m in MODELS.items() if m.metadata.not_implemented}
    assert list(rules) == ["hf_Llama_generate"]
    (rule,) = rules["hf_Llama_generate"]
    assert (rule.test, rule.device, rule.backend) == ("train", None, None)
    assert "no gradient" in rule.reason


def test_the_denoisers_device_entry_is_ignored():
    metadata = MODELS["stable_diffusion_unet"].metadata
    assert metadata.devices[A100.name].eval_batch_size == 32
    assert resolve_batch_size(metadata, Setting(), A100) == BatchSize(1, "model")


def test_whisper_trains_at_the_zoo_wide_size():
    size = resolve_batch_size(MODELS["hf_Whisper"].metadata, Setting(mode="training"), A100)
    assert size == BatchSize(8, "default")


def test_every_required_package_is_in_the_extra_that_is_advised():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    assert {p for model in MODELS.values() for p in model.metadata.requires} == set(EXTRA_OF)
    for package, extra in EXTRA_OF.items():
        assert any(line.startswith(package) for line in extras[extra])
        assert any(line.startswith("benchfleet[") and extra in line for line in extras["all"])


def test_the_advice_names_each_extra_once_and_guesses_none():
    assert how_to_install(["timm", "torchvision", "diffusers"]).endswith("'.[huggingface,vision]'")
    assert how_to_install(["cv2"]) == "the model needs cv2, which is not installed"


def test_the_manual_lists_every_model():
    manual = (ROOT / "docs/reference/zoo.md").read_text()
    assert [name for name in MODELS if f"| `{name}` |" not in manual] == []
