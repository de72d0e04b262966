"""Runs uv, against the indexes that the user's pip has unless uv has been given its own."""

import os
import subprocess
import sys
from ast import literal_eval
from collections.abc import Callable
from functools import cache
from pathlib import Path

from benchfleet.schemas.errors import UserError

_UVS_OWN = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
# For each of pip's options, uv's variable and what it wants between several values.
_VARIABLES = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "cert": ("SSL_CERT_FILE", " "),
}


class CannotInstall(UserError):
    def __init__(self, said: list[str]) -> None:
        super().__init__("uv: " + " ".join(" ".join(said[-12:]).split()))


def pip_install(
    environment: Path, arguments: list[str], on_line: Callable[[str], None] = lambda _: None
) -> list[str]:
    """Returns the lines that uv printed."""
    # A host with no network, where nothing can be installed anyway, may lack it.
    from uv import find_uv_bin

    flags, variables = _from_pip()
    command = [find_uv_bin(), "pip", "install", "--color=never", *flags]
    command += ["--python", str(environment / "bin/python"), *arguments]
    said = []
    with subprocess.Popen(
        command,
        env=variables | dict(os.environ),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            for line in process.stdout or ():
                if not line.startswith("Using Python"):
                    said.append(line.rstrip())
                    on_line(line.strip())
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise CannotInstall(said)
    return said


@cache
def _from_pip() -> tuple[list[str], dict[str, str]]:
    """Addresses go into variables, since a command line would show their passwords to anyone."""
    if any(map(os.environ.get, _UVS_OWN)):
        return [], {}
    options = _options_of_pip()
    # This is how pip chooses, and so how the current environment was made.
    variables = {"UV_INDEX_STRATEGY": "unsafe-best-match"} if "extra-index-url" in options else {}
    for option, (name, between) in _VARIABLES.items():
        if values := [one for one in options.get(option, "").split() if not _is_gone(one)]:
            variables[name] = between.join(values)
    no_index = options.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return ["--no-index"] * no_index, variables


def _options_of_pip() -> dict[str, str]:
    asking = [sys.executable, "-P", "-m", "pip", "config", "list"]
    listed = subprocess.run(asking, capture_output=True, text=True).stdout.splitlines()
    options: dict[str, str] = {}
    for section in ("global.", "install."):
        pairs = (
            one.removeprefix(section).split("=", 1) for one in listed if one.startswith(section)
        )
        options |= {name: literal_eval(value) for name, value in pairs}
    given = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    return options | {name[4:].lower().replace("_", "-"): value for name, value in given.items()}


def _is_gone(place: str) -> bool:
    """Pip passes over a folder that does not exist, and uv would stop at it."""
    path = place.removeprefix("file://")
    return path.startswith("/") and not Path(path).exists()
