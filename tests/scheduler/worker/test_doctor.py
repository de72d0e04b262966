import json

import pytest

from benchfleet.scheduler.child.protocol import DeviceFacts
from benchfleet.scheduler.worker.doctor import driver_checks, machine_checks
from benchfleet.scheduler.worker.host.cards import Card, NvidiaDriver
from benchfleet.scheduler.worker.host.machine import MachineState
from benchfleet.scheduler.worker.setup import emulation_notice
from benchfleet.schemas.setting import Setting
from tests.support.cgroups import confine
from tests.support.commands import cli
from tests.support.cuda import install_driver


@pytest.mark.slow
def test_doctor_examines_a_real_interpreter_and_names_a_missing_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    done = cli("doctor", "--format", "json")
    findings = {finding["check"]: finding for finding in json.loads(done.stdout)}
    checks = {
        "torch",
        "private names",
        "compiler",
        "devices",
        "bfloat16",
        "governor",
        "turbo",
        "smt",
        "load",
        "noise",
        "lanes",
    }
    assert set(findings) - {"cpu quota", "memory limit", "driver", "compute mode"} == checks
    assert (done.exit_code, findings["compiler"]["state"]) == (1, "fault")
    assert "no-such-compiler" in findings["compiler"]["found"]
    assert all(finding["advice"] for finding in findings.values() if finding["state"] != "ok")
    assert findings["noise"]["found"].split("%")[0] != "0.0"


def test_each_machine_setting_is_judged():
    def states(governor, on, load):
        state = MachineState("Xeon", governor, on, on, load, 0, "Linux")
        return [finding.state for finding in machine_checks(state, cpus=8)]

    assert states("performance", False, 0.1) == ["ok"] * 4
    assert states("powersave", True, 7.0) == ["warning"] * 4
    assert states(None, None, 0.1) == ["unknown"] * 3 + ["ok"]


@pytest.mark.slow
def test_doctor_names_a_driver_that_is_too_old_and_a_containers_limits(tmp_path, monkeypatch):
    install_driver(tmp_path, monkeypatch, newest_cuda=11040)
    confine(tmp_path, monkeypatch, {"cpu.max": "50000 100000", "memory.max": 10**9})
    monkeypatch.setenv("CXX", "no-such-compiler")
    findings = {one["check"]: one for one in json.loads(cli("doctor", "--format", "json").stdout)}
    states = [findings[name]["state"] for name in ("torch", "driver", "cpu quota", "memory limit")]
    assert states == ["ok", "fault", "warning", "warning"]
    assert findings["driver"]["found"].startswith("470.57.02 supports CUDA 11.4; torch was built")
    assert "too old for this torch" in findings["driver"]["advice"]


@pytest.mark.parametrize(
    ("driver", "states"),
    [
        (NvidiaDriver("535", (12, 2)), ["warning"]),
        (NvidiaDriver("570", (12, 8)), ["ok"]),
        (NvidiaDriver("580", (13, 0)), ["ok"]),
        (NvidiaDriver("580", (13, 0), error="cuInit gave 803"), ["warning"]),
        (NvidiaDriver("580", (13, 0), (Card("1", None, "exclusive"),)), ["ok", "warning"]),
    ],
)
def test_a_driver_is_judged_against_torchs_cuda(driver, states):
    assert [check.state for check in driver_checks(driver, "12.8")] == states


def test_emulated_amp_is_warned_of():
    facts = DeviceFacts("cpu", "Old Xeon", None, ["float16"])
    precisions = ("float32", "float16", "amp")
    *native, notice = (emulation_notice(facts, Setting(precision=one)) for one in precisions)
    assert native == [None, None]
    assert "Old Xeon has no native bfloat16, so amp is emulated" in notice
