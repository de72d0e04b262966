"""Real cases, whose processes behave in one respect as torch's source says that they do on CUDA."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from benchfleet.scheduler.child.protocol import Block
from benchfleet.scheduler.scenarios.compare.profiling import profile_pair
from benchfleet.scheduler.scenarios.performance import Performance
from benchfleet.scheduler.scenarios.timing.warm_up import warm_up
from benchfleet.schemas.comparison import Arm, Comparison, ComparisonRules
from tests.support.commands import ROOT
from tests.support.nvml import watch_as_a_card
from tests.test_docs import blocks

# `graph(replay)` stands for a cudagraph: it is called at each step of the compiled side alone.
CUDAGRAPHS = """
from _benchfleet.scheduler.child import protocol
from _benchfleet.scheduler.child.compiler import backends, cudagraphs
protocol.Spec.uses_cudagraphs = True
torch.cuda.CUDAGraph.capture_begin = lambda *_: None
cudagraphs.count_recordings()
steps, compiling = [], backends.prepare

def prepare(loaded):
    compiled = compiling(loaded)
    def replay(x):
        steps.append(1)
        graph(x)
        return compiled(x)
    return replay
backends.prepare = prepare
"""
# A pool is never given back, so eager then has only what is left of the card.
POOL = """
def graph(x):
    if len(x) > 8:
        raise torch.OutOfMemoryError("CUDA out of memory")
"""
IN_EAGER = """
if not torch.compiler.is_compiling() and len(x) * (1 + bool(steps)) > 8:
    raise torch.OutOfMemoryError("CUDA out of memory")
"""
RECORDS = "torch.cuda.CUDAGraph.capture_begin(None)"


def test_graphs_that_are_recorded_again_and_skipped_late_are_in_doubt(plain_worker):
    # Torch gives a graph up after many recordings, which is here after the warm-up.
    code = f"""
        def graph(x):
            {RECORDS}
            torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] = int(len(steps) > 42)
    """
    row = plain_worker.measure(top=CUDAGRAPHS, bottom=code)
    assert (row.status, row.cudagraph_skips) == ("ok", 1), row.reason
    assert {"recorded_again", "without_cudagraphs"} <= set(row.doubts)
    # A round that was disturbed is taken again, and its recordings count too.
    count, _, words = row.suspect[row.doubts.index("recorded_again")].partition(" ")
    assert words == "cudagraph(s) were recorded again in the timed steps"
    assert int(count) >= len(row.samples_ms)


def test_a_graph_that_is_recorded_once_casts_no_doubt(plain_worker):
    row = plain_worker.measure(
        top=CUDAGRAPHS, bottom=f"def graph(x): len(steps) == 2 and {RECORDS}"
    )
    assert (row.status, row.cudagraph_skips) == ("ok", 0), row.reason
    assert not {"recorded_again", "without_cudagraphs"}.intersection(row.doubts or ())


def test_steps_that_record_are_no_warm_up():
    taken = []

    def block(side, steps):
        taken.append(steps)
        is_recording = len(taken) <= 10
        return Block([50.0 if is_recording else 1.0] * steps, recordings=is_recording)

    assert warm_up(block, "backend", clock=lambda: 0).step_ms == 1


def test_sides_that_fit_only_alone_are_timed_one_after_the_other(plain_worker):
    model = {"forward": IN_EAGER, "top": CUDAGRAPHS, "bottom": POOL}
    small, large, too_large = (plain_worker.measure(**model, batch_size=n) for n in (4, 8, 9))
    assert [row.status for row in (small, large, too_large)] == ["ok", "ok", "oom"], large.reason
    assert "sides_apart" in set(large.doubts) - set(small.doubts or ())
    assert large.speedup and large.cold_start_s and large.flops and large.eager_peak_memory_bytes
    assert (large.speedup_low, len(large.eager_samples_ms), large.unique_graphs) == (None, 3, 1)


def test_the_largest_size_is_the_largest_that_each_side_takes(plain_worker):
    model = {"forward": IN_EAGER, "top": CUDAGRAPHS, "bottom": POOL}
    row = plain_worker.measure(**model, batch_search=True, method={"max_batch_size": 8})
    assert (row.status, row.largest_batch_size) == ("ok", 8), row.reason


def test_an_operators_energy_is_that_of_one_call(plain_worker, monkeypatch):
    watch_as_a_card(monkeypatch)
    clock = """
        from _benchfleet.scheduler.child.measure import timing
        calls = []
        timing.perf_counter_ns = lambda: 10_000 * len(calls)
    """
    # The card draws 250 J in the second that it is given, and a call takes 10 microseconds.
    code = "calls.append(1); assert len(calls) < 200_000"
    bottom = f"def forward(self, x): {code}; return x\nModel.forward = forward"
    row = plain_worker.measure(
        top=clock, bottom=bottom, metadata="workload: operator", backend="eager"
    )
    assert row.gpu_energy_per_step_j == pytest.approx(250 * 10e-6), row.reason


def test_the_devices_own_time_comes_from_steps_of_its_own(plain_worker, monkeypatch):
    events = """
        from types import SimpleNamespace
        from _benchfleet.scheduler.child import devices
        event = SimpleNamespace(record=lambda: None, elapsed_time=lambda end: 7.0)
        devices.Cpu._api = SimpleNamespace(Event=lambda enable_timing: event)
        devices.Cpu.timing_marks = devices.Cuda.timing_marks
        devices.Cpu._event = devices.Cuda._event
    """
    original = Performance._note_device_time

    def as_on_a_card(scenario, timing):
        assert not any(block.device_samples_ms for block in scenario.timed)
        with monkeypatch.context() as patch:
            patch.setattr(scenario.attempt, "device", SimpleNamespace(type="cuda"))
            original(scenario, timing)

    monkeypatch.setattr(Performance, "_note_device_time", as_on_a_card)
    assert plain_worker.measure(top=events, backend="eager").device_latency_ms == 7


def test_the_compile_workers_are_ready_before_the_first_call(inductor_worker):
    model = (ROOT / "scripts/device_zoo/ready_pool/model.py").read_text()
    card = """
from _benchfleet.scheduler.child import devices
from _benchfleet.scheduler.child.compiler import triton_launcher
devices.Cpu.runs_triton, triton_launcher.prepare = True, lambda: None
config.compile_threads = 2
"""
    (inductor_worker.zoo.add("pooled") / "model.py").write_text(model + card)
    row = inductor_worker.run("pooled")
    assert row.status == "ok", row.reason


# Torch's own code decides whether a kernel is tuned, and keeps the choice where it pleases.
TUNING = """
from torch._inductor.runtime.triton_heuristics import check_autotune_cache
from torch._inductor.runtime.triton_compat import Config
from _benchfleet.scheduler.child.compiler import generated_code
generated_code.code_hash, tuned = lambda: "the same", []

def tune():
    configs = [Config({"XBLOCK": size}) for size in (128, 256)]
    kernel = os.environ["TORCHINDUCTOR_CACHE_DIR"] + "/ab/abc.py"
    left, cache, _ = check_autotune_cache(configs, kernel, {})
    print("reused" if os.path.exists(kernel + ".built") else "fresh", "of", len(left))
    cache.save(left[0], 1)
    open(kernel + ".built", "w").close()
"""


@pytest.mark.slow
def test_each_process_of_an_arm_tunes_its_kernels_anew(plain_worker, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(
        "benchfleet.scheduler.scenarios.compare.evidence.Evidence.decided",
        property(lambda evidence: evidence.pairs > 1),
    )
    config = {"comparison": Comparison(baseline=Arm(), candidate=Arm(), rules=ComparisonRules())}
    code = "tuned or tuned.append(tune())"
    row = plain_worker.measure(code, top=TUNING, backend="eager", config=config)
    assert row.status == "ok", row.reason
    said = [line for line in plain_worker.outcome.log.splitlines() if " of " in line]
    assert said == ["fresh of 2"] * 2 + ["reused of 2"] * 2


@pytest.mark.parametrize(("device", "is_apart"), [("cuda", True), ("cpu", False)])
def test_no_plain_turn_follows_a_cards_profiler(device, is_apart):
    turns = []

    def arm(side):
        return SimpleNamespace(
            side=side,
            steps=1,
            budget_s=1e9,
            started=nullcontext,
            scenario=SimpleNamespace(),
            attempt=SimpleNamespace(device=SimpleNamespace(type=device)),
            time_steps=lambda steps: turns.append("plain") or [1.0 + side],
            attribute=lambda steps, mean: turns.append("watched") or {"part": 1.0},
        )

    assert profile_pair([arm(0), arm(1)], together=True).ratio == 2
    assert (turns == sorted(turns), turns.count("plain")) == (is_apart, turns.count("watched"))


def test_the_manuals_cache_is_one_that_cudagraphs_may_write_to(plain_worker):
    """Torch skips a graph that writes to any input but a static one."""
    (example,) = (one for one in blocks("docs/reference/models.md", "python") if "prefill" in one)
    backend = """
from torch._dynamo.backends.common import aot_autograd

def check(graph, inputs):
    known = torch._guards.TracingContext.get().fw_metadata
    written = {k for k, one in enumerate(known.input_info) if one.mutates_data}
    assert written and written <= set(known.static_input_indices)
    return graph.forward

torch._dynamo.register_backend(aot_autograd(fw_compiler=check), name="static_writes")
"""
    (plain_worker.zoo.add("own_cache") / "model.py").write_text(example + backend)
    row = plain_worker.run("own_cache", generate=True, new_tokens=2, backend="static_writes")
    assert (row.status, row.unique_graphs) == ("ok", 2), row.reason
