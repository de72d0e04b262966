"""Every value, every write and later calls are checked, and no right model fails for it."""

import pytest

from tests.support.torchscript import JIT, needs_torchscript

pytestmark = pytest.mark.usefixtures("no_search_for_causes")

TOP = """
import dataclasses, itertools, random, types
import numpy
compiled = torch.compiler.is_compiling
def off(value, by=5):
    return value + by if compiled() else value
class Box:
    def __init__(self, held): self.held = [held]
class Slots:
    __slots__ = ("held",)
    def __init__(self, held): self.held = held
"""
COUNT = "self.register_buffer('calls', torch.zeros(()))"
MASK = "torch.arange(8) > 1"
TOKENS = "def example_inputs(n): return torch.randn(n, 8), torch.randint(8, (n, 5))"
WITH_TOKENS = f"""
{TOKENS}
def forward(self, x, tokens):
    return x[:, FIRST if compiled() else tokens]
Model.forward = forward
torch.manual_seed(1337)
FIRST = example_inputs(4)[1]
"""
OFFSETS = """
def example_inputs(n): return torch.randint(8, (2 * n,)), torch.arange(n) * 2, torch.rand(2 * n)
def build(): return torch.nn.EmbeddingBag(8, 3, mode="sum")
"""
TIE = "torch.stack([y, y + 1e-8, y - 1], -1)"
TIPPED = f"tie = {TIE} + (1e-6 * torch.tensor([0, 1, 0]) if compiled() else 0)\n"
ROUTED = """
scores = torch.stack([y, y + (1e-6 if compiled() else -1e-6) - torch.arange(8)])
y = y * (1 + scores.topk(1, dim=0).indices[0])
"""


@pytest.fixture
def check(plain_worker):
    def measure(forward="", **options):
        return plain_worker.measure(forward, top=TOP, kind="accuracy", **options)

    return measure


def case(where, forward="", **options):
    return pytest.param(forward, options, where, id=where)


@pytest.mark.parametrize(
    ("forward", "options", "where"),
    [
        case("output[1].held[0]: RMS", "y = y, Box(off(y))"),
        case("output[1].held: RMS", "y = y, Slots(off(y))"),
        case("output[1].loc", "y = y, torch.distributions.Normal(off(y), 1, validate_args=False)"),
        case("output[1]: 1 of 1 values differ, such as 8, not 3", "y = y, off(3)"),
        case("output[1]: RMS", "y = y, [1.0, off(0.5, 0.01)]"),
        case("output[1] is 'ab', not 'a'", "y = y, off('a', 'b')"),
        case("output[2]: RMS", "y = iter([y, y, off(y)])"),
        case("lazy parts[0][0]", "y = y, iter([off(y)])"),
        case("output has dtype torch.float64", "y = y.double() if compiled() else y"),
        case("the type of output is list, not tuple", "y = [y] if compiled() else (y,)"),
        case("output[1] is missing", "y = (y,) if compiled() else (y, None)"),
        case("among values below", f"y = off(y, 0.01).masked_fill({MASK}, -1e9)"),
        case("among values", f"y = off(y).masked_fill({MASK}, torch.finfo(y.dtype).min)"),
        case("among", f"y = off(y) - 1e4 * ({MASK})", precision="bfloat16"),
        case("output is mostly NaN", f"y = y.masked_fill({MASK}, torch.nan)"),
        case("no finite output", "y = y.abs() / 0"),
        case("buffer calls", "self.calls += not compiled()", init=COUNT),
        case("attribute last", "self.last = off(y)"),
        case(
            "attribute kept[0] is missing",
            "compiled() or self.kept.append(y)",
            init="self.kept = []",
        ),
        case("attribute place: 1 of 1", "self.place += not compiled()", init="self.place = 0"),
        case("parameter layer.bias", "self.layer.bias.mul_(off(1))"),
        case("input[0]", "x.mul_(off(2, -1))"),
        case(
            "on call 3",
            "self.calls += 1\ny = y + (self.calls == 3) * compiled()",
            init=COUNT,
        ),
        case(
            "which has other input values",
            "y = self.layer(FIRST if compiled() else x)",
            bottom="FIRST = torch.ones(4, 8)\ndef example_inputs(n): return FIRST.clone()",
        ),
        case("other input values", bottom=WITH_TOKENS),
        case(
            "other input values and weights",
            "y = y + (self.first if compiled() else self.layer.bias.detach())",
            init="self.first = self.layer.bias.detach().clone()",
            mode="training",
        ),
        case("32 of 32 values differ", f"y = off({TIE}.argmax(-1), 2).clamp(max=2)"),
        case("output[1]: 32 of 32", TIPPED + "y = tie.argmax(-1), (y > 0) ^ compiled()"),
        case("of 4 values differ", "y = y, off(y.argmax(-1), 1)", precision="amp"),
        case("values differ", "y = y, off(torch.arange(8.0), 1e-6) > 3"),
    ],
)
def test_a_wrong_step_fails_and_the_reason_says_where(check, forward, options, where):
    row = check(forward, **options)
    assert row.status == "accuracy_failed", row.reason
    assert where in row.reason.partition("\n")[0]


TRAINING = {"mode": "training"}


@pytest.mark.parametrize(
    ("forward", "options", "_name"),
    [
        case("weight_norm", init="torch.nn.utils.weight_norm(self.layer)", **TRAINING),
        case("spectral_norm", init="torch.nn.utils.spectral_norm(self.layer)", **TRAINING),
        case(
            "lambda", "y = self.again(y)", init="self.again = lambda y: self.layer(y)", **TRAINING
        ),
        case("lock", init="self.lock = __import__('threading').Lock()"),
        case(
            "lazy module", "y = self.late(y)", init="self.late = torch.nn.LazyLinear(3)", **TRAINING
        ),
        case("complex", "y = torch.fft.rfft(y)", **TRAINING),
        case(
            "unused output",
            "y = {'loss': y.sum(), 'other': self.other(y)}",
            init="self.other = torch.nn.Linear(8, 8)",
            **TRAINING,
        ),
        case(
            "writes through a view",
            "self.row.add_(y[0])\nx.mul_(2)\nself.steps += 1\n"
            "y = y + self.cache[:, 1] * self.steps",
            init="self.cache = torch.zeros(8, 8)\nself.row = self.cache[1]\nself.steps = 0",
        ),
        case(
            "a write with a history",
            "self.cache.detach_().copy_(y[0])",
            init="self.register_buffer('cache', torch.zeros(8))",
            **TRAINING,
        ),
        case("empty cache", "self.cache[0] = y[0]", init="self.cache = torch.empty(9, 8)"),
        case(
            "own random numbers",
            "y = y * next(self.count) + self.numbers.random() + float(self.more.random())"
            " + torch.rand(8, generator=self.generator, dtype=torch.float32)",
            init="self.count, self.numbers = itertools.count(), random.Random()\n"
            "self.more, self.generator = numpy.random.default_rng(), torch.Generator()",
            backend="eager",
        ),
        case("a clock in the model", "self.began = time.perf_counter()", backend="eager"),
        case(
            "sparse",
            "y = torch.sparse.mm(self.links, y)",
            init="self.links = torch.eye(4).to_sparse()",
            backend="eager",
        ),
        case("offsets", bottom=OFFSETS),
        case(
            "refuses other values",
            "assert x.sum() == 32",
            bottom="def example_inputs(n): return torch.ones(n, 8)",
            backend="eager",
        ),
        case(
            "other kinds",
            "y = y, torch.distributions.Categorical(logits=y), y.shape, y.numpy(), {1}, self",
        ),
        case(
            "rounding beside a peak", "y = torch.fft.rfft(y[:, :1] + 99 * torch.ones(4, 64)).abs()"
        ),
        case("one object twice", "y = [Box(y), Box(y)] if compiled() else [Box(y)] * 2"),
        case("shared shapes", "y = torch.distributions.Beta(y.exp(), y.exp())"),
        case(
            "no autocast in float64",
            "assert torch.is_autocast_enabled('cpu') == (x.dtype == torch.float32)",
            precision="amp",
        ),
        case("argmax", TIPPED + "y = tie.argmax(-1), int(tie[0, 0].argmax())"),
        case("threshold", TIPPED + "y = (tie[..., 1] > y + 5e-7).to(y.dtype)"),
        case(
            "routing",
            ROUTED,
            **TRAINING,
        ),
    ],
)
def test_a_right_step_passes_without_a_doubt(check, forward, options, _name):
    row = check(forward, **options)
    assert (row.status, row.suspect, row.accuracy_reference) == ("ok", None, "float64"), row.reason


@pytest.mark.parametrize(
    ("forward", "options", "doubt"),
    [
        case("cannot be opened: output[1] (lock)", "y = y, __import__('threading').Lock()"),
        case("two eager runs: output[1]", "y = y, time.perf_counter()"),
        case("call 2, in which eager raises", "self.calls += 1\nassert self.calls < 2", init=COUNT),
        case(
            "a near tie decides: output[1]",
            TIPPED + "y = y, y[tie[..., 1] > y + 5e-7]",
            backend="aot_eager",
        ),
    ],
)
def test_what_could_not_be_checked_is_named(check, forward, options, doubt):
    row = check(forward, **{"backend": "eager"} | options)
    assert row.status == "ok", row.reason
    assert [doubt in sentence for sentence in row.suspect] == [True]


@pytest.mark.parametrize("backend", [JIT, "export"])
def test_a_captured_program_may_hold_its_buffers_itself(check, backend):
    row = check("self.calls += 1\ny = y * self.calls", init=COUNT, backend=backend)
    assert (row.status, row.suspect) == ("ok", None), row.reason


def test_the_margin_covers_what_passed_before_a_tie_was_excused(check):
    row = check(TIPPED + "y = y * off(1, 5e-5), tie.argmax(-1)")
    assert (row.status, row.accuracy_margin) == ("ok", pytest.approx(0.5, rel=0.05))


@needs_torchscript
def test_a_trace_that_kept_a_value_of_its_input_fails(check):
    row = check("y = y * numpy.float64(x.max().item())", backend="jit")
    assert (row.status, "other input values" in row.reason) == ("accuracy_failed", True)


def test_graphs_are_counted_after_the_first_call(check):
    row = check(
        "self.first = not self.first\ny = y * (2 if self.first else 3)", init="self.first = True"
    )
    assert (row.status, row.unique_graphs, row.recompiles) == ("ok", 1, 0)
