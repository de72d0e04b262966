"""Generation: its figures, its tokens, and what judges them."""

import json
import os
import subprocess
import sys

import pytest

from benchfleet.schemas.setting import Setting
from tests.support.commands import cli, planned_cases
from tests.support.stores import make_plan, store_run

HOOK = """
def build():
    return torch.nn.Sequential(torch.nn.Embedding(16, 8), torch.nn.Linear(8, 16))

def example_inputs(batch_size, prompt_tokens):
    return torch.randint(16, (batch_size, prompt_tokens))

def generator(model, batch_size):
    state = torch.zeros(batch_size, 8, dtype=model[1].weight.dtype)

    def prefill(prompt):
        {prefill}
        return model[1](state.copy_(model[0](prompt).mean(1)))

    def decode(token):
        {decode}
        return model[1](state.mul_(0.5).add_(model[0](token[:, 0])))

    return prefill, decode
"""
# Each call moves the case's clock on by a known time.
ON_A_FAKE_CLOCK = """
now = [0]
for module in list(sys.modules.values()):
    if module.__name__.endswith((".timing", ".generation")) and hasattr(module, "perf_counter_ns"):
        module.perf_counter_ns = lambda: now[0]
"""
TIMED = ON_A_FAKE_CLOCK + HOOK.format(
    prefill="now[0] += (7 + (os.environ.get('ARM') == 'candidate')) * 10**6",
    decode="now[0] += 2 * 10**6",
)
PLAIN = HOOK.format(prefill="", decode="")
WRONG_DECODE = """
from torch._dynamo import register_backend

@register_backend
def wrong_decode(graph, _):
    scale = 1.01 if "add_" in graph.code else 1
    return lambda *args: [one * scale for one in graph(*args)]
"""
LENGTHS = {"prompt_tokens": 5, "new_tokens": 4, "batch_size": 3}


def test_the_first_token_and_the_later_ones_are_timed_apart(plain_worker):
    row = plain_worker.measure(bottom=TIMED, backend="eager", **LENGTHS)
    assert (row.ttft_ms, row.tpot_ms, row.latency_ms) == (7, 2, 7 + 3 * 2), row.reason
    assert row.tokens_per_s == pytest.approx(3 * 4 / 0.013)
    assert (row.prompt_tokens, row.new_tokens) == (5, 4)
    lone = plain_worker.measure(bottom=TIMED, backend="eager", **LENGTHS | {"new_tokens": 1})
    assert (lone.ttft_ms, lone.tpot_ms) == (7, None)


def test_prefill_and_decode_are_two_graphs_and_no_break(plain_worker):
    row = plain_worker.measure(bottom=PLAIN, **LENGTHS)
    assert (row.unique_graphs, row.graph_breaks, row.recompiles) == (2, 0, 0), row.reason


def test_accuracy_sees_a_wrong_decode(plain_worker, no_search_for_causes):
    how = {"bottom": PLAIN + WRONG_DECODE, "kind": "accuracy", **LENGTHS}
    right = plain_worker.measure(backend="dynamo_eager", **how)
    assert (right.status, right.accuracy_reference) == ("ok", "float64"), right.reason
    wrong = plain_worker.measure(backend="wrong_decode", **how)
    assert wrong.status == "accuracy_failed"
    assert wrong.reason.startswith("output['logits']")


@pytest.mark.parametrize(
    ("code", "setting", "status", "words"),
    [
        ("", {}, "skipped", "the model cannot generate"),
        (PLAIN, {"mode": "training"}, "skipped", "generation is inference"),
        (PLAIN.replace("size, prompt_tokens))", "size, 9))"), {}, "failed", "of shape [3, 5]"),
        (PLAIN.replace("return prefill, decode", "return decode"), {}, "failed", "two functions"),
    ],
)
def test_a_model_that_cannot_generate_says_why(plain_worker, code, setting, status, words):
    row = plain_worker.measure(bottom=code, backend="eager", **LENGTHS | setting)
    assert row.status == status
    assert words in row.reason


AGAINST_GENERATE = """
import json, sys
from pathlib import Path
from benchfleet.model_zoo import adapters
from benchfleet.scheduler.child.workloads import programs
from benchfleet.scheduler.child.errors import Skip
from benchfleet.scheduler.child.model.model_code import ModelCode
from benchfleet.scheduler.child.protocol import Code, Spec
import torch

torch.set_grad_enabled(False)

def load(name, **spec):
    code = ModelCode(Code(str(Path(adapters.__file__).parent), "from_transformers.py"))
    return programs.build(code, Spec(params={"name": name}, backend="eager", batch_size=2, **spec))

found = {}
for name in ("distilbert/distilgpt2", "google-t5/t5-small"):
    loaded = load(name, pretrained=True, prompt_tokens=6, new_tokens=5)
    (prompt,) = loaded.args
    theirs = loaded.module.generate(
        prompt, attention_mask=torch.ones_like(prompt), do_sample=False, max_new_tokens=5,
        eos_token_id=None, use_cache=True,
    )
    # The second time, on a cache that was used.
    found[name] = [theirs[:, -5:].tolist(), *(loaded.forward()["tokens"].tolist() for _ in "12")]
try:
    load("distilbert/distilgpt2", pretrained=True, prompt_tokens=1024, new_tokens=2)
except Skip as skip:
    found["too long"] = str(skip)
found["seeded"] = load(sys.argv[1], prompt_tokens=8, new_tokens=3).forward()["tokens"].shape
print(json.dumps(found))
"""


@pytest.mark.slow
def test_real_weights_give_the_tokens_that_transformers_generates(tmp_path):
    config = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_positions": 8}
    (tmp_path / "config.json").write_text(json.dumps(config | {"n_layer": 1, "n_embd": 12}))
    done = subprocess.run(
        [sys.executable, "-c", AGAINST_GENERATE, tmp_path], capture_output=True, text=True
    )
    if "couldn't connect" in done.stderr and not os.environ.get("CI"):
        pytest.skip("the hub cannot be reached")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert (
        found.pop("too long") == "its weights have 1024 positions, and this generation needs 1025"
    )
    assert found.pop("seeded") == [2, 3]
    for theirs, first, second in found.values():
        assert theirs == first == second


def test_each_length_is_a_case(tmp_path):
    cases, _ = planned_cases(tmp_path, "--only=hf_GPT2", "--generate", "--prompt-tokens=128,1024")
    assert [(s["prompt_tokens"], s["new_tokens"]) for _, s in cases] == [(128, 64), (1024, 64)]
    assert "drop --training" in cli("plan", "--generate", "--training").stderr


def test_gate_explain_and_history_know_a_slower_first_token():
    plan = make_plan(["lm"], settings=[Setting(generate=True)])
    for place, ttft in (("old", 10), ("new", 13)):
        figures = {"ttft_ms": ttft, "tpot_ms": 5, "latency_ms": ttft + 63 * 5, "new_tokens": 64}
        store_run(place, plan, rows={"lm": figures})
    sides = ("--actual=new", "--expected=old", "--format=json")
    (judged,) = json.loads(cli("gate", *sides).stdout)
    assert (judged["verdict"], judged["metric"]) == ("regressed", "ttft_ms")
    (cause,) = json.loads(cli("explain", *sides).stdout)
    assert (cause["where"], cause["share"]) == ("prefill: ttft_ms", 1)
    points = json.loads(cli("history", "new", "--metric=ttft", "--format=json").stdout)
    assert {(one["metric"], one["latest"]) for one in points} == {("ttft_ms", 13)}
