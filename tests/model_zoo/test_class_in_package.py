"""`path:FILE,class:NAME` for a file that is part of a package."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.scheduler.worker import zoo_transfer
from benchfleet.schemas.setting import Setting
from tests.scheduler.analysis.test_repro import store
from tests.support.commands import cli
from tests.support.files import write

NET = """
import torch
from shop.sizes import WIDTH
from ...sizes import ROWS
from .types import OWN

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)

    def get_example_inputs(self):
        return (torch.ones(ROWS, WIDTH),)
"""


@pytest.fixture
def model():
    for package in ("shop", "shop/models", "shop/models/small"):
        write(Path("source", package, "__init__.py"), "")
    write(Path("source/shop/sizes.py"), "WIDTH, ROWS = 4, 3")
    write(Path("source/shop/models/small/types.py"), "OWN = True")
    file = write(Path("source/shop/models/small/net.py").absolute(), NET)
    return Catalogue([], pytest.fail).read(f"path:{file},class:Net")


def test_it_imports_its_package_whose_code_is_part_of_its_identity(model, plain_worker):
    before = plain_worker.run_model(model, backend="eager")
    assert (before.status, before.batch_size) == ("ok", 3), before.reason
    write(Path("source/shop/sizes.py"), "WIDTH, ROWS = 16, 3")
    assert plain_worker.run_model(model, backend="eager").model_source != before.model_source


def test_a_node_is_sent_the_whole_package(model, plain_worker, tmp_path):
    sent = zoo_transfer.unpack(zoo_transfer.pack(model.zoo, [model]), tmp_path / "node")
    shutil.rmtree("source")
    row = plain_worker.run_model(model.model_copy(update={"zoo": str(sent)}), backend="eager")
    assert (row.status, row.reason) == ("ok", None)


def test_its_script_imports_the_package_too(model, plain_worker):
    store(
        model,
        Setting(backend="eager", device="cpu"),
        plain_worker.run_model(model, backend="eager"),
    )
    assert cli("repro", "results", "Net", "--output", "repro.py").exit_code == 0
    done = subprocess.run([sys.executable, "repro.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
