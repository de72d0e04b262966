"""What can be asked of a case, and of how it is measured.

Each field is declared here and nowhere else. Its flags, its key in a suite, its part in a case's id
and its word in `variant` all follow. A case process imports this too, so it needs no package.
"""

import json
import re
from ast import literal_eval
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Literal

from .variants import variant_columns, variant_text

Mode = Literal["inference", "training"]
Kind = Literal["performance", "accuracy"]
DeviceType = Literal["cpu", "cuda", "xpu", "mps"]
Precision = Literal["float32", "amp", "float16", "bfloat16"]
AmpDtype = Literal["float16", "bfloat16"]
Scale = Literal["full", "tiny"]
# `own` is for a model whose code arranges its ranks itself.
Parallel = Literal["ddp", "fsdp", "tp", "own"]
Quantization = Literal["int8dynamic", "int8weightonly", "int4weightonly", "noquant"]
CompileMode = Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]

BACKENDS_OF_INDUCTOR = ("inductor", "aot_inductor")
BUILT_IN_BACKENDS = ("eager", "dynamo_eager", "aot_eager", "jit", "export", *BACKENDS_OF_INDUCTOR)


@dataclass(frozen=True)
class Flag:
    """A switch gives its field the value `sets`. Another flag takes a value of the field's type."""

    names: str
    help: str
    sets: object = None
    metavar: str | None = None


@dataclass(frozen=True)
class Declaration:
    flags: tuple[Flag, ...] = ()
    # Its word in `variant`, where {} is its value. By default it is made from its name.
    label: str | None = None
    # Whether a row has a column for it. It then has such a word only if `label` is given.
    column: bool = False
    # If several values are given: run each, join them with commas, or take the last flag's.
    several: Literal["each", "join", "last"] = "last"
    # Whether the arms of a comparison may differ in it.
    per_arm: bool = True
    # Whether it is a number between 0 and 1.
    share: bool = False


def declare(default: object, *flags: Flag, **how: Any) -> Any:
    return field(default=default, metadata={"declaration": Declaration(flags, **how)})


def declaration_of(declared: Field[Any]) -> Declaration:
    return declared.metadata.get("declaration") or Declaration()


def stated(values: "Setting | Method") -> dict[str, Any]:
    """Keeps the fields that differ from their defaults, so that a new field changes no id."""
    given = ((one, getattr(values, one.name)) for one in fields(values))
    return {one.name: value for one, value in given if value not in (one.default, {})}


# fmt: off
@dataclass(frozen=True)
class Setting:
    """What is asked for. A device or batch size of None is decided on the worker."""

    mode: Mode = declare(
        "inference",
        Flag("--inference", "Forward only (the default).", "inference"),
        Flag("--training", "Forward, backward and an optimizer step.", "training"),
        column=True, several="each", per_arm=False)
    kind: Kind = declare(
        "performance",
        Flag("--performance", "Measure cold start, speed and memory (the default).", "performance"),
        Flag("--accuracy", "Check the backend's results against eager's.", "accuracy"),
        column=True, several="each", per_arm=False)
    device: DeviceType | None = declare(
        None,
        Flag("-d --device --devices", "cpu, cuda, xpu or mps.  [default: the GPU, else cpu]",
             metavar="TYPE"),
        column=True, several="each", per_arm=False)
    backend: str = declare(
        "inductor",
        Flag("--export", "Run the graph from torch.export.", "export"),
        Flag("--export-aot-inductor", "Compile ahead of time with AOTInductor.", "aot_inductor"),
        Flag("--backend", "eager, jit, any dynamo backend, or package.module:function.",
             metavar="NAME"),
        Flag("--inductor", "The same as --backend inductor.", "inductor"),
        column=True, several="each")
    precision: Precision = declare(
        "float32",
        Flag("--amp", "Mixed precision: float16 on a GPU, bfloat16 on a CPU.", "amp"),
        Flag("--float32", "Leave the model in float32 (the default).", "float32"),
        Flag("--float16", "Cast the model and its inputs.", "float16"),
        Flag("--bfloat16", "Cast the model and its inputs.", "bfloat16"),
        Flag("--precision", "Any of float32, amp, float16 and bfloat16.", metavar="A,B"),
        column=True, several="each")
    batch_size: int | None = declare(
        None, Flag("--batch-size --batch_size", "Instead of each model's own."),
        column=True, several="each")
    # Only where one run has several counts; a lone one is part of the method.
    threads: int | None = declare(
        None, Flag("-t --threads", "For each worker.  [default: one for each of its cores]"),
        several="each")
    input_set: str | None = declare(
        None, Flag("--input-set", "Only this set.  [default: each that it has]", metavar="NAME"),
        column=True, several="each")
    scale: Scale = declare(
        "full", Flag("--scale", "The models' size."), column=True, several="each")

    cudagraphs: bool = declare(
        True, Flag("--disable-cudagraphs", "They are on under inductor on CUDA.", False))
    dynamic: Literal["shapes", "batch"] | None = declare(
        None,
        Flag("--dynamic-shapes", "Compile for inputs of any shape.", "shapes"),
        Flag("--dynamic-batch-only", "Compile for any batch size.", "batch"),
        label="dynamic_{}")
    unbacked: bool = declare(
        False, Flag("--unbacked-batch-only", "Likewise, and with no guard on that size.", True))
    freezing: bool = declare(
        False, Flag("--freezing", "Let inductor treat weights as constants.", True))
    nopython: bool = declare(
        False, Flag("--nopython", "Fail at a graph break, as fullgraph=True does.", True))
    compile_mode: CompileMode | None = declare(
        None, Flag("--inductor-compile-mode", "Such as max-autotune.", metavar="MODE"),
        label="mode={}", several="each")
    inductor_config: str | None = declare(
        None, Flag("-c --inductor-config", "Set one of inductor's options; repeatable.",
                   metavar="K=V"),
        several="join")
    quantization: Quantization | None = declare(
        None, Flag("--quantization", "By torchao: int8dynamic, int8weightonly, int4weightonly, "
                   "noquant or none.", metavar="HOW"),
        label="{}", several="each")
    batch_invariant: bool = declare(
        False, Flag("--batch-invariant", "Check that a sample's bits are the same in any batch.",
                    True),
        per_arm=False)
    eval_mode: bool = declare(
        False, Flag("--use-eval-mode", "Train with the module in eval().", True))
    channels_last: bool = declare(
        False, Flag("--channels-last", "Use that layout for 4-D and 5-D tensors.", True))
    deterministic: bool = declare(
        False, Flag("--deterministic", "Allow deterministic algorithms only.", True))
    pretrained: bool = declare(
        False, Flag("--pretrained", "Load real weights, which may need a download.", True))
    # Only where one run has several interpreters; a lone one is part of the method.
    python: str | None = declare(
        None, Flag("--python", "Run cases under this interpreter; repeatable.", metavar="PATH"),
        several="each")
    amp_dtype: AmpDtype | None = declare(
        None, Flag("--amp-dtype", "Another dtype for --amp."), label="amp={}", several="each")
    tf32: bool | None = declare(
        None,
        Flag("--tf32", "Let CUDA's float32 products and convolutions use TF32.", True),
        Flag("--no-tf32", "Neither.  [default: convolutions only, as in torch]", False),
        several="each")
    optimizer: Literal["sgd", "adam", "adamw", "none"] | None = declare(
        None, Flag("--optimizer", "For a training step.  [default: the model's own, else sgd]"),
        several="each")
    compile_step: bool = declare(
        False, Flag("--compile-step", "Compile all of a training step, optimizer too.", True))
    forward_only: bool = declare(
        False, Flag("--forward-only", "Time a training step as far as its loss.", True))
    generate: bool = declare(
        False, Flag("--generate", "Time a language model as it generates text.", True),
        per_arm=False)
    prompt_tokens: int | None = declare(
        None, Flag("--prompt-tokens", "For --generate.  [default: 128]"),
        column=True, label="prompt={}", several="each", per_arm=False)
    new_tokens: int | None = declare(
        None, Flag("--new-tokens", "For --generate.  [default: 64]"),
        column=True, label="new={}", several="each", per_arm=False)
    # Set by `search-batch-size`, whose rows must not be taken for a plain run's.
    batch_search: bool = False
    parallel: Parallel | None = declare(
        None,
        Flag("--parallel", "Run each case on several devices.", metavar="ddp|fsdp|tp"),
        Flag("--ddp", "The same as --parallel ddp.", "ddp"),
        Flag("--fsdp", "The same as --parallel fsdp.", "fsdp"),
        Flag("--multiprocess", "Start ranks for a model that arranges them itself.", "own"),
        column=True, label="{}", several="each")
    world_size: int | None = declare(
        None, Flag("--world-size", "On this many; the batch size is each one's.  [default: 2]"),
        column=True, label="world_size={}", several="each", per_arm=False)
    env: dict[str, str] = field(default_factory=dict)
    # In place of those in the model's metadata. A key may be a path, such as `full.num_layers`.
    params: dict[str, Any] = field(default_factory=dict)

    def __hash__(self) -> int:
        values = vars(self).values()
        return hash(tuple(frozenset(v.items()) if isinstance(v, dict) else v for v in values))

    def __post_init__(self) -> None:
        """Drops what has no effect, so that two requests for one measurement are one case."""
        if self.precision != "amp":
            object.__setattr__(self, "amp_dtype", None)
        self._settle_upstreams_switches()
        if self.device == "cpu":
            object.__setattr__(self, "cudagraphs", True)
        if self.mode != "training":
            object.__setattr__(self, "compile_step", False)
        if (self.mode, self.kind) != ("training", "performance"):
            object.__setattr__(self, "forward_only", False)
            if not self.compile_step:
                object.__setattr__(self, "optimizer", None)
        if self.generate or self.prompt_tokens or self.new_tokens:
            object.__setattr__(self, "generate", True)
            object.__setattr__(self, "prompt_tokens", self.prompt_tokens or 128)
            object.__setattr__(self, "new_tokens", self.new_tokens or 64)
        if self.parallel or self.world_size:
            object.__setattr__(self, "parallel", self.parallel or "ddp")
            object.__setattr__(self, "world_size", self.world_size or 2)

    def _settle_upstreams_switches(self) -> None:
        if self.kind != "accuracy":
            object.__setattr__(self, "batch_invariant", False)
        if self.batch_invariant:
            object.__setattr__(self, "cudagraphs", False)
        if self.mode != "training" or self.batch_invariant:
            object.__setattr__(self, "eval_mode", False)
        if self.unbacked:
            object.__setattr__(self, "dynamic", "batch")
        if self.inductor_config is not None:
            pairs = self.inductor_options.items() if self.backend in BACKENDS_OF_INDUCTOR else ()
            object.__setattr__(self, "inductor_config", ",".join(map("=".join, pairs)) or None)

    @property
    def inductor_options(self) -> dict[str, str]:
        """They are sorted by name. Of two values for one name, the later counts."""
        # A value may have commas of its own.
        given = re.split(r",\s*(?=[\w.]+\s*=)", self.inductor_config or "")
        pairs = (text.partition("=") for text in given if text)
        return dict(sorted({name.strip(): value.strip() for name, _, value in pairs}.items()))

    def variant(self, device: DeviceType) -> str:
        return variant_text(self.switches(device))

    def switches(self, device: DeviceType) -> dict[str, str | None]:
        """Returns all that differs from a plain run on `device`, with variables and params."""
        in_effect = stated(replace(
            self,
            cudagraphs=self.cudagraphs or device != "cuda",
            compile_mode=None if self.compile_mode == "default" else self.compile_mode,
            amp_dtype=None if self.amp_dtype == _default_amp_dtype(device) else self.amp_dtype,
            env={},
            params={},
        ))
        switches: dict[str, str | None] = {}
        for one in fields(self):
            declared = declaration_of(one)
            if one.name == "inductor_config":
                switches |= self.inductor_options
            elif one.name in in_effect and (declared.label or not declared.column):
                name, equals, value = _label(one, in_effect[one.name]).partition("=")
                switches[name] = value if equals else None
        params = {param_switch(name): str(value) for name, value in sorted(self.params.items())}
        return switches | dict(sorted(self.env.items())) | params

    def amp_dtype_on(self, device: DeviceType) -> AmpDtype | None:
        return (self.amp_dtype or _default_amp_dtype(device)) if self.precision == "amp" else None

    def columns(self, device: DeviceType | None) -> dict[str, Any]:
        """The batch size is left out, since the rule that decides it fills that column."""
        device = self.device or device
        own = [one.name for one in fields(self) if declaration_of(one).column]
        return {name: getattr(self, name) for name in own if name != "batch_size"} | {
            "device": device,
            "amp_dtype": self.amp_dtype_on(device) if device else self.amp_dtype,
            **variant_columns(self.switches(device or "cuda")),
            "params": json.dumps(self.params, sort_keys=True) if self.params else None,
        }


@dataclass(frozen=True)
class Method:
    """How cases are measured. Rows measured by different methods are not one run."""

    threads: int | None = None
    repeat: int | None = declare(
        None, Flag("-n --repeat", "Time exactly N steps a side."), per_arm=False)
    target_interval: float = declare(
        0.02, Flag("--target-interval", "Stop when the speedup is this sure."),
        per_arm=False, share=True)
    time_budget_s: float | None = declare(
        None, Flag("--time-budget", "Or stop after this long.  [default: 4, or 10 rounds to 60]"),
        per_arm=False)
    warm_start: bool = declare(
        False, Flag("--warm-start-latency --warm_start_latency",
                    "Time a first call, or check accuracy, on filled caches too.", True),
        per_arm=False)
    profiler_trace: bool = declare(
        False, Flag("--export-profiler-trace", "Store a trace from an untimed pass.", True),
        per_arm=False)
    count_calls: bool = declare(
        False, Flag("--count-calls", "Count the Python calls of a separate compile.", True),
        per_arm=False)
    allocator: Literal["steady", "system"] = declare(
        "steady", Flag("--allocator", "Fix glibc's thresholds."))
    isolation: Literal["fork", "spawn"] = declare(
        "fork", Flag("--isolation", "How case processes start."), per_arm=False)
    python: str | None = None
    lanes: int = declare(
        1, Flag("--lanes", "Cases under way on one device; each is timed alone."), per_arm=False)
    keep_caches: str | None = declare(
        None, Flag("--keep-caches", "Compile into this folder, and time no cold start.",
                   metavar="DIR"), per_arm=False)
    # Where `search-batch-size` stops, if memory has not stopped it.
    max_batch_size: int = 1 << 20
    # Whether it sets the best size against the one in use, as it must before it writes one.
    confirm_gain: bool = False
    epochs: int = declare(3, Flag("--epochs", "Of a whole job."), per_arm=False)
    data_dir: str | None = declare(
        None, Flag("--data-dir", "Real data for jobs.  [default: synthetic]", metavar="DIR"),
        per_arm=False)
    upstream: bool = declare(
        False, Flag("--upstream-method", "Take upstream's step, TF32, allocator and timing.", True),
        per_arm=False)

    @classmethod
    def asked(cls, given: Mapping[str, Any]) -> "Method":
        implied = {"allocator": "system", "repeat": 30} if given.get("upstream") else {}
        return cls(**{**implied, **given})

    @property
    def name(self) -> str:
        return "upstream" if self.upstream else "benchfleet"
# fmt: on


def _label(declared: Field[Any], value: object) -> str:
    if label := declaration_of(declared).label:
        return label.format(value)
    if isinstance(value, bool):
        return declared.name if value else f"no_{declared.name}"
    return f"{declared.name}={value}"


def param_switch(name: str) -> str:
    """Returns a parameter's name in a variant, which no switch or variable may be mistaken for."""
    is_taken = name.isupper() or name in (*Setting.__annotations__, "amp", "prompt", "new")
    return f"{'params.' * is_taken}{name}"


def _default_amp_dtype(device: DeviceType) -> AmpDtype:
    return "bfloat16" if device == "cpu" else "float16"


def is_outside_backend(name: str) -> bool:
    return ":" in name


def option_value(text: str) -> object:
    """An option's value is what the text spells in Python, or else the text itself."""
    try:
        return literal_eval(text.title() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text


def is_compiler_variable(name: str) -> bool:
    return name.startswith(
        ("TORCHINDUCTOR_", "TORCHDYNAMO_", "TORCH_DYNAMO_", "TORCH_COMPILE_", "AOT_INDUCTOR_")
    )


def variants_in(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables that change what torch compiles, and so belong in a setting's `env`."""
    caches_and_logs = ("CACHE_DIR", "REMOTE", "REDIS", "VERBOSE", "DEBUG_DIR", "JOB_ID")
    return {
        name: value
        for name, value in sorted(environment.items())
        if is_compiler_variable(name) and not any(word in name for word in caches_and_logs)
    }
