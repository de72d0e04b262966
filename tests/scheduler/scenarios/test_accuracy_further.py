"""Faults that equal values on the example inputs do not show. Each is imitated, not torch's own."""

import pytest

pytestmark = pytest.mark.usefixtures("no_search_for_causes")

COMPILED = "torch.compiler.is_compiling()"
SEQUENCES = "def example_inputs(batch_size): return (torch.randn(batch_size, 20, 8),)"
MOMENTUM = """
class Mine(torch.optim.Optimizer):
    def __init__(self, parameters): super().__init__(parameters, {})
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            if not state: state["t"], state["m"] = torch.zeros(()), torch.zeros_like(p)
            state["t"].add_(1)
            late = (state["t"] >= 4) * torch.compiler.is_compiling()
            state["m"].mul_(0.9).add_(p.grad)
            p.sub_(1e-3 * state["m"])
            FAULT
def optimizer(parameters): return Mine(parameters)
"""


@pytest.fixture
def check(plain_worker):
    return lambda *code, **options: plain_worker.measure(*code, kind="accuracy", **options)


@pytest.mark.parametrize(
    ("forward", "complaint"),
    [
        (f"y = y, x if {COMPILED} else x * 1", "output[1] shares memory with input[0], where"),
        (f"y = y, x.clone() if {COMPILED} else x[:]", "output[1] is a copy, where eager's shares"),
        (f"y = y, y[1:] if {COMPILED} else y[1:] * 1", "output[1] shares memory with output[0]"),
        (f"self.kept.copy_(y); y = self.kept if {COMPILED} else y", "with buffer kept"),
        (f"SCRATCH.copy_(y); y = SCRATCH if {COMPILED} else y", "the previous call's output"),
        (f"y = y.t().contiguous().t() if {COMPILED} else y", "strides [1, 4], where eager's has"),
    ],
)
def test_memory_that_is_shared_otherwise_than_in_eager_fails(check, forward, complaint):
    init, top = "self.register_buffer('kept', torch.zeros(4, 8))", "SCRATCH = torch.zeros(4, 8)"
    row = check(forward, init=init, top=top)
    assert row.status == "accuracy_failed"
    assert complaint in row.reason
    assert row.failure == ("other_strides" if "strides" in complaint else "shared_memory")


@pytest.mark.parametrize(
    ("holder", "added", "failure"),
    [("Cache", 0, None), ("Cache", 1, "mismatch"), ("Result", 0, "other_strides")],
)
def test_an_object_may_keep_its_values_in_any_layout(check, holder, added, failure):
    top = """
        import dataclasses
        class Cache:
            def __init__(self, keys):
                self.keys = keys
        @dataclasses.dataclass
        class Result:
            keys: torch.Tensor
    """
    other = f"(y + {added}).t().contiguous().t()"
    row = check(f"y = {{'past': {holder}({other} if {COMPILED} else y)}}", top=top)
    assert row.failure == failure, row.reason


def test_memory_that_eager_shares_too_passes_and_so_do_slices_that_only_interleave(check):
    halves = f"[h * 1 for h in (y + 1).chunk(2, 1)] if {COMPILED} else (y + 1).chunk(2, 1)"
    row = check(f"a, b = {halves}; y = y, y[0], x, x.t(), a, b, self.layer.bias")
    assert (row.status, row.suspect or None) == ("ok", None), row.reason


@pytest.mark.parametrize(
    ("flags", "wrong", "shape"),
    [
        ({"dynamic": "shapes"}, "x.size(1) % 2", "[4, 21, 8]"),
        ({"dynamic": "shapes"}, "max(0, 20 - x.size(1))", "[4, 19, 8]"),
        ({"dynamic": "batch"}, "x.size(0) % 2", "[5, 20, 8]"),
    ],
)
def test_other_sizes_of_each_dynamic_dimension_are_checked(check, flags, wrong, shape):
    row = check(f"y = y + {COMPILED} * ({wrong})", bottom=SEQUENCES, **flags)
    assert row.status == "accuracy_failed"
    assert f"on inputs of shape {shape}" in row.reason


def test_a_correct_model_passes_at_other_sizes_with_its_targets(check):
    loss = """
def example_targets(batch_size): return torch.randint(8, (batch_size, 20))
def loss(output, targets): return torch.nn.functional.cross_entropy(output.mT, targets)
"""
    row = check("", bottom=SEQUENCES + loss, mode="training", dynamic="shapes")
    assert (row.status, row.suspect or None) == ("ok", None), row.reason
    assert row.calls_compared >= 4 + 8 + 2


@pytest.mark.parametrize("rare", ["x.abs().max() > 4.5", "(x == 0).any()"])
def test_a_fault_that_needs_other_values_is_found(check, rare):
    row = check(f"y = y + {COMPILED} * ({rare})")
    assert row.status == "accuracy_failed"
    assert "of other input values" in row.reason


def test_a_random_choice_that_is_frozen_into_the_graph_is_found(check):
    top = "import random\nchoice = torch.compiler.assume_constant_result(lambda: random.random())"
    row = check("y = y + choice()", top=top)
    assert (row.status, dict(row.failure_numbers)["call"]) == ("accuracy_failed", 4)


def test_a_fault_in_a_late_call_of_a_model_with_state_is_found(check):
    init = "self.register_buffer('calls', torch.zeros(()))"
    row = check(f"self.calls += 1; y = y + {COMPILED} * (self.calls > 6)", init=init)
    assert (row.status, row.failure_numbers and dict(row.failure_numbers)["call"]) == (
        "accuracy_failed",
        7,
    )


def test_a_relu_that_rounding_flips_in_some_draws_is_no_fault(check):
    row = check(f"y = (x - 0.5 + 1e-7 * {COMPILED} + (y - y.detach())).relu() + 1", mode="training")
    assert row.status == "ok", row.reason
    assert row.calls_compared > 8


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("p.sub_(late * 2e-5 * state['m'])", "change of parameter layer.weight"),
        ("state['t'].add_(late)", "optimizer's state of layer.weight['t']"),
    ],
)
def test_an_update_that_goes_wrong_late_fails(check, fault, complaint):
    row = check("", bottom=MOMENTUM.replace("FAULT", fault), mode="training", compile_step=True)
    assert (row.status, row.variant) == ("accuracy_failed", "compile_step")
    assert complaint in row.reason
    assert "on call 4" in row.reason


def test_adam_passes_although_a_gradient_is_all_rounding(inductor_worker):
    row = inductor_worker.measure(
        "y = self.norm(y).sin()",
        init="self.norm = torch.nn.BatchNorm1d(8)",
        kind="accuracy",
        mode="training",
        compile_step=True,
        optimizer="adamw",
    )
    assert (row.status, row.accuracy_reference) == ("ok", "float64"), row.reason


@pytest.mark.parametrize(
    "forward",
    [
        "y = self.layer(y.float()).softmax(-1, dtype=torch.float32) @ torch.ones(8, 8)",
        "y = torch.nn.functional.layer_norm(y.to(torch.float32), (8,), self.layer.bias)",
        "y = y + (y.detach().float().view(torch.int32) < 0)",
        "y = self.layer(torch.nested.as_nested_tensor([y[:1], y[1:]])).to_padded_tensor(0.0)",
        "y = self.layer(torch.nested.as_nested_tensor([y[:1], y[1:]], layout=torch.jagged))",
        "y = torch.max(y, torch.full((), torch.finfo(y.dtype).min))",
    ],
)
def test_the_float64_reference_survives_casts_and_nested_tensors(check, forward):
    row = check(forward, backend="eager")
    assert (row.status, row.accuracy_reference, row.suspect or None) == ("ok", "float64", None)


@pytest.mark.parametrize("layout", ["strided", "jagged"])
def test_it_survives_nested_inputs_too(check, layout):
    parts = "[torch.randn(k + 2, 8) for k in range(batch_size)]"
    nested = f"torch.nested.nested_tensor({parts}, layout=torch.{layout})"
    row = check("", bottom=f"def example_inputs(batch_size): return ({nested},)", backend="eager")
    assert (row.status, row.accuracy_reference) == ("ok", "float64"), (row.reason, row.suspect)


def test_one_wrong_value_is_found_in_a_tensor_that_is_kept_on_disk(check):
    init = "self.wide = torch.nn.Linear(8, 300_000); VIEWS.append(self.wide.weight.data[-1])"
    forward = f"y = self.wide(y); y = y + {COMPILED} * WRONG * (torch.arange(300_000) == 299_999)"
    right, wrong = (check(forward, init=init, top=f"VIEWS, WRONG = [], {x}") for x in (0, 0.01))
    assert (right.status, right.accuracy_reference) == ("ok", "float64"), right.reason
    assert "largest error" in wrong.reason
