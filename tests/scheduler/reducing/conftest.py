import runpy

import pytest
import torch

from benchfleet.scheduler.child.model.loaded_model import LoadedModel
from benchfleet.scheduler.child.protocol import Spec
from benchfleet.scheduler.child.reducing.recording import record
from benchfleet.scheduler.reducing.drafts import Outline
from benchfleet.scheduler.reducing.part import part_of
from benchfleet.scheduler.reducing.scripts import as_a_model


class Written:
    """A module that was written down in this process."""

    def __init__(self, folder, module, *inputs, **spec):
        self.folder, self.spec = folder, Spec(backend="eager", **spec)
        with torch.set_grad_enabled(self.spec.training):
            self.outline = Outline([record(LoadedModel(self.spec, module, inputs, {}))])
        *_, self.by_operators, self.by_source = self.outline.starts([])

    def part(self, draft=None):
        return part_of(self.outline, draft or self.by_operators, 0, self.spec)

    def text(self, draft=None):
        return as_a_model(self.part(draft))

    def loaded(self, text):
        (self.folder / "script.py").write_text(text)
        return runpy.run_path(str(self.folder / "script.py"))


@pytest.fixture
def written(tmp_path):
    return lambda *args, **spec: Written(tmp_path, *args, **spec)
