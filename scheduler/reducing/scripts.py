"""The text around a part of a model that makes it a script: one that checks it, or times it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import Literal

from benchfleet.scheduler.child.protocol import WITHOUT_REFERENCE, Spec
from benchfleet.scheduler.reducing.definitions import for_each_arm
from benchfleet.scheduler.reducing.part import ModelPart
from benchfleet.scheduler.scenarios.reducing.model import Recorded
from benchfleet.schemas.setting import is_outside_backend

# What a script sets against eager's. For an error or a crash it is nothing.
Watched = Literal["values", "gradients", "sharing", "strides", "nothing"]

MOST_LINES = 100
_IMPORTS = {
    **{
        name: f"import {name}" for name in ("math", "os", "statistics", "subprocess", "sys", "time")
    },
    "torch": "import torch",
    "F": "import torch.nn.functional as F",
    "nn": "from torch import nn",
}
_DRAWS = 20
# Such a backend compiles anew for each set of weights.
_DRAWS_IF_COSTLY = 2
_WITHOUT_DYNAMO = {
    "export": "torch.export.export(model, tuple(args){shapes}).module()",
    "aot_inductor": "torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package(\n"
    "        torch.export.export(model, tuple(args){shapes})))",
    "jit": "torch.jit.trace(model, tuple(args), check_trace=False, strict=False)",
    "eager": "model",
}
# In float64 these give other numbers, so that a run in float64 would be no reference.
_DRAWS_NUMBERS = re.compile(r"t\d+ = .*\b(rand\w*|normal_?|uniform_|multinomial)\(")
_IS_RANDOM = re.compile(rf"{_DRAWS_NUMBERS.pattern}|[Dd]ropout|bernoulli")

_RUN = """\
def run_repro(seed, compiled=False, wide=False):
    torch.manual_seed(seed){seed_python}
    model, results = Repro().train({is_training}), {{}}
    calls = [repro_inputs(**sizes) for sizes in CALLS]
{before}    step = compile_repro(model, calls[0]) if compiled else model
    for call, args in enumerate(calls, 1):
{reseed}        {call}
{watch}
        for kind, values in seen.items():
            for k, x in enumerate(values):
                results[f"{{kind}} {{k}} of call {{call}}"] = x.detach().clone()
    return results"""
_WIDEN = """\
    if wide:
        model.double()
        calls = [[x.double() if x.is_floating_point() else x for x in args] for args in calls]
"""
_BACKWARD = """\
torch.manual_seed(seed)
loss = sum((y * torch.randn(y.shape).to(y.device)).sum().real for y in outputs)
leaves = [x for x in (*args, *model.parameters()) if x.requires_grad]
seen = {"gradient": torch.autograd.grad(loss, leaves, materialize_grads=True)}"""
_WATCH = {
    "values": 'seen = {"output": outputs, "input": args, "state": model.state_dict().values()}',
    "gradients": _BACKWARD,
    "strides": """\
strides = [(torch.empty_like(y).stride(), y.shape) for y in outputs]
seen = {"strides of output": [torch.tensor(s) * (torch.tensor(n) > 1) for s, n in strides]}""",
    "sharing": """\
every = [*outputs, *args, *model.state_dict().values(), *(y for y, _ in earlier)]
memory = torch.tensor([x.untyped_storage().data_ptr() for x in every])
seen = {"what shares memory with output": memory[: len(outputs), None] == memory}
seen["overwritten earlier output"] = [torch.tensor(not y.equal(copy)) for y, copy in earlier]
earlier = [(y, y.clone()) for y in outputs]""",
}
_VARY = """\
def varied(x, seed):
    if not x.is_floating_point():
        return x
    kinds = [x, x * 4, (x * 2).round() / 2, x * (torch.rand_like(x) > 0.25), x / 10, x * 30]
    return kinds[seed % 6].detach().requires_grad_(x.requires_grad)"""
_CHECK_NOTHING = """\
def check_repro(seed):
    run_repro(seed, compiled=True)"""
_CHECK_EQUAL = """\
def check_repro(seed):
    eager, compiled = run_repro(seed), run_repro(seed, compiled=True)
    for name, want in eager.items():
        if not torch.equal(compiled[name], want):
            return f"{name}: {compiled[name].tolist()}, and in eager {want.tolist()}\""""
_IN_FLOAT64 = """\
def run_in_float64(seed):
    try:
        return run_repro(seed, wide=True)
    except RuntimeError:
        return {}"""
_CHECK_CLOSE = """\
def check_repro(seed):
    eager, exact, compiled = run_repro(seed), {reference}, run_repro(seed, compiled=True)
    typical = lambda x: x.abs().double().where(x.abs() < 1e4, 0).mean().nan_to_num().item()
    floor = max([0, *(typical(x) for x in eager.values() if x.is_floating_point())]) / 100
    for name, want in eager.items():
        got = compiled.get(name, torch.zeros(0, 0))
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return f"{{name}}: {{got.dtype, got.shape}}, and in eager {{want.dtype, want.shape}}"
        same = (got == want) | (got.isnan() & want.isnan())
        if not (same.all() or want.is_floating_point() or want.is_complex()):
            return f"{{name}}: {{(~same).sum()}} of {{same.numel()}} values are not eager's"
        true = exact.get(name, want).to(torch.complex128)
        error = (got - true).abs().nan_to_num(torch.inf).masked_fill(same, 0)
        own = (want - true).abs().nan_to_num(0, 0).max() if same.numel() else 0
        bound = 3 * own + {tolerance} * (true.abs().nan_to_num(0, 0) + max(typical(true), floor))
        if {is_wrong}:
            against = f"float64 (eager's is {{own:.3g}})" if exact else "eager"
            return f"{{name}}: an error of {{error.max():.3g}} against {{against}}\""""
_MAIN = """\
if __name__ == "__main__":
    wrong = next(filter(None, map(check_repro, range(DRAWS))), None)
    print(wrong or "no fault")
    sys.exit(1 if wrong else 0)"""
_IN_A_CHILD = """\
if __name__ == "__main__" and len(sys.argv) == 1:
    variables = os.environ | {variables}
    code = subprocess.call([sys.executable, __file__, "child"], env=variables)
    print("no fault" if code == 99 else f"the process ended early, with code {{code}}")
    sys.exit(0 if code == 99 else 1 if {crash} else 2)"""
_MAIN_OF_A_CHILD = """\
if __name__ == "__main__":
    for seed in range(DRAWS):
        check_repro(seed)
    sys.exit(99)"""

_TAKE_TURNS = """\
if len(sys.argv) == 1:
    # Two live processes take turns, so that a change in the machine's speed hits both alike.
    arms, pipes = [], {{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}}
    for name, (python, own) in ARMS.items():
        variables = os.environ | VARIABLES | own
        arms.append(subprocess.Popen([python, __file__, name], env=variables, **pipes))
    def turn(arm):
        print(file=arm.stdin, flush=True)
        return next(float(line[3:]) for line in arm.stdout if line.startswith("ms "))
    turns = [[turn(arm) for arm in arms] for _ in range(33)][3:]
    old, new = map(statistics.median, zip(*turns))
    ratio = statistics.median(after / before for before, after in turns)
    print(f"baseline: {{old:.4g}} ms, candidate: {{new:.4g}} ms, {{ratio - 1:+.1%}}")
    sys.exit(1 if ratio > {threshold:.3g} else 0)"""
_TIME = """\
torch.manual_seed(0)
model, args = Repro().train({is_training}), repro_inputs()
step = compile_repro(model, args)
for _ in sys.stdin:
    times = []
    while sum(times) < 0.03 or len(times) < 3:
        began = time.perf_counter()
        {step}
        times.append(time.perf_counter() - began)
    print("ms", 1000 * statistics.median(times), flush=True)"""
_AS_A_MODEL = """\
class Trainable(Repro):
    # A training step is refused if no output needs a gradient, and this part may have none.
    def forward(self, *args):
        return [*super().forward(*args), self.spare]

def build():
    model = Trainable()
    model.spare = nn.Parameter(torch.zeros(1))
    return model

def example_inputs(batch_size):
    return repro_inputs()"""


@dataclass(frozen=True)
class FaultCheck:
    """How a script looks for its fault."""

    headline: str
    watched: Watched
    # For a crash, what is true of the `code` that a process then ends with.
    crash: str | None
    calls: int
    tolerance: float
    # Whether some draws are to be larger or smaller, or to have ties or zeros.
    varies: bool


def checking_script(
    part: ModelPart,
    spec: Spec,
    check: FaultCheck,
    variables: Mapping[str, str],
    other_sizes: Mapping[str, int],
) -> str:
    other = {name: size for name, size in other_sizes.items() if name in part.variable_sizes}
    calls: list[dict[str, int]] = [{}] * check.calls + [other] * bool(part.variable_sizes)
    is_costly = spec.freezing or spec.backend in _WITHOUT_DYNAMO or is_outside_backend(spec.backend)
    constants = [f"DRAWS, CALLS = {_DRAWS_IF_COSTLY if is_costly else _DRAWS}, {calls}"]
    compares = check.watched in ("values", "gradients")
    has_float64 = compares and not _DRAWS_NUMBERS.search(part.blocks[1])
    watched = "gradients" if spec.training and not spec.forward_only else "values"
    before = ["    calls = [[varied(x, seed) for x in args] for args in calls]\n" * check.varies]
    before += [_WIDEN * has_float64, "    earlier = []\n" * (check.watched == "sharing")]
    run = _RUN.format(
        is_training=spec.training and not spec.eval_mode,
        seed_python="\n    random.seed(seed)" * ("import random" in part.blocks[0]),
        before="".join(before),
        # Compiling may itself draw numbers.
        reseed="        torch.manual_seed(seed + call)\n"
        * bool(_IS_RANDOM.search("".join(part.blocks[:2]))),
        call=_in_autocast(spec, "outputs = [torch.as_tensor(y) for y in step(*args)]"),
        watch=indent(_WATCH[watched if check.watched == "nothing" else check.watched], " " * 8),
    )
    close = _CHECK_CLOSE.format(
        reference="run_in_float64(seed)" if has_float64 else "{}",
        tolerance=f"{check.tolerance * (1 if has_float64 else WITHOUT_REFERENCE):.1g}",
        # Rounding can flip a ReLU, and with it a few values of a gradient.
        is_wrong="error.norm() > bound.norm()"
        if check.watched == "gradients"
        else "(error > bound).any()",
    )
    blocks = [
        "\n".join([*constants, _process_settings(spec)]),
        *part.blocks,
        _VARY * check.varies,
        _compiling(spec, part),
        run if has_float64 else run.replace(", wide=False", ""),
        _IN_FLOAT64 * has_float64,
        close if compares else _CHECK_NOTHING if check.watched == "nothing" else _CHECK_EQUAL,
        _MAIN_OF_A_CHILD if check.crash else _MAIN,
    ]
    # Torch reads most of them as it is imported.
    first = f"os.environ.update({dict(variables)})" * bool(variables)
    first = (
        _IN_A_CHILD.format(variables=dict(variables), crash=check.crash) if check.crash else first
    )
    return _script(check.headline, first, blocks)


def timing_script(
    headline: str, parts: Sequence[ModelPart], arms: Sequence[Recorded], threshold: float
) -> str:
    old, new = (arm.variables for arm in arms)
    shared = dict(old.items() & new.items())
    places = ["ARMS = {"]
    for name, arm in zip(("baseline", "candidate"), arms, strict=True):
        own = dict(sorted(arm.variables.items() - shared.items()))
        python = "sys.executable" if arms[0].python == arms[1].python else repr(arm.python)
        places.append(f"    {name!r}: ({python}, {own}),")
    places += [
        "}",
        f"VARIABLES = {dict(sorted(shared.items()))}",
        _TAKE_TURNS.format(threshold=threshold),
    ]
    pieces = [
        [_process_settings(arm.spec), *part.blocks, _compiling(arm.spec, part), _timing(arm.spec)]
        for part, arm in zip(parts, arms, strict=True)
    ]
    return _script(headline, "\n".join(places), [*map(for_each_arm, *pieces)])


def as_a_model(part: ModelPart) -> str:
    return _script("A part of a model, for `compare`.", "", [*part.blocks, _AS_A_MODEL])


def _timing(spec: Spec) -> str:
    lines = [_in_autocast(spec, "outputs = step(*args)")]
    if spec.training and not spec.forward_only:
        lines += [
            "if losses := [y.float().square().mean() for y in outputs if y.requires_grad]:",
            "    sum(losses).backward()",
        ]
    lines += [f"torch.{spec.device}.synchronize()"] * (spec.device != "cpu")
    return _TIME.format(
        is_training=spec.training and not spec.eval_mode, step="\n        ".join(lines)
    )


def _in_autocast(spec: Spec, call: str) -> str:
    context = f"with torch.autocast({spec.device!r}, torch.{spec.amp_dtype}):\n{' ' * 12}"
    return context * bool(spec.amp_dtype) + call


def _process_settings(spec: Spec) -> str:
    lines = [f"torch.set_num_threads({spec.threads})"]
    lines += ["torch.set_grad_enabled(False)"] * (spec.eval_nograd and not spec.training)
    if spec.deterministic or spec.kind == "accuracy":
        lines.append("torch.use_deterministic_algorithms(True, warn_only=True)")
    if spec.device == "cuda" and spec.allows_tf32 is not None:
        lines += [
            f"torch.backends.{one}.allow_tf32 = {spec.allows_tf32}"
            for one in ("cudnn", "cuda.matmul")
        ]
    return "\n".join(lines)


def _compiling(spec: Spec, part: ModelPart) -> str:
    lines = ["def compile_repro(model, args):"]
    if spec.dynamic == "batch" and (batch := part.variable_sizes.get("batch")):
        mark = "decorators.mark_unbacked" if spec.unbacked else "maybe_mark_dynamic"
        lines += [
            f"for x in (x for x in args if x.shape[:1] == ({batch},)):",
            f"    torch._dynamo.{mark}(x, 0)",
        ]
    if is_outside_backend(spec.backend):
        offered = {
            name: getattr(spec, name)
            for name in ("threads", "device", "precision", "mode", "batch_size")
        }
        lines += [
            "import inspect, pkgutil",
            f"backend, offered = pkgutil.resolve_name({spec.backend!r}), {offered}",
            "named = offered.keys() & [*inspect.signature(backend).parameters][2:]",
        ]
        made = "backend(model, tuple(args), **{name: offered[name] for name in named})"
    elif spec.backend in _WITHOUT_DYNAMO:
        dimensions = "range(x.dim())" if spec.dynamic == "shapes" else "range(x.dim())[:1]"
        shapes = (
            f", dynamic_shapes=[dict.fromkeys({dimensions}, torch.export.Dim.AUTO) for x in args]"
        )
        made = _WITHOUT_DYNAMO[spec.backend].format(shapes=shapes * bool(spec.dynamic))
    else:
        options = ", dynamic=True" * (spec.dynamic == "shapes") + ", fullgraph=True" * spec.nopython
        backend = "eager" if spec.backend == "dynamo_eager" else spec.backend
        made = f"torch.compile(model, backend={backend!r}{options})"
    return "\n    ".join([*lines, f"return {made}"])


def _script(headline: str, before_torch: str, blocks: list[str]) -> str:
    body = "\n\n".join(filter(None, blocks))
    used = {*re.findall(r"(?<![\w.])(\w+)\.", before_torch + body)}
    standard = [name for name in [*_IMPORTS][:-3] if name in used]
    of_torch = [_IMPORTS[name] for name in ("torch", "F", "nn") if name in used]
    of_torch += [
        f"import {name}" for name in ("torch._dynamo", "torch._inductor.config") if name in body
    ]
    # The user's own source may bring the same imports.
    body = "\n".join(
        line
        for line in body.split("\n")
        if line not in (*_IMPORTS.values(), "import torch.nn as nn")
    )
    body = re.sub(r"\n{3,}", "\n\n", body)
    before_torch = f"\n{before_torch}\n" if "\n" in before_torch else before_torch
    head = [
        f'"""{headline}"""',
        f"import {', '.join(standard)}" * bool(standard),
        before_torch,
        *of_torch,
    ]
    text = "\n".join(filter(None, head)) + f"\n\n{body.strip()}\n"
    # The file gets one more line, for its checksum.
    return text if text.count("\n") < MOST_LINES else re.sub(r"\n+", "\n", text)
