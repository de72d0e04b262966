"""Follows a guide as its reader would, in the current folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.commands import ROOT
from tests.support.files import write

BLOCKS = re.compile(r"(?:`([^`\n]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
SOMEONE = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "test"), ("EMAIL", "test@localhost"))
}


def follow(guide, swaps=None, environment=None):
    """A block after "`FILE`:" is saved there, and each line of an `sh` block is run.

    Returns all that they printed. A verdict on unchanged code rests on times, so it may be any.
    """
    text = (ROOT / "docs/guides" / guide).read_text()
    for old, new in (swaps or {}).items():
        text = text.replace(old, new)
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables, printed = os.environ | SOMEONE | (environment or {}) | {"PATH": programs}, []
    for file, language, body in BLOCKS.findall(text):
        if file and language not in ("sh", "bash", "console"):
            write(Path(file), body)
        for line in body.replace("\\\n", "").splitlines() if language == "sh" else ():
            done = subprocess.run(
                ["bash", "-c", line], env=variables, capture_output=True, text=True
            )
            printed.append(done.stdout + done.stderr)
            stated = re.search(r"# exits (\d)", line)
            codes = (0, 1, 3) if "--budget" in line else (0,)
            assert done.returncode in ([int(stated[1])] if stated else codes), (line, printed[-1])
            assert "Traceback" not in done.stderr or stated, (line, printed[-1])
    assert printed
    return "\n".join(printed)
