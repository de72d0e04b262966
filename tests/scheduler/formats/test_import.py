import csv
import io
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchfleet.scheduler.formats.cost_history import read_history
from benchfleet.scheduler.formats.file_names import date_in, setting_in
from benchfleet.scheduler.formats.text import text_file
from benchfleet.schemas.identity import mismatches
from tests.support import files
from tests.support.commands import ROOT, cli, query
from tests.support.files import PERFORMANCE, RELEASE, dashboard_record, json_lines, write
from tests.support.stores import make_plan, store_run

NAME = "inductor_no_cudagraphs_huggingface_amp_training_cuda_performance.csv"


def imported(content, name="a.csv", columns="*", results="results"):
    done = cli("import", write(Path("in") / name, content), "--results", results)
    assert done.exit_code == 0, done.output
    return query(results, f"select {columns} from results order by model, torch_version, kind")


def values(*arguments):
    return [tuple(row.values()) for row in imported(*arguments)]


def test_a_performance_csv():
    alexnet, bert, broken = imported(PERFORMANCE, NAME)
    expected = {
        "backend": "inductor",
        "variant": "no_cudagraphs",
        "suite": "huggingface",
        "precision": "amp",
        "mode": "training",
        "device": "cuda",
        "kind": "performance",
        "batch_size": 128,
        "speedup": 1.25,
        "latency_ms": 8.5,
        "compile_s": 6.5,
        "peak_memory_bytes": 2 * 10**9,
        "harness": "dynamo",
        "imported_from": f"in/{NAME}",
        **dict.fromkeys(["cold_start_s", "graph_breaks", "torch_version", "finished_at"]),
    }
    assert {name: alexnet[name] for name in expected} == expected
    assert bert["model"] == "bert, large"
    assert (broken["status"], broken["speedup"], broken["batch_size"]) == ("failed", None, None)


def test_upstreams_cpu_memory_is_corrected():
    content = "dev,name,speedup,dynamo_peak_mem\ncpu,a,1,50\n"
    assert values(content, "a.csv", "peak_memory_bytes") == [(5 * 10**8,)]


def test_every_way_of_failing_has_a_status_and_no_figures():
    content = (
        "dev,name,batch_size,speedup,abs_latency,compilation_latency\n"
        "cuda,a,4,0,0,7\ncuda,b,4\ncuda,c,4,eager_1st_run_OOM,0,0\ncuda,d,0,timeout\n"
        "cuda,e,4,nan,nan,1\ncuda,f,infra_error\ncuda,g,4,0,inf,5\n"
    )
    statuses = ["failed", "failed", "oom", "timeout", "failed", "crashed", "failed"]
    columns = "status, coalesce(speedup, latency_ms, compile_s)"
    assert values(content, "a.csv", columns) == [(status, None) for status in statuses]


def test_an_accuracy_csv():
    words = ["PASS", "pass_due_to_skip", "fail_accuracy", "OOM", "model_fail_to_load", "0.0000"]
    content = "name,accuracy,graph_breaks\n" + "".join(f"m{k},{w},3\n" for k, w in enumerate(words))
    assert values(content, "a.csv", "status, graph_breaks") == [
        ("ok", 3),
        ("skipped", None),
        ("accuracy_failed", 3),
        *[(status, None) for status in ("oom", "failed", "failed")],
    ]


def test_an_operator_csv():
    content = f'{files.OPERATOR_HEADER}PyTorch,add,"add_[1,2]",short,TRUE,1500\n'
    columns = "model, operator, mode, latency_ms"
    assert values(content, "a.csv", columns) == [("add_[1,2]", "add", "training", 1.5)]


def test_a_release_summary_gives_a_run_for_each_release_in_order():
    columns = "model, torch_version, latency_ms, peak_memory_bytes // 1048576"
    assert values(RELEASE, "summary.csv", columns) == [
        *[("mnist", "2.10.0", 50500, 1100), ("mnist", "2.9.1", 40500, 1000)],
        *[("wlm-gpu", "2.10.0", 20000, 512), ("wlm-gpu", "2.9.1", 20250, 512)],
    ]
    assert json.loads(cli("summary", "results", "--format", "json").stdout)[0]["torch_version"] == (
        "2.10.0"
    )


@pytest.mark.parametrize("encode", [json_lines, json.dumps])
def test_dashboard_json(encode):
    records = [
        dashboard_record("a", "speedup", 1.5) | {"timestamp": 1735689600000},
        dashboard_record("b", "speedup", 0.0),
        dashboard_record("a", "abs_latency", 4.0),
        dashboard_record("a", "accuracy", "fail_accuracy", accuracy=True),
    ]
    columns = "model, kind, status, precision, batch_size, latency_ms, epoch(finished_at)"
    assert values(encode(records), "a.json", columns) == [
        ("a", "accuracy", "accuracy_failed", "bfloat16", 4, None, 1735689600),
        ("a", "performance", "ok", "bfloat16", 4, 4.0, 1735689600),
        ("b", "performance", "failed", "bfloat16", 4, None, 1735689600),
    ]


def test_pytest_benchmark_json():
    content = files.pytest_benchmark(**{"test_train[my-net-cuda]": 0.25, "test_x": 2})
    columns = "model, mode, device, samples_ms, torch_version, epoch(finished_at)"
    assert values(content, "a.json", columns) == [
        ("my-net", "training", "cuda", [250, 250], "2.9.1", 1741064767),
        ("test_x", None, None, [2000, 2000], "2.9.1", 1741064767),
    ]


def redrawn(delimiter, number=str):
    text = io.StringIO()
    rows = csv.reader(io.StringIO(PERFORMANCE))
    csv.writer(text, delimiter=delimiter).writerows([number(c) for c in row] for row in rows)
    return text.getvalue()


def decimal_comma(cell):
    return cell.replace(".", ",").replace("1022", "1.022")


HEADER, _, BODY = PERFORMANCE.partition("\n")
MANGLED = {
    "bom": PERFORMANCE.encode("utf-8-sig"),
    "utf-16": redrawn("\t").encode("utf-16"),
    "utf-16 without a mark": PERFORMANCE.encode("utf-16-be"),
    "semicolons": "sep=;\n" + redrawn(";"),
    "decimal commas": redrawn(";", decimal_comma),
    "quoted decimal commas": redrawn(",", decimal_comma),
    "thousands": PERFORMANCE.replace("1022.25", '"1,022.25"'),
    "title": "Nightly results,,,\n\n" + PERFORMANCE,
    "letter case": f"{HEADER.upper().replace('_', ' ')}\n{BODY.replace('cuda', 'CUDA')}",
    "blank lines": "\n" + PERFORMANCE.replace("\n", "\n\n,,,\n"),
    "comments": f'# name, speedup\n{HEADER}\n# an open ,"quote\n{BODY}',
    "commented header": "#" + PERFORMANCE,
    "old line ends": PERFORMANCE.replace("\n", "\r"),
    "joined files": PERFORMANCE.replace("cuda,broken,0,", "name,dev,speedup\nbroken,cuda,"),
    "colours": redrawn(";").replace("alexnet", "\x1b[1;31malexnet\x1b[0m"),
    "repeated name": PERFORMANCE + "cuda,alexnet,128,9,9\n",
}


@pytest.mark.parametrize("how", MANGLED)
def test_a_mangled_file_reads_as_the_clean_one(how):
    columns = "* exclude (run_id)"
    assert imported(MANGLED[how], NAME, columns) == imported(PERFORMANCE, NAME, columns, "clean")


REFUSED = [
    ("a.csv", BODY, "line 1: no header line"),
    ("a.csv", "", "the file is empty"),
    ("a.csv", BODY + PERFORMANCE, "line 1: a row of data above the header"),
    ("a.csv", "name,speedup\na,1,5\n", "line 2: 3 cells, but the header has 2"),
    ("a.csv", 'name,speedup\na,"1,234"\n', "line 2: speedup is '1,234', which could be"),
    ("a.csv", "name,speedup\n\na,1.2.3\n", "line 3: speedup is '1.2.3'"),
    ("a.csv", "name,speedup\na,1e999\n", "line 2: speedup is '1e999'"),
    ("a.csv", "name,abs_latency\na,-1\n", "line 2: abs_latency is -1"),
    ("a.csv", "name,batch_size,speedup\na,1.5,1\n", "line 2: batch_size is 1.5"),
    ("a.csv", 'name,speedup\n"a,1\nb,2\n', "line 2: a quote is opened and never closed"),
    ("a.csv", "name,speedup\n,1\n", "line 2: the name is missing"),
    ("a.csv", "name,speedup,Speedup\n", "line 1: two columns are 'speedup'"),
    ("a.csv", "name,speedup\na,1\nname,accuracy\na,pass\n", "line 4: a table of another kind"),
    ("a.csv", "name,speedup\n" + "a" * 70_000, "line 2: longer than the limit"),
    ("a.csv", "name,speedup" + "\n" * 1_000_001, "longer than the limit of 1,000,000 lines"),
    ("a.csv", "name,speedup\na,about 1.5\n", "line 2: speedup is 'about 1.5'"),
    ("a.csv", "name,speedup\na,1\nTotal,1\n", "line 3: 'Total' is not a case"),
    ("a.csv", "\ncuda,a,0,0.0000\ncuda,b,4,0.5\n", "line 2: no header line"),
    ("a.json", "[" + "{}," * 2_000_000 + "{}]", "limit of 2,000,000 objects and lists"),
    ("a.json", " ", "the file is empty"),
    ("a.csv", b"PK\x03\x04", "save the sheet as CSV"),
    ("a.csv", b"\x00\x81\x01", "not text"),
    ("a.json", '{"a":\n\n}', "line 3: not valid JSON"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.json", '{"other": 1}', "line 1: not a dashboard v3 record"),
    ("a.json", "[1]", "record 1: should be an object"),
    ("a.json", json.dumps(dashboard_record("a", "tokens", 1)), "has none of the metrics"),
    ("a.json", json.dumps(dashboard_record("a", "latency", 1)), "latency needs a unit"),
    ("a.json", json.dumps(dashboard_record("a", None, 1)), "the metric has no name"),
    ("a.csv", "name,accuracy\na,0.93\n", "line 2: accuracy is '0.93', where a word"),
    ("a.json", '{"benchmarks": [{"name": "a"}]}', "benchmark 1: stats has no median"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_bad_file_is_refused_with_its_cause_and_the_rest_go_on(name, content, cause):
    write(Path("tree") / name, content)
    write(Path("tree/z.csv"), PERFORMANCE)
    done = cli("import", "tree")
    assert done.exit_code == 2
    assert f"error: tree/{name}" in done.stderr
    assert cause in done.stderr
    assert {row["imported_from"] for row in query("results")} == {"tree/z.csv"}


def test_a_file_beyond_the_size_limit_is_refused():
    with Path("huge.csv").open("wb") as file:
        file.truncate(100 * text_file.MAX_BYTES)
    assert "larger than the limit of 64 MiB" in cli("import", "huge.csv").stderr


def test_a_file_is_known_by_its_content_name_and_folder():
    def runs_after(path, content=PERFORMANCE, *flags):
        assert cli("import", write(Path(path), content), *flags).exit_code == 0
        return len(query("results", "select distinct run_id from results"))

    assert runs_after("here/monday/a.csv") == 1
    assert runs_after("here/monday/a.csv", PERFORMANCE, "--date", "2025-01-01") == 1
    assert runs_after("moved/monday/a.csv") == 1
    assert runs_after("here/tuesday/a.csv") == 2
    assert runs_after("here/monday/b.csv") == 3
    assert runs_after("here/monday/a.csv", PERFORMANCE + "cuda,z,1,1,1\n") == 4


def test_a_tree_passes_over_upstreams_side_files_and_shows_progress(monkeypatch):
    cli("import", "--help")
    monkeypatch.setattr("benchfleet.scheduler.cli.commands.files._FILES_PER_LOG_LINE", 2)
    for day in (1, 2, 3):
        write(Path(f"2025/01/0{day}/a.csv"), PERFORMANCE)
        write(Path(f"2025/01/0{day}/a.json"), json.dumps(dashboard_record("a", "speedup", 1)))
        write(Path(f"2025/01/0{day}/a_compilation_metrics.csv"), "dev,name,phase\n")
    done = cli("import", ".")
    assert (done.exit_code, "2 of 3 files" in done.stderr) == (0, True)
    assert "0 row(s) from 0 file(s) into results; 3 already there" in cli("import", ".").stdout
    days = query("results", "select distinct finished_at as day from results order by 1")
    assert len(days) == 3


def test_the_flag_gives_the_date_before_the_path():
    path = write(Path("2024-05-06/a.csv"), PERFORMANCE)
    assert cli("import", path, "--date", "03/04/2025").exit_code == 2
    cli("import", path, "--date", "2025-03-04")
    assert query("results", "select max(epoch(started_at)) as s from results") == [
        {"s": 1741046400}
    ]


@pytest.mark.parametrize(
    ("path", "date"),
    [
        ("2023-01-01/run_20240506/a.csv", "2024-05-06 00:00"),
        ("metrics-20240506070809.json", "2024-05-06 07:08"),
        ("2024/05/06/a.csv", "2024-05-06 00:00"),
        ("job-920240506/a20240506f/2024-13-01.csv", None),
    ],
)
def test_dates_in_paths(path, date):
    found = date_in(path)
    assert (found and f"{found:%Y-%m-%d %H:%M}") == date


def test_settings_in_names():
    assert setting_in("results") == setting_in("example_champion") == {}
    assert setting_in("inductor_aot_inductor_timm_models_bfloat16_inference_cpu_x86") == {
        "backend": "aot_inductor",
        "suite": "timm_models",
        "precision": "bfloat16",
        "mode": "inference",
        "device": "cpu",
        "device_name": "x86",
    }


NIGHTLY = "{}_torchbench_amp_inference_{}_performance"


@pytest.mark.parametrize(
    ("name", "variant", "card"),
    [
        (NIGHTLY.format("inductor", "cuda"), None, None),
        (NIGHTLY.format("old_inductor_with_cudagraphs", "cuda") + " (2)", "default", None),
        (NIGHTLY.format("inductor_with_cudagraphs", "cuda_a10g"), "default", "a10g"),
        (NIGHTLY.format("inductor_max_autotune", "cuda_r9700"), "mode=max-autotune", "r9700"),
        (NIGHTLY.format("inductor_2025-03-31", "rocm_20250331"), None, "amd"),
        (NIGHTLY.format("inductor_export", "cpu_x86_zen"), None, "zen"),
        (NIGHTLY.format("torchao_int8dynamic", "cuda"), "int8dynamic", None),
        (NIGHTLY.format("inductor_dynamic_sparse", "cuda"), "dynamic_batch,sparse", None),
        ("H100 int4weightonly", "int4weightonly", "h100"),
    ],
)
def test_a_name_gives_all_of_its_setting(name, variant, card):
    setting = setting_in(name)
    assert (setting.get("variant"), setting.get("device_name")) == (variant, card)


@pytest.mark.parametrize(
    ("theirs", "ours", "comparable"),
    [
        ("cuda_a100", "NVIDIA A100-SXM4-40GB", True),
        ("cuda_a10g", "NVIDIA A100-SXM4-40GB", False),
        ("rocm", "AMD Instinct MI300X", True),
        ("cpu_x86", "Intel(R) Xeon(R) Platinum 8488C", True),
        ("cpu_x86", "aarch64", False),
    ],
)
def test_a_card_in_a_name_is_held_against_ours(theirs, ours, comparable):
    (row,) = imported("name,abs_latency\na,2\n", NIGHTLY.format("inductor", theirs) + ".csv")
    unlike = mismatches(SimpleNamespace(**row), SimpleNamespace(device_name=ours))
    assert [one.column for one in unlike] == ([] if comparable else ["device_name"])


def test_dashboard_records_of_two_cards_or_quantisations_are_cases_apart():
    extras = [{"arch": "a100"}, {"arch": "h100"}, {"arch": "h100", "quantization": "int8dynamic"}]
    content = json_lines(dashboard_record("a", "speedup", 2, **extra) for extra in extras)
    assert {*values(content, "a.json", "device_name, variant")} == {
        *[("a100", None), ("h100", None), ("h100", "int8dynamic")]
    }
    assert len(query("results", "select distinct case_id from results")) == 3


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "#DIV/0!", "#N/A", "#WERT!", "Err:502"])
def test_a_cell_with_an_error_alone_is_left_empty_with_a_warning(cell):
    lines = [f"a,{cell},5,7,8", f"b,2,{cell},7,8", f"c,2,5,{cell},8", f"d,2,5,7,{cell}"]
    header = "name,speedup,abs_latency,compilation_latency,batch_size\n"
    done = cli("import", write(Path("a.csv"), header + "\n".join(lines * 2)))
    assert f"a.csv, line 3: abs_latency is '{cell}', so it is left empty" in done.stderr
    assert "and 3 more cells" in done.stderr
    rows = query(
        "results", "select status, speedup, latency_ms, compile_s, batch_size from results"
    )
    assert [tuple(row.values()) for row in rows] == [
        *[
            ("ok", None, 5, 7, 8),
            ("ok", 2, None, 7, 8),
            ("ok", 2, 5, None, 8),
            ("ok", 2, 5, 7, None),
        ]
    ]


@pytest.mark.parametrize("kind", ["performance", "accuracy"])
def test_a_night_on_which_every_model_failed_has_no_header(kind):
    content, name = "\r\ncuda,a,0,0.0000\r\ncuda,b,0,0.0000\r\n", f"inductor_{kind}.csv"
    assert values(content, name, "model, device, kind, status, speedup") == [
        (model, "cuda", kind, "failed", None) for model in "ab"
    ]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        *[("cp1252", name) for name in ("café", "modèle", "Übergröße", "“q”", "€", "µnet")],
        *[("cp932", name) for name in ("モデル", "画像分類", "テスト_net")],
        *[(encoding, "модель_日本語" * 9) for encoding in ("utf-8", "utf-16", "utf-16-be")],
    ],
)
def test_a_name_is_read_in_its_encoding_and_a_guess_is_never_silent(encoding, name):
    for others in (0, 300):
        text = "name,speedup\n" + "".join(f"m{k},1.5\n" for k in range(others)) + f"{name},1.5\n"
        file = text_file.decode(Path("a.csv"), text.encode(encoding))
        assert (file.text, bool(file.warnings())) == (text, encoding.startswith("cp"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "cp1252", "cp932"])
def test_a_file_is_rewritten_in_its_own_encoding(encoding):
    name = "モデル" if encoding == "cp932" else "café"
    for mark in ("", "\ufeff")[: 1 if encoding.startswith("cp") else 2]:
        old = write(Path("old.csv"), f"{mark}name,speedup\n{name},1.5\n".encode(encoding))
        files.gate(write(Path("new.csv"), f"name,speedup\n{name},2.5\n"), old, "--update")
        # A mark says the order of the bytes, so it may be written in either.
        read_as = "utf-16" if mark and encoding.startswith("utf-16") else encoding
        expected = f"{mark}name,speedup\n{name},2.5\n".encode(encoding).decode(read_as)
        assert old.read_bytes().decode(read_as) == expected


def test_imported_runs_live_beside_our_own():
    imported(PERFORMANCE)
    plan = make_plan(["alexnet"], ["b"])
    assert [seen.model for seen in read_history(["results"], plan.cases, print)] == [
        *("alexnet", "bert, large")
    ]
    assert "has no plan" in cli("merge", "results", "--results", "other").stderr
    assert store_run("results", plan, [0]).run_id == store_run("results", plan, [1]).run_id


def test_a_comparison_is_no_measure_of_what_a_case_costs():
    run = files.night("results", {"a": {"wall_s": 5.0}})
    files.night("results", {"a": {"wall_s": 500.0, "verdict": "pass"}})
    assert [seen.cost_s for seen in read_history(["results"], run.plan.cases, print)] == [5.0]


def test_upstreams_own_files(real_files):
    done = cli("import", real_files / "upstream")
    assert (done.exit_code, "270 row(s) from 6 file(s)" in done.stdout) == (0, True)


def test_a_target_is_switched_off_by_its_name_in_any_column():
    write(Path("targets.csv"), "perf_speedup_target,name\n1.5,#off\n1.5,on\n")
    cli("import", "targets.csv")
    assert [row["model"] for row in query("results")] == ["on"]


def test_a_file_gets_the_case_ids_that_the_first_release_gave_it():
    sample = ROOT / "tests/released/format_1"
    cli("import", *sample.glob("inductor_*.csv"))
    sql = "select case_id from results where imported_from is not null order by 1"
    assert query("results", sql) == query(sample / "results", sql) != []
