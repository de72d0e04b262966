"""The Python API, shell completion, and the README's commands."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import benchfleet
from tests.support.commands import QUICK, ROOT
from tests.support.stores import make_plan, store_run
from tests.test_docs import blocks

PROGRAMS = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def test_the_manuals_program_runs_a_suite_and_reads_it(cluster, tmp_path, monkeypatch, capsys):
    for name, value in cluster.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    store_run("results", make_plan(["earlier"]))
    made = {}
    exec(blocks("docs/reference/results.md", "python")[0], made)
    assert (made["run"].exit_code, made["run"].rows["model"].to_pylist()) == (0, ["lstm_lm"])
    assert made["everything"]["model"].to_pylist() == ["earlier", "lstm_lm"]
    assert "[1/1] lstm_lm" in capsys.readouterr().err


@pytest.mark.slow
def test_the_api_raises_what_the_command_would_say(tmp_path):
    with pytest.raises(benchfleet.Error, match=r"^--suite smok: .*did you mean 'smoke'"):
        benchfleet.run("smok", results=tmp_path)
    with pytest.raises(benchfleet.Error, match="no such results folder"):
        benchfleet.open_results(tmp_path / "absent")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("comp", "plain,compare"),
        ("run --cold", "plain,--cold-start-latency"),
        ("run --suite rel", "plain,release"),
        ("plan --models unet,hf_Wh", "plain,unet,hf_Whisper"),
        ("summary res", "file,res"),
    ],
)
def test_the_shell_is_offered_commands_flags_names_and_paths(line, offered):
    asking = {"COMP_WORDS": f"benchfleet {line}", "COMP_CWORD": str(len(line.split()))}
    variables = os.environ | PROGRAMS | asking | {"_BENCHFLEET_COMPLETE": "bash_complete"}
    assert subprocess.check_output("benchfleet", env=variables, text=True).split() == [offered]


def test_the_readmes_shards_and_query(cluster):
    """In eager, to be quick. CI runs the `make` lines, and test_submit.py the `ray` ones."""
    (script,) = blocks("README.md", "sh")
    script = script.replace("benchfleet run", f"benchfleet run {' '.join(QUICK)}")
    variables = os.environ | PROGRAMS | cluster.environment
    done = subprocess.run(["bash", "-ec", script], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(benchfleet.open_results("results")) == 6
    assert "gpt_decoder" in done.stdout.partition("cold_start_s")[2]


@pytest.mark.slow
def test_the_api_obeys_results_and_ids_in_its_flags(zoo):
    zoo.add("a")
    flags = ["--zoo", zoo, *QUICK, "--executor=local", "--results", "mine"]
    first = benchfleet.run(flags=[*flags, "--run-id=named"])
    resumed = benchfleet.run(flags=[*flags, "--resume"], results="mine")
    assert (first.run_id, len(first.rows), Path("results").exists()) == ("named", 1, False)
    assert (resumed.run_id, resumed.rows) == ("named", first.rows)
    with pytest.raises(benchfleet.Error, match="results is 'other', but flags has --results mine"):
        benchfleet.run(flags=flags, results="other")


@pytest.mark.slow
def test_the_users_own_files_shadow_nothing_and_only_one_name_is_installed():
    # `ray up` leaves a folder of our name beside the script that `ray submit` runs.
    for name in ("schemas.py", "scheduler/__init__.py", "model_zoo.py", "benchfleet/schemas.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("raise ImportError('this one is the users')")
    shutil.copy(ROOT / "run_suite.py", ".")
    store_run("results", make_plan(["a"]))
    program = "import benchfleet; print(len(benchfleet.open_results('results')))"
    assert subprocess.check_output([sys.executable, "-c", program]) == b"1\n"
    assert b"--executor" in subprocess.check_output([sys.executable, "run_suite.py", "--help"])
    for name in ("schemas", "scheduler", "model_zoo"):
        done = subprocess.run([sys.executable, "-P", "-c", f"import {name}"], capture_output=True)
        assert b"No module named" in done.stderr
