"""A performance case: cold start, steady state, then the untimed passes."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from benchfleet.scheduler.child.protocol import SIDES, Arithmetic, Block, Side
from benchfleet.scheduler.scenarios.base import TimedScenario
from benchfleet.scheduler.scenarios.generation import note_tokens
from benchfleet.scheduler.scenarios.peak import note_peak
from benchfleet.scheduler.scenarios.precision import Float32Check
from benchfleet.scheduler.scenarios.timing import intervals
from benchfleet.scheduler.scenarios.timing.probing import Probing, doubt_of_speed
from benchfleet.scheduler.scenarios.timing.rounds import SHORTEST_BUDGET_S, Timing, time_in_turns
from benchfleet.scheduler.scenarios.timing.stalls import (
    LONGEST_PERIOD,
    has_stalls,
    mean_of,
    own_samples,
)
from benchfleet.scheduler.scenarios.timing.warm_up import (
    BLOCK_MS,
    DEFAULT_BUDGET_S,
    MAX_BLOCK_STEPS,
    steps_per_block,
    warm_up,
)
from benchfleet.scheduler.worker.errors import CaseEnded
from benchfleet.scheduler.worker.process.runtimes import cache_folder
from benchfleet.schemas.base import digest
from benchfleet.schemas.doubts import Doubt
from benchfleet.schemas.setting import is_outside_backend

# NVML's energy counter moves only about ten times a second.
_ENERGY_PASS_MS = 1000
_DEVICE_PASS_MS = 100
_WARMUP_SHARE_OF_BUDGET = 0.25
_MEAN_SHARE_OF_BUDGET = 0.25
# Short, since what is left of warming up slows both arms alike, and only in the first rounds.
_WARMUP_FOR_TURNS_S = 0.06
MAX_TURN_STEPS = 15
# On a shared host, the machine's speed changes within ten milliseconds.
TURN_MS = 4
# Between turns a second core falls idle, and the first step of a turn pays for waking it.
_TURN_OF_THREADS_MS = 12
_UPSTREAMS_WARMUP_STEPS = 5


class Performance(TimedScenario):
    _arithmetic: Arithmetic | None = None
    _is_cold = True
    _keeps_a_pool = _has_graphs = False
    # Eager's own rounds, if the sides could not take turns.
    _eager_alone: Timing | None = None

    def run(self) -> None:
        parents = self.attempt.setup.parents
        with parents.empty_folder() as cache, parents.empty_folder() as outputs:
            in_float32 = Float32Check(self.attempt, outputs)
            try:
                with self.started(cache), self.attempt.alone():
                    timing, settled = self._steady_state()
                    self._after_timing(timing, in_float32)
            except CaseEnded as ended:
                was_debugged = self.attempt.setup.config.terminal
                if ended.status != "oom" or not self._keeps_a_pool or was_debugged:
                    raise
                timing, settled = self._one_side_after_the_other(cache, in_float32)
            in_float32.end()
            if self.attempt.method.warm_start:
                self._warm_start(cache)
        if self.attempt.method.count_calls and self._has_graphs:
            self._count_calls()
        # Last, so that a case that fails on the way has no speedup.
        self._note_figures(timing, settled)

    @contextmanager
    def started(self, cache: Path | None = None, **spec: Any) -> Iterator[None]:
        """It times the cold start. The backend goes first, as eager would load kernels."""
        attempt, kept = self.attempt, self.attempt.kept_cache()
        self._is_cold = not (kept or (cache and any(cache.iterdir())))
        with super().started(kept or cache, **spec):
            if attempt.setup.config.comparison and not self._is_cold:
                # Else one process's luck in tuning would be its whole arm's, and no noise.
                self.process.commands.forget_tuning()
            attempt.enter("first call")
            first = attempt.first_call(self.process)
            self.row.cache_hits, self._keeps_a_pool = first.cache_hits, first.keeps_a_pool
            if self._is_cold:
                self.row.cold_start_s, self.row.cold_cache_hits = first.seconds, first.cache_hits
                self.row.compile_phases_s = first.compile_phases_s
            self._note_graphs()
            if mismatch := self.process.commands.check_capture():
                raise CaseEnded("accuracy_failed", mismatch)
            yield

    def prepare_turns(self) -> tuple[int, int | None]:
        self.attempt.enter("warm-up")
        warmup = warm_up(self.process.commands.time_block, "backend", _WARMUP_FOR_TURNS_S)
        self._note_graphs()
        has_threads = self.row.device == "cpu" and (self.row.threads or 1) > 1
        most, turn_ms = (
            (MAX_BLOCK_STEPS, _TURN_OF_THREADS_MS) if has_threads else (MAX_TURN_STEPS, TURN_MS)
        )
        return steps_per_block(warmup.step_ms, most, turn_ms), self.attempt.method.repeat

    def time(self, side: Side, steps: int) -> Block:
        block = super().time(side, steps)
        if block.recompiled:
            self._note_graphs()
            raise CaseEnded(
                "failed", f"recompiled in the timed loop: {block.recompiled}", "recompiled"
            )
        return block

    def finish(self) -> None:
        attempt, row, commands = self.attempt, self.row, self.process.commands
        skipped = [block.skipped_optimizer_steps for block in self.timed]
        if skipped and None not in skipped:
            row.skipped_optimizer_steps = sum(filter(None, skipped))
        if steps := row.skipped_optimizer_steps:
            attempt.doubt(
                Doubt(
                    "skipped_updates",
                    f"float16 overflow left the optimizer out of {steps} timed step(s)",
                )
            )
        if recordings := sum(block.recordings for block in self.timed):
            text = f"{recordings} cudagraph(s) were recorded again in the timed steps"
            attempt.doubt(Doubt("recorded_again", text))
        # Torch gives up on a graph only once it has recorded it many times.
        self._note_graphs()
        if row.cudagraph_skips:
            attempt.doubt(
                Doubt(
                    "without_cudagraphs", f"{row.cudagraph_skips} graph(s) ran without cudagraphs"
                )
            )
        attempt.enter("observing")
        attempt.fill(observed := commands.observe())
        self._arithmetic = observed.arithmetic
        attempt.enter("memory")
        # Torch's allocator does not see what another runtime takes.
        if not is_outside_backend(attempt.setting.backend):
            row.peak_memory_bytes = commands.peak_memory("backend")
        # All that an arm of a comparison has timed is the backend's.
        if row.new_tokens and attempt.setup.config.comparison:
            note_tokens(row, self.timed)
        super().finish()

    def _after_timing(self, timing: Timing, in_float32: Float32Check) -> None:
        self._note_mean(timing)
        # Before anything is profiled, since a card's profiler can stay attached.
        self._note_device_time(timing)
        self.finish()
        self._untimed_passes(timing)
        in_float32.begin(self.process)

    def _one_side_after_the_other(
        self, cache: Path, in_float32: Float32Check
    ) -> tuple[Timing, bool]:
        """Cudagraphs never give their pool back, so eager does all its work before there is one."""
        attempt = self.attempt
        attempt.enter("loading again, to time the sides apart")
        with attempt.loaded_again(attempt.kept_cache() or cache) as self.process, attempt.alone():
            self._is_cold, commands = False, self.process.commands
            eager, eager_settled = self._steady_state(only="eager")
            self._eager_alone, self.timed = eager, []
            commands.observe()
            self.row.eager_peak_memory_bytes = commands.peak_memory("eager")
            attempt.enter("first call")
            commands.first_call()
            backend, settled = self._steady_state(only="backend")
            pairs = zip(cycle(eager.rounds), backend.rounds, strict=False)
            timing = replace(backend, rounds=[b | {"eager": e["eager"]} for e, b in pairs])
            self._after_timing(timing, in_float32)
        text = "eager did not fit beside the cudagraphs' memory, so the sides did not take turns"
        attempt.doubt(Doubt("sides_apart", text))
        return timing, settled and eager_settled

    def _steady_state(self, only: Side | None = None) -> tuple[Timing, bool]:
        """Given `only`, that side takes the turns of both."""
        self.attempt.enter("warm-up")
        sides = (only,) if only else SIDES
        if (method := self.attempt.method).upstream:
            return self._as_upstream_times(only)
        given_s = method.time_budget_s
        budget_s = given_s * _WARMUP_SHARE_OF_BUDGET if given_s else DEFAULT_BUDGET_S
        warmups = {
            side: warm_up(self.process.commands.time_block, side, budget_s) for side in sides
        }
        self.row.warmup_steps = warmups[sides[-1]].steps

        self.attempt.enter("timing")
        probing = Probing(self.process.commands.time_probe)

        def time(side: Side, steps: int) -> Block:
            block = self.time(only or side, steps)
            probing.between_blocks()
            return block

        timing = time_in_turns(time, max(one.step_ms for one in warmups.values()), method)
        self._note_probe(probing)
        warm = all(warmup.settled for warmup in warmups.values()) or timing.is_level
        return timing, warm and not timing.drifts

    def _note_probe(self, probing: Probing) -> None:
        row, environment = self.row, self.process.parent.launch.environment
        row.probe_ms, row.probe_noise = probing.level_ms, probing.noise
        # A few steps that were asked for by number give too few probes to go by.
        if not self.attempt.method.repeat:
            key = [row.device_name, row.cpu_name, row.threads, row.environment_id, row.world_size]
            folder = self.attempt.setup.config.working_folder / cache_folder(environment)
            self.attempt.doubt(*doubt_of_speed(row.probe_ms, folder / "probes" / digest(key, 16)))

    def _note_mean(self, timing: Timing) -> None:
        """Both sides step one optimizer, so its rare slow steps fall on either by chance.

        Where there may be some, the backend therefore takes a longer stretch on its own.
        """
        method, blocks = self.attempt.method, [one["backend"] for one in timing.rounds]
        samples, steps = own_samples(blocks), len(blocks[0].samples_ms)
        may_stall = self.row.mode == "training" or has_stalls(samples)
        if may_stall and not method.repeat:
            self.attempt.enter("timing the mean step")
            within_ms = 1000 * _MEAN_SHARE_OF_BUDGET * (method.time_budget_s or SHORTEST_BUDGET_S)
            wanted = min(2 * LONGEST_PERIOD, int(within_ms / median(samples)))
            if wanted >= min(len(samples), LONGEST_PERIOD):
                samples = own_samples(self.time("backend", steps) for _ in range(0, wanted, steps))
        self._mean = mean_of(samples), len(samples)

    def _note_device_time(self, timing: Timing) -> None:
        if self.attempt.device.type in ("cuda", "xpu"):
            self.attempt.enter("timing by the device's clock")
            samples = min(MAX_BLOCK_STEPS, _samples_in(_DEVICE_PASS_MS, timing))
            block = self.process.commands.time_on_device(samples)
            self.row.device_latency_ms = median(block.device_samples_ms)

    def _as_upstream_times(self, only: Side | None) -> tuple[Timing, bool]:
        for side in (only,) if only else SIDES:
            self.process.commands.time_block(side, _UPSTREAMS_WARMUP_STEPS)
        self.row.warmup_steps = _UPSTREAMS_WARMUP_STEPS
        self.attempt.enter("timing")
        timing = time_in_turns(
            lambda side, steps: self.time(only or side, steps), BLOCK_MS, self.attempt.method
        )
        return timing, not timing.drifts

    def _note_graphs(self) -> None:
        row, graphs = self.row, self.process.commands.graphs()
        self._has_graphs = graphs is not None and graphs.unique_graphs != 0
        if graphs and not self._is_cold:
            # They are counted as inductor lowers a graph, which it does not for a cached one.
            graphs = replace(
                graphs, fallbacks=row.fallbacks, fallback_operators=row.fallback_operators
            )
        self.attempt.fill(graphs)

    def _untimed_passes(self, timing: Timing) -> None:
        attempt, commands = self.attempt, self.process.commands
        if not self._eager_alone:
            attempt.enter("memory")
            self.row.eager_peak_memory_bytes = commands.peak_memory("eager")
            attempt.note_lacks(self.process)
        if attempt.monitor:
            attempt.enter("energy")
            samples = _samples_in(_ENERGY_PASS_MS, timing)
            steps = samples * timing.rounds[0]["backend"].steps_per_sample
            joules = attempt.monitor.energy_j(lambda: commands.time_block("backend", samples))
            self.row.gpu_energy_per_step_j = joules and joules / steps
        if attempt.method.profiler_trace:
            attempt.enter("trace")
            path = self.process.tmp / "trace.json"
            commands.trace(str(path), ["backend"] if self._eager_alone else [*SIDES])
            attempt.trace = gzip.compress(path.read_bytes())
        if self.row.flops and self._arithmetic and not self.row.parallel:
            note_peak(attempt, commands, self._arithmetic)

    def _warm_start(self, cache: Path) -> None:
        self.attempt.enter("warm start")
        with self.attempt.loaded_again(cache) as process:
            first = self.attempt.first_call(process)
        self.row.warm_start_s, self.row.cache_hits = first.seconds, first.cache_hits
        if first.cache_hits == 0:
            self.attempt.doubt(Doubt("empty_cache", "the warm start found nothing in the cache"))

    def _count_calls(self) -> None:
        self.attempt.enter("counting calls")
        with self.attempt.loaded_again() as process:
            counts = process.commands.count_calls()
            self.attempt.note_lacks(process)
        self.attempt.fill(counts)
        self.row.call_counts_id = self.attempt.evidence.add(counts.by_function)

    def _note_figures(self, timing: Timing, settled: bool) -> None:
        attempt, row, samples = self.attempt, self.row, timing.samples("backend")
        latency, speedup = median(samples), median(timing.speedups)
        if attempt.method.upstream:
            speedup = median(timing.samples("eager")) / latency
        half_width = intervals.median_half_width(timing.medians("backend"))
        row.latency_ms, row.speedup = latency, speedup
        row.mean_latency_ms, row.longest_period = self._mean
        row.latency_low_ms, row.latency_high_ms = intervals.around(latency, half_width)
        row.speedup_low, row.speedup_high = intervals.around(speedup, timing.half_width)
        cuts = quantiles(samples, n=100, method="inclusive") if samples[1:] else samples * 99
        row.latency_p10_ms, row.latency_p90_ms, row.latency_p99_ms = cuts[9], cuts[89], cuts[98]
        # Its own median could come from a moment when the machine was faster, or slower.
        row.eager_latency_ms = latency * speedup
        row.samples_ms, row.eager_samples_ms = samples, timing.samples("eager")
        row.stop_reason, row.settled = timing.stop_reason, settled
        if self._eager_alone:
            # The rounds say nothing of how the card's speed changed between the sides.
            row.speedup_low = row.speedup_high = None
            row.eager_samples_ms = self._eager_alone.samples("eager")
        if not attempt.batch_size_in_doubt:
            row.throughput_per_s = (row.batch_size or 1) * 1000 / latency
        if row.flops and row.peak_flops_per_s:
            row.share_of_peak = row.flops * 1000 / latency / row.peak_flops_per_s
        if row.backend != "eager" and row.cold_start_s:
            row.compile_s = max(0, row.cold_start_s - latency / 1000)
        if row.new_tokens:
            note_tokens(row, (one["backend"] for one in timing.rounds))
        if not settled:
            attempt.doubt(Doubt("unsettled", "the step time never settled"))
        attempt.doubt(*timing.doubts(attempt.method))


def _samples_in(milliseconds: float, timing: Timing) -> int:
    """An operator's sample is the mean of a loop, and takes as long as that whole loop."""
    sample_ms = median(timing.samples("backend")) * timing.rounds[0]["backend"].steps_per_sample
    return math.ceil(milliseconds / sample_ms)
