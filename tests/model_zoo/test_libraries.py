"""A large library is imported ahead of a model only where that changes nothing for it."""

import pytest

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.model_zoo.libraries import large_libraries


@pytest.mark.parametrize(
    ("source", "beside", "found"),
    [
        (
            '"""A net."""\nimport torch, timm\nfrom transformers import X',
            None,
            ("timm", "transformers"),
        ),
        ("import torch\ndef build():\n    import timm", None, ()),
        ("import os\nos.chdir('x')\nimport timm", None, ()),
        ("import os, timm\nos.environ['HF_HOME'] = 'x'", None, ()),
        ("import settings\nimport timm", "settings.py", ()),
        ("import timm", "timm.py", ()),
        ("import timm\nnot python", None, ("timm",)),
        ("import timm\n(", None, ()),
    ],
)
def test_which_libraries_a_model_is_sure_to_import(zoo, source, beside, found):
    (folder := zoo.add("a")).joinpath("model.py").write_text(source)
    if beside:
        (zoo.path / beside).touch()
    assert large_libraries(Catalogue([str(zoo)], print).read("a"), folder) == found


def test_it_is_imported_once_and_only_for_the_models_that_ask(plain_worker, tmp_path):
    pytest.importorskip("torchvision")
    tell = "\nprint('ahead', os.getppid(), 'torchvision' in vars(sys)['modules'])\n"
    said = []
    for top in ("import torchvision", "", "import torchvision"):
        row = plain_worker.measure(top=top + tell, backend="eager")
        assert row.status == "ok", row.reason
        said.append(plain_worker.outcome.log.split("ahead ")[1].split()[:2])
    assert said[0] == said[2] and said[1][0] != said[0][0] and said[1][1] == "False"
