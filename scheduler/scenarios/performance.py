"""A performance case: cold start, steady state, then the untimed passes."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager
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

    def run(self) -> None:
        parents = self.attempt.setup.parents
        with parents.empty_folder() as cache, parents.empty_folder() as outputs:
            in_float32 = Float32Check(self.attempt, outputs)
            with self.started(cache), self.attempt.alone():
                timing, settled = self._steady_state()
                self._note_mean(timing)
                self.finish()
                self._untimed_passes(median(timing.samples("backend")))
                in_float32.begin(self.process)
            in_float32.end()
            if self.attempt.method.warm_start:
                self._warm_start(cache)
        if self.attempt.method.count_calls and self.row.unique_graphs:
            self._count_calls()
        # Last, so that a case that fails on the way has no speedup.
        self._note_figures(timing, settled)

    @contextmanager
    def started(self, cache: Path | None = None, **spec: Any) -> Iterator[None]:
        """It times the cold start. The backend goes first, as eager would load kernels."""
        attempt, kept = self.attempt, self.attempt.kept_cache()
        self._is_cold = not (kept or (cache and any(cache.iterdir())))
        with super().started(kept or cache, **spec):
            attempt.enter("first call")
            first = attempt.first_call(self.process)
            self.row.cache_hits = first.cache_hits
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

    def _steady_state(self) -> tuple[Timing, bool]:
        self.attempt.enter("warm-up")
        if (method := self.attempt.method).upstream:
            return self._as_upstream_times()
        given_s = method.time_budget_s
        budget_s = given_s * _WARMUP_SHARE_OF_BUDGET if given_s else DEFAULT_BUDGET_S
        warmups = {
            side: warm_up(self.process.commands.time_block, side, budget_s) for side in SIDES
        }
        self.row.warmup_steps = warmups["backend"].steps
        self._note_graphs()

        self.attempt.enter("timing")
        probing = Probing(self.process.commands.time_probe)

        def time(side: Side, steps: int) -> Block:
            block = self.time(side, steps)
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

    def _as_upstream_times(self) -> tuple[Timing, bool]:
        for side in SIDES:
            self.process.commands.time_block(side, _UPSTREAMS_WARMUP_STEPS)
        self.row.warmup_steps = _UPSTREAMS_WARMUP_STEPS
        self._note_graphs()
        self.attempt.enter("timing")
        timing = time_in_turns(self.time, BLOCK_MS, self.attempt.method)
        return timing, not timing.drifts

    def _note_graphs(self) -> None:
        self.attempt.fill(self.process.commands.graphs())
        if not self._is_cold:
            # They are counted as inductor lowers a graph, which it does not for a cached one.
            self.row.fallbacks = self.row.fallback_operators = None

    def _untimed_passes(self, step_ms: float) -> None:
        attempt, commands = self.attempt, self.process.commands
        attempt.enter("memory")
        self.row.eager_peak_memory_bytes = commands.peak_memory("eager")
        if attempt.monitor:
            attempt.enter("energy")
            steps = math.ceil(_ENERGY_PASS_MS / step_ms)
            joules = attempt.monitor.energy_j(lambda: commands.time_block("backend", steps))
            self.row.gpu_energy_per_step_j = joules and joules / steps
        if attempt.method.profiler_trace:
            attempt.enter("trace")
            commands.trace(str(path := self.process.tmp / "trace.json"))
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
        if on_device := [x for one in timing.rounds for x in one["backend"].device_samples_ms]:
            row.device_latency_ms = median(on_device)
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
