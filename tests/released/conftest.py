import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def in_a_copy_of_the_sample(tmp_path, request):
    sample = getattr(request.module, "SAMPLE", "format_1")
    shutil.copytree(Path(__file__).with_name(sample), tmp_path, dirs_exist_ok=True)
