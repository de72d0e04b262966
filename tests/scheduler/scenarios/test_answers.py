"""Whether two arms give the same answers, and how far a lower precision is from float32."""

from textwrap import dedent

import pytest

from benchfleet.schemas.comparison import Arm, Comparison
from benchfleet.schemas.evidence import decode_causes
from tests.scheduler.scenarios.test_pairs import ARMS, IN_CANDIDATE, LENIENT
from tests.support.workers import started_worker
from tests.support.zoos import steps_of

pytestmark = pytest.mark.slow

BLOCK = f"""
    NEW = {IN_CANDIDATE}
    class Block(torch.nn.Module):
        def forward(self, x):
            return BODY
"""
OTHER_SEED = f"if {IN_CANDIDATE}: torch.rand(5); self.layer = torch.nn.Linear(8, 8)"


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    config = {"comparison": Comparison(**ARMS, rules=LENIENT)}
    with started_worker(tmp_path_factory.mktemp("answers"), config=config, mode="training") as one:
        yield one


def measure(worker, body, init="", mode="inference", **options):
    init = f"{init}\nself.block, self.last = Block(), torch.nn.Linear(8, 8)"
    top = steps_of(4) + dedent(BLOCK).replace("BODY", body)
    return worker.measure("y = self.last(self.block(y))", init, top, mode=mode, **options)


@pytest.mark.parametrize("mode", ["inference", "training"])
def test_other_draws_for_the_weights_and_inputs_are_no_difference(worker, mode):
    inputs = "def example_inputs(n): return (torch.randn(n, 8) + NEW,)"
    row = measure(worker, "x * 3 / 3 if NEW else x", OTHER_SEED, mode, bottom=inputs)
    assert (row.verdict, row.answer_difference, row.answer_unchecked) == ("pass", None, None)
    assert 0 < row.answer_error < 1e-5


@pytest.mark.parametrize(
    ("body", "mode", "words"),
    [
        ("x * (1.01 if NEW else 1)", "inference", "the output of block"),
        ("x.detach() * 2 - x if NEW else x + 0", "training", "the gradient of the"),
    ],
)
def test_another_environment_differs_and_the_first_module_is_named(worker, body, mode, words):
    row = measure(worker, body, OTHER_SEED, mode)
    assert (row.status, row.verdict) == ("ok", "differs"), row.verdict_reason
    assert row.answer_error > 1e-3
    assert row.ratio is not None
    (cause,) = decode_causes(row.causes)
    assert (cause.cause, cause.where, words in cause.detail) == (
        "divergence",
        "block (Block)",
        True,
    )


def test_a_table_that_is_computed_differently_is_not_hidden_by_sharing_the_weights(worker):
    init = f"self.register_buffer('table', torch.arange(8.0) * (1 + ({IN_CANDIDATE})))"
    assert (
        worker.measure("y = y + self.table", init, steps_of(4), mode="inference").verdict
        == "differs"
    )


def test_rounding_that_the_baseline_has_as_much_of_is_no_difference(worker):
    row = measure(worker, "(x + (3e4 if NEW else 5e4)) - (3e4 if NEW else 5e4)")
    assert (row.verdict, row.answer_difference) == ("pass", None), row.verdict_reason
    assert row.answer_error > 1e-4


def test_dropout_is_no_difference(worker):
    row = measure(worker, "torch.nn.functional.dropout(x)", mode="training")
    assert (row.verdict, row.answer_error) == ("pass", 0)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("x + time.time() % 1", "two eager runs differ"),
        ("x + torch.rand(8 + NEW)[-8:]", "other random numbers"),
    ],
)
def test_answers_that_cannot_be_compared_neither_pass_nor_differ(worker, body, why):
    row = measure(worker, body)
    assert (row.verdict, why in row.verdict_reason) == ("inconclusive", True), row.verdict_reason


@pytest.mark.parametrize(("accuracy", "verdict"), [(False, "pass"), (True, "differs")])
def test_a_change_that_was_asked_for_is_only_shown_unless_accuracy_is(worker, accuracy, verdict):
    candidate = Arm(setting=ARMS["candidate"].setting | {"deterministic": True})
    rules = LENIENT.model_copy(update={"accuracy": accuracy})
    comparison = Comparison(baseline=ARMS["baseline"], candidate=candidate, rules=rules)
    row = measure(worker, "x + NEW", config={"comparison": comparison})
    assert (row.verdict, row.answer_difference[:6]) == (verdict, "output")


@pytest.mark.parametrize(
    ("setting", "least", "most"),
    [
        ({"precision": "amp"}, 1e-4, 2e-2),
        ({"precision": "bfloat16"}, 1e-4, 2e-2),
        ({"precision": "float16", "kind": "accuracy"}, 1e-5, 2e-3),
        ({"precision": "bfloat16", "mode": "training", "backend": "eager"}, 1e-4, 2e-2),
        ({"quantization": "int8weightonly", "backend": "eager"}, 1e-4, 2e-2),
    ],
    ids=str,
)
def test_a_lower_precision_is_set_against_float32(plain_worker, setting, least, most):
    row = plain_worker.measure("y = torch.nn.functional.dropout(y, 0.5, self.training)", **setting)
    assert row.status == "ok", row.reason
    assert row.error_vs_float32, plain_worker.outcome.log
    assert least < row.error_vs_float32 < most


def test_float32_has_no_such_error(plain_worker):
    assert plain_worker.measure(backend="eager").error_vs_float32 is None
