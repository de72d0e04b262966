"""Real inductor, where compiling is the point."""

import os
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import pytest

from tests.support.commands import ROOT
from tests.support.workers import started_worker

FUSED = "y = torch.nn.functional.dropout(y.sin(), 0.3, self.training) + 1"


def headers(worker):
    return set(worker.scratch.rglob("*.gch"))


def test_every_start_is_cold_and_the_warm_one_hits(inductor_worker):
    prepared = headers(inductor_worker)
    first = inductor_worker.measure(FUSED, method={"warm_start": True})
    again = inductor_worker.run(first.model)
    assert (first.status, again.status) == ("ok", "ok"), first.reason
    assert (first.cold_cache_hits, first.cache_hits) == (0, 1)
    assert (again.cache_hits, again.warm_start_s) == (0, None)
    assert first.warm_start_s > 0

    assert set(again.compile_phases_s) == {"dynamo", "aot_autograd", "inductor", "kernels"}
    assert sum(again.compile_phases_s.values()) <= again.cold_start_s
    # The toolchain was paid for before the first case, and no case added to it.
    assert first.toolchain_s == again.toolchain_s > 0
    assert prepared
    assert headers(inductor_worker) == prepared

    assert not (inductor_worker.zoo.path.parent / "user-caches").exists()
    assert not list(inductor_worker.scratch.glob("case-*"))


def test_training_under_amp_passes_accuracy_with_dropout(inductor_worker):
    row = inductor_worker.measure(FUSED, kind="accuracy", mode="training", precision="amp")
    assert (row.status, row.accuracy_reference, row.unique_graphs) == ("ok", "float64", 1), (
        row.reason
    )


def test_inductors_own_buffers_count_towards_the_peak_and_its_options_are_set(inductor_worker):
    row = inductor_worker.measure(
        "y = (y.repeat(1, 64).T @ y.repeat(1, 512)).sum()",
        bottom="""
        def check(graph):
            config = torch._inductor.config
            assert config.freezing and config.max_autotune and not config.triton.cudagraphs
            print("options checked")
        torch._inductor.config.post_grad_custom_post_pass = check
        torch._inductor.config.max_autotune_gemm_backends = "ATEN"
        """,
        freezing=True,
        compile_mode="max-autotune",
    )
    assert row.status == "ok", row.reason
    assert "options checked" in inductor_worker.outcome.log
    assert 512 * 4096 * 4 < row.peak_memory_bytes < 2 * 512 * 4096 * 4


def test_aot_inductor(inductor_worker):
    row = inductor_worker.measure(FUSED, backend="aot_inductor")
    assert row.status == "ok", row.reason
    assert row.compile_s > 0
    assert row.code_hash


@pytest.mark.slow
def test_importing_the_compiler_does_not_initialise_a_card():
    """A parent that had touched CUDA could fork no case. The absent card is faked."""
    script = """
import torch
touched = []
torch.cuda.is_available, torch.cuda.device_count = (lambda: True), (lambda: 1)
def touch():
    import traceback
    touched.append("".join(traceback.format_stack(limit=8)))
    raise RuntimeError("no card")
torch.cuda._lazy_init = touch
from benchfleet.scheduler.child import warming
warming.Toolchain = lambda kept_in: None
warming.warm(warming.WarmUp(dynamo=True, inductor=True), print)
assert not touched, touched[0]
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_kept_caches_are_used_and_give_no_cold_start(inductor_worker, tmp_path):
    inductor_worker.zoo.add("kept")
    method = {"keep_caches": str(tmp_path / "caches")}
    first, second = (inductor_worker.run("kept", method=method) for _ in range(2))
    assert (first.cache_hits, second.cache_hits, second.code_hash) == (0, 1, first.code_hash)
    for row in (first, second):
        assert row.speedup
        assert (row.cold_start_s, row.compile_s, row.compile_phases_s, row.fallbacks) == (None,) * 4


def test_a_later_worker_takes_the_kept_toolchain_and_starts_as_cold(inductor_worker, tmp_path):
    inductor_worker.measure(FUSED)
    kept = Path(os.environ["BENCHFLEET_CACHE_DIR"], "toolchains")
    names = [zipfile.ZipFile(archive).namelist() for archive in kept.glob("*.zip")]
    # The empty kernel is the only one.
    assert {sum(name.endswith(".main.so") for name in some) for some in names} == {1}

    with started_worker(tmp_path, backend="inductor") as later:
        (header,) = headers(later)
        digests = {one.CRC for zip in kept.glob("*.zip") for one in zipfile.ZipFile(zip).infolist()}
        # No two builds of a precompiled header have the same bytes.
        assert zlib.crc32(header.read_bytes()) in digests
        row = later.measure(FUSED)
        assert (row.status, row.cold_cache_hits, headers(later)) == ("ok", 0, {header}), row.reason
