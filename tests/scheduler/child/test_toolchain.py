"""The kept toolchain, with a small file in place of what the compiler would build."""

import os
import tempfile
from pathlib import Path

import pytest
import torch  # noqa: F401

from benchfleet.scheduler.child import toolchain


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """Prepares it as a new invocation would, and says whether it had to be built."""

    def build():
        if not (header := Path(tempfile.gettempdir(), "headers/all.gch")).exists():
            header.parent.mkdir(exist_ok=True)
            header.write_bytes(b"built" * 100)
            Path(tmp_path, "built").touch()

    def once():
        monkeypatch.setenv("TMPDIR", folder := tempfile.mkdtemp(dir=tmp_path))
        monkeypatch.setattr(tempfile, "tempdir", folder)
        Path(tmp_path, "built").unlink(missing_ok=True)
        (one := toolchain.Toolchain(str(tmp_path / "kept"))).begin()
        assert one.finish()[1] is None
        assert (one.folder / "headers/all.gch").read_bytes() == b"built" * 100
        return Path(tmp_path, "built").exists()

    monkeypatch.setattr(toolchain, "_build_empty_kernel", build)
    return once


def test_it_is_built_again_only_for_another_compiler_or_setting(invoke, monkeypatch, tmp_path):
    assert [invoke(), invoke()] == [True, False]
    monkeypatch.setenv("TORCHINDUCTOR_CPP_MARCH", "x86-64")
    assert [invoke(), invoke()] == [True, False]
    monkeypatch.setenv("CXX", "gcc")
    assert invoke()
    assert (tmp_path / "kept").stat().st_mode & 0o777 == 0o700


def test_a_damaged_copy_is_replaced(invoke, tmp_path):
    invoke()
    (archive,) = (tmp_path / "kept").iterdir()
    archive.write_bytes(archive.read_bytes().replace(b"builtbuilt", b"builtguilt", 1))
    assert [invoke(), invoke()] == [True, False]


def test_a_cache_that_cannot_be_written_costs_only_time(invoke, tmp_path):
    (tmp_path / "kept").touch()
    assert [invoke(), invoke()] == [True, True]


def test_those_that_were_used_longest_ago_are_dropped(tmp_path):
    for age, name in enumerate(["new.zip", "middle.zip", "old.zip", "abandoned.part"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    toolchain.drop_the_oldest(tmp_path, most_bytes=250)
    assert sorted(one.name for one in tmp_path.iterdir()) == ["middle.zip", "new.zip"]
