"""The commands of docs/causes.md, on a model that one of two builds makes slower."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import cli, run
from tests.support.files import write
from tests.support.zoos import Zoo
from tests.test_docs import blocks

WAITS = """
class Waits(torch.nn.Module):
    def forward(self, x):
        time.sleep(0.001 * int(os.environ.get("WAIT_MS", 20)))
        return x
"""
QUICK = ["--executor", "local", "--backend", "eager", "--repeat", 4, "--time-budget", 0.2]


@pytest.mark.slow
def test_a_red_nightly_leads_to_its_cause_and_a_script(tmp_path):
    Zoo(tmp_path / "my_zoo").add("my_net", "y = self.waits(y)", "self.waits = Waits()", WAITS)
    build = f'#!/bin/sh\nWAIT_MS=2 exec {sys.executable} "$@"\n'
    write(Path("last-night/bin/python"), build).chmod(0o755)
    for results, variables in {"baseline": {"WAIT_MS": "2"}, "results": {}}.items():
        flags = ["--zoo", "my_zoo", "--results", results, *QUICK]
        assert run(*flags, cwd=tmp_path, environment=variables).returncode == 0
    lines = "".join(blocks("docs/causes.md", "sh")[:3]).splitlines()
    gate, stored, compare, measured, repro, script = (shlex.split(line)[1:] for line in lines)

    assert (red := cli(*gate)).exit_code == 1
    assert "cause: environment: WAIT_MS 2 -> none" in red.stdout
    assert "WAIT_MS" in cli(*stored).stdout

    assert run(*compare[1:], *QUICK, cwd=tmp_path, command=compare[0]).returncode == 1
    causes = json.loads(cli(*measured, "--format", "json").stdout)
    assert [line["rank"] for line in causes] == [*range(1, len(causes) + 1)]
    assert (causes[0]["cause"], causes[0]["where"]) == ("overhead", "waits: python")
    assert causes[0]["share_low"] < causes[0]["share"] < causes[0]["share_high"]
    assert sum(line["share"] or 0 for line in causes) == pytest.approx(1)

    assert cli(*repro).exit_code == 0
    assert " ms" in subprocess.run([sys.executable, *script], capture_output=True, text=True).stdout
