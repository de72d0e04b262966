"""A row: the result of one case. docs/results.md defines each column.

Anything that was not measured is None. Columns are only ever added.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, model_validator

from benchfleet.schemas.base import Schema
from benchfleet.schemas.batch_size import BatchSizeSource
from benchfleet.schemas.doubts import Doubt, doubts_of
from benchfleet.schemas.masking import mask_within
from benchfleet.schemas.plan import FORMAT_VERSION
from benchfleet.schemas.setting import Kind, Mode
from benchfleet.schemas.status import Status, Verdict
from benchfleet.schemas.text import headline_of
from benchfleet.schemas.variants import switches_of, variant_text

Whole = Annotated[int, Field(ge=-(2**63), lt=2**63)]

_JSON_TEXT = ("switches", "params", "causes", "batch_size_trials")
# The columns that may repeat what a user or a model said, and so a secret.
FREE_TEXT = (
    *("reason", "failure_subject", "verdict_reason", "suspect", "speed_variables"),
    *("graph_break_reasons", "recompile_reasons", "answer_difference", "answer_unchecked"),
    *_JSON_TEXT,
)


class Row(Schema):
    """It is filled in as its case runs, so a value that cannot be stored fails that case alone."""

    model_config = ConfigDict(frozen=False, validate_assignment=True)

    # Case
    run_id: str
    case_id: str
    model: str
    mode: Mode | None = None
    kind: Kind | None = None
    device: str | None = None
    backend: str | None = None
    precision: str | None = None
    amp_dtype: str | None = None
    variant: str | None = None
    switches: str | None = None
    scale: str | None = None
    batch_size: Whole | None = None
    batch_size_source: BatchSizeSource | None = None
    input_set: str | None = None
    input_checksum: str | None = None
    detections: Whole | None = None
    model_source: str | None = None
    zoo_source: str | None = None
    model_text: str | None = None
    params: str | None = None
    prompt_tokens: Whole | None = None
    new_tokens: Whole | None = None
    parallel: str | None = None
    world_size: Whole | None = None

    # Outcome
    status: Status
    reason: str | None = None
    failure: str | None = None
    failure_subject: str | None = None
    failure_numbers: dict[str, float] | None = None
    phase: str | None = None
    suspect: list[str] | None = None
    doubts: list[str] | None = None
    flaky: str | None = None
    attempt: int = 1
    wall_s: float | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = Field(default_factory=lambda: datetime.now(UTC))
    log_path: str | None = None
    trace_path: str | None = None
    debug_path: str | None = None

    # Place
    partition_id: Whole | None = None
    total_partitions: Whole | None = None
    worker: str | None = None
    node: str | None = None
    device_name: str | None = None
    device_uuid: str | None = None
    cores: list[int] | None = None
    threads: Whole | None = None
    lanes: Whole | None = None
    method: str | None = None
    allocator: str | None = None
    isolation: str | None = None
    torch_version: str | None = None
    torch_git_version: str | None = None
    python_version: str | None = None
    driver_version: str | None = None
    cuda_version: str | None = None
    cudnn_version: str | None = None
    speed_variables: list[str] | None = None

    # Machine state
    cpu_name: str | None = None
    cpu_governor: str | None = None
    cpu_turbo: bool | None = None
    cpu_smt: bool | None = None
    load_average: float | None = None
    available_memory_bytes: Whole | None = None
    cpu_quota: float | None = None
    cgroup_memory_bytes: Whole | None = None
    platform: str | None = None
    machine_noise: float | None = None
    machine_probe_ms: float | None = None
    probe_ms: float | None = None
    probe_noise: float | None = None

    # Start
    import_s: float | None = None
    toolchain_s: float | None = None
    load_s: float | None = None
    cold_start_s: float | None = None
    compile_s: float | None = None
    compile_phases_s: dict[str, float] | None = None
    warm_start_s: float | None = None
    cache_hits: Whole | None = None
    cold_cache_hits: Whole | None = None
    calls_captured: Whole | None = None
    unique_graphs: Whole | None = None
    graph_breaks: Whole | None = None
    rough_graph_breaks: bool | None = None
    graph_break_reasons: list[str] | None = None
    recompiles: Whole | None = None
    cudagraph_skips: Whole | None = None
    fallbacks: Whole | None = None

    # Causes
    code_hash: str | None = None
    environment_id: str | None = None
    spec_id: str | None = None
    evidence_id: str | None = None
    recompile_reasons: list[str] | None = None
    fallback_operators: list[str] | None = None
    flops: Whole | None = None
    compile_calls: Whole | None = None
    compile_calls_by_phase: dict[str, int] | None = None
    call_counts_id: str | None = None
    baseline_row_id: str | None = None
    causes: str | None = None

    # Steady state
    latency_ms: float | None = None
    latency_low_ms: float | None = None
    latency_high_ms: float | None = None
    latency_p10_ms: float | None = None
    latency_p90_ms: float | None = None
    latency_p99_ms: float | None = None
    device_latency_ms: float | None = None
    eager_latency_ms: float | None = None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None
    throughput_per_s: float | None = None
    samples_ms: list[float] | None = None
    eager_samples_ms: list[float] | None = None
    warmup_steps: Whole | None = None
    settled: bool | None = None
    stop_reason: str | None = None
    contention: float | None = None
    skipped_optimizer_steps: Whole | None = None
    peak_flops_per_s: float | None = None
    peak_flops_source: str | None = None
    share_of_peak: float | None = None

    # Generation
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    tokens_per_s: float | None = None

    # The search for a batch size. The other columns are then those of the size that it chose.
    largest_batch_size: Whole | None = None
    batch_size_trials: str | None = None

    # Several devices
    rank_nodes: list[str] | None = None
    rank_latency_ms: list[float] | None = None
    collective_ms: float | None = None
    lagging_rank: Whole | None = None
    scaling_efficiency: float | None = None

    # Whole jobs
    epochs: Whole | None = None
    epoch_s: list[float] | None = None
    total_s: float | None = None
    final_loss: float | None = None
    dataset: str | None = None

    # Comparison. The other columns are then the candidate's.
    verdict: Verdict | None = None
    verdict_reason: str | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    ratio_confidence: float | None = None
    pair_ratios: list[float] | None = None
    alternation: str | None = None
    cold_start_ratio: float | None = None
    cold_start_ratio_low: float | None = None
    cold_start_ratio_high: float | None = None
    cold_start_ratio_confidence: float | None = None
    memory_ratio: float | None = None
    memory_ratio_low: float | None = None
    memory_ratio_high: float | None = None
    memory_ratio_confidence: float | None = None
    ttft_ratio: float | None = None
    ttft_ratio_low: float | None = None
    ttft_ratio_high: float | None = None
    ttft_ratio_confidence: float | None = None
    tpot_ratio: float | None = None
    tpot_ratio_low: float | None = None
    tpot_ratio_high: float | None = None
    tpot_ratio_confidence: float | None = None
    mean_ratio: float | None = None
    mean_ratio_low: float | None = None
    mean_ratio_high: float | None = None
    mean_ratio_confidence: float | None = None
    mean_latency_ms: float | None = None
    longest_period: Whole | None = None
    baseline_mean_latency_ms: float | None = None
    baseline_latency_ms: float | None = None
    baseline_ttft_ms: float | None = None
    baseline_tpot_ms: float | None = None
    baseline_cold_start_s: float | None = None
    baseline_peak_memory_bytes: Whole | None = None
    baseline_torch_version: str | None = None
    baseline_compile_phases_s: dict[str, float] | None = None
    answer_error: float | None = None
    answer_difference: str | None = None
    answer_unchecked: str | None = None
    diffs_id: str | None = None

    # Accuracy
    accuracy_reference: str | None = None
    accuracy_tolerance: float | None = None
    accuracy_margin: float | None = None
    tensors_compared: Whole | None = None
    calls_compared: Whole | None = None
    error_vs_float32: float | None = None

    # Memory
    peak_memory_bytes: Whole | None = None
    eager_peak_memory_bytes: Whole | None = None
    peak_rss_bytes: Whole | None = None
    peak_pss_bytes: Whole | None = None
    peak_gpu_memory_bytes: Whole | None = None

    # GPU state while timing
    gpu_clock_mhz: Whole | None = None
    gpu_memory_clock_mhz: Whole | None = None
    gpu_power_w: float | None = None
    gpu_power_limit_w: float | None = None
    gpu_energy_per_step_j: float | None = None
    gpu_throttle_reasons: list[str] | None = None
    gpu_other_processes: Whole | None = None

    # Origin
    suite: str | None = None
    commit: str | None = None
    operator: str | None = None
    harness: str | None = None
    imported_from: str | None = None

    format_version: int = FORMAT_VERSION

    @property
    def headline(self) -> str:
        return headline_of(self.reason)

    def add_doubts(self, *new: Doubt) -> None:
        if every := [*dict.fromkeys([*doubts_of(self), *new])]:
            self.suspect, self.doubts = [one.text for one in every], [one.code for one in every]

    @model_validator(mode="after")
    def _only_ok_needs_no_reason(self) -> Self:
        if self.status != "ok" and not self.reason:
            raise ValueError(f"a row with status {self.status} needs a reason")
        return self


def masked_value(column: str, value: Any) -> Any:
    if not isinstance(value, str):
        return mask_within(value)
    if column in _JSON_TEXT:
        with suppress(ValueError):
            data = json.loads(value)
            return value if (shown := mask_within(data)) == data else json.dumps(shown)
    return mask_within(value)


def mask_row(row: Row) -> Row:
    stored = row.switches
    for column in FREE_TEXT:
        if (value := getattr(row, column)) and (shown := masked_value(column, value)) != value:
            setattr(row, column, shown)
    if row.switches != stored:
        row.variant = variant_text(switches_of(row) or {})
    return row
