"""Real workers and real locks, over a driver that is built for the cards that are absent."""

import os
import threading
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchfleet.scheduler.child.protocol import Compiled, DeviceFacts, Imports
from benchfleet.scheduler.executors.gpus import GpuRequest, choose_gpus
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.host import cards, locks, machine
from benchfleet.scheduler.worker.host.cards import Card, NvidiaDriver, nvidia_driver
from benchfleet.scheduler.worker.messages import Placement, WorkerConfig
from benchfleet.scheduler.worker.worker import Worker
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.evidence import Environment
from benchfleet.schemas.setting import Setting
from tests.support.cgroups import write_files
from tests.support.cuda import install_driver, uuid_of


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCHFLEET_LOCK_DIR", str(tmp_path / "locks"))
    monkeypatch.setattr(cards, "PCI_DEVICES", tmp_path / "pci")
    install_driver(tmp_path, monkeypatch, cards="ax")


def test_the_driver_describes_the_cards_that_a_process_would_see(driver):
    def seen(ids):
        return nvidia_driver(os.environ | {"CUDA_VISIBLE_DEVICES": ids})

    a, x = Card(uuid_of("a"), "0000:61:00.0", "default"), Card(uuid_of("x"), "0000:78:00.0")
    assert seen("1,0") == NvidiaDriver(
        "580.65.06", (13, 0), (replace(x, compute_mode="exclusive"), a)
    )
    assert seen("MIG-m").cards == (replace(a, uuid=uuid_of("m")),)
    assert (seen("").cards, seen("").error) == ((), "cuInit gave CUDA_ERROR_NO_DEVICE")
    with pytest.raises(UserError, match="NVIDIA's driver was killed by SIGABRT"):
        nvidia_driver(os.environ | {"FAKE_CARDS": "crash"})


def test_jobs_steer_apart_by_the_card_and_not_by_its_index(driver, monkeypatch):
    def job(container, ids=("0", "1")):
        monkeypatch.setenv("FAKE_CARDS", container)
        return choose_gpus(
            GpuRequest(count=1), lambda: ("CUDA_VISIBLE_DEVICES", [*ids], 2), held
        ).ids

    with ExitStack() as held:
        assert [job("ab"), job("cd"), job("ba"), job("ae")] == [("0",), ("0",), ("0",), ("1",)]
        assert [job("f", ["MIG-m", "MIG-n"]) for _ in "12"] == [("MIG-m",), ("MIG-n",)]


@contextmanager
def gpu_worker(core_sets):
    """Torch can use no card of this driver's, so it times the CPU while it holds one."""
    worker = Worker()
    try:
        placement = Placement("here", core_sets, threads=1, gpu=True)
        config = WorkerConfig([Setting(backend="eager", device="cpu")])
        worker.ready = []
        yield worker, lambda: worker.ready.append(worker.start(placement, config))
    finally:
        worker.stop()


def notices_while_held(worker, start, held_card):
    """It starts while another job is timing on that card, and on the card that it calls 0."""
    notices, starting = [], threading.Thread(target=start)
    with locks.turn([locks.card_resource(one) for one in (held_card, "0")], print):
        starting.start()
        while starting.is_alive() and not any("waiting" in notice for notice in notices):
            notices += worker.next_update().notices
    starting.join()
    return "\n".join([*notices, *worker.next_update().notices])


@pytest.mark.slow
def test_a_worker_takes_turns_by_uuid_and_cores_near_its_card(driver, tmp_path, monkeypatch):
    far, near = machine.usable_cpus()[:2]
    write_files(tmp_path / "pci", {"0000:61:00.0/local_cpulist": f"{near},900-903"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with gpu_worker([[far], [near]]) as (worker, start):
        said = notices_while_held(worker, start, uuid_of("a"))
        assert (f"waiting for gpu {uuid_of('a')}" in said, "NUMA" in said) == (True, False)
        assert worker.ready[0].cores == [near]

        # Another instance of the same card, whose near cores are now taken.
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-n")
        with gpu_worker([[far], [near]]) as (second, start):
            said = notices_while_held(second, start, uuid_of("m"))
            assert ("waiting" in said, "NUMA" in said) == (False, True)
            assert second.ready[0].cores == [far]
            assert cards.first_card(cards.nvidia_driver(os.environ)).uuid == uuid_of("n")


@pytest.mark.slow
def test_another_makers_card_is_locked_by_the_uuid_that_torch_gives(driver, tmp_path, monkeypatch):
    intel = """
import sys, types
if "launch.py" in " ".join(sys.orig_argv[:3]):
    import torch
    torch.version.cuda, torch.cuda.is_available = None, lambda: False
    torch.xpu.is_available = torch.xpu.is_bf16_supported = lambda **_: True
    torch.xpu.get_device_properties = lambda _: types.SimpleNamespace(name="Max", uuid="intel-1")
"""
    write_files(tmp_path, {"site/sitecustomize.py": intel})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    with gpu_worker([machine.usable_cpus()[:1]]) as (worker, start):
        assert "waiting for gpu intel-1" in notices_while_held(worker, start, "intel-1")


def test_a_row_has_the_versions_that_its_own_interpreter_loaded(plain_worker):
    facts = DeviceFacts("cuda", "A100", "1", [], cuda_version="13.0", cudnn_version="91900")
    older = replace(facts, cuda_version="12.8", cudnn_version="91002")
    commands = SimpleNamespace(
        imports=Imports,
        probe=lambda _: older,
        compiled=lambda: Compiled(None, [], {}, []),
        environment=Environment,
        lacks=lambda _: [],
    )
    parent = SimpleNamespace(launch=SimpleNamespace(environment={}))
    process = SimpleNamespace(commands=commands, parent=parent)

    def versions(scenario, **setting):
        def on_a_card(attempt):
            setup = copy(attempt.setup)
            setup.devices, setup.probes = {"cpu": facts}, {"cuda": setup.probes["cpu"]}
            setup.driver = NvidiaDriver("580.65.06")
            scenario(faked := Attempt(setup, attempt.assignment))
            attempt.row = faked.row

        row = plain_worker.measure(scenario=on_a_card, **setting)
        return row.driver_version, row.cuda_version, row.cudnn_version

    def finished(attempt):
        attempt.keep_evidence(process)

    other = {"env": {"LD_LIBRARY_PATH": "/older"}}
    assert versions(finished) == ("580.65.06", "13.0", "91900")
    assert versions(finished, **other) == ("580.65.06", "12.8", "91002")
    assert versions(lambda _: None, **other) == ("580.65.06", None, None)


@pytest.mark.parametrize(
    ("cuda", "hip", "cudnn", "versions"),
    [("13.0", None, 91900, ("13.0", "91900")), (None, "7.1", None, ("7.1", None))],
)
def test_torch_is_asked_for_its_libraries(monkeypatch, cuda, hip, cudnn, versions):
    import torch

    from benchfleet.scheduler.child.devices import Cuda

    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.backends.cudnn.m, "version", lambda: cudnn)
    api = SimpleNamespace(
        get_device_properties=lambda _: SimpleNamespace(name="A100", uuid="1"),
        is_bf16_supported=lambda **_: True,
        device_count=lambda: 1,
    )
    facts = Cuda(api).facts()
    assert (facts.cuda_version, facts.cudnn_version) == versions
