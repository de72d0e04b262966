"""Environments with other packages, made by the real uv from a folder of wheels."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchfleet.scheduler.builds import packages, uv
from benchfleet.scheduler.builds.blame import Blame
from benchfleet.scheduler.builds.environments import Installed
from benchfleet.schemas.errors import UserError
from tests.support.wheels import wheel


@pytest.fixture
def base(tmp_path, monkeypatch):
    """`vision` needs the `core` of its own version, and `app` 2 needs a newer `helper`."""
    index = tmp_path / "index"
    for version in ("1.0", "2.0"):
        wheel(index, "core", version)
        wheel(index, "vision", version, requires=[f"core=={version}"])
        wheel(index, "idle", version)
    wheel(index, "app", "1.0", requires=["helper"])
    wheel(index, "app", "2.0", requires=["helper>=1.5"])
    for minor in range(7):
        wheel(index, "helper", f"1.{minor}", requires=["absent"] * (minor == 4))
    # They are given as pip's, which uv does not read by itself.
    for name, value in {"FIND_LINKS": index, "NO_INDEX": 1, "CONFIG_FILE": "/dev/null"}.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("BENCHFLEET_CACHE_DIR", str(tmp_path / "cache"))
    uv._from_pip.cache_clear()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "base"], check=True)
    uv.pip_install(tmp_path / "base", [f"{n}==1.0" for n in ("vision", "idle", "app", "helper")])
    yield Installed.of(str(tmp_path / "base/bin/python"))
    uv._from_pip.cache_clear()


def changed(base, *requirements):
    return Installed.of(
        packages.python_with(base, packages.resolve(base, requirements, print), print)
    )


def version_of(python, name):
    code = f"import {name}; print({name}.VERSION)"
    return subprocess.check_output([python, "-B", "-c", code], text=True).strip()


def test_what_is_tied_to_a_package_moves_with_it_and_the_base_is_only_read(base):
    def state():
        return {file: file.stat().st_mtime_ns for file in Path(base.python).parents[1].rglob("*")}

    before, new = state(), changed(base, "core==2.0")
    assert new.versions == base.versions | {"core": "2.0", "vision": "2.0"}
    assert [version_of(new.python, name) for name in ("core", "idle")] == ["2.0", "1.0"]
    assert not list(new.sites[0].glob("core/only_in_1*"))
    assert state() == before


def test_it_is_kept_and_needs_no_index_the_next_time(base, tmp_path):
    first = changed(base, "core==2.0")
    (tmp_path / "index").rename(tmp_path / "gone")
    assert changed(base, "core==2.0").python == first.python


def test_a_bare_name_means_the_newest_and_a_wheel_is_taken_as_it_is_now(base, tmp_path):
    assert changed(base, "idle").versions["idle"] == "2.0"
    for source in ("VERSION = 'one'", "VERSION = 'another'"):
        file = wheel(tmp_path / "dist", "idle", "1.0", source)
        assert version_of(changed(base, str(file)).python, "idle") in source


@pytest.mark.parametrize(
    ("requirement", "complaint"),
    [("core==9", "no version of core==9"), ("core=2", "is no requirement"), ("a.whl", "no a.whl")],
)
def test_what_cannot_be_installed_is_refused(base, requirement, complaint):
    with pytest.raises(UserError, match=complaint):
        packages.resolve(base, [requirement], print)


@pytest.mark.parametrize(
    ("faults", "where", "detail"),
    [
        ({"helper": "1.3"}, "helper", "the first bad release is 1.3, and 1.2 is good"),
        ({"helper": "1.5"}, "helper", "1.5, and 1.3 is good; 1.4 could not be judged"),
        ({"app": "2.0"}, "app", "the first bad release is 2.0"),
        ({"core": "2.0"}, "core", "it is tied to vision"),
        ({"idle": "2.0", "helper": "1.1"}, "idle", "only beside the new helper"),
    ],
)
def test_the_guilty_package_and_its_first_bad_release(base, faults, where, detail):
    def is_bad(python):
        return all(version_of(python, name) >= since for name, since in faults.items())

    asked = ["app", "core", "idle"]
    cause = Blame(base, changed(base, *asked), is_bad, print, asked).cause(True)
    assert (cause.cause, cause.where, detail in cause.detail) == ("environment", where, True), cause


def test_no_package_is_blamed_for_what_the_code_did(base):
    cause = Blame(base, changed(base, "idle"), lambda _: True, print).cause(False)
    assert (cause.cause, "does not go away" in cause.detail) == ("unknown", True)
