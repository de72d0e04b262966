"""Real case processes, on backends that need no C++ compiler."""

import gzip
import json
import os
import sys
from statistics import median

import pytest

from tests.support.torchscript import needs_torchscript
from tests.support.workers import started_worker


@pytest.fixture
def measure(plain_worker):
    return lambda *code, backend="eager", **options: plain_worker.measure(
        *code, backend=backend, **options
    )


def test_a_row_holds_its_samples_and_what_follows_from_them(measure):
    row = measure(backend="aot_eager", method={"repeat": 12})
    assert (row.status, row.reason, row.stop_reason) == ("ok", None, "repeat")
    assert len(row.samples_ms) == len(row.eager_samples_ms) == 12
    assert row.latency_ms == median(row.samples_ms)
    assert row.speedup == pytest.approx(row.eager_latency_ms / row.latency_ms)
    assert row.speedup_low <= row.speedup <= row.speedup_high
    assert row.latency_p10_ms <= row.latency_ms <= row.latency_p90_ms <= row.latency_p99_ms
    assert row.throughput_per_s == pytest.approx(8000 / row.latency_ms)
    assert row.compile_s == pytest.approx(row.cold_start_s - row.latency_ms / 1000)
    assert (row.unique_graphs, row.graph_breaks, row.recompiles) == (1, 0, 0)
    assert row.peak_pss_bytes < row.peak_rss_bytes


def test_what_eager_does_not_have_is_null(measure):
    row = measure()
    assert row.cold_start_s > 0
    unmeasured = (
        row.compile_s,
        row.unique_graphs,
        row.cache_hits,
        row.toolchain_s,
        row.warm_start_s,
    )
    assert set(unmeasured) == {None}


def test_the_speedup_is_eagers_time_over_the_backends(measure):
    row = measure("if not torch.compiler.is_compiling(): time.sleep(0.02)", backend="dynamo_eager")
    assert row.eager_latency_ms >= 20
    assert row.eager_latency_ms > row.latency_ms


def test_training_runs_backward_and_updates_the_weights(measure):
    row = measure(
        """
        assert self.training and torch.is_grad_enabled()
        assert not torch.equal(self.layer.weight, self.before), "the weights did not move"
        self.before = self.layer.weight.detach().clone()
        """,
        init="self.before = torch.zeros(8, 8)",
        mode="training",
    )
    assert row.status == "ok", row.reason


@pytest.mark.parametrize(
    ("setting", "check"),
    [
        ({}, "y.dtype == torch.float32 and not y.requires_grad and not self.training"),
        ({"metadata": "eval_nograd: false"}, "y.requires_grad"),
        ({"precision": "amp"}, "y.dtype == torch.bfloat16 and x.dtype == torch.float32"),
        ({"precision": "amp", "amp_dtype": "float16"}, "y.dtype == torch.float16"),
        ({"precision": "bfloat16"}, "x.dtype == self.layer.weight.dtype == torch.bfloat16"),
        ({"deterministic": True}, "torch.are_deterministic_algorithms_enabled()"),
        ({"channels_last": True}, "self.conv.weight.stride(1) == 1"),
        ({"metadata": "eval_benchmark: true"}, "torch.backends.cudnn.benchmark"),
        ({"batch_size": 3}, "len(x) == 3 and torch.get_num_threads() == 1"),
    ],
    ids=str,
)
def test_the_setting_reaches_the_model(measure, setting, check):
    row = measure(f"assert {check}", init="self.conv = torch.nn.Conv2d(2, 2, 3)", **setting)
    assert row.status == "ok", row.reason


def test_float16_amp_trains_with_a_scaler_and_overflow_is_flagged(measure):
    options = {"mode": "training", "precision": "amp", "amp_dtype": "float16"}
    assert measure(**options).skipped_optimizer_steps == 0
    overflowing = measure("y.register_hook(lambda grad: grad * float('inf'))", **options)
    # Both sides', and those of any round that was taken again.
    assert overflowing.skipped_optimizer_steps in range(2 * 3, 10_000, 2)
    assert any("overflow" in note for note in overflowing.suspect)


def test_training_that_drifts_to_nan_fails(measure):
    row = measure(
        bottom="def optimizer(parameters): return torch.optim.SGD(parameters, lr=1e12)",
        mode="training",
    )
    assert (row.status, row.speedup) == ("failed", None)
    assert "diverged" in row.reason


def test_graph_breaks_come_with_their_reasons(measure):
    row = measure("print('hello')\ny = y * 2", backend="dynamo_eager")
    assert (row.unique_graphs, row.graph_breaks) == (2, 1)
    assert "print" in row.graph_break_reasons[0]


def test_zero_graphs_is_not_a_speedup_of_one(measure):
    row = measure(
        bottom="Model.forward = torch.compiler.disable(Model.forward)", backend="aot_eager"
    )
    assert (row.status, row.speedup) == ("failed", None)
    assert "zero graphs" in row.reason


def test_a_model_that_recompiles_for_ever_does_not_fall_back_to_eager(measure):
    row = measure(
        "self.name += 'x'\ny = y + len(self.name)", init="self.name = ''", backend="dynamo_eager"
    )
    assert (row.status, row.speedup) == ("failed", None)
    assert "recompile" in row.reason.lower()


def test_a_recompile_in_the_timed_loop_fails_with_its_guard(measure):
    # Warm-up is over before its 2,000th step.
    row = measure(
        "y = y + len(self.name)",
        init="self.name = 'a'",
        bottom="""
        calls = []
        class Outer(torch.nn.Sequential):
            def forward(self, x):
                count(self[0])
                return self[0](x)
        @torch.compiler.disable
        def count(model):
            calls.append(1)
            model.name = 'ab' if len(calls) > 4100 else 'a'
        def build(): return Outer(Model())
        """,
        backend="dynamo_eager",
        method={"repeat": 3000},
    )
    assert (row.status, row.phase, row.speedup, row.recompiles) == ("failed", "timing", None, 1)
    assert "recompiled in the timed loop" in row.reason
    assert "name" in row.reason


def test_a_compiler_error_is_not_suppressed(measure):
    row = measure(
        top="""
        torch._dynamo.config.suppress_errors = True
        @torch._dynamo.register_backend
        def broken(graph, inputs): raise ValueError("cannot compile this")
        """,
        backend="broken",
    )
    assert (row.status, row.phase) == ("failed", "first call")
    assert "cannot compile this" in row.reason


def test_a_case_that_never_settles_is_marked(measure):
    row = measure("self.calls += 1\ntime.sleep(0.005 * 1.3**self.calls)", init="self.calls = 0")
    assert (row.status, row.settled) == ("ok", False)
    assert "the step time never settled" in row.suspect


@pytest.mark.parametrize(
    ("inputs", "flagged"),
    [("torch.randn(3, 8)", True), ("torch.randn(5, batch_size, 8)", False)],
)
def test_inputs_without_the_batch_size_are_flagged(measure, inputs, flagged):
    row = measure(bottom=f"def example_inputs(batch_size): return ({inputs},)")
    assert any("batch size 8" in note for note in row.suspect or []) == flagged


def test_each_sides_peak_shows_its_own_temporary(measure):
    row = measure(
        "if not torch.compiler.is_compiling(): torch.empty(25_000_000)", backend="dynamo_eager"
    )
    weights_and_input = 4 * (8 * 8 + 8 + 8 * 8)
    assert row.peak_memory_bytes == weights_and_input + 4 * 8 * 8
    assert row.eager_peak_memory_bytes == row.peak_memory_bytes + 100_000_000


def test_rss_and_pss_cover_the_process_tree(measure):
    child = "import time; kept = b'x' * 300_000_000; print(flush=True); time.sleep(60)"
    start = f'subprocess.Popen([sys.executable, "-c", "{child}"], stdout=-1).stdout.readline()'
    alone, with_child = measure(), measure(init=start)
    assert with_child.peak_rss_bytes - alone.peak_rss_bytes > 250e6
    assert with_child.peak_pss_bytes - alone.peak_pss_bytes > 250e6


def test_a_trace_comes_from_its_own_pass(plain_worker, measure):
    row = measure(method={"profiler_trace": True})
    events = json.loads(gzip.decompress(plain_worker.outcome.trace))["traceEvents"]
    assert sum(event.get("name") == "aten::linear" for event in events) == 2
    assert len(row.samples_ms) == 3


@needs_torchscript
def test_jit_scripts_or_else_traces(plain_worker, measure):
    assert measure(backend="jit").status == "ok"
    assert "tracing" not in plain_worker.outcome.log
    assert measure("y = (lambda z: z * 2)(y)", backend="jit", mode="training").status == "ok"
    assert "tracing" in plain_worker.outcome.log


@needs_torchscript
def test_jit_is_checked_against_eager(measure):
    row = measure("if (lambda: torch.jit.is_tracing())(): y = y + 1", backend="jit")
    assert (row.status, row.speedup) == ("accuracy_failed", None)
    assert "jit differs from eager: output" in row.reason


@pytest.mark.parametrize("backend", ["export", "aot_eager"])
@pytest.mark.parametrize("dynamic", ["batch", "shapes"])
def test_dynamic_shapes_reach_the_graph(measure, backend, dynamic):
    check = """
    from torch.fx.experimental.symbolic_shapes import has_static_value
    assert not (torch.compiler.is_compiling() and has_static_value(x.shape[0]))
    """
    row = measure(check, backend=backend, dynamic=dynamic, batch_size=5)
    assert row.status == "ok", row.reason


def test_export_is_for_inference_only(measure):
    assert measure(backend="export", precision="amp").status == "ok"
    row = measure(backend="export", mode="training")
    assert (row.status, row.reason) == (
        "skipped",
        "training cannot take --backend export: that backend runs inference only",
    )


def test_rules_and_sizes_are_resolved_on_the_worker(plain_worker, measure):
    cpu = measure().device_name
    sized = measure(metadata=f"devices: {{'{cpu.upper()}': {{eval_batch_size: 5}}}}")
    assert (sized.batch_size, sized.batch_size_source) == (5, "device")

    rule = "not_implemented: [{device: Big Card, test: eval}]"
    assert measure(metadata=rule).status == "ok"
    aliased = {"device_aliases": {cpu: "big card"}}
    skipped = measure(metadata=rule, config=aliased)
    assert skipped.status == "skipped"
    assert skipped.reason == "not_implemented: {test: eval, device: Big Card}"
    assert measure(metadata=rule, config=aliased | {"no_skip": True}).status == "ok"


def test_a_model_may_declare_its_sizes_in_code(measure):
    fixed = "DEFAULT_EVAL_BSIZE = 2\nALLOW_CUSTOMIZE_BSIZE = False"
    assert measure(top=fixed).batch_size == 2
    assert measure(top=fixed, batch_size=4).status == "skipped"
    assert "should be greater than 0" in measure(top="DEFAULT_EVAL_BSIZE = 0").reason


def test_hooks_get_the_extras_that_they_name(measure):
    hooks = """
    def build(params, scale):
        assert (params, scale) == ({"width": 3}, "tiny")
        return Model()
    def example_inputs(batch_size, input_set):
        return {"x": torch.randn(batch_size, 8)}
    """
    assert measure(bottom=hooks, metadata="params: {width: 3}", scale="tiny").status == "ok"


def test_a_case_process_holds_nothing_of_ours_and_a_model_gets_its_own_modules(plain_worker):
    folder = plain_worker.zoo.add(
        "shadowing",
        top="""
        ours = {"ray", "pydantic", "pyarrow", "duckdb", "benchfleet", "scheduler", "schemas"}
        assert not ours & set(sys.modules), ours & set(sys.modules)
        import scheduler, schemas, protocol
        from . import helper
        assert scheduler.MINE and schemas.MINE and protocol.MINE and helper.MINE
        """,
    )
    for name in ("scheduler", "schemas", "protocol", "helper"):
        (folder / f"{name}.py").write_text("MINE = True")
    row = plain_worker.run("shadowing", backend="eager")
    assert row.status == "ok", row.reason


@pytest.fixture
def torch_only_python(tmp_path):
    """An environment with torch and what torch itself requires, and nothing else."""
    import venv
    from importlib.metadata import PackageNotFoundError, distribution

    from packaging.requirements import Requirement

    venv.create(tmp_path / "bare", symlinks=True)
    (site_packages,) = (tmp_path / "bare").glob("lib/*/site-packages")
    pending, linked = ["torch"], set()
    while pending:
        try:
            package = distribution(pending.pop())
        except PackageNotFoundError:
            continue
        needs = map(Requirement, package.requires or [])
        pending += [need.name for need in needs if not need.marker or need.marker.evaluate()]
        for name in {file.parts[0] for file in package.files} - linked - {"..", "__pycache__"}:
            (site_packages / name).symlink_to(package.locate_file(name))
            linked.add(name)
    return str(tmp_path / "bare/bin/python")


@pytest.mark.slow
def test_a_case_runs_under_an_interpreter_that_has_only_torch(tmp_path, torch_only_python):
    check = f"""
    import importlib.util
    assert sys.executable == {torch_only_python!r} != {sys.executable!r}
    for name in ("ray", "pydantic", "pyarrow", "yaml", "psutil", "numpy", "benchfleet"):
        assert importlib.util.find_spec(name) is None, name
    """
    options = {"method": {"python": torch_only_python}, "environment": {"PYTHONPATH": ""}}
    with started_worker(tmp_path, "aot_eager", **options) as worker:
        row = worker.measure(top=check, mode="training")
    assert row.status == "ok", row.reason


def test_the_steady_allocator_is_the_default_and_spawning_needs_no_parent(measure, tmp_path):
    steady = measure(top="assert 'MALLOC_MMAP_THRESHOLD_' in os.environ")
    assert (steady.status, steady.allocator, steady.isolation) == ("ok", "steady", "fork")

    method = {"allocator": "system", "isolation": "spawn"}
    check = f"""
    assert 'MALLOC_MMAP_THRESHOLD_' not in os.environ
    assert 'supervisor.py' in open(f'/proc/{{os.getppid()}}/cmdline').read()
    assert os.sched_getaffinity(0) == {set(sorted(os.sched_getaffinity(0))[:2])}
    """
    with started_worker(tmp_path, method=method) as worker:
        system, crashed = worker.measure(top=check), worker.measure("os.abort()")
    assert (system.status, system.allocator, system.isolation) == ("ok", "system", "spawn")
    assert (crashed.status, worker.outcome.infrastructure_fault) == ("crashed", False)


@pytest.mark.slow
def test_a_worker_whose_forks_cannot_use_the_device_spawns_and_says_so(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "def spoil():\n"
        "    if 'torch' in sys.modules: sys.modules['torch'].ones = None\n"
        "os.register_at_fork(after_in_child=spoil)\n"
    )
    with started_worker(tmp_path, environment={"PYTHONPATH": str(tmp_path)}) as worker:
        (notice,) = worker.worker.next_update().notices
        row = worker.measure()
    assert "cases are spawned" in notice
    assert (row.status, row.isolation) == ("ok", "spawn")


@pytest.mark.parametrize(
    ("code", "backend"),
    [("", "jit"), ("torch.jit.script(len)", "eager"), ("from torch.jit import trace", "eager")],
)
def test_what_needs_torchscript_is_skipped_by_a_torch_without_it(measure, code, backend):
    without = "for name in ('script', 'trace'): vars(torch.jit).pop(name, None)"
    row = measure(top=f"{without}\n{code}", backend=backend)
    assert row.status == "skipped"
    assert "has no TorchScript" in row.reason
