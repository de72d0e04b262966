"""Intel's and AMD's variables. Only the count of cards is faked; Ray's handling is its own."""

import json

import pytest

from benchfleet.scheduler.executors.gpus import visible_ids
from benchfleet.scheduler.worker.host.visibility import AMD, INTEL, NVIDIA, ONEAPI, ROCR, VARIABLES
from tests.scheduler.driver.test_run import REPORT_PLACE, places
from tests.scheduler.executors.test_local import with_startup_code
from tests.support.commands import QUICK, run


@pytest.fixture(autouse=True)
def nothing_hidden(monkeypatch):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("variable", "environment", "count", "ids"),
    [
        (NVIDIA, {}, 2, "0,1"),
        (NVIDIA, {NVIDIA: "2,0,-1,1"}, 4, "2,0"),
        (NVIDIA, {NVIDIA: "NoDevFiles"}, 4, ""),
        (NVIDIA, {NVIDIA: "MIG-a,MIG-b"}, 1, "MIG-a,MIG-b"),
        (NVIDIA, {NVIDIA: "MIG-a,MIG-b"}, 0, ""),
        (AMD, {ROCR: "4,6"}, 8, "0,1"),
        (AMD, {ROCR: "4,6", AMD: "1"}, 8, "1"),
        (AMD, {NVIDIA: "2,3"}, 8, "2,3"),
        (INTEL, {INTEL: "2,3"}, 2, "2,3"),
        (INTEL, {ONEAPI: "level_zero:2,3"}, 2, "2,3"),
        (INTEL, {ONEAPI: "level_zero:gpu"}, 2, "0,1"),
        (INTEL, {INTEL: "4,5", ONEAPI: "level_zero:1"}, 1, "5"),
    ],
)
def test_ids_are_those_that_the_variable_takes(monkeypatch, variable, environment, count, ids):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert ",".join(visible_ids(variable, count)) == ids


# What Ray asks, to count each maker's cards.
TWO_OF_INTELS = """
import sys, types
dpctl = sys.modules["dpctl"] = types.ModuleType("dpctl")
dpctl.SyclContext = lambda _: types.SimpleNamespace(device_count=2)
"""
EIGHT_OF_AMDS = """
import importlib.util, sys
class Smi:
    def find_spec(self, name, *_):
        if name == "ray._private.thirdparty.pyamdsmi":
            return importlib.util.spec_from_loader(name, self)
    def create_module(self, _):
        return None
    def exec_module(self, smi):
        smi.smi_initialize, smi.smi_get_device_count = (lambda: None), (lambda: 8)
sys.meta_path.insert(0, Smi())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cards", "given", "seen"),
    [
        (TWO_OF_INTELS, {ONEAPI: "level_zero:2,3"}, [{INTEL: "2"}, {INTEL: "3"}]),
        (EIGHT_OF_AMDS, {ROCR: "4,6"}, [{AMD: "0", ROCR: "4,6"}, {AMD: "1", ROCR: "4,6"}]),
    ],
    ids=["intel", "amd"],
)
def test_under_ray_each_case_sees_one_card(zoo, tmp_path, cards, given, seen):
    for name in "ab":
        zoo.add(name, init=REPORT_PLACE)
    environment = with_startup_code(tmp_path, cards) | given
    done = run("--zoo", zoo, *QUICK, "--no-steal", cwd=tmp_path, environment=environment)
    assert done.returncode == 0, done.stderr
    environments = [place["environment"] for place in places(tmp_path / "results").values()]
    found = [{name: one[name] for name in VARIABLES if name in one} for one in environments]
    assert sorted(found, key=json.dumps) == seen
