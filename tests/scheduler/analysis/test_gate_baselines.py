"""Baselines of several runs, and --update."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchfleet.schemas.setting import Setting
from tests.support import files
from tests.support.commands import cli
from tests.support.files import failure, gate, night, operators, write
from tests.support.stores import make_plan, store_run


def test_each_case_gets_a_band_from_its_own_noise():
    for steady, noisy in [(100, 100), (100.5, 125), (99.6, 85), (100.2, 115), (99.9, 90)]:
        night("base", {"steady": steady, "noisy": noisy})
    night("new", {"steady": 105, "noisy": 120})
    assert gate("new", "base").verdicts == {"steady": "regressed", "noisy": "pass"}
    assert gate("new", "base/night-0").verdicts == {"steady": "pass", "noisy": "regressed"}


def test_samples_from_one_process_do_not_narrow_the_band():
    night("base", {"a": {"latency_ms": 100, "samples_ms": [100.0] * 500}})
    night("new", {"a": {"latency_ms": 105, "samples_ms": [105.0] * 500}})
    assert gate("new", "base").cases["a"]["band"] == 0.07


def test_one_bad_night_neither_widens_nor_moves_the_band():
    for latency in [100, 101, 100, 99, 100, 101, 100, 300]:
        night("base", {"a": latency})
    night("new", {"a": 110})
    case = gate("new", "base").cases["a"]
    assert (case["verdict"], case["expected"]) == ("regressed", 100)


def test_one_folder_on_both_sides_judges_the_latest_against_the_earlier():
    night("all", {"a": 100, "retired": 1})
    night("all", {"a": 100})
    night("all", {"a": 150})
    assert gate("all", "all").verdicts == {"a": "regressed"}
    assert gate("all/night-1", "all").verdicts == {"a": "pass", "retired": "missing"}


def test_a_run_that_is_its_own_baseline_is_pointed_out():
    night("all", {"a": 100})
    assert "compared with itself" in gate("all", "all").stderr
    night("all", {"a": 100})
    assert "compared with itself" not in gate("all", "all").stderr


def test_a_mixed_fleet_is_compared_with_the_same_device():
    night("base", {"a": 100}, device_name="A100")
    night("base", {"a": 50}, device_name="H100")
    night("new", {"a": 100}, device_name="A100")
    assert gate("new", "base").verdicts == {"a": "pass"}


def test_imported_files_together_are_one_baseline():
    for mode in ("inference", "training"):
        write(Path(f"old/inductor_{mode}.csv"), f"name,abs_latency\na,{len(mode)}\n")
    cli("import", "old", "--results", "base")
    night("new", {"a": 9}, [Setting(), Setting(mode="training")])
    assert sorted(case["verdict"] for case in gate("new", "base").records) == ["pass", "regressed"]


def test_update_changes_figures_and_keeps_all_else_in_the_file():
    lines = [
        *("Nightly baseline", "Name;Speedup;Abs Latency;P Value;Owner", "# keep me"),
        *("a;1,5;10,5;0,01;Zoë", "", "gone;1,5;3,5;0,01;x", "waived;1,5;7,5;0,01;x", ""),
    ]
    path = write(Path("expected.csv"), "\r\n".join(lines).encode("utf-16"))
    path.chmod(0o640)
    waivers = write(Path("w.yaml"), "skip: [{name: waived, reason: why}]")
    night("new", {"a": 21.125, "waived": 99, "fresh": 2.5}, speedup=1.25)
    assert gate("new", path, "--update", "--waivers", waivers).exit_code == 0
    assert path.read_bytes().decode("utf-16").split("\r\n") == [
        *lines[:3],
        *("a;1,25;21,1250;;Zoë", "", "waived;1,5;7,5;0,01;x", "fresh;1,25;2,5;;", ""),
    ]
    assert path.stat().st_mode & 0o777 == 0o640
    assert gate("new", path, "--waivers", waivers).exit_code == 0


BASELINES = {
    "operators.csv": f"{files.OPERATOR_HEADER}PyTorch,add,a,short,False,1\nPyTorch,add,z,,,1\n",
    "performance.csv": "dev,name,speedup,abs_latency,dynamo_peak_mem\ncpu,a,1,1,1\ncpu,z,1,1,1\n",
    "targets.csv": "#name,data_type,shape,wrapper,perf_speedup_target\na,float32,static,default,9",
    "release.csv": "Benchmark;pytorch-2.9.1\na-latency;9\na-cpu_memory;9\nz-latency;1\n",
    "dashboard.json": files.json_lines(
        files.dashboard_record(name, "abs_latency", 1, device="cpu") for name in "az"
    ).replace("bfloat16", "float32"),
    "pytest.json": files.pytest_benchmark(a=9, z=1),
}


@pytest.mark.parametrize("name", BASELINES)
def test_after_an_update_the_gate_passes_in_every_format(name):
    path = write(Path(name), BASELINES[name])
    night("new", {"a": 5.5, "b": 7}, speedup=2, peak_memory_bytes=1 << 30, peak_rss_bytes=1 << 30)
    assert gate("new", path).exit_code == 1
    assert gate("new", path, "--update").exit_code == 0
    assert gate("new", path, "--metric", "memory").verdicts == {"a": "pass", "b": "pass"}


def test_pytest_benchmark_reads_its_updated_file():
    path = write(Path("0001_base.json"), files.pytest_benchmark(a=9))
    night("new", {"a": {"latency_ms": 2, "samples_ms": [1.0, 2.0, 3.0]}, "b": 1})
    document = json.loads(path.read_text())
    document["benchmarks"][0] |= {"group": None, "params": None, "param": None}
    write(path, json.dumps(document | {"commit_info": {}}))
    gate("new", path, "--update")
    command = [sys.executable, "-m", "pytest_benchmark", "compare", path, "--columns", "median,ops"]
    assert "2.0000" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_update_records_an_accuracy_failure_as_expected():
    path = write(Path("expected.csv"), "name,accuracy,graph_breaks\na,pass,0\nb,pass,1\n")
    night("new", {"a": failure("oom"), "b": {"graph_breaks": 4}}, [Setting(kind="accuracy")])
    assert "1 broken case(s)" in gate("new", path, "--update").stderr
    assert path.read_text() == "name,accuracy,graph_breaks\na,OOM,0\nb,pass,4\n"


def test_an_expected_accuracy_failure_is_still_held_to_its_graph_breaks():
    text = "name,accuracy,graph_breaks\na,fail_accuracy,4\nb,fail_accuracy,4\nc,fail_accuracy,0\n"
    path = write(Path("expected.csv"), text)
    breaks = {"a": 4, "b": 9, "c": 2}
    models = {name: failure("accuracy_failed") | {"graph_breaks": n} for name, n in breaks.items()}
    night("new", models | {"d": {}}, [Setting(kind="accuracy")])
    assert gate("new", path).verdicts == {"a": "pass", "b": "regressed", "c": "pass", "d": "new"}


def test_update_from_a_file_takes_its_other_figures_and_respells_nothing():
    header = "dev,name,batch_size,speedup,abs_latency,compression_ratio\n"
    same = "cuda,a,4,1.2600,54.235,0.9960\n"
    path = write(Path("expected.csv"), f"{header}{same}cuda,b,4,1.5000,2.5000,1.1000\n")
    write(Path("actual.csv"), f"{header}{same}cuda,b,4,1.5,3.125,1.25\n")
    assert gate("actual.csv", path, "--update").exit_code == 0
    assert path.read_text() == f"{header}{same}cuda,b,4,1.5000,3.125,1.25\n"


def test_upstreams_own_files_survive_an_update_from_themselves(real_files):
    originals = list(real_files.glob("upstream/*.csv"))
    assert originals
    for original in originals:
        copy = write(Path(original.name), original.read_bytes())
        assert gate(original, copy, "--update").exit_code == 0
        assert copy.read_text().splitlines() == original.read_text().splitlines()


def test_the_baseline_of_another_job_is_pointed_out():
    path = write(Path("old/inductor_training.csv"), "name,abs_latency\na,1\n")
    night("new", {"a": 1})
    assert "no setting in common" in gate("new", path).stderr
    assert "no setting in common" not in gate("new", path.rename("old/other.csv")).stderr
    done = gate("new", "old")
    assert (done.exit_code, "`import` the folder" in done.stderr) == (2, True)


def test_update_of_a_folder_moves_the_level_and_keeps_the_noise():
    for latency in [100, 101, 100, 99, 100]:
        night("base", {"a": latency, "gone": 1})
    night("new", {"a": 150})
    assert gate("new", "base", "--update").exit_code == 0
    assert gate("new", "base").verdicts == {"a": "pass"}
    night("new", {"a": 159})
    assert gate("new", "base").verdicts == {"a": "regressed"}


@pytest.mark.parametrize("baseline", ["base", "base.csv", "base.json"])
def test_update_creates_a_baseline_and_a_partition_leaves_the_others_alone(baseline):
    night("first", {"a": 1, "b": 1})
    assert gate("first", baseline, "--update").exit_code == 0
    rows = {"a": {"latency_ms": 5, "total_partitions": 2}}
    store_run("shard", make_plan(["a"], ["b"]), [0], rows=rows)
    assert gate("shard", baseline, "--update").exit_code == 0
    night("next", {"a": 5})
    assert gate("next", baseline).verdicts == {"a": "pass", "b": "missing"}


@pytest.mark.parametrize(
    ("models", "settings", "code"),
    [
        ({"a": failure()}, None, 3),
        ({"a": 1}, [Setting(kind="accuracy")], 2),
        ({"a": 1}, [Setting(), Setting(mode="training")], 2),
    ],
)
def test_an_update_that_would_ruin_the_baseline_is_refused(models, settings, code):
    path = operators(Path("expected.csv"), a=1)
    before = path.read_bytes()
    night("new", models, settings)
    assert gate("new", path, "--update").exit_code == code
    assert path.read_bytes() == before


def test_a_full_disk_leaves_the_baseline_whole():
    path = operators(Path("expected.csv"), a=1)
    before = path.read_bytes()
    operators(Path("actual.csv"), **{f"op{k}": 1 for k in range(500)})
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000));"
        "from benchfleet.scheduler.cli.main import main; main()"
    )
    arguments = ["gate", "--actual", "actual.csv", "--expected", path, "--update"]
    done = subprocess.run([sys.executable, "-Bc", script, *arguments], capture_output=True)
    assert (done.returncode, b"cannot write expected.csv" in done.stderr) == (3, True)
    assert path.read_bytes() == before
    assert len(list(Path().iterdir())) == 2
