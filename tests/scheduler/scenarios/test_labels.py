"""A performance row times what it says, whatever the model's own code does."""

import os
import subprocess
import sys

import pytest

from tests.support.torchscript import needs_torchscript

# Notes of the machine's state, which no test can rule out.
OF_THE_MACHINE = ("the machine was busy", "the step time never settled")


@pytest.fixture
def measure(plain_worker):
    def measured(*code, backend="eager", **options):
        row = plain_worker.measure(*code, backend=backend, **options)
        assert row.status == "ok", row.reason
        return row

    return measured


def doubts(row):
    return [note for note in row.suspect or () if not note.startswith(OF_THE_MACHINE)]


OWN_BACKEND = "def own(graph, inputs): raise ValueError('its own compiler ran')"


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize(
    "code",
    [
        {"init": "self.compile(backend=own)"},
        {"init": "self.layer = torch._dynamo.optimize(own)(self.layer)"},
        {"forward": "y = torch.compile(backend=own)(torch.sin)(y)"},
        {"init": "self.layer = torch.compile(self.layer, backend=own)"},
        {"bottom": "def build(): return torch.compile(Model(), backend=own)"},
        {"bottom": "Model.forward = torch.compile(Model.forward, backend=own)"},
        {
            "forward": "y = part(y)",
            "bottom": "part = torch.compile(lambda y: y.sin(), backend=own)",
        },
    ],
    ids=str,
)
def test_a_model_that_compiles_itself_is_run_by_the_rows_backend_and_in_eager(
    measure, code, backend
):
    assert doubts(measure(top=OWN_BACKEND, backend=backend, **code)) == []


def test_an_operator_that_compiles_for_itself_still_trains(measure):
    branch = "y = torch.cond(y.sum() > 0, lambda z: z.sin(), lambda z: z.cos(), (y,))"
    assert doubts(measure(branch, mode="training")) == []


@pytest.mark.parametrize(
    ("second", "step"),
    [
        ("[1, 2]", "assert more.pop() == 2"),
        ("{'a': [1]}", "assert more.pop('a').pop() == 1"),
        ("torch.ones(3)", "assert more.mul_(2).sum() == 6"),
        ("torch.ones(2, 3)", "assert more.t_().shape == (3, 2)"),
        ("numpy.ones(3)", "more += 1; assert more[0] == 2"),
        ("types.SimpleNamespace(place=0)", "more.place += 1; assert more.place == 1"),
        ("(k for k in range(3))", "assert list(more) == [0, 1, 2]"),
    ],
)
@pytest.mark.parametrize("mode", ["inference", "training"])
def test_every_step_gets_the_inputs_as_they_were(measure, second, step, mode):
    code = f"""
    import numpy, types
    class Eater(Model):
        def forward(self, x, more):
            {step}
            return self.layer(x)
    build = Eater
    def example_inputs(size): return torch.ones(size, 8), {second}
    """
    assert doubts(measure(bottom=code, mode=mode, method={"repeat": 40})) == []


@pytest.mark.parametrize(
    "lazy",
    [
        "(slow(y) for _ in range(1))",
        "{'tokens': map(slow, [y])}",
        "POOL.submit(slow, y)",
        "later(y)",
    ],
)
def test_a_lazy_output_is_finished_on_the_clock(measure, lazy):
    top = """
    import concurrent.futures
    POOL = concurrent.futures.ThreadPoolExecutor()
    def slow(y): time.sleep(0.02); return y
    async def later(y): return slow(y)
    """
    row = measure(f"y = {lazy}", top=top)
    assert min(*row.samples_ms, *row.eager_samples_ms, row.cold_start_s * 1000) >= 20


CONVOLUTION = "self.conv = torch.nn.Conv3d(2, 2, 2)"


@pytest.mark.parametrize(
    ("case", "doubt"),
    [
        ({"forward": "y = y / 0"}, "the output is not finite: output holds inf"),
        ({"forward": "y = {'a': y.log()}"}, "the output is not finite: output['a'] holds nan"),
        (
            {
                "forward": "y = y * torch.nan if torch.compiler.is_compiling() else y",
                "backend": "aot_eager",
            },
            "the output is not finite",
        ),
        ({"forward": "y = y.masked_fill(y < 0, -torch.inf)"}, None),
        ({"forward": "y = y.double() @ torch.ones(8, 99).double()"}, "computed mostly in float64"),
        ({"forward": "y = y.double().sum()"}, None),
        ({"top": "torch.set_autocast_enabled('cpu', True)"}, "computed mostly in bfloat16"),
        ({"top": "torch.set_float32_matmul_precision('medium')"}, "matrix products may use bf16"),
        (
            {"forward": "y = y.float() @ torch.ones(8, 99)", "precision": "bfloat16"},
            "the precision is not bfloat16",
        ),
        pytest.param(
            {"init": "self.layer = torch.jit.script(self.layer)"},
            "the model holds TorchScript",
            marks=needs_torchscript,
        ),
        (
            {
                "init": CONVOLUTION,
                "forward": "y = self.conv(y.view(2, 2, 2, 2, 4))",
                "channels_last": True,
            },
            None,
        ),
        (
            {
                "forward": "y = torch.conv2d(y.view(1, 4, 4, 4), torch.ones(2, 4, 2, 2))",
                "channels_last": True,
            },
            "the layout is not channels_last",
        ),
    ],
    ids=str,
)
def test_what_belies_the_setting_is_named_and_nothing_else(measure, case, doubt):
    found = doubts(measure(**case))
    assert [doubt in note for note in found] == [True] if doubt else found == []


def test_five_dimensions_are_channels_last_too(measure):
    measure("assert self.conv.weight.stride(1) == 1", init=CONVOLUTION, channels_last=True)


def test_the_thread_count_is_the_one_that_ran(measure):
    while_built, while_running = (
        measure(**{where: "torch.set_num_threads(2)"}) for where in ("init", "forward")
    )
    assert (while_built.threads, doubts(while_built)) == (1, [])
    assert (while_running.threads, "set it to 2" in doubts(while_running)[0]) == (2, True)


def test_inputs_in_a_dataclass_are_cast(measure):
    code = """
    import dataclasses
    @dataclasses.dataclass(frozen=True)
    class Batch: x: torch.Tensor
    class Unpacking(Model):
        def forward(self, batch): return self.layer(batch.x)
    build = Unpacking
    def example_inputs(size): return (Batch(torch.ones(size, 8)),)
    """
    assert doubts(measure(bottom=code, precision="bfloat16")) == []


@pytest.mark.parametrize(
    "code",
    [
        {"init": "self.table = {'rows': [torch.ones(1000, 1000)]}"},
        {"top": "TABLE = torch.ones(1000, 1000)", "forward": "y = y + TABLE[0, :8]"},
        {"init": "self.packed = torch.ao.nn.quantized.dynamic.Linear(2000, 2000)"},
        {"init": "self.table = torch.ones(500, 400).to_sparse()"},
    ],
    ids=["attribute", "global", "quantised", "sparse"],
)
def test_memory_counts_what_the_model_holds_wherever_it_does(measure, code):
    row = measure(**code)
    assert 4e6 < row.peak_memory_bytes == row.eager_peak_memory_bytes < 4.1e6


def test_a_batch_size_in_doubt_gives_no_throughput(measure):
    row = measure(bottom="def example_inputs(size): return (torch.ones(3, 8),)")
    assert (row.latency_ms > 0, row.throughput_per_s) == (True, None)


@pytest.mark.parametrize("backend", ["aot_eager", "export"])
def test_the_dynamic_dimension_is_the_one_that_follows_the_batch_size(measure, backend):
    check = """
    from torch.fx.experimental.symbolic_shapes import has_static_value
    if torch.compiler.is_compiling():
        assert [has_static_value(size) for size in x.shape] == [True, False, True]
    """
    inputs = "def example_inputs(size): return (torch.ones(8, size, 8),)"
    assert doubts(measure(check, bottom=inputs, backend=backend, dynamic="batch")) == []


def test_where_the_batch_cannot_be_told_the_row_says_so(measure):
    inputs = "def example_inputs(size): return (torch.ones(8, 8),)"
    (doubt,) = doubts(measure(bottom=inputs, backend="aot_eager", dynamic="batch"))
    assert doubt.startswith("cannot tell which dimension")


@pytest.mark.parametrize(
    ("forward", "places"),
    [
        ("y = y.sin()", 0),
        ("if y.sum() > 0: y = y.sin()\ny = y.cos()", 1),
        ("y = helper(y) * 2\nprint()\ny = y.cos()", 2),
    ],
)
def test_graph_breaks_agree_with_explain_and_have_their_lines(
    plain_worker, measure, forward, places
):
    code = """
    def helper(y): return y.tan() if y.sum() > 0 else y.exp()
    """
    row = measure(forward, bottom=code, backend="dynamo_eager")
    explain = (
        "print('BREAKS', torch._dynamo.explain(build())(*example_inputs(8)).graph_break_count)"
    )
    measure(forward, bottom=f"{code}{explain}")
    assert f"BREAKS {row.graph_breaks}\n" in plain_worker.outcome.log
    source = (plain_worker.zoo.path / row.model / "model.py").read_text().splitlines()
    found = [reason.split(":")[:2] for reason in row.graph_break_reasons]
    assert [file for file, _ in found] == ["model.py"] * places
    assert all(
        "sum() > 0" in source[int(n) - 1] or "print()" in source[int(n) - 1] for _, n in found
    )


def test_a_function_that_looks_like_a_hook_draws_a_warning_unless_it_is_used(plain_worker, measure):
    code = "def train_step(model): pass\ndef loss_fn(y): return y.sum()\nloss = loss_fn"
    row = measure(bottom=code)
    notices = [one for one in plain_worker.worker.next_update().notices if f"{row.model}:" in one]
    assert ["defines train_step(), which is never called" in one for one in notices] == [True]


def test_beside_busy_processes_a_row_has_its_contention_and_is_suspect(measure):
    cores = sorted(os.sched_getaffinity(0))[:2]
    spin = f"import os; os.sched_setaffinity(0, {cores})\nwhile True: pass"
    work = "until = time.thread_time() + 0.03\nwhile time.thread_time() < until: pass"
    # Where each session has a share of its own, as under autogroup, these must not split one.
    busy = [
        subprocess.Popen([sys.executable, "-c", spin], start_new_session=True) for _ in range(5)
    ]
    try:
        row = measure(work)
    finally:
        for process in busy:
            process.kill()
            process.wait()
    assert row.contention > 0.2
    assert any(note.startswith("the machine was busy") for note in row.suspect)
