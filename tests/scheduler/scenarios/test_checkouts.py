"""An arm of a comparison must run its own checkout's code, and a row must know all of its code."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchfleet.scheduler.scenarios.compare.checkouts import ArmCode, stray_import
from benchfleet.schemas.identity import mismatches
from tests.support.commands import QUICK, run
from tests.support.files import write
from tests.support.zoos import Zoo


def checkout(folder, layout="src", nap=0.0, git=True):
    """Its package's file."""
    Zoo(folder / "bench").add("net", top="import mine", forward="time.sleep(mine.NAP)")
    if git:
        write(folder / ".git", "")
    return write(folder / layout / "mine" / "__init__.py", f"NAP = {nap}")


def arm(folder, file, path=()):
    return ArmCode(folder / "bench", [*path], {"mine": file})


@pytest.mark.slow
def test_a_package_that_both_arms_share_never_passes(tmp_path):
    checkout(tmp_path / "main", nap=0.002)
    checkout(tmp_path / "branch", nap=0.02)
    flags = ["--baseline-zoo=../main/bench", "--candidate-zoo=bench", "--executor=local", *QUICK]
    options = {"cwd": tmp_path / "branch", "command": "compare"}
    options["environment"] = {"PYTHONPATH": str(tmp_path / "branch/src")}
    done = run(*flags, "--format=json", **options)
    (case,) = json.loads(done.stdout)
    assert (done.returncode, case["verdict"]) == (3, "incomparable")
    assert "the baseline imported mine from the candidate's checkout" in case["reason"]
    assert case["reason"].endswith(f"add --baseline-env PYTHONPATH={tmp_path}/main/src")


@pytest.mark.parametrize("git", [True, False])
@pytest.mark.parametrize("main", ["main", "branch/.worktrees/main"])
@pytest.mark.parametrize("layout", ["", "src"])
def test_either_arm_may_be_the_one_that_strays(tmp_path, git, main, layout):
    folders = [tmp_path / main, tmp_path / "branch"]
    files = [checkout(folder, layout, nap, git) for nap, folder in enumerate(folders)]
    assert stray_import([*map(arm, folders, files)]) is None
    for name, file in zip(("candidate", "baseline"), files, strict=True):
        assert stray_import([arm(folder, file) for folder in folders]).startswith(f"the {name}")


def test_an_installed_copy_hides_a_change_but_not_the_lack_of_one(tmp_path):
    installed = write(tmp_path / "branch/.venv/site-packages/mine/__init__.py", "")
    folders = [tmp_path / "main", tmp_path / "branch"]
    for nap, is_hidden in [(0, False), (1, True)]:
        checkout(folders[0], nap=0)
        checkout(folders[1], nap=nap)
        assert bool(stray_import([arm(folder, installed) for folder in folders])) == is_hidden


def test_a_path_that_misses_the_package_is_noticed(tmp_path):
    folders = [tmp_path / "old", tmp_path / "new"]
    for nap, folder in enumerate(folders):
        checkout(folder, nap=nap)
    working_copy = checkout(tmp_path / "repository")
    arms = [arm(tmp_path / "repository", working_copy, [folder]) for folder in folders]
    assert stray_import(arms).endswith(f"PYTHONPATH={tmp_path}/old/src")


@pytest.mark.parametrize("zoos", [("zoo_a", "zoo_b"), ("backup/zoo", "zoo")])
def test_two_zoos_of_one_checkout_may_share_its_package(tmp_path, zoos):
    file = checkout(tmp_path)
    assert stray_import([ArmCode(tmp_path / zoo, [], {"mine": file}) for zoo in zoos]) is None


def test_a_package_outside_the_zoo_counts_and_older_rows_still_pair(plain_worker, tmp_path):
    top = f"sys.path.append('{tmp_path}'); import mine, yaml, wave"
    plain_worker.zoo.add("importer", top=top)
    rows = []
    for text in ("N = 1", "N = 1  # the same", "N = 22"):
        write(Path("mine/__init__.py"), text)
        rows.append(plain_worker.run("importer", backend="eager"))
    assert rows[0].model_source == rows[1].model_source != rows[2].model_source
    assert [one.column for one in mismatches(rows[0], rows[2])] == ["model_source"]
    released = SimpleNamespace(model_source=rows[0].zoo_source, model_text=rows[0].model_text)
    assert mismatches(released, rows[2]) == []


def test_installed_packages_and_generated_code_do_not_count(inductor_worker):
    row = inductor_worker.measure(top="import yaml, wave")
    assert row.model_source == row.zoo_source is not None
