"""Starts an embedded Ray wholly on loopback, or attaches to a cluster."""

import importlib.util
import logging
import os
import secrets
import site
import socket
from contextlib import ExitStack, chdir, closing, suppress
from pathlib import Path
from typing import Any

import psutil

from benchfleet.scheduler.executors.base import Executor, users_environment
from benchfleet.scheduler.executors.gpus import (
    ChosenGpus,
    GpuRequest,
    VisibleGpus,
    choose_gpus,
    visible_ids,
)
from benchfleet.scheduler.executors.ray.launcher import BOOTSTRAP_FILE, EMBEDDED
from benchfleet.scheduler.worker.host import machine, visibility
from benchfleet.scheduler.worker.process.scratch import Scratch
from benchfleet.schemas.errors import UserError, Warn

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # It would take SIGTERM for a crash of the driver, and print a stack.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
_LEAN = {
    # It would kill whichever worker it chose; --memory-limit and the kernel pick the right case.
    "RAY_memory_monitor_refresh_ms": "0",
    # Prestarted workers lack our actors' environment, and would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Each of these wakes a server ten times a second, on a core that a case is being timed on.
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_gcs_pull_resource_loads_period_milliseconds": "5000",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
}


def loopback_environment(home: Path) -> dict[str, str]:
    """These variables keep Ray off the network. `home` is a private folder, to be used as HOME."""
    # Unless this file exists, Ray asks the cloud metadata addresses where it is running.
    (home / BOOTSTRAP_FILE).write_text("{}\n")
    return _QUIET | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
    }


def connect(address: str, gpus: GpuRequest, warn: Warn, held: ExitStack) -> Executor[Any]:
    """Ray stays up until `held` is closed."""
    embedded = address == EMBEDDED
    try:
        if not importlib.util.find_spec("ray"):
            raise ImportError("it is not installed")
        _spell_out_rocr()
        environment = users_environment() if embedded else None
        chosen = _embed(gpus, held) if embedded else None
        if not embedded:
            _attach(address, gpus, held)
        from benchfleet.scheduler.executors.ray.actors import RayExecutor
    except UserError:
        raise
    except Exception as error:
        trouble = "Ray cannot start" if embedded else f"cannot attach to Ray at '{address}'"
        remedy = "--executor local" if embedded else f"--address {EMBEDDED}, or --executor local"
        raise UserError(
            f"{trouble}: {error}\nTo run on this machine alone, give {remedy}"
        ) from error
    return RayExecutor(environment, chosen, warn)


def _embed(request: GpuRequest, held: ExitStack) -> ChosenGpus:
    home = os.environ.get("HOME", "")
    # Ray makes its own folder world-writable, so it goes inside a private one.
    scratch = held.enter_context(closing(Scratch.for_sockets()))
    os.environ.update(loopback_environment(scratch.path) | _LEAN)
    os.environ.pop("RAY_ADDRESS", None)
    # Ray's servers would die of a signal to our whole group, and leave us waiting for them.
    os.register_at_fork(after_in_child=os.setsid)
    try:
        gpus = choose_gpus(request, _gpus_seen_by_ray, held)
        _set_environment(gpus.showing(os.environ, *gpus.ids))
        _init(
            held,
            address=EMBEDDED,
            include_dashboard=False,
            # Ray reads only the topmost cgroup, and rounds half a core down to none.
            num_cpus=machine.processors().count,
            num_gpus=len(gpus.ids),
            # Stated, or Ray would ask a metadata server about TPUs.
            resources={"TPU": 0},
            object_store_memory=256 << 20,
            _temp_dir=str(scratch.path / "r"),
        )
    finally:
        os.environ["HOME"] = home
    _end_log_monitor()
    return gpus


def _end_log_monitor() -> None:
    """It looks ten times a second for output to pass on, and cases send theirs another way."""
    for process in psutil.Process().children():
        with suppress(psutil.Error):
            if any(word.endswith("log_monitor.py") for word in process.cmdline()):
                process.kill()


def _set_environment(wanted: dict[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted)


def _spell_out_rocr() -> None:
    """On AMD's cards, importing Ray fails if ROCR's variable is set alone, as Slurm leaves it."""
    if visibility.ROCR in os.environ and visibility.AMD not in os.environ:
        ids = visibility.listed_ids(visibility.AMD, os.environ) or []
        os.environ[visibility.AMD] = ",".join(ids)


def _gpus_seen_by_ray() -> VisibleGpus:
    """Its own detection is asked, private though it is, so that we agree with it."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    if (manager := get_accelerator_manager_for_resource("GPU")) is None:
        return "", [], 0
    installed = manager.get_current_node_num_accelerators()
    # Apple's one GPU has no variable.
    variable = manager.get_visible_accelerator_ids_env_var() or ""
    return variable, visible_ids(variable, installed), installed


def _attach(address: str, gpus: GpuRequest, held: ExitStack) -> None:
    if gpus.indexes:
        raise UserError("--device-index is for this machine alone: a cluster assigns its own GPUs")
    if address != "auto":
        _check_reachable(address)
    os.environ.update(_QUIET)
    _init(held, address=address)


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdigit():
        raise UserError(
            f"'{address}' is not a Ray address that a driver can use: give HOST:PORT, auto or "
            f"{EMBEDDED}. From outside the cluster, use `ray submit` or `ray job submit`"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"no Ray cluster answers at {address}: {error}") from error


def _init(held: ExitStack, **options: Any) -> None:
    import ray

    held.callback(ray.shutdown)
    # Ray puts the current folder on its workers' path, where a user's file could shadow a package.
    with chdir("/"):
        ray.init(**options, log_to_driver=False, logging_level=logging.ERROR)
