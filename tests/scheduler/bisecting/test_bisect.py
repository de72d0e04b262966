"""The search on made-up findings, and then on a real repository."""

import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchfleet.scheduler.bisecting.search import NothingToFind, Trial, first_slow_step
from benchfleet.scheduler.bisecting.steps import Build, Commits, Interpreters
from benchfleet.scheduler.builds.trees import DoesNotBuild
from tests.scheduler.scenarios.test_compare import QUICK
from tests.support.commands import cli, finish, start_run, wait_until


def comparing(times, asked=None):
    """A time of None is a step that does not build."""

    def compare(earlier, later, slowed, purpose):
        if asked is not None:
            asked.append(later)
        if times[later] is None:
            return Trial("unusable", "")
        return Trial("slow" if times[later] > 1.03 * times[earlier] else "fast", "", {"m": 1})

    return compare


@given(st.integers(1, 60), st.integers(1, 60), st.sets(st.integers(1, 120), max_size=8))
def test_the_first_slow_step_is_among_the_suspects_and_alone_if_it_can_be(fast, slow, broken):
    times = [1.0] * fast + [1.1] * slow
    broken &= set(range(1, len(times) - 1))
    asked, times = [], [None if k in broken else time for k, time in enumerate(times)]
    answer = first_slow_step(len(times), comparing(times, asked))
    assert fast in answer.suspects
    assert (len(answer.suspects) == 1) == broken.isdisjoint({fast - 1, fast})
    assert answer.confirmation.state == "slow"
    assert len(asked) <= 10 + 2 * len(broken)


def test_a_slowdown_that_crept_in_is_not_confirmed_and_none_is_not_searched_for():
    creeping = [1.02**k for k in range(6)]
    assert first_slow_step(6, comparing(creeping)).confirmation.state == "fast"
    with pytest.raises(NothingToFind):
        first_slow_step(3, comparing([1, 2, 1]))


@pytest.mark.slow
def test_an_interpreter_without_torch_is_a_step_to_skip(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    steps = Interpreters([str(tmp_path / "bin/python"), "no-such-python", sys.executable])
    for step, cause in enumerate(["No module named 'torch'", "no such program"]):
        with pytest.raises(DoesNotBuild, match=cause):
            steps.arm(step)
    assert steps.arm(2) == [("python", sys.executable)]


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "repository"
    folder.mkdir()

    def git(*arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *author, *arguments], cwd=folder, text=True).strip()

    git("init", "--quiet")
    for subject, source in [
        ("Start", "NAP = 0.004"),
        ("Break the build", "NAP = ("),
        ("Mend the build", "NAP = 0.004 "),
        ("Do more work", "NAP = 0.016"),
    ]:
        (folder / "source.txt").write_text(source)
        git("add", ".")
        git("commit", "--quiet", "-m", subject)
    (folder / "source.txt").write_text("unfinished work")
    return folder, git


def test_the_planted_slowdown_is_found_and_a_second_call_resumes(
    cluster, repository, zoo, tmp_path
):
    folder, git = repository
    zoo.add("napper", "time.sleep(library.NAP)", top="import library")
    before = git("status", "--porcelain"), git("reflog"), git("worktree", "list")
    build = f"cp source.txt library.py && {sys.executable} library.py && echo >> {tmp_path}/builds"
    flags = ["--repo", folder, "--good", "HEAD~3", "--build", build, "--zoo", zoo, *QUICK]
    flags += ["--tolerance", "0.9", "--format", "json"]

    first, again = (cluster.run(*flags, cwd=tmp_path, command="bisect") for _ in range(2))
    assert first.returncode == 0, first.stderr
    (answer,) = json.loads(first.stdout)
    assert (answer["first_slow"], answer["confirmed"]) == (git("rev-parse", "HEAD"), True)
    assert "Break the build is unusable" in first.stderr
    assert (git("status", "--porcelain"), git("reflog"), git("worktree", "list")) == before
    assert again.stdout == first.stdout
    assert (tmp_path / "builds").read_text() == "\n" * 3


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--good", "v9"], "has no commit 'v9'"),
        (["--good", "HEAD", "--bad", "HEAD~1"], "not on the first-parent line"),
        (["--good", "HEAD~3", "--build", "echo no compiler; false"], "no compiler"),
        (["--good", "HEAD~1", "--candidate-env", "A=1"], "for bisect itself to set"),
        (["--good", "HEAD~1", "--modles", "x"], "No such option"),
    ],
)
def test_a_mistake_is_refused(repository, tmp_path, flags, complaint):
    done = cli("bisect", "--repo", repository[0], "--results", tmp_path / "results", *flags)
    assert done.exit_code == 2
    assert complaint in done.stderr


@pytest.mark.parametrize("work_dir", ["my project/builds", "$(touch ran)", 'it\'s; "odd"'])
@pytest.mark.parametrize(
    "build", ["{} {checkout}/made", '{} "{checkout}/made"', "sh -c '{} {checkout}/made'"]
)
def test_a_checkout_is_one_word_to_a_build_however_it_is_quoted(
    repository, tmp_path, monkeypatch, work_dir, build
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "my").mkdir()
    script = " && ".join(build.replace("{}", command) for command in ("rm -rf", "mkdir"))
    arm = [("args", "--data-dir {checkout}"), ("zoo", "{checkout}")]
    steps = Commits(
        tmp_path / "repository", "HEAD~1", "HEAD", Build(script, arm, tmp_path / work_dir), print
    )
    flags, checkout = dict(steps.arm(0)), tmp_path / work_dir / steps.names[0]
    assert (checkout / "made").is_dir()
    assert (tmp_path / "my").is_dir()
    assert not list(tmp_path.rglob("ran"))
    assert Path(shlex.split(flags["args"])[1]).resolve() == Path(flags["zoo"]) == checkout


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("during", ["build", "comparison"])
def test_nothing_outlives_it(repository, zoo, tmp_path, number, during):
    began = tmp_path / "began"
    zoo.add("net", top=f"open('{began}', 'w').close(); time.sleep(300)")
    build = f"setsid sleep 300 & touch {began}; sleep 300" if during == "build" else "true"
    flags = ["--good=HEAD~1", "--build", build, "--zoo", zoo, "--executor=local", "--backend=eager"]
    mark = {"BISECT_TEST": str(tmp_path)}
    search = start_run(*flags, cwd=tmp_path / "repository", command="bisect", environment=mark)

    def alive():
        found = psutil.process_iter(["environ"])
        return [one for one in found if mark.items() <= (one.info["environ"] or {}).items()]

    wait_until(began.exists)
    assert len(alive()) > 3
    search.send_signal(number)
    assert finish(search).returncode == (130 if number == signal.SIGTERM else -9)
    wait_until(lambda: not alive(), timeout_s=30)
