"""Turns the flags of `compare` into its two arms, and gets ready what each of them runs."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from benchfleet.model_zoo import adapters
from benchfleet.scheduler.builds import git, packages, trees
from benchfleet.scheduler.builds.environments import Installed
from benchfleet.scheduler.builds.packages import Say
from benchfleet.scheduler.cli.flags import refused
from benchfleet.scheduler.cli.flags.request import Flags, asked_in, refuse_what_compare_lacks
from benchfleet.scheduler.cli.flags.run import run_flags
from benchfleet.scheduler.cli.flags.settings import parameters_of_an_arm
from benchfleet.scheduler.plan.request import ComparisonRequest
from benchfleet.scheduler.worker.host import visibility
from benchfleet.schemas.comparison import Arm, ComparisonRules
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.masking import hidden
from benchfleet.schemas.tree import Tree

_NAMES = ("baseline", "candidate")
_SET_BY_THE_WORKER = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "give the arm --threads"),
    **dict.fromkeys(visibility.VARIABLES, "both arms use one device"),
    **dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), "every process gets an empty one"),
}


def comparison_from(flags: Flags, say: Say) -> ComparisonRequest:
    refuse_what_compare_lacks(flags)
    given = ("tolerance", "false_alarm", "explain", "accuracy")
    rules = {name: flags[name] for name in given if flags.get(name)}
    metrics = dict.fromkeys(["latency", *(name for names in flags["metric"] for name in names)])
    arms = [_arm(name, flags) for name in _NAMES]
    arms = _with_packages(_with_trees(arms, flags, say), flags, say)
    return ComparisonRequest(
        baseline=arms[0],
        candidate=arms[1],
        baseline_zoos=tuple(flags["baseline_zoo"]),
        candidate_zoos=tuple(flags["candidate_zoo"]),
        rules=ComparisonRules.model_validate(rules | {"metrics": tuple(metrics)}),
        copies={arm.tree: trees.folder_for(arm.tree, say) for arm in arms if arm.tree},
    )


def _with_trees(arms: list[Arm], flags: Flags, say: Say) -> list[Arm]:
    found = _commits(flags) if flags["against"] else _two_checkouts(arms, flags)
    if flags["build"] and not found:
        raise UserError("--build is for --against, or for two zoos that lie in two checkouts")
    for tree, _ in found:
        trees.folder_for(tree, say)
        trees.refuse_unbuilt(tree)
    pairs = zip(arms, found, strict=False)
    return [_changed(arm, label, tree=tree) for arm, (tree, label) in pairs] or arms


def _commits(flags: Flags) -> list[tuple[Tree, str]]:
    """Returns each arm's tree, and its name for people."""
    try:
        home = git.top_of(Path(flags["repo"] or "."))
    except UserError as error:
        raise UserError(f"--against needs a git repository: {error}") from None
    work_dir = flags["work_dir"] and str(Path(flags["work_dir"]).absolute())
    plain = Tree(home=str(home), build=flags["build"], work_dir=work_dir)
    named = filter(None, map(adapters.model_called, (*flags["only"], *flags["models"])))
    paths = [*map(Path, flags["zoo"]), *(Path(m.zoo, m.metadata.builder) for m in named if m.zoo)]
    borrowed = tuple(str(inner) for inner in map(plain.inner_path, paths) if inner)
    found = []
    for name in (flags["against"], flags["candidate_commit"]):
        if name is None:
            found.append((plain, "working tree"))
            continue
        commit = git.commit_of(home, name)
        label = commit[:7] if commit.startswith(name) else f"{name} ({commit[:7]})"
        found.append((plain.model_copy(update={"commit": commit, "borrowed": borrowed}), label))
    return found


def _two_checkouts(arms: list[Arm], flags: Flags) -> list[tuple[Tree, str]]:
    """With an interpreter of its own, an arm is taken to have its checkout installed there."""
    tops = []
    for name in _NAMES:
        zoos = [zoo for zoo in map(Path, flags[f"{name}_zoo"] or flags["zoo"]) if zoo.is_dir()]
        tops.append(git.checkout_holding(zoos[-1]) if zoos else None)
    if None in tops or tops[0] == tops[1] or any("python" in arm.setting for arm in arms):
        return []
    pairs = (map(str, pair) for pair in (tops, tops[::-1]))
    return [(Tree(home=own, beside=other, build=flags["build"]), "") for own, other in pairs]


def _with_packages(arms: list[Arm], flags: Flags, say: Say) -> list[Arm]:
    if not any(flags[f"{name}_with"] for name in _NAMES):
        return arms
    if len(flags["python"]) > 1:
        raise UserError("--baseline-with and --candidate-with change one --python, not several")
    pins, named, versions = [], [], []
    for name, arm in zip(_NAMES, arms, strict=True):
        python = arm.setting.get("python") or next(iter(flags["python"]), sys.executable)
        base = Installed.of(str(Path(shutil.which(python) or python).absolute()))
        asked = flags[f"{name}_with"]
        pins.append(own := packages.resolve(base, asked, say) if asked else [])
        if asked and not own:
            say(f"the {name} needs no environment of its own: {base.python} has {', '.join(asked)}")
        named.append(tuple(map(packages.name_of, own[: len(asked)])))
        versions.append(Installed.of(packages.python_with(base, own, say)).versions)
    shown = [*dict.fromkeys(named[1] + named[0])]
    labels = [
        ", ".join(f"{n} {own[n]}" if n in own else f"no {n}" for n in shown) for own in versions
    ]
    return [
        _changed(arm, label, packages=(*own,), named_packages=names)
        for arm, label, own, names in zip(arms, labels, pins, named, strict=True)
    ]


def _changed(arm: Arm, label: str, **fields: Any) -> Arm:
    return arm.model_copy(update=fields | {"label": " ".join(filter(None, [label, arm.label]))})


def _arm(name: str, flags: Flags) -> Arm:
    python, env, args, zoos = (flags[f"{name}_{x}"] for x in ("python", "env", "args", "zoo"))
    setting, method = _parse_args(f"--{name}-args", args or "")
    # An arm's options go on top of the common ones, even if only the arm has inductor.
    if flags["inductor_config"] and setting.keys() & {"inductor_config", "backend"}:
        own = filter(None, [setting.get("inductor_config")])
        setting["inductor_config"] = ",".join([*flags["inductor_config"], *own])
    if python:
        setting["python"] = python
    if variables := hidden(dict(_variable(f"--{name}-env", text) for text in env)):
        setting["env"] = variables
    label = " ".join(filter(None, [python, *map("=".join, variables.items()), args, *zoos]))
    return Arm(label=label, setting=setting, method=method)


def _variable(flag: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise UserError(f"{flag} {text}: give it as NAME=VALUE")
    if advice := _SET_BY_THE_WORKER.get(name):
        raise UserError(f"{flag} cannot set {name}: {advice}")
    return name, value


def _parse_args(flag: str, text: str) -> tuple[dict[str, Any], dict[str, Any]]:
    parser = click.command(add_help_option=False)(run_flags(lambda: None))
    try:
        context = parser.make_context(flag, shlex.split(text))
    except click.ClickException as error:
        cause = refused.why_not(error) or error.format_message()
        raise UserError(f"{flag}: {cause}") from error
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from error

    for name in context.params.keys() - {*parameters_of_an_arm()}:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise UserError(f"{flag}: --{name.replace('_', '-')} must be the same for both arms")
    axes, method = asked_in(context.params)
    axes |= {"python": [method.pop("python")]} if "python" in method else {}
    for name, values in axes.items():
        if len(values) > 1:
            raise UserError(f"{flag}: an arm has one {name}, not {len(values)}")
    return {name: values[0] for name, values in axes.items()}, method
