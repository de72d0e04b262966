"""Models in a TorchBench checkout, run as they are."""

import pytest

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.scheduler.worker import zoo_transfer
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
