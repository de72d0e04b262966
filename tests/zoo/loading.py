"""Built-in models loaded as a case process loads them, but in this one, which imports only once."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from model_zoo.discovery import find_models, folder_of, read_model
from scheduler.measure.model_code import ModelCode
from scheduler.measure.spec import Spec
from scheduler.measure.subject import Subject

MODELS = {name: read_model(name, None, pytest.fail) for name in find_models([], pytest.fail)}


def _forget_model_modules():
    for name in [name for name in sys.modules if name.startswith("_benchfleet_model")]:
        del sys.modules[name]


@contextmanager
def loaded(name, **setting):
    """The model's code and a spec for it, by default tiny and eager."""
    model = MODELS[name]
    for package in model.metadata.requires:
        pytest.importorskip(package)
    defaults = {"scale": "tiny", "backend": "eager", "batch_size": 3}
    spec = Spec(params=model.metadata.params, **defaults | setting)
    folder, path, threads = Path.cwd(), sys.path[:], torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.set_grad_enabled(spec.training):
            yield ModelCode(folder_of(model), model.metadata.builder), spec
    finally:
        os.chdir(folder)
        sys.path[:] = path
        torch.set_num_threads(threads)
        _forget_model_modules()


@contextmanager
def subject_of(name, **setting):
    with loaded(name, **setting) as (code, spec):
        yield Subject.build(code, spec)


def forward(subject):
    with subject.autocast():
        return subject.module(*subject.args, **subject.kwargs)
