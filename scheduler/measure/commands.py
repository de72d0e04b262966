"""The commands that a case process takes. Each public method is one, and returns its reply."""

import importlib.util
import operator
import os
import time
from pathlib import Path
from typing import Any

import torch

from . import accuracy, backends, compile_counters, devices
from .closeness import Mismatch, check_close
from .model_code import ModelCode
from .spec import Spec
from .subject import Subject, has_batch_size, seed_everything
from .tensors import named_tensors
from .timing import time_steps
from .wire import Reply, Verdict
from .workload import Side, workload_for


class Commands:
    def probe(self, device: str | None) -> Reply:
        """Uses the device (by default the accelerator, else the CPU), and describes it."""
        chosen = devices.open_device(device or devices.default_type())
        torch.ones(1, device=chosen.type).add(1).item()
        return {"type": chosen.type, **chosen.facts()}

    def inventory(self) -> Reply:
        return {"accelerators": devices.inventory()}

    def backends(self) -> Reply:
        return {"names": backends.known_names()}

    def missing_packages(self, names: list[str]) -> Reply:
        return {"names": [name for name in names if not importlib.util.find_spec(name)]}

    def describe(self, folder: str, builder: str = "model.py") -> Reply:
        """Imports the model's code, and returns the batch-size rules that it declares."""
        self._code = ModelCode(Path(folder), builder)
        return self._code.batch_size_rules()

    def load(self, **fields: Any) -> Reply:
        spec = Spec(**fields)
        self._device = devices.open_device(spec.device)
        _configure_torch(spec)
        backends.check_supported(spec)
        started = time.perf_counter()
        self.subject = Subject.build(self._code, spec)
        if spec.kind == "performance":
            self._workload = workload_for(self.subject)
        self._device.synchronize()
        load_s = time.perf_counter() - started
        shapes = [list(tensor.shape) for tensor in self.subject.inputs]
        batched = has_batch_size(shapes, self._code, spec)
        return {"load_s": load_s, "unbatched_shapes": None if batched else shapes}

    def load_calibration(self, **fields: Any) -> Reply:
        """Loads a small fixed workload, for preparing a toolchain or measuring noise."""
        spec = Spec(**fields)
        self._device = devices.open_device(spec.device)
        _configure_torch(spec)
        layers = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU())
        self.subject = Subject(spec, layers, (torch.randn(512, 256),), {}).placed()
        self._workload = workload_for(self.subject)
        return {}

    def first_call(self) -> Reply:
        started = time.perf_counter()
        self._workload.step("backend")()
        self._device.synchronize()
        seconds = time.perf_counter() - started
        return {"seconds": seconds, **backends.report(self.subject.spec)}

    def compilation(self) -> Reply:
        """What has been compiled so far. Fails if the backend quietly ran eager."""
        backends.check_compiled(self.subject.spec)
        return backends.report(self.subject.spec)

    def time_block(self, side: Side, steps: int) -> Reply:
        compilations = compile_counters.compilations()
        reply = time_steps(self._workload.step(side), steps, self._device)
        if side == "backend" and compile_counters.compilations() != compilations:
            reply["recompiled"] = compile_counters.last_recompile_reason()
        return reply | self._workload.check()

    def peak_memory(self, side: Side) -> Reply:
        transient = self._device.peak_during(self._workload.step(side))
        if side == "backend" and self.subject.spec.uses_cudagraphs:
            transient += self._device.graph_pool_bytes()
        return {"bytes": self._workload.resident_bytes() + transient}

    def check_amp(self) -> Reply:
        return {"idle": self.subject.amp_is_idle()}

    def check_accuracy(self, tolerance: float | None) -> Reply:
        return accuracy.check_accuracy(self.subject, tolerance)

    def check_against_eager(self) -> Reply:
        """For backends that can capture the wrong program, as tracing does, without an error."""
        if not backends.may_miscapture(self.subject.spec):
            return {}
        outputs = []
        for forward in (backends.prepare(self.subject), self.subject.module):
            seed_everything()
            with self.subject.autocast():
                output = forward(*self.subject.args, **self.subject.kwargs)
            outputs.append({n: t.detach().clone() for n, t in named_tensors(output, "output")})
        actual, eager = outputs
        try:
            check_close(actual, eager, eager, 5 * accuracy.default_tolerance(self.subject))
        except Mismatch as mismatch:
            return {"mismatch": f"{self.subject.spec.backend} differs from eager: {mismatch}"}
        return {}

    def trace(self, path: str) -> Reply:
        sides: tuple[Side, ...] = ("eager", "backend")
        with torch.profiler.profile(record_shapes=True) as profile:
            for side in sides:
                with torch.profiler.record_function(f"{side} step"):
                    self._workload.step(side)()
                    self._device.synchronize()
        profile.export_chrome_trace(path)
        return {}

    def read(self, attribute: str) -> Reply:
        """An attribute of the loaded module, by its dotted name."""
        try:
            return {"value": operator.attrgetter(attribute)(self.subject.module)}
        except AttributeError as error:
            raise Verdict(str(error)) from error


def _configure_torch(spec: Spec) -> None:
    torch.set_num_threads(spec.threads)
    torch.set_grad_enabled(spec.training or not spec.eval_nograd)
    repeatable = spec.deterministic or spec.kind == "accuracy"
    torch.backends.cudnn.benchmark = spec.cudnn_benchmark and not repeatable
    torch.backends.cudnn.deterministic = spec.cudnn_deterministic or repeatable
    if repeatable:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=not spec.deterministic)
    if spec.kind == "accuracy":
        # TF32 would widen eager's own error, and with it the backend's bound.
        torch.backends.cudnn.allow_tf32 = False
