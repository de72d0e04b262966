"""Tells how we were started: by hand, by `ray submit` on a head node, or by `ray job submit`."""

import math
import os
from pathlib import Path
from typing import Any

from benchfleet.scheduler.executors.base import Expected
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.yaml_file import YamlError, read_yaml

EMBEDDED = "local"
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"


def launcher_config() -> dict[str, Any] | None:
    """Returns the cluster file, which `ray up` leaves in the home of the head node."""
    path = Path.home() / BOOTSTRAP_FILE
    if not path.exists():
        return None
    try:
        config, _ = read_yaml(path)
    except YamlError as error:
        raise UserError(f"{path}: {error}") from error
    return config if isinstance(config, dict) and "provider" in config else None


def choose_address(requested: str | None) -> str:
    # `ray submit` sets no RAY_ADDRESS, yet must never get a second Ray beside the cluster's.
    return requested or os.environ.get("RAY_ADDRESS") or ("auto" if launcher_config() else EMBEDDED)


def may_grow() -> bool:
    """Says whether a launcher or an autoscaler may still add nodes."""
    config = launcher_config() or {}
    on_kuberay = "RAY_CLUSTER_NAME" in os.environ
    return on_kuberay or bool(config.get("max_workers"))


def expected_nodes() -> Expected | None:
    """`ray up` returns once the head is up, which may be minutes before any other node."""
    if (config := launcher_config()) is None:
        return None
    # `ray up` has filled these in, also for a file that only lists addresses.
    kinds = config.get("available_node_types", {}).values()
    return Expected(
        nodes=1 + sum(kind.get("min_workers", 0) for kind in kinds),
        gpus=any(
            kind.get("max_workers") and kind.get("resources", {}).get("GPU") for kind in kinds
        ),
        most_nodes=1 + config.get("max_workers", math.inf),
    )


def in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def lasting(location: str) -> str:
    """Where to write `location`. A job's working folder is deleted when the job ends."""
    in_job_folder = "working_dir_files" in Path.cwd().parts
    if in_job_folder and "://" not in location:
        return str(Path.home() / Path(location).expanduser())
    return location


def how_to_fetch(location: str, node: str) -> str | None:
    if "://" in location or not (launcher_config() or in_ray_job()):
        return None
    if launcher_config():
        return f"fetch them with: ray rsync-down cluster.yaml {location}/ results/"
    return f"fetch them with: rsync -a {node}:{location}/ results/ (on Kubernetes, kubectl cp)"
