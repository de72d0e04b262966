"""Each arm's copy of a repository, and that it imports from that copy alone."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchfleet.scheduler.builds import trees
from benchfleet.scheduler.worker import zoo_transfer
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.tree import Tree
from tests.support.commands import cli
from tests.support.files import write
from tests.support.repositories import Repository

IGNORED = "*.pt\ndata/\n*.so\n__pycache__/\n"


@pytest.fixture
def repository(tmp_path):
    made = Repository(tmp_path / "my project")
    made.first = made.commit(
        {".gitignore": IGNORED, "src/mine/__init__.py": "N = 1", "gone.py": ""}
    )
    made.write({"src/mine/__init__.py": "N = 2", "src/mine/new.py": "", "small.yaml": "a: 1"})
    made.write(
        {"weights.pt": "w" * (2 << 20), "data/rows.txt": "rows", "src/mine/fast.so": "built"}
    )
    made.write({".venv/pyvenv.cfg": "", ".venv/lib/header.h": ""})
    (made.path / "gone.py").unlink()
    return made


def copies(repository, **more):
    both = [Tree(home=str(repository.path), commit=one, **more) for one in (repository.first, None)]
    return both, [trees.folder_for(tree, print) for tree in both]


def test_each_has_its_own_code_and_all_that_git_does_not_hold(repository):
    before = repository.state()
    both, (old, new) = copies(repository)
    assert [(one / "src/mine/__init__.py").read_text() for one in (old, new)] == ["N = 1", "N = 2"]
    assert [(one / "gone.py").exists() for one in (old, new)] == [True, False]
    assert [(one / "src/mine/new.py").exists() for one in (old, new)] == [False, True]
    for name in ("weights.pt", "data/rows.txt", "small.yaml", "src/mine/fast.so"):
        assert (
            (old / name).read_text()
            == (new / name).read_text()
            == (repository.path / name).read_text()
        )
    trees.refuse_unbuilt(both[0])
    assert repository.state() == before


def test_changed_compiled_code_is_refused_or_built_but_never_shared(repository):
    repository.write({"src/mine/fast.cpp": "int x;"})
    (old_tree, _), (old, _) = copies(repository)
    assert not (old / "src/mine/fast.so").exists()
    with pytest.raises(UserError, match=r"compiled code differs \(src/mine/fast.cpp\).*--build"):
        trees.refuse_unbuilt(old_tree)
    before = repository.state()
    build = (
        "cp src/mine/__init__.py src/mine/fast.so && mkdir -p data && echo built > data/rows.txt"
    )
    both, folders = copies(repository, build=build)
    trees.refuse_unbuilt(both[0])
    assert [(one / "src/mine/fast.so").read_text() for one in folders] == ["N = 1", "N = 2"]
    assert repository.state() == before


def test_a_submodule_is_at_each_arms_own_commit(tmp_path):
    inner, outer = Repository(tmp_path / "inner"), Repository(tmp_path / "outer")
    inner.commit({"part.py": "old"})
    outer.git("submodule", "--quiet", "add", inner.path, "inner")
    outer.first = outer.commit()
    outer.write({"inner/part.py": "new"})
    assert [(one / "inner/part.py").read_text() for one in copies(outer)[1]] == ["old", "new"]


def test_a_benchmark_that_the_commit_lacks_is_borrowed(repository):
    repository.write({"bench/net/model.py": "mine"})
    old = copies(repository, borrowed=("bench", "src"))[1][0]
    assert (old / "bench/net/model.py").read_text() == "mine"
    assert not (old / "src/mine/new.py").exists()


def test_a_node_is_sent_what_fits_and_links_to_the_rest(repository, tmp_path, monkeypatch):
    monkeypatch.setattr(zoo_transfer, "MAX_BYTES", 1 << 20)
    warnings = []
    packed = zoo_transfer.pack_tree(copies(repository)[1][0], warnings.append)
    there = zoo_transfer.unpack(packed, tmp_path / "node")
    assert (there / "src/mine/__init__.py").read_text() == "N = 1"
    assert (there / "data/rows.txt").is_file()
    assert not (there / "data").is_symlink()
    assert (there / "weights.pt").readlink() == repository.path / "weights.pt"
    assert ["weights.pt is too large" in one for one in warnings] == [True]


EDITABLE_FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "mine" else None
sys.meta_path.append(Finder)
"""
IMPORTING = """
import json, subprocess, sys
from benchfleet.scheduler.child.model import own_tree
from benchfleet.scheduler.child.protocol import TreePlace
{install}
own_tree.enter(TreePlace({folder!r}, [{home!r}], False))
import mine, importlib.util
has_new = bool(importlib.util.find_spec("mine.new"))
in_a_child = subprocess.check_output([sys.executable, "-c", "import mine; print(mine.N)"])
print(json.dumps([mine.N, has_new, int(in_a_child), own_tree.strays()]))
"""


@pytest.mark.parametrize("layout", ["src", "."])
@pytest.mark.parametrize("installed", ["not", "on the path", "by a finder", "as a copy"])
def test_the_baseline_imports_its_own_package_however_that_is_installed(
    tmp_path, layout, installed
):
    repository = Repository(tmp_path / "repository")
    repository.first = repository.commit({f"{layout}/mine/__init__.py": "N = 1"})
    repository.write({f"{layout}/mine/__init__.py": "N = 22", f"{layout}/mine/new.py": ""})
    copy = write(tmp_path / "site-packages/mine/__init__.py", "N = 333")
    install = {
        "not": "",
        "on the path": f"sys.path.append({str(repository.path / layout)!r})",
        "by a finder": EDITABLE_FINDER.format(
            file=str(repository.path / layout / "mine/__init__.py")
        ),
        "as a copy": f"sys.path.append({str(copy.parents[1])!r})",
    }[installed]
    folder = str(copies(repository)[1][0])
    code = IMPORTING.format(install=install, folder=folder, home=str(repository.path))
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == [1, False, 1, []]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--against", "mian"], "has no commit 'mian'"),
        (["--build"], "--build is for --against"),
        (["--against", "main", "--only", "script:absent.py"], "'absent.py' is no Python file"),
        (["--against", "main", "--build", "echo no compiler; false"], "no compiler"),
    ],
)
def test_a_mistake_is_refused(repository, monkeypatch, flags, complaint):
    monkeypatch.chdir(repository.path)
    done = cli("compare", *flags)
    assert (done.exit_code, complaint in done.stderr) == (2, True), done.stderr
    assert not Path("results").exists()


def test_against_needs_a_repository():
    assert "--against needs a git repository" in cli("compare", "--against", "main").stderr
