"""Programs that some tests need, and that `.ci/run` installs."""

import os
import shutil
import subprocess

import pytest

from tests.support.commands import ROOT


def unavailable(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def tool(name):
    search_path = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools/bin"), "/usr/sbin"])
    return shutil.which(name, path=search_path) or unavailable(f"{name}, which .ci/run installs")


def in_namespaces(*kinds):
    """A command prefix that gives a process private namespaces, such as `--net`."""
    prefix = [tool("unshare"), *kinds]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        unavailable("the right to make namespaces")
    return prefix


def on_loopback_alone():
    """A command prefix that leaves a process no other network."""
    return [*in_namespaces("--net"), "sh", "-c", f'{tool("ip")} link set lo up && exec "$@"', "-"]
