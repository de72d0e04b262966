"""The GitHub Action's own steps, against a stand-in for GitHub's API."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from tests.support.commands import ROOT
from tests.support.files import write
from tests.support.repositories import Repository
from tests.support.tools import tool
from tests.support.zoos import Zoo, steps_of

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


class GitHub(BaseHTTPRequestHandler):
    def answer(self):
        comments, address = self.server.comments, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.command == "GET":
            query = {key: int(value) for key, (value,) in parse_qs(address.query).items()}
            body = comments[(query["page"] - 1) * query["per_page"] :][: query["per_page"]]
        elif self.headers["Authorization"] != "Bearer may-write":
            return self.send_error(403)
        elif (self.command, address.path) == ("POST", "/repos/us/project/issues/7/comments"):
            comments.append(body | {"id": len(comments) + 1})
        else:
            comments[int(address.path.removeprefix("/repos/us/project/issues/comments/")) - 1] |= (
                body
            )
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = do_PATCH = answer


@pytest.fixture
def github():
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.comments = [{"id": k + 1, "body": "Looks fine"} for k in range(130)]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def step(name, github, head="abc", source="us/project", cwd=None, **variables):
    request = {
        "number": 7,
        "base": {"sha": "0"},
        "head": {"sha": head, "repo": {"full_name": source}},
    }
    (script,) = (one for one in ACTION["runs"]["steps"] if one["name"] == name)
    variables = {"NAME": "Benchmarks"} | variables
    assert variables.keys() == script["env"].keys()
    variables |= {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "GITHUB_EVENT_PATH": write(Path.cwd() / "event", json.dumps({"pull_request": request})),
        "GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}",
        "GITHUB_REPOSITORY": "us/project",
        "GITHUB_ACTION_PATH": ROOT,
        "GITHUB_STEP_SUMMARY": Path.cwd() / "summary",
        "GITHUB_OUTPUT": Path.cwd() / "outputs",
        "RUNNER_TEMP": Path.cwd(),
        "no_proxy": "127.0.0.1",
    }
    command = ["bash", "-e", "-c", script["run"]]
    return subprocess.run(
        command, env=os.environ | variables, cwd=cwd, capture_output=True, text=True
    )


def comment(github, text, token="may-write", **more):
    done = step("Comment", github, REPORT=write(Path("report"), text), TOKEN=token, **more)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_one_comment_is_kept_up_to_date_for_each_name(github):
    comment(github, "failed")
    comment(github, "slow\n" * 20_000, NAME="On a card -->")
    comment(github, "passed, @someone")
    first, second = (one["body"] for one in github.comments[130:])
    assert first.endswith("\npassed, @\u2060someone")
    assert len(second) < 65_536
    assert second.count("-->") == 1


@pytest.mark.parametrize("why", [{"source": "them/fork"}, {"token": "may-read"}])
def test_without_the_right_to_comment_it_points_to_the_summary(github, why):
    assert "in the job's summary" in comment(github, "failed", **why)
    assert len(github.comments) == 130


@pytest.mark.slow
def test_a_shallow_merge_is_compared_with_its_base(github, tmp_path):
    origin = Repository(tmp_path / "origin")
    Zoo(origin.path / "bench").add("mine", top="import library" + steps_of("library.NAP"))
    origin.commit({"library.py": "NAP = 4"})
    origin.git("checkout", "--quiet", "-b", "change")
    head = origin.commit({"library.py": "NAP = 20"})
    origin.git("checkout", "--quiet", "main")
    origin.git("merge", "--quiet", "--no-ff", "--no-edit", "change")
    origin.git("clone", "--quiet", "--depth=1", origin.path.as_uri(), tmp_path / "checkout")
    flags = "--zoo bench --backend eager --repeat 4 --threads 1 --tolerance '90%'"
    done = step("Compare", github, head, cwd="checkout", FLAGS=flags, RESULTS="")
    summary = Path("summary").read_text()
    assert done.returncode == 1, done.stderr
    assert summary.startswith("## Benchmarks: failed")
    assert "| regressed" in summary
    assert "+NAP = 20" in summary
    outputs = dict(line.split("=", 1) for line in Path("outputs").read_text().splitlines())
    assert Path(outputs["report"]).read_text() == summary


def test_the_example_uses_it_rightly(tmp_path):
    Repository(tmp_path)
    write(tmp_path / "action.yml", (ROOT / "action.yml").read_text())
    example = (ROOT / "examples/github-workflow.yml").read_text()
    write(tmp_path / ".github/workflows/own.yml", example.replace("OWNER/benchfleet@main", "./"))
    # The linter reads only workflows, so the action's steps are given to it as one too.
    steps = ACTION["runs"]["steps"]
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": steps}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}}
    write(tmp_path / ".github/workflows/steps.yml", yaml.safe_dump(workflow))
    done = subprocess.run([tool("actionlint")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
