"""Shared fixtures. They import lazily, so that a test pays only for those that it uses."""

import os
import random
import re
import signal
import sys
from pathlib import Path

import pytest

# A test that uses one of these is marked `slow` without saying so.
SLOW_FIXTURES = {
    *("cluster", "local", "executor", "plain_worker", "pair_of_workers", "inductor_worker"),
    *("s3_variables", "browser"),
}
STARTS_CASES = re.compile(
    r"launch\.py|run_suite\.py|benchfleet (run|compare|bisect|bench|search|reduce)"
)
STARTED_CASES = []


def note_a_start(event, arguments):
    if event == "subprocess.Popen" and STARTS_CASES.search(" ".join(map(str, arguments[1]))):
        STARTED_CASES.append(arguments[1])


sys.addaudithook(note_a_start)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def only_slow_tests_start_cases(request):
    yield
    started, STARTED_CASES[:] = STARTED_CASES[:], []
    if started and not any(map(request.node.get_closest_marker, ("slow", "hosts"))):
        pytest.fail(f"mark this test `slow`, since it starts a case process: {started[0]}")


@pytest.fixture(scope="session", autouse=True)
def private_locks(tmp_path_factory):
    """Tests neither wait for real runs on this host nor join a cluster that the shell names."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCHFLEET_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        # Both of pytest's processes share it, as two runs of one user would.
        patch.setenv("BENCHFLEET_CACHE_DIR", str(tmp_path_factory.getbasetemp().parent / "cache"))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(autouse=True)
def no_driver_left():
    yield
    started = getattr(sys.modules.get("tests.support.commands"), "STARTED", [])
    while started:
        if (process := started.pop()).poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(autouse=True)
def same_order_of_turns():
    """Sides take their turns in a random order, which must not decide a test on a fake clock."""
    random.seed(0)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def zoo(tmp_path):
    from tests.support.zoos import Zoo

    return Zoo(tmp_path / "zoo")


@pytest.fixture(scope="session")
def cluster():
    """One Ray node on loopback, for every test that runs `benchfleet run`."""
    from tests.support.clusters import LoopbackCluster

    with LoopbackCluster() as started:
        started.add_node(cpus=2)
        yield started


@pytest.fixture
def local(tmp_path_factory):
    from tests.support.clusters import ThisMachine

    return ThisMachine(tmp_path_factory.mktemp("tmp"))


@pytest.fixture(params=["cluster", "local"])
def executor(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def plain_worker(tmp_path_factory):
    """A worker without Ray, and without inductor's toolchain."""
    from tests.support.workers import started_worker

    with started_worker(tmp_path_factory.mktemp("plain"), backend="aot_eager") as worker:
        yield worker


@pytest.fixture(scope="session")
def pair_of_workers(tmp_path_factory):
    from tests.support.workers import two_workers

    with two_workers(tmp_path_factory.mktemp("pair")) as workers:
        yield workers


@pytest.fixture(scope="session")
def inductor_worker(tmp_path_factory):
    """Preparing the toolchain takes half a minute, so one worker serves every inductor test."""
    from tests.support.workers import started_worker

    folder = tmp_path_factory.mktemp("inductor")
    user_caches = {
        name: str(folder / "user-caches")
        for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
    }
    with started_worker(folder, backend="inductor", environment=user_caches) as worker:
        yield worker


@pytest.fixture
def no_search_for_causes(monkeypatch):
    """For tests of the accuracy check alone. The search would make each take thrice as long."""
    monkeypatch.setattr("benchfleet.scheduler.scenarios.accuracy.find_divergence", lambda *_: [])


@pytest.fixture(scope="session")
def s3_variables(tmp_path_factory):
    from tests.support.s3 import s3_server

    with s3_server(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def bucket(s3_variables, monkeypatch):
    """The address of a bucket that all tests share, so each takes a folder of its own."""
    from tests.support.s3 import BUCKET

    for name, value in s3_variables.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}"


@pytest.fixture
def real_files():
    """Upstream's own files, which we do not ship. BENCHFLEET_REAL_FILES names their folder."""
    folder = os.environ.get("BENCHFLEET_REAL_FILES")
    if not folder or not Path(folder).is_dir():
        pytest.skip("BENCHFLEET_REAL_FILES names no folder of upstream's files")
    return Path(folder)
