"""Named input sets, and the bundles that hold them."""

import json
import sys
import zipfile

import pytest
import torch
from torch.utils.bundled_inputs import augment_model_with_bundled_inputs

from benchfleet.scheduler.child.errors import CaseFailure
from benchfleet.scheduler.child.model import input_sets
from benchfleet.scheduler.child.model.input_sets import bundle, sources
from tests.support.commands import cli, planned_cases
from tests.support.torchscript import needs_torchscript


def round_trip(inputs, tmp_path, check_size=True):
    file = str(tmp_path / "set.bundle")
    bundle.write(inputs, file, check_size)
    return bundle.read(file)


def test_a_bundle_gives_back_what_it_was_given(tmp_path):
    inputs = {
        "images": torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last),
        "targets": [{"labels": torch.tensor([1, 2])}, (torch.tensor(True), torch.empty(0, 4))],
        "halves": torch.tensor([0.0, -0.0, float("nan")], dtype=torch.bfloat16),
    }
    read = round_trip(inputs | {"options": ("text", 3, None)}, tmp_path)
    assert read.pop("options") == ("text", 3, None)
    torch.testing.assert_close(read, inputs, rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert input_sets.checksum(read) == input_sets.checksum(inputs)


def test_a_constant_is_stored_compactly_and_a_large_tensor_refused_with_its_size(tmp_path):
    (read,) = round_trip((torch.full((2000, 2000), 0.25),), tmp_path)
    assert (tmp_path / "set.bundle").stat().st_size < 1000
    assert read.is_contiguous()
    assert (read == 0.25).all()
    with pytest.raises(CaseFailure, match=r"inputs\[0\].*4,000,000 bytes.*--skip-size-check"):
        round_trip((torch.rand(1000, 1000),), tmp_path)
    assert round_trip((torch.rand(1000, 1000),), tmp_path, check_size=False)[0].shape[0] == 1000


@pytest.mark.parametrize(
    "other", [(torch.zeros(4), 1), (torch.zeros(2, 2), 2), (torch.zeros(2, 2).int(), 1)]
)
def test_the_checksum_tells_shapes_dtypes_and_plain_values_apart(other):
    assert input_sets.checksum((torch.zeros(2, 2), 1)) != input_sets.checksum(other)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda index: index.update(version=2), "upgrade"),
        (lambda index: index["inputs"].update(shape=[9]), "damaged"),
        (lambda index: index["inputs"].update(dtype="load"), "damaged"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused(tmp_path, change, complaint):
    round_trip(torch.arange(4.0), tmp_path)
    with zipfile.ZipFile(tmp_path / "set.bundle") as archive:
        index, data = json.loads(archive.read("inputs.json")), archive.read("0.bin")
    change(index)
    with zipfile.ZipFile(tmp_path / "changed.bundle", "w") as archive:
        archive.writestr("inputs.json", json.dumps(index))
        archive.writestr("0.bin", data)
    with pytest.raises(CaseFailure, match=complaint):
        input_sets.read(str(tmp_path / "changed.bundle"), 0)


def test_a_pickle_that_would_run_code_is_refused_unrun(tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save(Toucher(), tmp_path / "inputs.pt")
    with pytest.raises(CaseFailure, match="more than tensors"):
        sources.gather([str(tmp_path / "inputs.pt")], 0)
    assert not (tmp_path / "touched").exists()


def test_images_become_one_batch_or_else_a_list(tmp_path):
    image = pytest.importorskip("PIL.Image")
    for name, size in {"a": (6, 4), "b": (6, 4), "c": (3, 5)}.items():
        image.new("RGB", size, (255, 0, 51)).save(tmp_path / f"{name}.png")
    alike, unlike = (
        round_trip(sources.gather([str(tmp_path / f"{n}.png") for n in names], 0), tmp_path)
        for names in ("ab", "ac")
    )
    assert alike[0].shape == (2, 3, 4, 6)
    assert alike[0][1, :, 0, 0].tolist() == pytest.approx([1, 0, 0.2])
    assert [tensor.shape for tensor in unlike[0]] == [(3, 4, 6), (3, 5, 3)]
    assert input_sets.batch_size_of(unlike) == 2


def test_bundle_makes_a_set_that_is_its_own_case_with_its_own_batch(plain_worker, tmp_path):
    folder = plain_worker.zoo.add(
        "bundled", "print('sum', int(x.sum()))", metadata="input_sets:\n  seeded:"
    )
    torch.save(torch.ones(3, 8), tmp_path / "ones.pt")
    assert cli("bundle", folder, "ones", tmp_path / "ones.pt").exit_code == 0
    cases, _ = planned_cases(tmp_path, "--zoo", folder)
    assert sorted(setting["input_set"] for _, setting in cases) == ["ones", "seeded"]

    seeded, first, again = (
        plain_worker.run("bundled", backend="eager", input_set=name)
        for name in ("seeded", "ones", "ones")
    )
    assert "sum 24" in plain_worker.outcome.log
    assert (first.batch_size, seeded.batch_size) == (3, 8)
    assert first.input_checksum == again.input_checksum != seeded.input_checksum
    assert plain_worker.run("bundled", input_set="ones", batch_size=4).status == "skipped"


def test_an_input_set_that_the_model_lacks_is_refused():
    done = cli("plan", "--only", "vision_maskrcnn", "--input-set", "crowd")
    assert done.exit_code == 2
    assert "two_figures, three_figures" in done.stderr


@needs_torchscript
@pytest.mark.filterwarnings("ignore")
def test_inputs_bundled_into_torchscript_are_read(plain_worker):
    metadata = "input_sets: {second: {file: m.pt, index: 1}, third: {file: m.pt, index: 2}}"
    folder = plain_worker.zoo.add("scripted_inputs", metadata=metadata)
    # Scripted modules of one class share a type, which takes bundled inputs only once.
    module = torch.jit.trace(torch.nn.Linear(8, 8), torch.zeros(2, 8))
    augment_model_with_bundled_inputs(module, [(torch.zeros(2, 8),), (torch.ones(5, 8),)])
    module.save(str(folder / "m.pt"))
    row = plain_worker.run("scripted_inputs", backend="eager", input_set="second")
    assert (row.status, row.batch_size) == ("ok", 5)
    assert "no index 2" in plain_worker.run("scripted_inputs", input_set="third").reason


@needs_torchscript
@pytest.mark.filterwarnings("ignore")
def test_a_torch_without_torchscript_names_the_command_that_converts(plain_worker, monkeypatch):
    newer = "del torch.jit.script, torch.jit.load"
    metadata = "input_sets: {old: {file: m.pt, index: 1}}"
    folder = plain_worker.zoo.add("converted", top=newer, metadata=metadata)
    module = torch.jit.trace(torch.nn.Linear(8, 8), torch.zeros(2, 8))
    augment_model_with_bundled_inputs(module, [(torch.zeros(2, 8),), (torch.ones(5, 8),)])
    module.save(str(folder / "m.pt"))
    row = plain_worker.run("converted", backend="eager", input_set="old")
    assert row.status == "skipped"

    monkeypatch.chdir(folder)
    mine = {"MODEL": folder, "NAME": "new", "OLDER_PYTHON": sys.executable}
    _, *words = row.reason.split("`")[1].split()
    assert cli(*(mine.get(word, word) for word in words)).exit_code == 0
    row = plain_worker.run("converted", backend="eager", input_set="new")
    assert (row.status, row.batch_size) == ("ok", 5)


@pytest.mark.parametrize(("scene", "figures"), [("two_figures", 2), ("three_figures", 3)])
def test_the_detectors_row_has_its_count(plain_worker, scene, figures):
    pytest.importorskip("torchvision")
    row = plain_worker.run(
        "vision_maskrcnn", built_in=True, backend="eager", scale="tiny", input_set=scene
    )
    assert (row.status, row.detections) == ("ok", figures)
    assert "detections" not in str(row.suspect)


def test_real_weights_that_find_another_count_are_flagged(plain_worker):
    code = """
        def build(pretrained):
            global FOUND
            FOUND = 5 if pretrained else 2
            return Model()
        def count(output):
            return FOUND
    """
    metadata = "input_sets: {street: {detections: 2}}"
    setting = {"backend": "eager", "input_set": "street", "pretrained": True}
    row = plain_worker.measure(bottom=code, metadata=metadata, **setting)
    assert (row.status, row.detections) == ("ok", 5)
    assert "the input set declares 2 detections, but the model found 5" in row.suspect


def test_a_model_without_real_weights_is_not_run_on_seeded_ones_instead(plain_worker):
    row = plain_worker.measure(pretrained=True)
    assert row.status == "skipped"
    assert "no pretrained weights" in row.reason
