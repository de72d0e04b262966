"""The commands that a case process takes. `protocol.Commands` says what each does."""

import importlib.util
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...schemas.doubts import Doubt
from ...schemas.evidence import Environment
from ...schemas.setting import DeviceType, Mode
from . import attribution, debugger, devices, environment, private, protocol
from .accuracy import answers, batch_invariance, capture_checks, determinism, divergence, further
from .compiler import (
    autotuning,
    backends,
    call_counts,
    compile_counters,
    cudagraphs,
    generated_code,
    triton_launcher,
)
from .measure import peak
from .measure.contention import Waiting
from .measure.probe import SpeedProbe
from .measure.threads import on_their_own_cores
from .model import advice, input_sets, own_tree, quantization, same_start
from .model.input_sets import bundle, sources
from .model.loaded_model import LoadedModel
from .model.model_code import ModelCode
from .model.model_state import ModelState
from .protocol import Imports, Side, Spec
from .reducing.commands import ReducingCommands
from .state.tensors import tensors_in
from .workloads import Epochs, Inference, OwnStep, Workload, programs, script, workload_for


class CaseCommands(ReducingCommands, protocol.Commands):
    def __init__(self) -> None:
        self._stored: dict[str, int] = {}
        self._workload: Workload
        self._probe: SpeedProbe | None = None
        self._found: protocol.Found | None = None
        self._observed: protocol.Observed | None = None

    def probe(self, device: DeviceType | None) -> protocol.DeviceFacts:
        chosen = devices.open_device(device or next(iter(devices.accelerators()), "cpu"))
        torch.ones(1, device=chosen.type).add(1).item()
        return chosen.facts()

    def accelerators(self) -> list[protocol.DeviceFacts]:
        return [devices.open_device(name).facts() for name in devices.accelerators()]

    def missing_packages(self, names: list[str]) -> list[str]:
        return [name for name in names if not importlib.util.find_spec(name)]

    def lacks(self, look_for_all: bool) -> list[protocol.Lack]:
        return private.all_that_are_lacking() if look_for_all else [x.lack for x in private.missed]

    def bundle(
        self, files: list[str], index: int, output: str, check_size: bool
    ) -> protocol.Bundled:
        bundle.write(sources.gather(files, index), output, check_size)
        inputs = bundle.read(output)
        shapes = [list(tensor.shape) for tensor in tensors_in(inputs)]
        return protocol.Bundled(input_sets.batch_size_of(inputs), shapes)

    def ping(self) -> None:
        pass

    def store(self, name: str, value: int) -> None:
        self._stored[name] = value

    def fetch(self, name: str) -> int:
        return self._stored[name]

    def environment(self) -> Environment:
        return environment.describe()

    def enter_tree(self, tree: protocol.TreePlace, zoo: str) -> None:
        own_tree.enter(tree, Path(zoo))

    def import_model(self, code: protocol.Code) -> protocol.Declared:
        if not code.may_compile:
            backends.ignore_the_models_own_compiling()
        with advice.on_what_is_missing(code):
            self._code = ModelCode(code)
        return protocol.Declared(self._code.batch_size_rules(), self._code.warnings())

    def find_backend(self, spec: Spec, must_build: bool) -> None:
        if not backends.is_known(spec) and (must_build or self._code.may_register(spec.backend)):
            self._configure(spec)
            self._build(spec)
        backends.check_supported(spec)

    def batch_size_rules(self, mode: Mode, device: DeviceType) -> dict[str, Any]:
        return dict(self._code.required_hook("batch_size_rules", Spec(mode=mode, device=device))())

    def fixed_batch_size(self, file: str | None, index: int) -> int:
        if file is None:
            return input_sets.batch_size_of(self._code.required_hook("fixed_inputs", Spec())())
        return input_sets.batch_size_of(input_sets.read(file, index))

    def load(self, spec: Spec) -> protocol.Loaded:
        with advice.on_what_is_missing(self._code.code):
            return self._load(spec)

    def _load(self, spec: Spec) -> protocol.Loaded:
        self._configure(spec)
        uses_inductor = spec.backend in ("inductor", "aot_inductor")
        if uses_inductor and self._device.runs_triton:
            self.prepare_triton()
        started = time.perf_counter()
        if spec.workload == "job":
            self._workload = job = Epochs(self._code, spec)
            return protocol.Loaded(self._seconds_since(started), dataset=job.dataset)
        loaded = self._build(spec)
        backends.check_supported(spec)
        if spec.same_start and (file := Path(spec.same_start)).exists():
            self._names = same_start.adopt(loaded, file)
        elif spec.same_start:
            same_start.keep(ModelState(loaded), file)
        quantization.quantize(loaded)
        load_s = self._seconds_since(started)
        # A model's code may have set these for itself, and a script decides some of the spec.
        self._configure(spec := loaded.spec)
        self._loaded, doubts = loaded.with_batch_found(self._code)
        if spec.own_step and self._code.hook("invoke", spec):
            self._workload = OwnStep(self._loaded, self._code)
        elif spec.kind != "accuracy":
            self._workload = workload_for(self._loaded)
        if spec.tf32 and (why_not := self._device.why_no_tf32()):
            doubts.append(Doubt("idle_tf32", f"TF32 was not in effect: {why_not}"))
        if uses_inductor and spec.kind != "accuracy":
            self._prepare_cold_start()
        in_doubt = self._loaded.batch_size_in_doubt
        return protocol.Loaded(load_s, loaded.input_checksum, None, doubts, in_doubt, self._found)

    def _prepare_cold_start(self) -> None:
        """What every model would pay for alike is no part of its cold start."""
        with suppress(private.Lacking):
            if self._device.runs_triton:
                # Until its workers have imported torch, inductor compiles kernels in this process.
                private.WAIT_FOR_POOL.get()()
            else:
                # The warm parent has prepared the toolchain by this.
                private.BUILD_KERNEL.need()

    def load_calibration(self, spec: Spec) -> None:
        self._configure(spec)
        layers = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU())
        self._loaded = LoadedModel(spec, layers, (torch.randn(512, 256),), {}).placed()
        self._workload = workload_for(self._loaded)

    def prepare_triton(self) -> float:
        started = time.perf_counter()
        triton_launcher.prepare()
        return time.perf_counter() - started

    def imports(self) -> Imports:
        return replace(self._code.imports(), strays=own_tree.strays())

    def forget_tuning(self) -> None:
        autotuning.forget_choices()

    def first_call(self) -> protocol.FirstCall:
        alone = autotuning.kept_from_other_lanes(self._spec)
        with alone, self._restoring_inputs(), compile_counters.counting_breaks():
            started = time.perf_counter()
            output = self._workload.step("backend")()
            seconds, ended_at = self._seconds_since(started), time.monotonic()
        self._workload.note_output(output)
        generated_code.compiled_graphs()
        if not backends.uses_dynamo(self._spec):
            return protocol.FirstCall(seconds, ended_at)
        phases = compile_counters.phases_s()
        hits = compile_counters.cache_hits() if self._spec.backend == "inductor" else None
        return protocol.FirstCall(seconds, ended_at, phases, hits, self._spec.uses_cudagraphs)

    def graphs(self) -> protocol.Graphs | None:
        return compile_counters.graphs(self._spec) if backends.uses_dynamo(self._spec) else None

    def compiled(self) -> protocol.Compiled:
        graphs = [one.graph for one in generated_code.compiled_graphs()]
        settings = environment.torch_settings(of_compiler=backends.uses_dynamo(self._spec))
        return protocol.Compiled(
            generated_code.code_hash(), graphs, settings, environment.modules()
        )

    def count_calls(self) -> protocol.CallCounts:
        return call_counts.count_calls(lambda: self._workload.step("backend")())

    def attribute(self, steps: int, mean: bool) -> list[tuple[protocol.Part, float]]:
        with cudagraphs.not_replayed(self._spec), on_their_own_cores(self._busy_threads):
            return attribution.attribute(self._workload, self._loaded, steps, self._device, mean)

    def time_block(self, side: Side, steps: int) -> protocol.Block:
        may_recompile = side == "backend" and self._spec.backend != "eager"
        compilations = compile_counters.compilations() if may_recompile else None
        recordings = cudagraphs.recordings()
        is_job = self._spec.workload == "job"
        placed = on_their_own_cores(1 if is_job else self._busy_threads)
        with self._restoring_inputs(), placed, Waiting(is_job) as waiting:
            block = self._workload.time(side, steps, self._device)
        if may_recompile and compile_counters.compilations() != compilations:
            block = replace(block, recompiled=compile_counters.last_recompile_reason())
        recordings = cudagraphs.recordings() - recordings
        return replace(block, contention=waiting.share, recordings=recordings)

    def time_on_device(self, steps: int) -> protocol.Block:
        with self._device.marking_steps():
            return self.time_block("backend", steps)

    def time_probe(self) -> float:
        self._probe = self._probe or SpeedProbe(self._device)
        with on_their_own_cores(self._busy_threads):
            return self._probe.time_ms()

    def step(self) -> protocol.Block:
        return self._workload.time("backend", 1, self._device)

    def peak_memory(self, side: Side) -> int | None:
        return private.or_none(self._peak_memory)(side)

    def _peak_memory(self, side: Side) -> int:
        with self._restoring_inputs(), cudagraphs.not_replayed(self._spec):
            transient = self._device.peak_during(self._workload.step(side))
        return self._workload.resident_bytes() + transient

    def observe(self) -> protocol.Observed:
        if self._observed is None:
            with self._restoring_inputs():
                self._observed = self._workload.observe()
        return replace(self._observed, suspect=self._workload.doubts)

    def peak_flops(self, arithmetic: protocol.Arithmetic) -> float:
        return peak.measured_flops(arithmetic, self._device)

    def card_memory(self, device: DeviceType) -> int | None:
        return peak.card_memory(devices.open_device(device))

    def count_detections(self) -> int | None:
        if self._loaded.program or (count := self._code.hook("count", self._spec)) is None:
            return None
        with self._restoring_inputs():
            return int(count(self._loaded.forward()))

    def check_accuracy(self, tolerance: float | None) -> protocol.AccuracyResult:
        private.DISPATCH_MODE.need()
        private.SCHEMA.need()
        if self._spec.batch_invariant:
            return batch_invariance.check_batch_invariance(self._loaded)
        return further.check_accuracy(programs.ready_to_check(self._loaded), tolerance)

    def first_wrong_module(
        self, tolerance: float | None, in_gradients: bool
    ) -> protocol.WrongModule | None:
        return divergence.first_wrong_module(self._loaded, tolerance, in_gradients)

    def give_answer(self, folder: str, tolerance: float | None) -> None:
        answers.give(self._loaded, Path(folder), tolerance)

    def compare_answer(self, folder: str, tolerance: float | None) -> protocol.Answers:
        return answers.compare(self._loaded, Path(folder), tolerance, self._names)

    def judge_answer(self, folder: str) -> protocol.Answers:
        return answers.judge(self._loaded, Path(folder))

    def keep_output(self, folder: str) -> None:
        is_timed = self._spec.kind == "performance" and not self._spec.training
        if is_timed and isinstance(workload := self._workload, Inference):
            return answers.keep_output(workload.loaded, Path(folder), workload.forward("backend"))
        return answers.keep_output(self._loaded, Path(folder), None)

    def error_vs_float32(self, folder: str) -> float | None:
        return answers.error_vs_float32(self._loaded, Path(folder))

    def post_mortem(self, terminal: str, case: str) -> None:
        debugger.post_mortem(terminal, case)

    def check_capture(self) -> str | None:
        if not backends.may_miscapture(self._spec):
            return None
        with self._restoring_inputs():
            return capture_checks.against_eager(self._loaded)

    def check_jit_optimizations(self) -> str | None:
        with self._restoring_inputs():
            return capture_checks.against_unoptimized(self._loaded)

    def trace(self, path: str, sides: list[Side]) -> None:
        with torch.profiler.profile(record_shapes=True) as profile:
            for side in sides:
                with self._restoring_inputs(), torch.profiler.record_function(f"{side} step"):
                    self._workload.step(side)()
                    self._device.synchronize()
        profile.export_chrome_trace(path)

    @property
    def _busy_threads(self) -> int:
        return torch.get_num_threads() if self._spec.device == "cpu" else 1

    def _build(self, spec: Spec) -> LoadedModel:
        if self._code.code.loader != "script":
            return programs.build(self._code, spec)
        loaded, self._found = script.build(self._code.code, spec)
        return loaded

    def _configure(self, spec: Spec) -> None:
        self._spec, self._device = spec, devices.open_device(spec.device)
        torch.set_num_threads(spec.threads)
        torch.set_grad_enabled(spec.training or not (spec.eval_nograd or spec.generate))
        repeatable = spec.deterministic or spec.kind == "accuracy"
        torch.backends.cudnn.benchmark = spec.cudnn_benchmark and not repeatable
        torch.backends.cudnn.deterministic = spec.cudnn_deterministic or repeatable
        if repeatable:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            in_eager = spec.backend == "eager"
            turn_on = determinism.for_eager() if in_eager else torch.use_deterministic_algorithms
            turn_on(True, warn_only=not spec.deterministic)
        if (tf32 := spec.allows_tf32) is not None:
            torch.backends.cudnn.allow_tf32 = tf32
            # Left alone if it is right: the flag cannot be read once it is set in two ways.
            if tf32 != (torch.backends.cuda.matmul.fp32_precision == "tf32"):
                torch.backends.cuda.matmul.allow_tf32 = tf32
        if spec.upstream and spec.kind != "accuracy":
            torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)

    @contextmanager
    def _restoring_inputs(self) -> Iterator[None]:
        yield
        if self._spec.kind != "accuracy":
            self._workload.restore_inputs()

    def _seconds_since(self, started: float) -> float:
        self._device.synchronize()
        return time.perf_counter() - started
