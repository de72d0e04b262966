"""The two steps of the GitHub Action. action.yml sets the variables that they read."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

from benchfleet.scheduler.cli.output.tables import markdown_text

# GitHub refuses a comment of over 65,536 characters.
_LONGEST_COMMENT = 60_000
_PAGE = 100
_OUTCOMES = {0: "passed", 1: "failed", 2: "could not run", 3: "undecided"}


def compare() -> int:
    folder = Path(tempfile.mkdtemp(prefix="benchfleet-", dir=os.environ.get("RUNNER_TEMP")))
    results = os.environ.get("RESULTS") or str(folder / "results")
    command = [sys.executable, "-P", "-m", "benchfleet"]
    flags = ["--against", _base(), "--executor=local", *shlex.split(os.environ["FLAGS"])]
    said = []
    with (
        (folder / "table").open("w") as table,
        subprocess.Popen(
            [*command, "compare", *flags, "--results", results, "--format=markdown"],
            stdout=table,
            stderr=subprocess.PIPE,
            text=True,
        ) as comparing,
    ):
        for line in comparing.stderr or ():
            said.append(line)
            print(line, end="", file=sys.stderr, flush=True)
    code, body = comparing.returncode, (folder / "table").read_text()
    if not body:
        body = markdown_text("".join(said).rpartition("rror: ")[2].strip()[-2000:])
    elif code:
        explaining = [*command, "explain", results, "--format=markdown"]
        body += subprocess.run(explaining, capture_output=True, text=True).stdout
    heading = f"## {markdown_text(os.environ['NAME'])}: {_OUTCOMES.get(code, 'interrupted')}"
    commit = _pull_request()["head"]["sha"]
    (report := folder / "report.md").write_text(f"{heading}\n\nFor {commit}.\n\n{body}\n")
    _append("GITHUB_STEP_SUMMARY", report.read_text())
    _append("GITHUB_OUTPUT", f"results={results}\nreport={report}\n")
    return code


def comment() -> int:
    """The job's summary has the report already, so a comment that cannot be made fails nothing."""
    request = _pull_request()
    if (request["head"]["repo"] or {}).get("full_name") != os.environ["GITHUB_REPOSITORY"]:
        print("::notice::A fork's token cannot comment, so the report is in the job's summary.")
        return 0
    marker = f"<!-- benchfleet: {quote(os.environ['NAME'])} -->"
    report = Path(os.environ["REPORT"]).read_text()
    if len(report) > _LONGEST_COMMENT:
        kept = report[:_LONGEST_COMMENT].rpartition("\n")[0]
        report = f"{kept}\n\nThe rest is in the job's summary."
    # A word joiner keeps a decorator in a diff, or a model's name, from calling up a person.
    body = {"body": marker + "\n" + report.replace("@", "@\u2060")}
    try:
        if earlier := _own_comment(request["number"], marker):
            _ask("PATCH", f"issues/comments/{earlier}", body)
        else:
            _ask("POST", f"issues/{request['number']}/comments", body)
    except OSError as error:
        print(
            f"::warning::No comment was made ({error}), so the report is in the job's summary. "
            "The job needs the permission pull-requests: write."
        )
    return 0


def _base() -> str:
    """GitHub checks out the change as merged, whose first parent differs by the change alone."""
    request = _pull_request()
    header = subprocess.check_output(["git", "cat-file", "commit", "HEAD"], text=True)
    lines = header.partition("\n\n")[0].splitlines()
    parents = [line.removeprefix("parent ") for line in lines if line.startswith("parent ")]
    base: str = parents[0] if parents[1:] == [request["head"]["sha"]] else request["base"]["sha"]
    if subprocess.run(["git", "cat-file", "-e", base], capture_output=True).returncode:
        subprocess.run(["git", "fetch", "--quiet", "--depth=1", "origin", base])
    return base


def _own_comment(number: int, marker: str) -> int | None:
    for page in count(1):
        comments = _ask("GET", f"issues/{number}/comments?per_page={_PAGE}&page={page}")
        for one in comments:
            if one["body"].startswith(marker):
                return int(one["id"])
        if len(comments) < _PAGE:
            break
    return None


def _ask(method: str, path: str, body: dict[str, str] | None = None) -> Any:
    request = urllib.request.Request(
        f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/{path}",
        json.dumps(body).encode() if body else None,
        {"Accept": "application/vnd.github+json", "Content-Type": "application/json"},
        method=method,
    )
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['TOKEN']}")
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def _pull_request() -> Any:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if "pull_request" not in event:
        sys.exit("::error::This action needs the event pull_request, which names a base.")
    return event["pull_request"]


def _append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit({"compare": compare, "comment": comment}[sys.argv[1]]())
