"""The Python API, shell completion, and the README's commands."""

import os
import re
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
    exec(blocks("docs/results.md", "python")[0], made)
    assert (made["run"].exit_code, made["run"].rows["model"].to_pylist()) == (0, ["lstm_lm"])
    assert made["everything"]["model"].to_pylist() == ["earlier", "lstm_lm"]
    assert "[1/1] lstm_lm" in capsys.readouterr().err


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


def test_the_readmes_working_day(cluster, tmp_path):
    """In eager, to be quick. CI runs the `make` lines, and test_submit.py the `ray` ones."""
    (model := tmp_path / "my_zoo/my_mlp").mkdir(parents=True)
    (model / "model.py").write_text(blocks("README.md", "python")[0])
    (tmp_path / "run_suite.py").symlink_to(ROOT / "run_suite.py")
    (tmp_path / "other-env").symlink_to(Path(sys.executable).parent.parent)
    script = "".join(blocks("README.md", "sh")).replace("\\\n", "")
    script = re.sub(r"(?m)^(make|ray|source) .*| +# .*|--backend inductor", "", script)
    quickly = " ".join(QUICK)
    script = re.sub(r"(run_suite.py|benchfleet (run|compare))", rf"\1 {quickly}", script)
    script = script.replace("benchfleet compare", "benchfleet compare --tolerance 0.9")
    # A gate on two runs of four steps would be a matter of chance.
    script = script.replace("benchfleet gate", "benchfleet gate --threshold 0.99 --allow improved")
    done = subprocess.run(
        ["bash", "-ex", "-c", script],
        cwd=tmp_path,
        env=os.environ | PROGRAMS | cluster.environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert {"merge", "gate", "report", "compare"} <= set(
        re.findall(r"\+ benchfleet (\w+)", done.stderr)
    )
    assert "my_mlp" in (tmp_path / "report.html").read_text()
