"""Every private name of torch that a case process uses, with what is lost where a release lacks it.

A name is looked up only when it is needed. Asking for one that has moved raises `Lacking`, which
skips the case unless the caller can do without. Either way the process notes it for the worker.
"""

import importlib
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import reduce, wraps
from typing import Any, ParamSpec, TypeVar

from ...schemas.doubts import DoubtCode
from .errors import Skip
from .protocol import Lack

P = ParamSpec("P")
T = TypeVar("T")


class Lacking(Skip):
    pass


@dataclass(frozen=True)
class PrivateName:
    """`place` is `module:attribute.attribute`. A name that guards the truth has a `doubt`."""

    place: str
    loss: str
    doubt: DoubtCode | None = None
    # An argument that only some releases of the function take.
    keyword: str | None = None
    # Says whether a torch that is built like this one should have it.
    is_expected: Callable[[Any], bool] = lambda torch: True

    def __str__(self) -> str:
        return self.place.replace(":", ".") + (f"({self.keyword}=)" if self.keyword else "")

    @property
    def module(self) -> str:
        return self.place.partition(":")[0]

    @property
    def attribute(self) -> str:
        return self.place.partition(":")[2].rpartition(".")[2]

    @property
    def lack(self) -> Lack:
        return Lack(str(self), self.loss, self.doubt)

    def get(self) -> Any:
        return self.of(self.owner())

    def of(self, instance: object) -> Any:
        try:
            return getattr(instance, self.attribute)
        except AttributeError:
            raise self._lacking() from None

    def need(self) -> None:
        owner = self.owner()
        if self.keyword:
            is_there = self.keyword in inspect.signature(self.of(owner)).parameters
        else:
            is_there = hasattr(owner, self.attribute) or _gives_instances(owner, self.attribute)
        if not is_there:
            raise self._lacking()

    def exists(self) -> bool:
        with suppress(Lacking):
            self.need()
            return True
        return False

    def set(self, value: object) -> None:
        self.need()
        setattr(self.owner(), self.attribute, value)

    def set_if_there(self, value: object) -> None:
        with suppress(Lacking):
            self.set(value)

    @contextmanager
    def set_for_now(self, value: object) -> Iterator[None]:
        before = self.get()
        self.set(value)
        try:
            yield
        finally:
            self.set(before)

    def owner(self) -> Any:
        module, _, path = self.place.partition(":")
        try:
            found = sys.modules.get(module) or importlib.import_module(module)
            return reduce(getattr, path.split(".")[:-1], found)
        except (ImportError, AttributeError):
            raise self._lacking() from None

    def _lacking(self) -> Lacking:
        missed[self] = None
        version = sys.modules["torch"].__version__
        return Lacking(self.lack.sentence(f"torch {version}"))


# The names that this process has asked for in vain, in order.
missed: dict[PrivateName, None] = {}


def _gives_instances(owner: Any, attribute: str) -> bool:
    """Reads the class's constructors, since most of these classes cannot be made for a trial."""
    classes = owner.__mro__ if isinstance(owner, type) else ()
    codes = (getattr(inspect.unwrap(one.__init__), "__code__", None) for one in classes)  # type: ignore[misc]
    return any(attribute in (*code.co_names, *code.co_consts) for code in codes if code)


def or_none(measure: Callable[P, T]) -> Callable[P, T | None]:
    """Makes a figure null where a name that it needs has moved."""

    @wraps(measure)
    def measured(*args: P.args, **kwargs: P.kwargs) -> T | None:
        with suppress(Lacking):
            return measure(*args, **kwargs)
        return None

    return measured


def has_imported_dynamo() -> bool:
    """A plain eager case does not import it, since that takes seconds."""
    return _DYNAMO in sys.modules


def import_dynamo() -> None:
    importlib.import_module(_DYNAMO)


def version_of(tensor: Any) -> int:
    """Counts the writes to a tensor. One that was made in inference mode keeps no count."""
    return 0 if tensor.is_inference() else int(VERSION.of(tensor))


def need_key(counts: Counter[str], key: str, known: tuple[str, ...]) -> None:
    """A counter gives 0 for a key that was renamed, so a stranger in its place is taken for it."""
    if key not in counts and counts.keys() - known:
        raise replace(COUNTERS, place=f"{COUNTERS.place}[{key}]")._lacking()


def names() -> list[PrivateName]:
    return [one for one in globals().values() if isinstance(one, PrivateName)]


def all_that_are_lacking() -> list[Lack]:
    expected = (one for one in names() if one.is_expected(sys.modules["torch"]))
    return [one.lack for one in expected if not one.exists()]


_DYNAMO = "torch._dynamo"
_DYNAMO_CONFIG, _INDUCTOR_CONFIG = "torch._dynamo.config", "torch._inductor.config"
_NOT_EXPLAINED = "--explain cannot say where a step's time goes"
_NO_HASH = "code_hash is null, and no generated code is kept"
_NO_PHASES = "compile_phases_s is null"
_NO_CALL_PHASES = "compile_calls_by_phase is null"
_NO_DEBUG_FILES = "torch's debug files are not kept"
_NOT_NATIVE = "16-bit types are taken to be emulated on the CPU"


def _refused(what: str) -> str:
    return f"{what} cannot be measured"


def _is_before_get_capabilities(torch: Any) -> bool:
    return not hasattr(torch.cpu, "get_capabilities")


# Tensors, operators and modules
DISPATCH_MODE = PrivateName(
    "torch.utils._python_dispatch:TorchDispatchMode",
    "flops is null, what really ran is not observed, and accuracy cannot be checked",
    "unobserved",
)
SCHEMA = PrivateName(
    "torch._ops:OpOverload._schema", "flops is null, and accuracy cannot be checked"
)
VERSION = PrivateName(
    "torch:Tensor._version",
    "a model that carries state between steps goes unnoticed, and scripts and `reduce` are refused",
    "unguarded",
)
BASE = PrivateName("torch:Tensor._base", "a model that writes into its inputs cannot be checked")
SPARSE_INDICES = PrivateName("torch:Tensor._indices", "a sparse model's peak memory is null")
SPARSE_VALUES = PrivateName("torch:Tensor._values", "a sparse model's peak memory is null")
APPLY = PrivateName("torch.nn:Module._apply", "--channels-last changes only the inputs' layout")
PARAMETERS = PrivateName("torch.nn:Module._parameters", _refused("a script"))
BUFFERS = PrivateName("torch.nn:Module._buffers", "a buffer that is None is not restored")
SUBMODULES = PrivateName("torch.nn:Module._modules", "a submodule that is None is not restored")
SCALER_IS_ENABLED = PrivateName("torch.amp:GradScaler._enabled", _refused("a script's training"))
SET_DETERMINISTIC = PrivateName(
    "torch._C:_set_deterministic_algorithms", "deterministic cases take longer to start"
)
EXTENSION_FILE = PrivateName("torch._C:__file__", "a rebuilt torch may get its old toolchain")

# Devices and ranks
HAS_AVX512_BF16 = PrivateName(
    "torch.cpu:_is_avx512_bf16_supported", _NOT_NATIVE, is_expected=_is_before_get_capabilities
)
HAS_AMX_BF16 = PrivateName(
    "torch.cpu:_is_amx_tile_supported", _NOT_NATIVE, is_expected=_is_before_get_capabilities
)
HAS_AMX_FP16 = PrivateName(
    "torch.cpu:_is_amx_fp16_supported", _NOT_NATIVE, is_expected=_is_before_get_capabilities
)
CLEAR_CUBLAS = PrivateName(
    "torch._C:_cuda_clearCublasWorkspaces",
    "peak memory on CUDA is null",
    is_expected=lambda torch: torch.backends.cuda.is_built(),
)
COLLECTIVES_BEGUN = PrivateName(
    "torch.distributed:ProcessGroup._get_sequence_number_for_group",
    "the rank that hangs may not be the one that is named",
    is_expected=lambda torch: torch.distributed.is_available(),
)
PENDING_TENSOR = PrivateName(
    "torch.distributed._functional_collectives:AsyncCollectiveTensor",
    "a step's last collective may end off the clock",
    "unguarded",
    is_expected=lambda torch: torch.distributed.is_available(),
)

# The profiler
PROFILE_RESULTS = PrivateName(
    "torch.autograd.profiler:profile.kineto_results",
    f"peak memory on a CPU and collective_ms are null, and {_NOT_EXPLAINED}",
)
QUICK_MARK = PrivateName("torch._C:_profiler._RecordFunctionFast", _NOT_EXPLAINED)
CALL = PrivateName("torch.nn:Module._call_impl", _NOT_EXPLAINED)
REPLACED_CALL = PrivateName("torch.nn:Module._compiled_call_impl", _NOT_EXPLAINED)
HAS_KERNEL = PrivateName("torch._C:_dispatch_has_kernel", _NOT_EXPLAINED)
LOADED_CODE = PrivateName("torch._inductor.codecache:PyCodeCache.modules", _NOT_EXPLAINED)

# What dynamo says of its work
COUNTERS = PrivateName(
    "torch._dynamo.utils:counters",
    "the counts of graphs, breaks, skips and cache hits are null, and a side that is not what it "
    "claims, eager or compiled, goes unnoticed",
    "unguarded",
)
COMPILES_BY_FRAME = PrivateName(
    "torch._dynamo.convert_frame:FRAME_COMPILE_COUNTER",
    "recompiles is null, and a recompile in the timed loop goes unnoticed",
    "unguarded",
)
GUARD_FAILURES = PrivateName("torch._dynamo.utils:guard_failures", "recompile_reasons is null")
BREAK_REASONS = PrivateName(
    "torch._dynamo.output_graph:graph_break_reasons", "graph_break_reasons is null"
)
PHASE_TIMES = PrivateName("torch._dynamo.utils:cumulative_time_spent_ns", _NO_PHASES)
FUNCTION_TIMES = PrivateName("torch._dynamo.utils:compilation_time_metrics", _NO_PHASES)
AOT_AUTOGRAD_BEGINS = PrivateName(
    "torch._dynamo.output_graph:OutputGraph.call_user_compiler", _NO_CALL_PHASES
)
INDUCTOR_BEGINS = PrivateName("torch._inductor.compile_fx:_compile_fx_inner", _NO_CALL_PHASES)
KERNELS_BEGIN = PrivateName(
    "torch._inductor.codecache:PyCodeCache.load_by_key_path", _NO_CALL_PHASES
)

# What dynamo is told
SUPPRESS_ERRORS = PrivateName(
    f"{_DYNAMO_CONFIG}:suppress_errors", "a compile that fails may quietly run eager", "unguarded"
)
FAIL_AT_LIMIT = PrivateName(
    f"{_DYNAMO_CONFIG}:fail_on_recompile_limit_hit",
    "a frame that recompiles too often may quietly run eager",
    "unguarded",
)
RECOMPILE_LIMIT = PrivateName(
    f"{_DYNAMO_CONFIG}:recompile_limit", "an accuracy check may meet the limit on recompiles"
)
TOTAL_RECOMPILE_LIMIT = PrivateName(
    f"{_DYNAMO_CONFIG}:accumulated_recompile_limit",
    "an accuracy check may meet the limit on recompiles",
)
OPTIMIZE = PrivateName(f"{_DYNAMO}:optimize", "a model cannot call it, and nothing else is lost")
MARK_DYNAMIC = PrivateName(f"{_DYNAMO}:mark_dynamic", _refused("--dynamic-batch-only"))
MARK_STATIC_ADDRESS = PrivateName(
    f"{_DYNAMO}:mark_static_address", "an encoder-decoder's generation may lose cudagraphs"
)
_MARK_UNBACKED = "torch._dynamo.decorators:mark_unbacked"
MARK_UNBACKED = PrivateName(_MARK_UNBACKED, _refused("--unbacked-batch-only"))
UNBACKED_SYMBOL = PrivateName(
    _MARK_UNBACKED, "each input's unbacked batch size is a symbol of its own", keyword="shape_id"
)
UNBACKED_HINT = PrivateName(
    _MARK_UNBACKED, "kernels are not tuned for an unbacked batch's size", keyword="hint_override"
)
UNBACKED_LEAST = PrivateName(
    _MARK_UNBACKED, "the compiler must allow for an unbacked batch of none", keyword="min"
)
DONATED_BUFFER = PrivateName(
    "torch._functorch.config:donated_buffer", "an operator's compiled backward pass may fail"
)
UPSTREAMS_LOSS = PrivateName(
    "torch._dynamo.testing:reduce_to_scalar_loss", _refused("upstream's training step")
)
UPSTREAMS_COPY = PrivateName(
    "torch._dynamo.utils:clone_input", _refused("upstream's training step")
)

# Inductor
OPTIONS = PrivateName(f"{_INDUCTOR_CONFIG}:get_config_copy", _refused("--inductor-config"))
OPTIONS_OF_MODE = PrivateName(
    "torch._inductor:list_mode_options", _refused("--inductor-compile-mode")
)
FREEZING = PrivateName(f"{_INDUCTOR_CONFIG}:freezing", _refused("--freezing"))
EAGERS_RANDOM = PrivateName(
    f"{_INDUCTOR_CONFIG}:fallback_random", "inductor's accuracy cannot be checked"
)
CUDAGRAPHS = PrivateName(f"{_INDUCTOR_CONFIG}:triton.cudagraphs", _refused("cudagraphs"))
NO_REPLAY = PrivateName(
    f"{_INDUCTOR_CONFIG}:triton.force_cudagraphs_warmup",
    f"under cudagraphs peak memory is null, and {_NOT_EXPLAINED}",
)
TUNES_ELSEWHERE = PrivateName(
    f"{_INDUCTOR_CONFIG}:autotune_in_subproc", "lanes do not compile at the same time"
)
BENCHMARKER = PrivateName(
    "torch._inductor.runtime.benchmarking:benchmarker", "lanes do not compile at the same time"
)
WAIT_FOR_POOL = PrivateName(
    "torch._inductor.async_compile:AsyncCompile.wait_pool_ready",
    "a cold start includes starting the compile workers",
    "unguarded_start",
)
BUILD_KERNEL = PrivateName(
    "torch._inductor.codecache:CppPythonBindingsCodeCache.load_pybinding",
    "toolchain_s is null, and a cold start may include preparing the toolchain",
    "unguarded_start",
)
TRUST_THE_ISA = PrivateName(
    f"{_INDUCTOR_CONFIG}:cpp.vec_isa_ok", "the toolchain takes longer to prepare"
)
FALLBACK_OPERATOR = PrivateName(
    "torch._inductor.ir:FallbackKernel.op_overload", "fallbacks and fallback_operators are null"
)
HAND_OVER_CODE = PrivateName("torch._inductor.graph:GraphLowering.save_output_code", _NO_HASH)
CODE_FILE = PrivateName("torch._inductor.graph:GraphLowering.cache_path", _NO_HASH)
IS_BACKWARD = PrivateName("torch._inductor.graph:GraphLowering.is_backward", _NO_HASH)
CURRENT_LOWERING = PrivateName("torch._inductor.virtualized:V.graph", _NO_HASH)
AOT_COMPILE = PrivateName("torch._inductor:aoti_compile_and_package", _refused("aot_inductor"))
AOT_LOAD = PrivateName("torch._inductor:aoti_load_package", _refused("aot_inductor"))

# Evidence
DYNAMOS_SETTINGS = PrivateName(f"{_DYNAMO_CONFIG}:_config", "dynamo's settings are not kept")
AUTOGRADS_SETTINGS = PrivateName(
    "torch._functorch.config:_config", "AOTAutograd's settings are not kept"
)
INDUCTORS_SETTINGS = PrivateName(f"{_INDUCTOR_CONFIG}:_config", "inductor's settings are not kept")
TRACE_HANDLER = PrivateName("torch._logging._internal:LOG_TRACE_HANDLER", _NO_DEBUG_FILES)
DEBUG_FOLDER = PrivateName(f"{_DYNAMO_CONFIG}:debug_dir_root", _NO_DEBUG_FILES)
SETTINGS = (DYNAMOS_SETTINGS, AUTOGRADS_SETTINGS, INDUCTORS_SETTINGS)

# Reducing
_NOT_WRITTEN = "`reduce` cannot write down some operators"
_BISECTOR, _NO_PASS = "torch._inductor.compiler_bisector", "`reduce` names no guilty pass"
TRANSFORM_UNDER_WAY = PrivateName(
    "torch._C:_functorch.peek_interpreter_stack", "`reduce` fails on a model that uses torch.func"
)
OPERATOR = PrivateName("torch._ops:OpOverload", _NOT_WRITTEN)
OVERLOADED_OPERATOR = PrivateName("torch._ops:OpOverloadPacket", _NOT_WRITTEN)
NATIVE_LAYERS = PrivateName("torch:_C._nn", _NOT_WRITTEN)
NATIVE_FUNCTIONS = PrivateName("torch:_C._VariableFunctions", _NOT_WRITTEN)
SUBSYSTEMS = PrivateName(f"{_BISECTOR}:BACKENDS", _NO_PASS)
BISECTED_SUBSYSTEM = PrivateName(f"{_BISECTOR}:BisectSubsystem", _NO_PASS)
IS_BISECTING = PrivateName(f"{_BISECTOR}:CompilerBisector.bisection_enabled", _NO_PASS)
IS_SWITCHED_OFF = PrivateName(f"{_BISECTOR}:CompilerBisector.disable_subsystem", _NO_PASS)

# What the first torch.compile would otherwise import on the clock. Each release has its own.
COMPILER_MODULES = (
    "torch._dynamo.backends.inductor",
    "torch._inductor.compile_fx",
    "torch._inductor.codegen.cpp",
    "torch._inductor.fx_passes.mkldnn_fusion",
    "torch._inductor.fx_passes.fuse_attention",
    "torch._inductor.fx_passes.pad_mm",
    "torch._inductor.choices",
    "torch.distributed.tensor.experimental._func_map",
    "torch.export._trace",
    "sympy.physics.units",
    "sympy.tensor.tensor",
)
# These import code generators, or hash the installed torch and triton, and remember the result.
COMPILER_SETUP = (
    ("torch._inductor.codegen.common", "init_backend_registration"),
    ("torch._inductor.codecache", "torch_key"),
    ("torch._inductor.runtime.triton_compat", "triton_key"),
)
