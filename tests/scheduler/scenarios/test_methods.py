"""TF32, the choice of optimizer, and upstream's method."""

import pytest
import torch

from benchfleet.model_zoo.upstream_optimizers import upstreams_optimizer
from benchfleet.scheduler.child.model.optimizers import Optimizers
from benchfleet.scheduler.child.protocol import Spec
from benchfleet.schemas.identity import mismatches
from tests.support.commands import cli, planned_cases

SAY_TF32 = "print('tf32', torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32)"
SAY_OPTIMIZER = """
from torch.optim.optimizer import register_optimizer_step_post_hook
register_optimizer_step_post_hook(lambda one, *_: print('stepped', type(one).__name__))
def optimizer(parameters):
    return torch.optim.RMSprop(parameters)
"""
UPSTREAM = {"upstream": True, "repeat": 4}


@pytest.mark.parametrize(
    ("options", "switches"),
    [
        ({}, "False True"),
        ({"tf32": True}, "True True"),
        ({"tf32": False}, "False False"),
        ({"kind": "accuracy"}, "False False"),
        ({"method": UPSTREAM}, "True True"),
        ({"method": UPSTREAM, "tf32": False}, "False False"),
    ],
)
def test_tf32(plain_worker, options, switches):
    row = plain_worker.measure(SAY_TF32, backend="eager", **options)
    assert row.status == "ok", row.reason
    assert f"tf32 {switches}" in plain_worker.outcome.log
    doubts = [doubt for doubt in row.suspect or () if "tf32" in doubt.lower()]
    unheeded = "TF32 was not in effect: the switch is CUDA's, and the device is cpu"
    assert doubts == [unheeded] * (options.get("tf32") is True)


@pytest.mark.parametrize(
    ("choice", "stepped"), [(None, {"RMSprop"}), ("adamw", {"AdamW"}), ("none", set())]
)
def test_the_optimizer_that_was_asked_for_is_the_one_that_steps(plain_worker, choice, stepped):
    row = plain_worker.measure(top=SAY_OPTIMIZER, mode="training", optimizer=choice)
    assert (row.status, row.variant) == ("ok", f"optimizer={choice}" if choice else "default")
    said = [line.split() for line in plain_worker.outcome.log.splitlines()]
    assert {words[1] for words in said if words[:1] == ["stepped"]} == stepped


@pytest.mark.parametrize(
    ("model", "device", "kind"),
    [("hf_Bert", "cuda", "Adam"), ("resnet18", "cuda", "SGD"), ("hf_Bert", "cpu", "NoneType")],
)
def test_upstreams_optimizer(model, device, kind):
    spec = Spec(
        mode="training",
        upstreams_optimizer=upstreams_optimizer(model),
        device=device,
        upstream=True,
    )
    made = Optimizers.of(spec, torch.nn.Linear(1, 1), torch.optim.RMSprop).as_given
    assert type(made).__name__ == kind
    assert not made or made.defaults["lr"] == 0.01


def test_upstreams_method_compiles_the_loss_and_has_no_scaler(plain_worker):
    amp = {"mode": "training", "precision": "amp", "amp_dtype": "float16", "optimizer": "sgd"}
    ours, theirs = (plain_worker.measure(method=one, **amp) for one in ({}, UPSTREAM))
    assert (ours.method, theirs.method, theirs.status) == ("benchfleet", "upstream", "ok")
    assert theirs.calls_captured > ours.calls_captured
    assert ours.skipped_optimizer_steps is not None
    assert (theirs.skipped_optimizer_steps, theirs.warmup_steps) == (None, 5)
    eager, backend = (sorted(side)[1:3] for side in (theirs.eager_samples_ms, theirs.samples_ms))
    assert theirs.speedup == pytest.approx(sum(eager) / sum(backend))
    assert [one.column for one in mismatches(ours, theirs)] == ["method"]


def test_the_flags(tmp_path):
    flags = ["--models", "lstm_lm", "--training", "--inference", "--upstream-method", "--no-tf32"]
    cases, plan = planned_cases(tmp_path, *flags, "--optimizer", "adam,sgd")
    assert sorted(str(setting.get("optimizer")) for _, setting in cases) == ["None", "adam", "sgd"]
    assert plan["method"] == {"upstream": True, "allocator": "system", "repeat": 30}
    refused = cli("plan", "--models", "lstm_lm", "--optimizer", "adam")
    assert (refused.exit_code, "--optimizer needs --training" in refused.output) == (2, True)
