"""A model that is written down does what the model did, with none of its values."""

import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional

from benchfleet.scheduler.child.reducing.drawing import drawn_like
from benchfleet.scheduler.reducing import definitions
from benchfleet.scheduler.reducing.definitions import for_each_arm
from benchfleet.scheduler.reducing.drafts import Outline

GAIN = 3


class Does(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return GAIN * gradient


class Steep(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset, self.act = 2.0, nn.ReLU()

    def forward(self, x):
        return Doubled.apply(self.act(x)) + self.offset


def writes_in_place(x):
    y = x.clone()
    y[1:, ::2] = 2 - y[:-1, ::2]
    y[0].mul_(-1.5)
    return y


def in_other_modes(x):
    with torch.autocast("cpu", torch.bfloat16):
        return x @ x.mT


@pytest.mark.parametrize(
    "function",
    [
        writes_in_place,
        in_other_modes,
        lambda x: (-2) ** x.long().abs() // 3 + (x > 0) * x[..., None, 0],
        lambda x: torch.cat(x.max(1)[:1] * 2).masked_fill(x[0, 0] > 0, -math.inf),
        lambda x: functional.gelu(torch.linalg.norm(x, dim=0)) + torch.special.erfcx(x).T.sum(1),
        lambda x: x / math.sqrt(1 + x.abs().sum().item() ** 2),
        lambda x: torch.einsum("ab,cb->ac", x, torch.ops.aten.sin.default(x)).to(torch.float16),
    ],
)
def test_the_operators_give_the_same_on_other_values(written, function):
    one = written(Does(function), torch.randn(4, 6))
    other = torch.randn(4, 6)
    (got,) = one.loaded(one.text())["Repro"]()(other)
    torch.testing.assert_close(got, function(other), rtol=0, atol=0)


def test_under_dynamic_shapes_a_size_stays_a_size(written):
    def function(x):
        return x.sum(1) / round(x.shape[1], -1)

    one = written(Does(function), torch.randn(4, 20), dynamic="shapes", batch_size=4)
    script = one.loaded(one.text())
    (other,) = script["repro_inputs"](batch=3, n20=27)
    assert other.shape == (3, 27)
    assert torch.equal(script["Repro"]()(other)[0], function(other))


def test_the_source_keeps_a_gradient_that_the_operators_lose(written):
    one = written(Steep(), torch.ones(3, requires_grad=True), mode="training")
    x = torch.ones(3, requires_grad=True)
    (y,) = one.loaded(one.text(one.by_source))["Repro"]()(x)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([3] * 3, [GAIN] * 3)
    assert "Doubled" not in one.text()


def test_source_that_reads_a_file_or_needs_a_package_is_left_out(written):
    one = written(Does(lambda x: x + len(Path(__file__).read_text())), torch.ones(3))
    assert "read_text" not in one.text(one.by_source)
    one = written(Does(lambda x: x + len(pytest.__name__)), torch.ones(3))
    assert "pytest" not in one.text(one.by_source)


def test_no_weight_or_input_is_in_the_text(written):
    module, x = nn.Sequential(nn.Linear(3, 2), Steep()), torch.randn(2, 3)
    one = written(module, x)
    text = one.text() + one.text(one.by_source)
    values = torch.cat([x.flatten(), *(p.flatten() for p in module.parameters())]).abs().tolist()
    assert [value for value in values if str(value)[:6] in text] == []


def test_a_cut_draws_what_came_before_and_returns_what_came_after(written):
    layers = nn.Sequential(nn.Linear(5, 7), nn.Sequential(nn.Tanh(), nn.Linear(7, 9)), nn.ReLU())
    one = written(layers, torch.randn(2, 5))
    draft = replace(next(one.outline.starts(["1"])), sizes={9: 3})
    script = one.loaded(one.text(draft))
    (x,) = script["repro_inputs"]()
    assert (x.shape, script["Repro"]()(x)[0].shape) == ((2, 7), (2, 3))
    assert one.part(draft).operators == 2


def test_what_differs_between_two_arms_is_kept_or_cut_as_one(written):
    functions = lambda x: x.sin().square().cos(), lambda x: x.sin().abs().pow(2).cos()
    listings = [written(Does(one), torch.ones(3)).outline.listings[0] for one in functions]
    outline = Outline(listings)
    units = [[one.operator for one in outline.statements(k)] for k in range(len(outline.units))]
    assert units[1:] == [["sin", "sin"], ["square", "abs", "pow"], ["cos", "cos"]]


@pytest.mark.parametrize(
    ("tensor", "holds"),
    [
        (torch.randn(2, 3, 4, 5).permute(0, 3, 1, 2).half(), lambda x: x.std() > 0.5),
        (torch.rand(500) + 1e-3, lambda x: x.min() > 0 and x.max() < 1.01),
        (torch.randperm(50), lambda x: len(x.unique()) == 50),
        (torch.tensor([0, 3, 3, 9, 20]), lambda x: (x.diff() >= 0).all() and x.max() <= 20),
        (
            torch.full((30, 30), -math.inf).triu(1),
            lambda x: {*x.unique().tolist()} == {0, -math.inf},
        ),
        (torch.randint(256, (99,)) / 255, lambda x: torch.equal((x * 255).round() / 255, x)),
    ],
)
def test_a_drawn_tensor_has_the_layout_and_the_sort_of_values(tensor, holds):
    again = eval(drawn_like(tensor, "input").spelled([*map(str, tensor.shape)]))
    assert (again.shape, again.stride(), again.dtype) == (
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
    )
    assert holds(again)


def test_erasing_a_statement_drops_what_only_it_needed():
    texts = {"A": "A = 1", "B": "B = 2", "f": "def f(x):\n    if x:\n        x += A\n    return B"}
    assert definitions.erasable(texts["f"]) == [0, 1]
    kept = definitions.needed(texts, {("f", 1)}, "f(0)")
    assert kept == {"B": "B = 2", "f": "def f(x):\n    if x:\n        pass\n    return B"}


def test_like_layers_in_a_list_take_one_line(written):
    one = written(Picks(), torch.ones(2, 3))
    text = one.text(one.by_source)
    assert text.count("nn.Linear(") == 1
    assert len(one.loaded(text)["Repro"]().m0.experts) == 40


class Picks(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(3, 2) for _ in range(40))

    def forward(self, x):
        return self.experts[-1](x)


@torch.library.custom_op("listing::thrice", mutates_args=[])
def thrice(x: torch.Tensor) -> torch.Tensor:
    return x * 3


class Triples(nn.Module):
    def forward(self, x: "Path"):
        return thrice(x)


def test_an_operator_of_ones_own_keeps_the_annotations_that_define_it(written):
    one = written(Triples(), torch.ones(2))
    text = one.text(one.by_source)
    assert "Path" not in text
    script = one.loaded(text.replace("listing::", "script::"))
    assert script["Repro"]()(torch.ones(2))[0].tolist() == [3, 3]


@pytest.mark.parametrize(("arm", "answer"), [("baseline", 3 * 2), ("candidate", 4 + 2)])
def test_what_two_arms_share_stands_once_and_no_step_asks_for_its_arm(arm, answer):
    code = """
class Part:
    def shared(self):
        return 2
    def forward(self):
        return self.size {} self.shared()
def make_part_0():
    made = Part()
    made.size = {}
    return made
"""
    text = for_each_arm(code.format("*", 3), code.format("+", 4))
    assert text.count("def shared") == text.count("Part()") == 1
    exec(text, scope := {"sys": SimpleNamespace(argv=["bug.py", arm])})
    part = scope["make_part_0"]()
    del scope["sys"]
    assert part.forward() == answer
