"""A user's git repository."""

import subprocess
from textwrap import dedent

from tests.support.files import write


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        settings = [
            "user.name=test",
            "user.email=test@example.invalid",
            "protocol.file.allow=always",
        ]
        command = ["git", *(word for one in settings for word in ("-c", one)), *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.path, text=True).strip()

    def write(self, files):
        for name, text in files.items():
            write(self.path / name, dedent(text))

    def commit(self, files=None, subject="Change"):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def state(self):
        """Every file, git's own among them, with the time at which it was written."""
        files = (file for file in self.path.rglob("*") if file.is_file())
        return {file: file.stat().st_mtime_ns for file in files}
