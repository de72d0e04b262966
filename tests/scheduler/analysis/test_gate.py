from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchfleet.schemas.setting import Setting
from tests.support.commands import cli
from tests.support.files import RELEASE, failure, gate, night, operators, write
from tests.support.stores import make_plan, store_run

A, E = Path("actual.csv"), Path("expected.csv")


def test_threshold_is_upstreams_rule_on_its_very_bounds():
    operators(E, low=100, below=100, high=150, under=149.99, gone=1)
    operators(A, low=200, below=200.01, high=100, under=100, fresh=1)
    done = gate(A, E, "--threshold", 0.5)
    assert done.verdicts == {
        "low": "pass",
        "below": "regressed",
        "high": "improved",
        "under": "pass",
        "gone": "missing",
        "fresh": "new",
    }
    assert done.exit_code == 1


def test_upstreams_own_operator_files(real_files):
    name = "expected_ci_operator_benchmark_eager_float32_cpu.head.csv"
    folder = real_files / "upstream"
    done = gate(folder / f"x86_64_{name}", folder / name, "--threshold", 0.5)
    counts = Counter(case["verdict"] for case in done.records)
    assert counts == {"pass": 5, "regressed": 17, "improved": 5, "new": 18, "missing": 15}


def test_allow_forgives_only_what_it_names():
    operators(E, a=100)
    operators(A, a=10, b=1)
    assert gate(A, E, "--allow", "improved").exit_code == 1
    assert gate(A, E, "--allow", "improved,new").exit_code == 0
    assert "did you mean 'improved'" in gate(A, E, "--allow", "improve").stderr


@pytest.mark.parametrize("threshold", ["-0.1", "nan", "inf"])
def test_a_senseless_threshold_is_refused(threshold):
    assert gate(operators(A, a=1), A, "--threshold", threshold).exit_code == 2


def test_the_first_of_repeated_rows_counts():
    operators(E, a=100)
    write(A, operators(A, a=100).read_text() + "PyTorch,add,a,short,True,900\n")
    done = gate(A, E)
    assert [case["verdict"] for case in done.records] == ["pass"]
    assert "actual.csv, line 3: a is repeated" in done.stderr


def test_default_bands_are_7_percent_for_models_and_half_for_operators():
    night("base", {"a": 100, "b": 100})
    night("new", {"a": 107, "b": 108})
    assert gate("new", "base").verdicts == {"a": "pass", "b": "regressed"}
    assert gate(operators(A, a=190), operators(E, a=100)).verdicts == {"a": "pass"}


def test_a_change_within_the_machines_noise_is_inconclusive():
    night("base", {"near": 100, "far": 100, "same": 100}, machine_noise=0.02)
    night("new", {"near": 112, "far": 130, "same": 101}, machine_noise=0.15)
    done = gate("new", "base")
    assert done.verdicts == {"near": "inconclusive", "far": "regressed", "same": "pass"}
    assert "--confirm" in done.cases["near"]["reason"]
    assert gate("new", "base", "--threshold", 0.05).verdicts["near"] == "regressed"


@pytest.mark.parametrize(
    ("metric", "column", "worse"),
    [
        ("speedup", "speedup", 1),
        ("cold-start", "cold_start_s", 4),
        ("memory", "peak_memory_bytes", 4),
    ],
)
def test_other_metrics_are_judged_on_request(metric, column, worse):
    night("base", {"a": {"latency_ms": 1, column: 2}, "b": {"latency_ms": 1, column: 2}})
    night("new", {"a": {"latency_ms": 1, column: worse}, "b": {"latency_ms": 2, column: 2}})
    assert gate("new", "base").verdicts == {"a": "pass", "b": "regressed"}
    done = gate("new", "base", "--metric", metric)
    assert done.verdicts == {"a": "regressed", "b": "regressed"}
    assert done.cases["a"]["metric"] == column


def test_a_metric_that_nobody_measured_is_pointed_out():
    night("base", {"a": 1})
    assert "--metric memory was not judged" in gate("base", "base", "--metric", "memory").stderr


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (1, failure("oom"), "broken"),
        (1, failure("skipped"), "broken"),
        (1, failure("not_run"), "missing"),
        (failure(), failure(), "pass"),
        (failure(), failure("timeout"), "broken"),
        (failure("skipped"), failure("skipped"), "pass"),
        (failure("skipped"), failure(), "broken"),
        (failure(), 1, "improved"),
        (failure("not_run"), 1, "new"),
        (failure("not_run"), failure(), "broken"),
    ],
)
def test_statuses(old, new, verdict):
    night("base", {"a": old, "steady": 1})
    night("new", {"a": new, "steady": 1})
    done = gate("new", "base")
    assert (done.verdicts["a"], done.exit_code) == (verdict, int(verdict != "pass"))


@pytest.mark.parametrize(
    ("column", "old", "new", "reason"),
    [
        ("batch_size", 4, 8, "batch size was 4, is 8"),
        ("input_set", "short", "long", "input set was short, is long"),
        ("model_source", "aa", "bb", "model source was aa, is bb"),
        ("device_name", "A100", "H100", "device name was A100, is H100"),
        ("device", "cuda", "cpu", "device was cuda, is cpu"),
        ("threads", 2, 4, "thread count was 2, is 4"),
        ("allocator", "system", "steady", "allocator was system, is steady"),
        ("precision", "float32", "float64", "precision was float32, is float64"),
    ],
)
def test_other_conditions_are_incomparable_unless_one_side_lacks_them(column, old, new, reason):
    night("base", {"a": {column: old}, "b": {column: None}}, latency_ms=1)
    night("new", {"a": {column: new, "latency_ms": 5}, "b": {column: new}}, latency_ms=1)
    done = gate("new", "base")
    assert done.verdicts == {"a": "incomparable", "b": "pass"}
    shown = [done.cases["a"][key] for key in ("reason", "expected", "actual", "change")]
    assert shown == [reason, 1, 5, None]


def test_other_spellings_of_a_variant_a_card_and_a_source_still_pair():
    old = {"variant": "mode=default", "device_name": "a100", "model_source": "text"}
    new = {"device_name": "NVIDIA A100-SXM4-40GB", "model_source": "code", "model_text": "text"}
    night("base", {"a": 1}, [Setting(device="cpu", compile_mode="default")], **old)
    night("new", {"a": 2}, **new)
    assert gate("new", "base").verdicts == {"a": "regressed"}


def test_a_sweep_of_batch_sizes_pairs_like_with_like():
    header = "dev,name,batch_size,speedup,abs_latency\n"
    write(E, f"{header}cpu,a,4,1,10\ncpu,a,8,1,20\n")
    write(A, f"{header}cpu,a,16,1,40\ncpu,a,8,1,20\ncpu,a,4,1,10\n")
    verdicts = {case["batch_size"]: case["verdict"] for case in gate(A, E).records}
    assert verdicts == {4: "pass", 8: "pass", 16: "new"}


def test_accuracy_and_graph_breaks_against_an_expected_file():
    expected = write(
        Path("inductor_torchbench_inference.csv"),
        "name,accuracy,graph_breaks\n\nsame,pass,2\nmore,pass,2\nfewer,pass,2\nwrong,pass,0\n"
        "known,fail_accuracy,0\nworse,fail_accuracy,0\nfixed,eager_fail_to_run,0\n",
    )
    models = {
        **{name: {"graph_breaks": n} for name, n in {"same": 2, "more": 3, "fewer": 0}.items()},
        **dict.fromkeys(["wrong", "known"], failure("accuracy_failed")),
        "worse": failure(),
        "fixed": {},
    }
    settings = [Setting(kind="accuracy"), Setting(kind="accuracy", mode="training"), Setting()]
    night("new", models, settings)
    done = gate("new", expected)
    assert done.verdicts == {
        "same": "pass",
        "more": "regressed",
        "fewer": "improved",
        "wrong": "broken",
        "known": "pass",
        "worse": "broken",
        "fixed": "improved",
    }
    assert len(done.records) == 7
    assert "14 case(s) are not judged" in done.stderr


def test_speedups_against_a_target_file():
    targets = write(
        Path("expected_ci_speedup_inductor_torchbench_cpu.csv"),
        "#name,data_type,shape,wrapper,perf_speedup_target_some_machine\n"
        "#off,float32,static,default,9\nnear,float32,static,default,2\n"
        "short,float32,dynamic,default,1\nshort,float32,static,default,2\n"
        "above,float32,static,default,2\nabove,amp,static,cpp,9\ngone,float32,static,default,2\n",
    )
    speedups = {"near": 1.99, "short": 1.9, "above": 5}
    models = {name: {"speedup": speedup} for name, speedup in speedups.items()}
    night("new", models, latency_ms=1, variant="freezing")
    done = gate("new", targets)
    assert done.verdicts == {
        "near": "pass",
        "short": "regressed",
        "above": "pass",
        "gone": "missing",
    }
    assert len(done.records) == 4


def test_upstreams_method_is_warned_of_once():
    write(E, "dev,name,speedup,abs_latency,compilation_latency\ncpu,a,1,1,5\ncpu,b,1,1,5\n")
    night("new", {"a": 1, "b": 1}, batch_size=4, threads=2, compile_s=5)
    done = gate("new", E, "--metric", "cold_start")
    assert (done.exit_code, done.stderr.count("method differs")) == (0, 1)
    assert "method differs" not in gate(E, E).stderr + gate("new", "new").stderr


def test_a_release_summary_is_judged_against_its_previous_release():
    path = write(Path("summary.csv"), RELEASE)
    assert gate(path, path).verdicts == {"mnist": "regressed", "wlm-gpu": "pass"}


def test_one_partition_answers_for_its_own_cases_only():
    night("base", dict.fromkeys("abcd", 1))
    rows = {name: {"latency_ms": 1, "total_partitions": 3} for name in "abcd"}
    plan = make_plan(["a", "b"], ["c"], ["d"])
    store_run("shard", plan, [0], rows=rows)
    assert gate("shard", "base").verdicts == {"a": "pass", "b": "pass"}
    assert cli("export", "shard", "-o", A).exit_code == 3
    assert gate(A, "base").verdicts == {"a": "pass", "b": "pass"}

    store_run("died", plan, [0], rows=rows | {"b": None})
    assert gate("died", "base").verdicts == {"a": "pass", "b": "missing"}
    store_run("shard", plan, [1], rows=rows)
    assert gate("shard", "base").verdicts["d"] == "missing"


def test_comparing_nothing_exits_3():
    assert gate(operators(A), operators(E, a=1)).exit_code == 3
    assert gate(operators(A, a=1), operators(E)).exit_code == 3
    assert gate(A, operators(E, b=1), "--allow", "new,missing").exit_code == 3
    night("skips", {"a": failure("skipped")})
    assert gate("skips", "skips").exit_code == 3
    assert gate("nowhere", E).exit_code == 2


def test_waivers_skip_and_forgive():
    waivers = write(
        Path("waivers.yaml"),
        "skip:\n- {name: 'op[1]*', reason: too noisy}\n- {name: c, mode: training, reason: x}\n"
        "flaky:\n- {name: b, reason: races}\n",
    )
    night("base", {"op[1]a": 1, "op[1]gone": 1, "b": 1, "c": 1, "d": 1})
    night("new", {"op[1]a": 9, "b": 0.5, "c": 1, "d": {"latency_ms": 9, "flaky": "known"}})
    done = gate("new", "base", "--waivers", waivers)
    assert done.verdicts == {"b": "improved", "c": "pass", "d": "regressed"}
    assert (done.exit_code, done.cases["b"]["flaky"]) == (0, "races")
    assert gate("new", "base").exit_code == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("skip: [{name: a}]", "reason is missing"),
        ("skip: [{name: a, reason: ' '}]", "reason"),
        ("flakey: []", "did you mean 'flaky'"),
    ],
)
def test_a_bad_waiver_is_refused(text, complaint):
    done = gate(operators(A, a=1), A, "--waivers", write(Path("w.yaml"), text))
    assert (done.exit_code, complaint in done.stderr) == (2, True)


def test_markdown_and_junit():
    hostile = "x|<b>`\x1b[2J"
    night("base", {"a": 10, "b": 10, hostile: 1, "gone": 1})
    night("new", {"a": 40, "b": 10, hostile: failure(), "fresh": 1})
    flags = ["--format", "markdown", "--junit", "gate.xml", "--allow", "new"]
    done = cli("gate", "--actual", "new", "--expected", "base", *flags)
    assert done.stdout.startswith("## Gate failed: 1 broken, 1 regressed, 1 missing, 1 new, 1 pass")
    assert "| x\\|&lt;b>\\`?\\[2J | broken |" in done.stdout
    assert "| latency_ms | +100.0% | 2 |" in done.stdout
    root = ElementTree.parse("gate.xml").getroot()
    assert (root.get("tests"), root.get("failures")) == ("5", "3")
    assert {node.get("type") for node in root.iter("failure")} == {"broken", "regressed", "missing"}


def test_the_table_fits_80_columns_and_keeps_each_name_beside_its_verdict():
    long, reason = "detectron2_fasterrcnn_r_101_fpn_with_a_very_long_tail", "it went wrong " * 12
    night("base", {"short": 1234.5, long: 0.001234, "dead": 1}, variant="freezing,channels_last")
    models = {"short": 9876.5, long: 0.001234, "dead": {"status": "oom", "reason": reason}}
    night("new", models, variant="freezing,channels_last")
    lines = cli("gate", "--actual", "new", "--expected", "base").stdout.splitlines()
    assert max(map(len, lines)) <= 80
    words = [line.split() for line in lines]
    assert ["regressed", "short", "latency_ms", "1234", "9876", "+700.0%", "7.0%"] in words
    assert ["pass", long] in words
    assert reason.strip() in " ".join(" ".join(lines).split())


def test_markdown_fits_in_a_pull_request_comment():
    names = [f"operator_{k}" for k in range(3000)]
    operators(A, **dict.fromkeys(names, 9))
    operators(E, **dict.fromkeys(names, 1))
    done = cli("gate", "--actual", A, "--expected", E, "--format", "markdown")
    assert len(done.stdout) < 65_536
    assert "2900 more" in done.stdout
