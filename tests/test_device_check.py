"""How `make test-device` spends a card's few minutes. CI runs its checks themselves."""

import runpy
import sys

import pytest

from tests.support.commands import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["check_device.py"])
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("PYTHONPATH", "")
    return runpy.run_path(str(ROOT / "scripts/check_device.py"))["main"].__globals__


def test_a_check_that_breaks_fails_alone(script, capsys):
    def breaks(runs):
        raise KeyError("a column")

    def holds(runs):
        return True, "a figure"

    script["CHECKS"][:] = breaks, holds
    assert script["main"]() == 1
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines()[:2]] == [
        ["FAILED", "breaks"],
        ["ok", "holds"],
    ]


def test_checks_for_which_no_time_is_left_do_not_pass(script, capsys):
    script["LIMIT_S"] = -1
    del script["CHECKS"][2:]
    assert script["main"]() == 3
    assert capsys.readouterr().out.count("NOT RUN") == 2
