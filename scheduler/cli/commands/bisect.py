from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.flags.run import BUILD, arm_options, with_options
from benchfleet.scheduler.cli.output.messages import say
from benchfleet.scheduler.cli.output.tables import print_records
from benchfleet.schemas.errors import ExitCode, IncompleteError, UserError

if TYPE_CHECKING:
    from benchfleet.scheduler.bisecting.search import Answer
    from benchfleet.scheduler.bisecting.steps import Steps

_FOLDER = click.Path(file_okay=False, path_type=Path)
_TITLES = {
    "regressed": "The first slow step",
    "broken": "The first broken step",
    "differs": "The first step with other answers",
}
_GIT_FLAGS = ("repo", "build", "work_dir", "step_python", "step_env", "step_args", "step_zoo")


@click.command("bisect", cls=Command, context_settings={"ignore_unknown_options": True})
@click.option("--python", multiple=True, metavar="PATH", help="Repeat it, from fast to slow.")
@click.option("--good", metavar="COMMIT", help="The fast end of a git range.")
@click.option("--bad", metavar="COMMIT", help="Its slow end.  [default: HEAD]")
@click.option("--repo", type=_FOLDER, metavar="DIR", help="[default: the one you are in]")
@with_options([BUILD, *arm_options("step", "A commit's")])
@click.option("--work-dir", type=_FOLDER, metavar="DIR", help="Keep the builds here.")
@click.option("--restart", is_flag=True, help="Forget what this search has found before.")
@click.option("--results", default="results", metavar="DIR", show_default=True)
@format_option()
@click.argument("compare_flags", nargs=-1, type=click.UNPROCESSED, metavar="[COMPARE'S FLAGS]")
def bisect_command(compare_flags: tuple[str, ...], output_format: str, **flags: Any) -> ExitCode:
    """Find the first commit, or interpreter, that is slower, broken or gives other answers.

    Each commit runs its own code. For an unusual build, {checkout} in the --step flags stands for
    a commit's folder. Repeat the command to resume. Exits 0 with a confirmed answer, else 3.
    """
    from benchfleet.scheduler.bisecting.search import NothingToFind, first_slow_step
    from benchfleet.scheduler.bisecting.trials import Trials
    from benchfleet.scheduler.store.results import Results
    from benchfleet.scheduler.worker.process.scratch import Scratch
    from benchfleet.schemas.base import digest

    passed_on = _checked(compare_flags)
    results = Results(flags["results"])
    results.check_usable()
    with closing(Scratch("benchfleet-bisect-")) as scratch:
        steps = _steps(flags, flags["work_dir"] or scratch.path)
        search = [
            steps.names,
            passed_on,
            [flags[name] for name in _GIT_FLAGS if name.startswith(("build", "step"))],
        ]
        journal = f"_bisect/{digest(search, 16)}.json"
        if flags["restart"]:
            results.folder.delete(journal)
        trials = Trials(
            steps, [*passed_on, f"--results={flags['results']}"], results.folder, journal, say
        )
        try:
            answer = first_slow_step(len(steps.names), trials.compare)
        except NothingToFind as nothing:
            if nothing.ends.state == "unusable":
                raise UserError(f"the two ends cannot be compared: {nothing}") from None
            raise IncompleteError(
                f"the last step is not shown to be slower, broken or different: {nothing}"
            ) from None
    return _report(answer, steps, output_format)


def _checked(compare_flags: tuple[str, ...]) -> list[str]:
    """Refuses a mistake before anything is built, and gives filters one spelling."""
    from benchfleet.scheduler.cli.commands.run import compare_command

    given = compare_command.make_context("benchfleet bisect", list(compare_flags)).params
    for name, value in given.items():
        if value and name.startswith(
            ("baseline", "candidate", "against", "resume", "run_id", "plan")
        ):
            raise UserError(f"--{name.replace('_', '-')} is for bisect itself to set")
    flags, rest = [], iter(compare_flags)
    for flag in rest:
        flags.append(f"--filter={next(rest)}" if flag in ("-k", "--filter") else flag)
    return flags


def _steps(flags: dict[str, Any], builds: Path) -> "Steps":
    from benchfleet.scheduler.bisecting.steps import Build, Commits, Interpreters

    if not flags["good"]:
        if len(flags["python"]) < 2 or any(flags[name] for name in ("bad", *_GIT_FLAGS)):
            raise UserError("give --python two or more times, or else a git range from --good")
        return Interpreters(flags["python"])
    if flags["python"]:
        raise UserError("--python lists the steps; for a git range's interpreter use --step-python")
    arm = [(key, flags[f"step_{key}"]) for key in ("python", "args") if flags[f"step_{key}"]]
    arm += [(key, value) for key in ("env", "zoo") for value in flags[f"step_{key}"]]
    build = Build(flags["build"], arm, builds.absolute())
    return Commits(flags["repo"] or Path.cwd(), flags["good"], flags["bad"] or "HEAD", build, say)


def _report(answer: "Answer", steps: "Steps", output_format: str) -> ExitCode:
    confirmed = answer.confirmation.state == "slow"
    records = [
        {
            "first_slow": steps.names[step],
            "description": steps.describe(step),
            "last_fast": steps.names[answer.last_fast],
            "confirmed": confirmed,
            "detail": answer.confirmation.detail,
            "verdict": answer.verdict,
        }
        for step in answer.suspects
    ]
    shown = [] if output_format in ("json", "csv") else ["description", "confirmed", "detail"]
    print_records(records, output_format, shown, title=_TITLES[answer.verdict])
    if not confirmed:
        say("that is not confirmed against the step before: the change may have crept in")
    if len(records) > 1:
        say(f"it is one of these {len(records)}: all but the last had to be skipped")
    return ExitCode.OK if confirmed and len(records) == 1 else ExitCode.INCOMPLETE
