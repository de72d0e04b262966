"""A user's own folders, processes, backends and live modules."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchfleet.model_zoo.discovery import Catalogue
from benchfleet.scheduler.worker import zoo_transfer
from tests.support.commands import ROOT, query
from tests.support.files import write
from tests.support.zoos import Zoo


def test_the_error_gives_the_line_of_metadata_that_puts_it_right(plain_worker, tmp_path):
    write(tmp_path / "project/src/mine/__init__.py", "")
    write(tmp_path / "project/conf/small.txt", "")
    zoo, metadata = Zoo(tmp_path / "project/bench"), ""

    def measure():
        zoo.add("net", top="import mine", init="open('conf/small.txt')", metadata=metadata or None)
        model = Catalogue([str(zoo)], print).read("net")
        return model, plain_worker.run_model(model, backend="eager")

    for line in ("import_path: [../../src]", "working_folder: ../.."):
        assert f"Add `{line}` to" in measure()[1].reason
        metadata += f"{line}\n"
    model, row = measure()
    assert row.status == "ok"
    there = zoo_transfer.unpack(zoo_transfer.pack(str(zoo), [model]), tmp_path / "node")
    assert (there / "../src/mine/__init__.py").exists()
    assert (there / "../conf/small.txt").exists()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_models_own_process_can_import_its_functions(plain_worker, method):
    bottom = f"""
        import multiprocessing
        def width():
            from . import beside
            return beside.WIDTH
        def example_inputs(n):
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                return (torch.randn(n, pool.apply_async(width).get(60)),)
    """
    write(plain_worker.zoo.add(method, bottom=bottom) / "beside.py", "WIDTH = 8")
    row = plain_worker.run(method, backend="eager")
    assert row.status == "ok", row.reason


@pytest.mark.parametrize("kind", ["performance", "accuracy"])
@pytest.mark.parametrize(("scale", "status"), [(1, "ok"), (2, "accuracy_failed")])
def test_an_outside_backend_is_checked_against_eager(plain_worker, kind, scale, status):
    source = f"def prepare(module, inputs, threads): return lambda x: module(x) * {scale} * threads"
    write(Path("runtimes/mine.py"), source)
    config = {"working_folder": Path.cwd()}
    row = plain_worker.measure(backend="runtimes.mine:prepare", kind=kind, config=config)
    assert row.status == status, row.reason
    assert row.peak_memory_bytes is None


def test_the_example_times_onnx_runtime(plain_worker):
    config = {"working_folder": ROOT / "examples"}
    row = plain_worker.measure("y = {'a': y.relu()}", backend="onnx_backend:prepare", config=config)
    assert (row.status, row.speedup > 0) == ("ok", True), row.reason


def test_a_backend_that_a_later_model_registers_as_it_builds(local, zoo, tmp_path):
    zoo.add("a_plain")
    zoo.add("b_own", init="torch._dynamo.register_backend(lambda graph, _: graph, name='my_own')")
    done = local.run("--zoo", zoo, "--backend=my_own", "--repeat=2", cwd=tmp_path)
    assert [row["status"] for row in query("results")] == ["failed", "ok"], done.stderr


LIVE = """
import json, torch, benchfleet
SCALE = 3
def helper(x):
    return x * SCALE
class Mine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.act = torch.nn.Linear(8, 8), lambda x: x.relu()
    def forward(self, x):
        return helper(self.act(self.layer(x)))
model = Mine()
before = model.layer.weight.clone()
flags = "--backend eager,aot_eager --training --repeat 3 --executor local".split()
run = benchfleet.measure(model, torch.randn(5, 8), flags, results="kept")
assert torch.equal(before, model.layer.weight) and model.layer.weight.grad is None
print(json.dumps([run.exit_code, run.rows["batch_size"].to_pylist(), repr(run), run._repr_html_()]))
"""


@pytest.mark.slow
def test_a_class_that_has_no_file_is_measured_and_the_run_shows_itself():
    code, sizes, text, html = json.loads(subprocess.check_output([sys.executable, "-c", LIVE]))
    assert (code, sizes) == (0, [5, 5])
    assert text.startswith("Mine training float32")
    assert "aot_eager" in text
    assert "<th>samples/s</th>" in html
