"""Which environment variables change a case's speed, and so are stored. Never a secret."""

import re
from collections.abc import Collection, Mapping

from benchfleet.scheduler.worker.host import visibility

_FAMILIES = re.compile(
    r"(CUDA|CUBLAS|CUBLASLT|CUDNN|NCCL|TRITON|HIP|HSA|MIOPEN|ROCBLAS|HIPBLASLT|SYCL|ZE"
    r"|OMP|GOMP|KMP|MKL|DNNL|ONEDNN|OPENBLAS|MALLOC|TCMALLOC|PYTORCH_(CUDA|HIP|MPS|TUNABLEOP)"
    r"|TORCH_(CUDNN|BLAS|LINALG|ALLOW_TF32)|PYTORCH_NO_CUDA|NVIDIA_TF32)_|TORCH_(TRACE|LOGS)$"
)
_SECRET_OR_IDLE = re.compile(
    r"TOKEN|SECRET|PASS|KEY|CRED|AUTH|_PIN$|_(PATH|DIR|HOME|ROOT|FILE|VERSION)$"
)
# Anyone may put anything under a family's prefix, so text is stored only from these.
_TEXT_SETTINGS = re.compile(
    r"PYTORCH_(\w+_)?ALLOC_CONF|MALLOC_CONF|GLIBC_TUNABLES|LD_PRELOAD|ATEN_CPU_CAPABILITY"
    r"|CUBLAS_WORKSPACE_CONFIG|CUDA_(MODULE_LOADING|DEVICE_ORDER|SCALE_LAUNCH_QUEUES)"
    r"|OMP_(PROC_BIND|PLACES|SCHEDULE|WAIT_POLICY)|KMP_AFFINITY|GOMP_CPU_AFFINITY"
    r"|MKL_(CBWR|ENABLE_INSTRUCTIONS|THREADING_LAYER)|NCCL_(ALGO|PROTO)|MIOPEN_FIND_MODE"
    r"|(DNNL|ONEDNN)_(MAX_CPU_ISA|DEFAULT_FPMATH_MODE)|ZE_FLAT_DEVICE_HIERARCHY"
)
_NUMBER_OR_SWITCH = re.compile(r"-?[\d.]{0,12}|true|false|on|off|yes|no", re.IGNORECASE)
WITHHELD = "(set)"


def speed_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The compiler's own variables are not among them, since those are part of a setting."""
    chosen = {}
    for name, value in sorted(environment.items()):
        if _TEXT_SETTINGS.fullmatch(name):
            chosen[name] = value
        elif _FAMILIES.match(name) and not (
            _SECRET_OR_IDLE.search(name) or name in visibility.VARIABLES
        ):
            chosen[name] = _storable(value)
    return chosen


def named_variables(environment: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    """Returns the variables among `names` that are set, such as a model's own switches."""
    present = (name for name in names if name in environment and not _SECRET_OR_IDLE.search(name))
    return {name: _storable(environment[name]) for name in present}


def _storable(value: str) -> str:
    return value if _NUMBER_OR_SWITCH.fullmatch(value) else WITHHELD
