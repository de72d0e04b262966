"""What docs/architecture.md promises to whoever extends benchfleet."""

import ast
from collections import Counter

import pytest

from tests.support.commands import ROOT
from tests.test_docs import blocks

SOURCE = ("scheduler", "schemas", "model_zoo")


def test_the_worked_examples_are_the_real_code():
    files = (file for name in SOURCE for file in ROOT.glob(f"{name}/**/*.py"))
    sources = ["".join(file.read_text().split()) for file in files]
    examples = ["".join(one.split()) for one in blocks("docs/architecture.md", "python")]
    assert len(examples) >= 4
    assert [one for one in examples if not any(one in text for text in sources)] == []


@pytest.mark.parametrize("name", ["nopython", "forward_only"])
def test_a_worked_example_is_in_at_most_five_files(name):
    files = [file for folder in SOURCE for file in ROOT.glob(f"{folder}/**/*.py")]
    words = (name, "TrainingForward") if name == "forward_only" else (name,)
    assert 2 <= sum(any(word in file.read_text() for word in words) for file in files) <= 5


def test_the_worked_switch_fails_a_graph_break(plain_worker):
    breaks = "torch._dynamo.graph_break(); y = y + 1"
    row = plain_worker.measure(breaks, nopython=True)
    assert (row.status, row.variant, row.failure_subject) == ("failed", "nopython", "Unsupported")
    assert plain_worker.measure(nopython=True).status == "ok"


def test_the_worked_workload_stops_at_the_loss(plain_worker):
    forward = "assert self.training and y.requires_grad and self.layer.weight.grad is None"
    loss = "def loss(output): print('a loss'); return output.sum()"
    row = plain_worker.measure(forward, bottom=loss, mode="training", forward_only=True)
    assert (row.status, row.variant) == ("ok", "forward_only"), row.reason
    assert plain_worker.outcome.log.count("a loss") > len(row.samples_ms) * 2


def test_no_two_types_have_one_name():
    files = [
        *ROOT.glob("schemas/*.py"),
        *ROOT.glob("scheduler/**/*.py"),
        *ROOT.glob("model_zoo/*.py"),
    ]
    statements = [node for file in files for node in ast.parse(file.read_text()).body]
    classes = [node.name for node in statements if isinstance(node, ast.ClassDef)]
    assigned = [node.targets[0] for node in statements if isinstance(node, ast.Assign)]
    aliases = [
        name for one in assigned if (name := getattr(one, "id", ""))[:2].istitle() and name[1:]
    ]
    names = Counter(classes + [name for name in aliases if not name.isupper()])
    assert [name for name, count in names.items() if count > 1] == []
