"""Built-in models in real case processes."""

import os

import pytest

from benchfleet.model_zoo.extras import EXTRA_OF
from tests.model_zoo.loading import MODELS
from tests.support.workers import started_worker

TINY = {"built_in": True, "backend": "eager", "scale": "tiny"}


@pytest.mark.parametrize(
    ("name", "mode", "batch"),
    [
        ("resnet18", "training", (16, "model")),
        ("timm_efficientnet", "inference", (64, "model")),
        ("vision_maskrcnn", "training", (1, "model")),
        ("hf_Bert", "training", (4, "model")),
        ("hf_Llama_generate", "inference", (1, "model")),
        ("hf_Whisper", "training", (8, "default")),
        ("stable_diffusion_unet", "inference", (1, "model")),
    ],
)
def test_one_of_each_family_gives_a_full_row(plain_worker, name, mode, batch):
    for package in MODELS[name].metadata.requires:
        pytest.importorskip(package)
    input_set = next(iter(MODELS[name].metadata.input_sets), None)
    row = plain_worker.run(name, mode=mode, input_set=input_set, **TINY)
    assert (row.status, row.reason) == ("ok", None)
    assert (row.batch_size, row.batch_size_source) == batch
    assert row.latency_ms > 0
    assert "batch size" not in str(row.suspect)


def test_training_a_generator_is_skipped_with_the_reason(plain_worker):
    row = plain_worker.run("hf_Llama_generate", mode="training", **TINY)
    assert row.status == "skipped"
    assert "no gradient" in row.reason


@pytest.fixture(scope="module")
def bare_worker(tmp_path_factory):
    """Its case processes can neither find nor import a domain library."""
    folder = tmp_path_factory.mktemp("bare")
    hide = f"import sys\nsys.modules.update(dict.fromkeys({list(EXTRA_OF)}))\n"
    (folder / "sitecustomize.py").write_text(hide)
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    with started_worker(folder, environment={"PYTHONPATH": path}) as worker:
        yield worker


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [
        ("resnet50", "torchvision", "vision"),
        ("timm_vovnet", "timm", "vision"),
        ("hf_Whisper", "transformers", "huggingface"),
        ("stable_diffusion_unet", "diffusers", "huggingface"),
    ],
)
def test_a_missing_package_gives_a_skipped_row_that_names_the_extra(
    bare_worker, name, package, extra
):
    row = bare_worker.run(name, **TINY)
    assert row.status == "skipped"
    assert f"needs {package}," in row.reason
    assert f"pip install '.[{extra}]'" in row.reason


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n, model in MODELS.items() if not model.metadata.requires])
def test_what_torch_only_selects_runs_without_any_domain_library(bare_worker, name):
    row = bare_worker.run(name, **TINY)
    assert (row.status, row.reason) == ("ok", None)
