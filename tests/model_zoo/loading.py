"""Built-in models loaded as a case process loads them, but in this one, which imports only once."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.model_zoo.folders import folder_of
from benchfleet.scheduler.child.model.loaded_model import LoadedModel
from benchfleet.scheduler.child.model.model_code import ModelCode
from benchfleet.scheduler.child.protocol import Code, Spec

CATALOGUE = Catalogue([], pytest.fail)
MODELS = {name: CATALOGUE.read(name) for name in CATALOGUE.names}


def _forget_model_modules():
    for name in [name for name in sys.modules if name.startswith("_benchfleet_model")]:
        del sys.modules[name]


@contextmanager
def code_and_spec(name, **setting):
    """The model's code and a spec for it, by default tiny and eager."""
    model = MODELS.get(name) or CATALOGUE.read(name)
    for package in model.metadata.requires:
        pytest.importorskip(package)
    defaults = {"scale": "tiny", "backend": "eager", "batch_size": 3}
    if sets := model.metadata.input_sets:
        input_set = sets.get(setting.get("input_set"), next(iter(sets.values())))
        defaults["detections"] = input_set.detections
    spec = Spec(
        params=model.metadata.params, workload=model.metadata.workload, **defaults | setting
    )
    folder, path, threads = Path.cwd(), sys.path[:], torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.set_grad_enabled(spec.training):
            yield ModelCode(Code(str(folder_of(model)), model.metadata.builder)), spec
    finally:
        os.chdir(folder)
        sys.path[:] = path
        torch.set_num_threads(threads)
        _forget_model_modules()


@contextmanager
def loaded_model(name, **setting):
    with code_and_spec(name, **setting) as (code, spec):
        yield LoadedModel.build(code, spec)


def forward(loaded):
    with loaded.autocast():
        return loaded.module(*loaded.args, **loaded.kwargs)
