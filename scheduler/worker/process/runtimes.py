"""Which interpreter a case needs, and the environment in which that is started."""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchfleet.scheduler.worker.host.visibility import NO_GPU, showing, visibility_in
from benchfleet.scheduler.worker.messages import Placement, WorkerConfig
from benchfleet.scheduler.worker.process.warm_parent import Launch
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.masking import learn, revealed
from benchfleet.schemas.setting import BACKENDS_OF_INDUCTOR, Method, Setting, is_compiler_variable


@dataclass(frozen=True)
class Runtime:
    """All that is fixed when an interpreter starts. Torch reads most variants on import."""

    python: str
    variants: tuple[tuple[str, str], ...]
    threads: int
    allocator: str
    # Runtimes that differ only in this are independent starts of the same thing.
    replica: int = 0


class Runtimes:
    def __init__(self, config: WorkerConfig, placement: Placement, cores: list[int]) -> None:
        self.config, self._placement, self._cores = config, placement, cores
        self._base = dict(os.environ) if config.environment is None else config.environment
        for variables in (os.environ, self._base):
            learn(variables)
        self._visibility = visibility_in(os.environ) if placement.gpu else NO_GPU

    def of(self, setting: Setting, method: Method | None = None, replica: int = 0) -> Runtime:
        method, variants = method or self.config.method, revealed(setting.env)
        learn(variants)
        if path := variants.get("PYTHONPATH"):
            entries = (str(self.config.working_folder / entry) for entry in path.split(os.pathsep))
            variants["PYTHONPATH"] = os.pathsep.join(entries)
        if method.lanes > 1 and setting.kind == "accuracy":
            # It has fewer cores than threads, and one that spun would hold up the others.
            variants["OMP_WAIT_POLICY"] = "PASSIVE"
        return Runtime(
            self._find_python(setting.python or method.python),
            tuple(sorted(variants.items())),
            setting.threads or method.threads or self._placement.threads,
            method.allocator,
            replica,
        )

    def launch(self, runtime: Runtime, toolchain_folder: Path) -> Launch:
        variants, steady = dict(runtime.variants), runtime.allocator == "steady"
        if self.config.comparison and steady and "GLIBC_TUNABLES" not in self._base:
            variants = _HUGE_PAGES | variants
        return Launch(
            runtime.python,
            case_environment(self._base, variants, runtime.threads, self._visibility, steady),
            self._cores,
            toolchain_folder,
            dynamo=any(map(_imports_dynamo, self.config.settings)),
            inductor=any(
                setting.backend in BACKENDS_OF_INDUCTOR for setting in self.config.settings
            ),
            ranks=any(setting.parallel for setting in self.config.settings),
            toolchain_cache=str(
                self.config.working_folder / cache_folder(self._base) / "toolchains"
            ),
        )

    def _find_python(self, requested: str | None) -> str:
        if requested is None:
            return sys.executable
        # Not resolved: a virtual environment's python is a link that must not be followed.
        name = str(self.config.working_folder / requested) if "/" in requested else requested
        if (found := shutil.which(name, path=self._base.get("PATH"))) is None:
            inside = f"{requested.rstrip('/')}/bin/python"
            is_venv = (self.config.working_folder / inside).exists()
            hint = f"; did you mean {inside}?" if is_venv else ""
            raise UserError(f"--python {requested}: no such program on the worker{hint}")
        return found


def cache_folder(environment: Mapping[str, str]) -> Path:
    """All in it can be made again, so it may be deleted at any time."""
    usual = environment.get("XDG_CACHE_HOME") or Path(environment.get("HOME", "~"), ".cache")
    return Path(environment.get("BENCHFLEET_CACHE_DIR") or Path(usual, "benchfleet")).expanduser()


def _imports_dynamo(setting: Setting) -> bool:
    """Optimizers, deterministic mode and dispatch modes all import dynamo, even under eager."""
    plain = (setting.backend, setting.mode, setting.kind) == ("eager", "inference", "performance")
    return (
        not plain or setting.precision == "amp" or setting.deterministic or bool(setting.parallel)
    )


_NO_REMOTE_CACHES = dict.fromkeys(
    (
        "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE",
        "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE",
        "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE",
        "TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE",
        "TORCH_DYNAMO_AUTOMATIC_DYNAMIC_REMOTE_PGO",
    ),
    "0",
)
_OTHER_CACHE_SWITCHES = ("TRITON_CACHE_MANAGER", "TRITON_REMOTE_CACHE_BACKEND")

# glibc moves these thresholds as a process runs, so whether each step pays to map its tensors
# afresh is luck, and differs between processes. Fixed and large, freed memory is always reused.
_STEADY_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 36),
    # Older releases refuse so large a threshold.
    "MALLOC_MMAP_MAX_": "0",
}

# Which small pages a process happens to get decides how its tensors collide in the caches, and that
# is much of what makes two processes differ.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def case_environment(
    base: Mapping[str, str],
    variants: Mapping[str, str],
    threads: int,
    visibility: Mapping[str, str],
    steady: bool,
) -> dict[str, str]:
    # The compiler sees only the variants that the case names, whatever the node has set.
    environment = {
        name: value
        for name, value in base.items()
        if not (name.startswith("RAY_") or is_compiler_variable(name))
        and name not in _OTHER_CACHE_SWITCHES
    }
    environment |= {**(_STEADY_ALLOCATOR if steady else {}), **variants}
    return {
        **showing(environment, visibility),
        **_NO_REMOTE_CACHES,
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "CCACHE_DISABLE": "1",
        # Lets an import ask whether CUDA exists without initialising it, which would spoil a fork.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    }


def allocator_in_effect(environment: Mapping[str, str], libc: str, requested: str) -> str:
    if "malloc" in environment.get("LD_PRELOAD", ""):
        return "preloaded"
    return requested if libc == "glibc" else "system"
