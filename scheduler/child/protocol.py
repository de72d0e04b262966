"""All that a worker and its child processes say to each other. Both ends import this.

A message is a line of JSON, on a socket that no model prints to. The types are the standard
library's, since a case's interpreter need have nothing but torch. A reply's field that is named
like a column goes into that column, and a `Failure` may come in a reply's place. Before its
reply, a command may send `{"alone": true}` and later `{"alone": false}`, to have its device alone
in between; each is answered by `null`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self

from ...schemas.doubts import Doubt, DoubtCode
from ...schemas.evidence import Environment, GeneratedGraph, Pass, Source
from ...schemas.failure import Failure
from ...schemas.reduction import Fault, ModelListing, Tried, TrySwitches
from ...schemas.setting import DeviceType, Mode, Setting

Side = Literal["eager", "backend"]
Arithmetic = Literal["float32", "tf32", "float16", "bfloat16"]
SIDES: tuple[Side, ...] = ("eager", "backend")
# The fields of a spec that a hook gets by naming them.
OFFERED_TO_HOOKS = (
    *("scale", "input_set", "params", "pretrained", "detections"),
    *("batch_size", "mode", "kind", "device", "data_dir", "prompt_tokens", "new_tokens"),
)
TOLERANCES = {"float32": 1e-4, "float16": 2e-3, "bfloat16": 1e-2}
# With no reference, both sides' rounding must fit within the tolerance alone.
WITHOUT_REFERENCE = 5
# It is more than a vector register holds, so the kernel's main loop and its tail both run.
_PAST_A_VECTOR = 19
# In a rank's temporary folder: a named pipe that gives its `RankPosition`, even during a command.
POSITION_PIPE = "position"
# Likewise: a JSON list of the uses of the subsystem that a try of `reduce` switches off.
USES_FILE = "uses.json"
# Where a checkout may keep its packages. The first is where a build of ours installs them.
BUILT_LAYOUT = "_built"
LAYOUTS = (BUILT_LAYOUT, "src", "python", "lib", "")
# It holds a `TreePlace` for an interpreter that must import even torch from there.
TREE_VARIABLE = "BENCHFLEET_TREE"


def other_sizes(size: int) -> list[int]:
    """Returns the sizes that a dynamic dimension is also checked at."""
    near = (size + 1, size - 1, size + 3 + size % 2, size // 2, size + size // 2, size // 4 | 1)
    each = dict.fromkeys([*near, 2 * size + 1, max(size, _PAST_A_VECTOR)])
    return [new for new in each if 1 < new != size]


class Mergeable:
    """On several devices, the ranks' replies of such a type become one by its own `merged`."""

    @classmethod
    def merged(cls, each: list[Self]) -> Self:
        raise NotImplementedError


def _largest(values: Iterable[Any]) -> Any:
    return max((value for value in values if value is not None), default=None)


def _slowest(each: Iterable[list[float]]) -> list[float]:
    return [*map(max, zip(*each, strict=True))]


def _doubts_of_ranks(each: list[Any]) -> list[Doubt]:
    """A doubt that only some ranks have names the first of them."""
    first = {doubt: rank for rank, one in reversed([*enumerate(each)]) for doubt in one.suspect}
    return [
        doubt
        if all(doubt in one.suspect for one in each)
        else replace(doubt, text=f"{doubt.text}, on rank {rank}")
        for doubt, rank in first.items()
    ]


@dataclass(frozen=True)
class WarmUp:
    """This first message tells a warm parent what to import and prepare."""

    dynamo: bool
    inductor: bool
    ranks: bool = False
    # Where the toolchain's files are kept between invocations.
    toolchain_cache: str | None = None


@dataclass(frozen=True)
class Versions:
    import_s: float
    torch_version: str
    torch_git_version: str | None
    python_version: str
    # What torch was built for, which it can say even where the driver is unusable.
    torch_cuda: str | None = None
    torch_hip: str | None = None


@dataclass(frozen=True)
class ParentReady:
    versions: Versions
    libc: str
    toolchain_s: float | None = None
    toolchain_error: str | None = None


@dataclass(frozen=True)
class NewCase:
    """It asks a warm parent for a case process. Without `fork`, the parent becomes that process."""

    fork: bool
    tmp: str
    cache: str
    is_rank: bool = False


@dataclass(frozen=True)
class NewTwin:
    """It asks a warm parent to fork another, which takes its requests on a socket of its own.

    The twin imports `libraries`, and replies with its id, or with None if it cannot be used.
    """

    libraries: list[str]
    # Whether it moves its heap by chance, as a process that was started anew would have it.
    shuffles: bool = False


@dataclass(frozen=True)
class Exit:
    """A warm parent sends this when its case ends, and the supervisor when the parent does."""

    of: Literal["case", "parent"]
    code: int


@dataclass(frozen=True)
class TreePlace:
    """An arm's own copy of a repository, and the user's checkouts that it stands in for."""

    folder: str
    homes: list[str]
    is_built: bool


@dataclass(frozen=True)
class Code:
    """Where a model's code is, and what form it has."""

    folder: str
    builder: str = "model.py"
    loader: str = "hooks"
    params: dict[str, Any] = field(default_factory=dict)
    # A whole job runs as it is written.
    may_compile: bool = False
    # The function that is its training step.
    step: str | None = None
    # Both are from its folder.
    working_folder: str = "."
    import_path: list[str] = field(default_factory=list)
    # Where the user is, if a backend of the user's may be imported from there.
    backend_folder: str | None = None


@dataclass(frozen=True)
class Spec(Setting):
    """A setting with everything decided, and what the model's metadata adds to it."""

    device: DeviceType = "cpu"
    batch_size: int = 1
    threads: int = 1
    # The one that upstream's method would give this model on CUDA.
    upstreams_optimizer: str = "adam"
    # Whether other cases may be under way on its device.
    has_lanes: bool = False
    # Whether it is measured by upstream's method.
    upstream: bool = False
    params: dict[str, Any] = field(default_factory=dict, hash=False)
    # Whether the setting changed any of those.
    changes_params: bool = False
    workload: str = "step"
    # Whether a model that has an `invoke()` is stepped by that.
    own_step: bool = False
    data_dir: str | None = None
    # A file with the weights and inputs to start from. The first process to be given it writes it.
    same_start: str | None = None
    # The number of the one further trial that an accuracy check makes, to find a fault again.
    only_trial: int | None = None
    # Of the input set
    input_file: str | None = None
    input_index: int = 0
    detections: int | None = None

    eval_nograd: bool = True
    cudnn_benchmark: bool = False
    cudnn_deterministic: bool = False
    # Of the model's adjustments
    mask_iou: float | None = None
    noisy_small_tensors: bool = False
    may_run_eager: bool = False

    @property
    def training(self) -> bool:
        return self.mode == "training"

    @property
    def uses_cudagraphs(self) -> bool:
        return (
            self.cudagraphs
            and (self.device, self.backend) == ("cuda", "inductor")
            and self.compile_mode != "max-autotune-no-cudagraphs"
            # It is repeated on one forward pass, whose saved tensors a replay may write over.
            and not (self.workload == "operator" and self.training)
        )

    @property
    def allows_tf32(self) -> bool | None:
        """None leaves torch's defaults."""
        if self.tf32 is not None:
            return self.tf32
        # In an accuracy check it would widen eager's own error, and with it the backend's bound.
        return False if self.kind == "accuracy" else (self.upstream or None)


@dataclass(frozen=True)
class StoredSpec:
    """What a case was really given, as it is kept beside its row."""

    spec: Spec
    tolerance: float | None


@dataclass(frozen=True)
class DeviceFacts:
    """A CPU has no name or uuid in torch."""

    type: DeviceType
    name: str | None
    uuid: str | None
    # Of the 16-bit ones.
    native_dtypes: list[str]
    count: int = 1
    # As torch gives them. On ROCm they are HIP's and MIOpen's.
    cuda_version: str | None = None
    cudnn_version: str | None = None


@dataclass(frozen=True)
class Lack:
    """A private name that this torch does not have, and what is lost with it."""

    name: str
    loss: str
    doubt: DoubtCode | None = None

    def sentence(self, torch: str = "this torch") -> str:
        return f"{torch} has no {self.name}, so {self.loss}"


@dataclass(frozen=True)
class Declared:
    """What a model's code says of itself. The worker checks the rules, as it does metadata."""

    batch_size_rules: dict[str, Any]
    warnings: list[str]


@dataclass(frozen=True)
class Found:
    """What a script decided for itself, and a sentence on all that was taken from it."""

    batch_size: int
    precision: str
    amp_dtype: str | None
    sentence: str


@dataclass(frozen=True)
class Loaded(Mergeable):
    load_s: float
    input_checksum: str | None = None
    dataset: str | None = None
    suspect: list[Doubt] = field(default_factory=list)
    batch_size_in_doubt: bool = False
    found: Found | None = None

    @classmethod
    def merged(cls, each: list[Self]) -> Self:
        return replace(
            each[0],
            load_s=max(one.load_s for one in each),
            suspect=_doubts_of_ranks(each),
            batch_size_in_doubt=any(one.batch_size_in_doubt for one in each),
        )


@dataclass(frozen=True)
class Graphs:
    calls_captured: int | None
    unique_graphs: int | None
    graph_breaks: int | None
    graph_break_reasons: list[str] | None
    recompiles: int | None
    cudagraph_skips: int | None
    fallbacks: int | None
    recompile_reasons: list[str] | None
    fallback_operators: list[str] | None
    suspect: list[Doubt] = field(default_factory=list)


@dataclass(frozen=True)
class Imports:
    # Files from the model's zoo, by their paths from its folder.
    in_zoo: list[str] = field(default_factory=list)
    # The other files that the model brought in, unless they belong to an installed package.
    outside: list[str] = field(default_factory=list)
    # A file of each top-level package, installed or not.
    packages: dict[str, str] = field(default_factory=dict)
    # Those from a checkout of the user's, where the arm has a copy of its own that differs.
    strays: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Compiled:
    code_hash: str | None
    graphs: list[GeneratedGraph]
    # Torch's, as they are now.
    settings: dict[str, str]
    # The top-level ones that are imported, spelled as packages are.
    modules: list[str]


@dataclass(frozen=True)
class CallCounts:
    compile_calls: int
    compile_calls_by_phase: dict[str, int] | None
    by_function: dict[str, int]


@dataclass(frozen=True, order=True)
class Part:
    """It is one share of a step's time. Time in Python has the operator `python`."""

    kind: Literal["kernel", "library", "operator", "guards", "python"]
    step_pass: Pass
    sources: tuple[Source, ...]


@dataclass(frozen=True)
class FirstCall(Mergeable):
    seconds: float
    # By `time.monotonic`, which all processes share.
    ended_at: float
    compile_phases_s: dict[str, float] | None = None
    cache_hits: int | None = None
    # Whether the backend now keeps memory on the card that eager cannot use, as cudagraphs do.
    keeps_a_pool: bool = False

    @classmethod
    def merged(cls, each: list[Self]) -> Self:
        return max(each, key=lambda one: one.seconds)


@dataclass(frozen=True)
class Block(Mergeable):
    samples_ms: list[float]
    device_samples_ms: list[float] = field(default_factory=list)
    # The share of it in which the case waited for a core, if the system tells.
    contention: float | None = None
    # The guard that failed.
    recompiled: str | None = None
    skipped_optimizer_steps: int | None = None
    loss: float | None = None
    # Of a generation: how much of each sample had passed at its first token.
    first_token_ms: list[float] = field(default_factory=list)
    # On several devices, each rank's. `samples_ms` then has the slowest of each step.
    rank_samples_ms: list[list[float]] = field(default_factory=list)
    # Each sample is the mean of this many steps, where one alone is too short for the clock.
    steps_per_sample: int = 1
    # The cudagraphs that were recorded in it, and not merely replayed.
    recordings: int = 0

    @classmethod
    def merged(cls, each: list[Self]) -> Self:
        """A step takes as long as its slowest rank."""
        return replace(
            each[0],
            samples_ms=_slowest(one.samples_ms for one in each),
            device_samples_ms=_slowest(one.device_samples_ms for one in each),
            first_token_ms=_slowest(one.first_token_ms for one in each),
            contention=_largest(one.contention for one in each),
            recompiled=next(filter(None, (one.recompiled for one in each)), None),
            skipped_optimizer_steps=_largest(one.skipped_optimizer_steps for one in each),
            recordings=max(one.recordings for one in each),
            rank_samples_ms=[one.samples_ms for one in each],
        )


@dataclass(frozen=True)
class Observed(Mergeable):
    """What really ran, and where that belies the setting."""

    threads: int
    suspect: list[Doubt]
    flops: int | None = None
    # What those are computed in, at best.
    arithmetic: Arithmetic | None = None

    @classmethod
    def merged(cls, each: list[Self]) -> Self:
        counts = [one.flops for one in each if one.flops]
        flops = sum(counts) if len(counts) == len(each) else None
        return replace(each[0], suspect=_doubts_of_ranks(each), flops=flops)


@dataclass(frozen=True)
class AccuracyResult(Mergeable):
    """`mismatch` is None if the backend passed."""

    accuracy_tolerance: float
    mismatch: Failure | None = None
    accuracy_reference: str | None = None
    accuracy_margin: float | None = None
    tensors_compared: int | None = None
    calls_compared: int | None = None
    suspect: list[Doubt] = field(default_factory=list)
    # After the first call.
    graphs: Graphs | None = None

    @classmethod
    def merged(cls, each: list[Self]) -> Self:
        """The ranks have agreed on any mismatch."""
        margin = _largest(one.accuracy_margin for one in each)
        return replace(each[0], suspect=_doubts_of_ranks(each), accuracy_margin=margin)


@dataclass(frozen=True)
class WrongModule:
    """An empty `path` stands for the whole model."""

    path: str
    class_name: str
    mismatch: str


@dataclass(frozen=True)
class Answers:
    """How the answers of two builds compare. `unchecked` says why that is not known."""

    error: float | None = None
    difference: str | None = None
    unchecked: str | None = None
    module: WrongModule | None = None


@dataclass(frozen=True)
class Bundled:
    batch_size: int
    shapes: list[list[int]]


class Commands(Protocol):
    """What a case process does, in whatever order it is asked. Its first message is its id."""

    def probe(self, device: DeviceType | None) -> DeviceFacts:
        """Uses the device (by default the accelerator, else the CPU), and describes it."""

    def accelerators(self) -> list[DeviceFacts]: ...

    def missing_packages(self, names: list[str]) -> list[str]: ...

    def lacks(self, look_for_all: bool) -> list[Lack]:
        """Returns the private names that the process has missed, or all that its torch lacks."""

    def bundle(self, files: list[str], index: int, output: str, check_size: bool) -> Bundled: ...

    def ping(self) -> None:
        """With `store` and `fetch`, it shows what a command costs."""

    def store(self, name: str, value: int) -> None: ...

    def fetch(self, name: str) -> int: ...

    def environment(self) -> Environment:
        """Ask before a model is imported. The variables are left to the worker."""

    def enter_tree(self, tree: TreePlace, zoo: str) -> None:
        """From now on the repository's code is imported from this copy."""

    def import_model(self, code: Code) -> Declared: ...

    def find_backend(self, spec: Spec, must_build: bool) -> None:
        """Fails if there is no such backend. A model that may register it is built first."""

    def batch_size_rules(self, mode: Mode, device: DeviceType) -> dict[str, Any]:
        """Only a TorchBench model has these. Its constructor may change what its class declares."""

    def fixed_batch_size(self, file: str | None, index: int) -> int:
        """Reads the size of the inputs in a file, or of those that the model's code fixes."""

    def load(self, spec: Spec) -> Loaded: ...

    def load_calibration(self, spec: Spec) -> None:
        """Loads a small fixed model, for preparing a toolchain or measuring noise."""

    def prepare_triton(self) -> float:
        """Compiles its launcher for all later cases, and returns the seconds that took."""

    def imports(self) -> Imports:
        """Returns where the code that the process has imported so far lies."""

    def forget_tuning(self) -> None:
        """Removes from the caches which of its forms each kernel was found quickest in."""

    def first_call(self) -> FirstCall: ...

    def graphs(self) -> Graphs | None:
        """Returns what dynamo has compiled so far. It fails if the backend quietly ran eager."""

    def compiled(self) -> Compiled: ...

    def count_calls(self) -> CallCounts:
        """Makes the first call under a backend that uses dynamo, and counts its Python calls."""

    def attribute(self, steps: int, mean: bool) -> list[tuple[Part, float]]:
        """Returns each part's milliseconds in a typical step of the backend, or in the mean one."""

    def time_block(self, side: Side, steps: int) -> Block: ...

    def time_on_device(self, steps: int) -> Block:
        """Times the backend by the device's own clock too, which costs the host's some time."""

    def time_probe(self) -> float:
        """Returns the milliseconds that a small fixed workload takes now."""

    def step(self) -> Block:
        """Takes one bare step of the backend, since the caller holds the clock."""

    def peak_memory(self, side: Side) -> int | None: ...

    def observe(self) -> Observed:
        """Only the first call runs the model. A later one adds the doubts that came since."""

    def peak_flops(self, arithmetic: Arithmetic) -> float:
        """Returns the flops per second of the quickest product of two large matrices."""

    def card_memory(self, device: DeviceType) -> int | None:
        """Returns the device's total memory in bytes, or None if it uses the host's."""

    def count_detections(self) -> int | None:
        """Counts them in an eager forward pass, by the model's own `count` if it has one."""

    def check_accuracy(self, tolerance: float | None) -> AccuracyResult: ...

    def first_wrong_module(self, tolerance: float | None, in_gradients: bool) -> WrongModule | None:
        """Makes the accuracy check while watching modules. Returns None if it then passes."""

    def give_answer(self, folder: str, tolerance: float | None) -> None:
        """The baseline takes one step, and leaves what it gave in the folder."""

    def compare_answer(self, folder: str, tolerance: float | None) -> Answers:
        """The candidate sets its own against that. A difference is yet to be judged."""

    def judge_answer(self, folder: str) -> Answers:
        """The baseline says whether that difference is more than rounding."""

    def keep_output(self, folder: str) -> None: ...

    def error_vs_float32(self, folder: str) -> float | None:
        """Sets the output that was kept against this model's in eager, without autocast."""

    def post_mortem(self, terminal: str, case: str) -> None:
        """Debugs the last command's exception, on the terminal that is lent at that address."""

    def check_capture(self) -> str | None:
        """Returns the mismatch if the backend captured the wrong program, as tracing can."""

    def check_jit_optimizations(self) -> str | None: ...

    def trace(self, path: str, sides: list[Side]) -> None: ...

    def record(self) -> ModelListing:
        """Writes down an eager pass of the model."""

    def record_update(self, subject: str | None) -> ModelListing:
        """Writes down a step of the optimizer. Given a failure's subject, it is of one weight."""

    def last_error(self) -> Fault:
        """Describes the exception that the last command raised."""

    def subsystems(self, backend: str) -> list[str]: ...

    def switch(self, switches: TrySwitches) -> None: ...

    def open_script(self, text: str, switches: TrySwitches, backend_folder: str | None) -> int:
        """Runs a script of `reduce` in eager, and returns how many operators it calls."""

    def check_script(self, other_sizes: list[dict[str, int]]) -> Tried: ...


@dataclass(frozen=True)
class Rendezvous:
    """How one rank finds the others: in `file` on one machine, and else where rank 0 listens."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    device: DeviceType
    address: str
    port: int | None
    file: str | None
    # They name its own network interface, and the case's cards on its node.
    variables: dict[str, str]


@dataclass(frozen=True)
class WatchedRank:
    """Some steps of one rank, under the profiler. There are none if that cannot be read."""

    step_ms: list[float]
    # Of each step, the time in collectives that no computing hid.
    collective_ms: list[float]
    collectives: list[str]
    # The same for two ranks only if they work on one batch together.
    batch_id: str


@dataclass(frozen=True)
class RankPosition:
    """Where a rank is, for telling the one that hangs from those that wait for it."""

    collectives_begun: int
    at_barrier: bool
    # The innermost line that is neither torch's nor ours, if there is one.
    model_line: str | None
    innermost_line: str
    stack: str


class RankProtocol(Commands, Protocol):
    """What a case process does besides, if it is a rank. All ranks get each command together."""

    def listen(self, address: str) -> int:
        """Rank 0 takes a free port at that address for the rendezvous, and returns it."""

    def join(self, rendezvous: Rendezvous) -> None: ...

    def watch(self, steps: int) -> list[WatchedRank]:
        """Returns this rank's steps. The worker adds those of the other ranks."""
