"""What users' programs rely on. The JSON files are a release's own answers: only add to them."""

import dataclasses
import inspect
import json
import shlex
from pathlib import Path

import click
import pytest

import benchfleet
from benchfleet.scheduler.cli.main import main
from tests.support.commands import cli


def released(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())


def holds(now, before):
    """Whether all that was there still is. Fields and records may have been added."""
    if isinstance(before, dict):
        return isinstance(now, dict) and all(k in now and holds(now[k], before[k]) for k in before)
    if isinstance(before, list):
        rest = iter(now or ())
        return all(any(holds(item, wanted) for item in rest) for wanted in before)
    return now == (pytest.approx(before) if isinstance(before, float) else before)


@pytest.mark.parametrize("name", released("flags"))
def test_every_flag_takes_what_it_took(name):
    def takes(option):
        item = getattr(option.type, "_item", option.type)
        return "switch" if option.is_flag else list(getattr(item, "choices", ())) or "value"

    options = [p for p in main.get_command(None, name).params if isinstance(p, click.Option)]
    now = {flag: takes(option) for option in options for flag in option.opts}
    assert [f for f, took in released("flags")[name].items() if not holds(now.get(f), took)] == []


@pytest.mark.parametrize("line", released("answers"))
def test_a_command_gives_the_same_exit_code_and_json(line):
    done, before = cli(*shlex.split(line)), released("answers")[line]
    assert done.exit_code == before["exit_code"], done.output
    assert before["json"] is None or holds(json.loads(done.stdout), before["json"]), done.stdout


@pytest.mark.parametrize("line", released("plans"))
def test_a_request_keeps_its_fingerprint_and_so_its_case_ids(line, monkeypatch):
    flags = shlex.split(line)
    if "=" in flags[0]:
        monkeypatch.setenv(*flags.pop(0).split("="))
    fingerprint = released("plans")[line]
    for arguments in ([*flags, "--save", "saved.json"], ["--plan", "saved.json"]):
        done = cli("plan", *arguments, "--format", "json")
        assert json.loads(done.stdout)["fingerprint"] == fingerprint


def test_the_columns_keep_their_names_types_and_order():
    now = [(field.name, str(field.type)) for field in benchfleet.open_results("results").schema]
    before = released("columns")
    assert [column for column in now if column[0] in before] == list(before.items())


def test_the_python_api_keeps_its_shape():
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(p.name, p.default, p.kind is p.KEYWORD_ONLY) for p in found]

    assert {*benchfleet.__all__} >= {"Error", "Run", "open_results", "run"}
    assert parameters(benchfleet.run) == [
        ("suite", None, False),
        ("flags", (), False),
        ("results", "results", True),
        ("run_id", None, True),
    ]
    assert parameters(benchfleet.open_results) == [
        ("results", inspect.Parameter.empty, False),
        ("run_id", None, False),
    ]
    assert [f.name for f in dataclasses.fields(benchfleet.Run)] == ["run_id", "exit_code", "rows"]
    assert issubclass(benchfleet.Error, Exception)
