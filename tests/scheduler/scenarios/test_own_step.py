"""A model's own training step, its targets and its optimizers."""

import pytest

from tests.support.torchscript import needs_torchscript

GAN = """
from torch.nn import Linear, ModuleDict, ReLU, Sequential
from torch.nn.functional import softplus

def build():
    generator, critic = Sequential(Linear(4, 8), ReLU()), Sequential(Linear(8, 1))
    return ModuleDict({"generator": generator, "critic": critic})

def example_inputs(batch_size):
    return torch.randn(batch_size, 4), torch.randn(batch_size, 8)

def optimizer(model):
    return {name: torch.optim.SGD(part.parameters(), 0.01) for name, part in model.items()}

def train_step(model, inputs, optimizer):
    noise, real = inputs
    fake = model.generator(noise)
    optimizer["critic"].zero_grad()
    judged = model["critic"](torch.cat([fake.detach(), -real]))
    softplus(judged).mean().backward()
    optimizer["critic"].step()
    optimizer["generator"].zero_grad()
    (loss := fake.square().mean()).backward()
    optimizer["generator"].step()
    print("stepped", *(type(one).__name__ for one in optimizer.values()), fake.dtype)
    return loss
"""
ACCUMULATING = """
def example_targets(batch_size):
    return torch.randint(8, (batch_size,))

def train_step(model, inputs, targets, optimizer):
    for x, y in zip(inputs[0].chunk(2), targets.chunk(2)):
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()
"""
WRONG_BACKWARD = """
from torch._dynamo import register_backend
from torch._dynamo.backends.common import aot_autograd

def doubled(graph, _):
    return lambda *args: [one if one is None else 2 * one for one in graph(*args)]

register_backend(aot_autograd(fw_compiler=lambda graph, _: graph, bw_compiler=doubled), "doubled")
"""
OWN = {"metadata": "step: train_step", "mode": "training"}


def test_each_network_of_a_gan_is_compiled_and_each_optimizer_steps(plain_worker):
    row = plain_worker.measure(bottom=GAN, precision="amp", optimizer="adamw", **OWN)
    assert row.status == "ok", row.reason
    assert (row.unique_graphs, row.graph_breaks, row.recompiles) == (2, 0, 0)
    assert "stepped AdamW AdamW torch.bfloat16" in plain_worker.outcome.log
    assert "compiled" not in str(row.suspect)
    # Forward and both gradients, but for the inputs of each network.
    assert row.flops == 2 * 2 * (8 * 4 * 8 + 16 * 8 * 1)


@pytest.mark.parametrize("own", [{"bottom": ACCUMULATING, **OWN}, {"mode": "training"}])
def test_the_whole_step_can_be_compiled_with_its_optimizer(plain_worker, own):
    row = plain_worker.measure(compile_step=True, **own)
    assert (row.status, row.variant) == ("ok", "compile_step"), row.reason
    # The module's, and the optimizer's.
    assert row.unique_graphs == 2


def test_a_module_that_the_step_calls_uncompiled_is_named(plain_worker):
    step = GAN.replace('model["critic"](', "list(model.children())[1](")
    row = plain_worker.measure(bottom=step, **OWN)
    assert any(
        one.startswith("the step is not all compiled: it calls critic,") for one in row.suspect
    )


def test_accuracy_sees_the_gradients_that_a_step_clears(plain_worker, no_search_for_causes):
    right = plain_worker.measure(bottom=ACCUMULATING, kind="accuracy", **OWN)
    assert (right.status, right.accuracy_reference) == ("ok", "float64"), right.reason
    assert right.tensors_compared == 3
    wrong = plain_worker.measure(
        bottom=ACCUMULATING + WRONG_BACKWARD, kind="accuracy", backend="doubled", **OWN
    )
    assert wrong.status == "accuracy_failed"
    assert wrong.reason.startswith("gradient of layer.")


def test_a_loss_gets_the_inputs_and_targets_in_the_dtype_of_each_run(plain_worker):
    loss = """
        def example_targets(batch_size):
            return torch.full((batch_size, 8), 3.0)

        def loss(output, targets, inputs):
            assert output.dtype == targets.dtype == inputs[0].dtype
            return (output - targets + inputs[0]).square().mean()

        def optimizer(model):
            return [torch.optim.SGD([one], 0.01) for one in model.parameters()]
    """
    how = {"bottom": loss, "mode": "training", "backend": "eager"}
    checked = plain_worker.measure(kind="accuracy", **how)
    assert (checked.status, checked.accuracy_reference) == ("ok", "float64"), checked.reason
    assert plain_worker.measure(precision="bfloat16", **how).status == "ok"


@pytest.mark.parametrize(
    ("code", "setting", "status", "words"),
    [
        ("", {}, "failed", "model.py defines no function train_step()"),
        ("def train_step(model, batch): ...", {}, "failed", "may name model, inputs, optimizer"),
        ("def train_step(model): ...", {}, "failed", "should return its loss, not NoneType"),
        ("def train_step(targets): ...", {}, "failed", "there is no example_targets()"),
        (
            "def train_step(): ...\ndef example_targets(n): return torch.ones(n)",
            {},
            "failed",
            "no loss or step names `targets`",
        ),
        pytest.param(
            ACCUMULATING,
            {"backend": "jit"},
            "skipped",
            "cannot take --backend jit",
            marks=needs_torchscript,
        ),
        (ACCUMULATING, {"optimizer": "none"}, "skipped", "needs its optimizer"),
    ],
)
def test_a_step_that_cannot_run_says_why(plain_worker, code, setting, status, words):
    row = plain_worker.measure(bottom=code, **OWN | {"backend": "eager"} | setting)
    assert row.status == status
    assert words in row.reason


@pytest.mark.parametrize("output", ["y", "(y, {'more': [y * 2, None]})"])
def test_a_compiled_step_with_a_graph_break_compiles_its_loss_once(plain_worker, output):
    forward = f"torch._dynamo.graph_break(); y = {output}"
    row = plain_worker.measure(forward, mode="training", compile_step=True)
    assert (row.status, row.recompiles) == ("ok", 0), row.reason
