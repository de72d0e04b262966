"""Real Triton, with a driver library that has its functions and no card."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PREPARE = "from benchfleet.scheduler.child.compiler.triton_launcher import prepare; prepare()"
USE = "import triton; triton.runtime.driver.active.utils"
# An older Triton asks torch whether there is a card.
CARD = "import torch; torch.cuda.is_available = lambda: True; "


@pytest.mark.slow
def test_a_case_with_an_empty_cache_compiles_no_launcher(tmp_path):
    if (triton := importlib.util.find_spec("triton")) is None:
        pytest.skip("this torch has no Triton")
    source = Path(triton.origin).with_name("backends").joinpath("nvidia/driver.c").read_text()
    names = {name + end for name in re.findall(r"\bcu[A-Z]\w+", source) for end in ("", "_v2")}
    functions = [f"int {name}() {{ return 0; }}" for name in names - {"cuDeviceGetCount"}]
    functions.append("int cuDeviceGetCount(int *count) { *count = 1; return 0; }")
    build = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", "libcuda.so.1"]
    subprocess.run(build, input="\n".join(functions), text=True, check=True)

    def works(code, cache, compiler):
        folders = dict.fromkeys(("TMPDIR", "TRITON_LIBCUDA_PATH", "LD_LIBRARY_PATH"), str(tmp_path))
        variables = folders | {"TRITON_CACHE_DIR": str(tmp_path / cache), "CC": compiler}
        done = subprocess.run([sys.executable, "-c", CARD + code], env=os.environ | variables)
        return done.returncode == 0

    assert not works(USE, "unprepared", "false")
    assert works(PREPARE, "toolchain", "gcc")
    assert works(PREPARE, "case", "false")
    # As one of inductor's compile workers does.
    assert works(USE, "case", "false")
