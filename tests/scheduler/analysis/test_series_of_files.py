"""Which imported files are one series, and which variants are one setting."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchfleet.scheduler.formats import importing
from benchfleet.scheduler.formats.upstream import tables
from benchfleet.scheduler.store.upgrade import switches_in
from benchfleet.schemas.identity import mismatches
from benchfleet.schemas.setting import Setting
from tests.support.commands import cli, query
from tests.support.files import gate, night, write

NIGHTLY = "inductor_huggingface_{}_training_xpu_performance.csv"
PAIRS = [
    (NIGHTLY.format("amp_bf16"), NIGHTLY.format("amp_fp16")),
    (NIGHTLY.format("float32"), NIGHTLY.format("float32_tf32")),
    ("inductor_inference_nhwc.csv", "inductor_inference_nchw.csv"),
    ("results_bs32.csv", "results_bs64.csv"),
]
WIDE = "name,float32,amp_bf16,amp_fp16\na,pass,pass,fail_accuracy\n# known\nb,pass,,pass\n"


def timed(name, latency_ms, results=None):
    text = f"dev,name,batch_size,speedup,abs_latency\nxpu,a,8,1.5,{latency_ms}\n"
    file = write(Path(f"files-{latency_ms}", name), text)
    assert not results or cli("import", file, "--results", results).exit_code == 0
    return file


def series(results):
    lines = json.loads(cli("history", results, "--format", "json").stdout)
    return sorted(one["runs"] for one in lines if one["section"] == "series")


@pytest.mark.parametrize(("ours", "other"), PAIRS)
@pytest.mark.parametrize("order", [1, -1])
def test_a_file_is_judged_by_its_own_series_in_any_order(ours, other, order):
    for name, latency_ms in [(ours, 10), (other, 20)][::order]:
        timed(name, latency_ms, "before")
    for actual in (timed(ours, 20, "after"), "after"):
        (case,) = gate(actual, "before").records
        assert (case["verdict"], case["change"]) == ("regressed", 1)
    assert series("before") == [1, 1]


@pytest.mark.parametrize(("ours", "other"), PAIRS[:3])
def test_another_series_alone_is_no_baseline(ours, other):
    timed(other, 20, "before")
    timed(ours, 20, "after")
    done = gate("after", "before")
    assert done.exit_code == 3
    assert "same series" in done.stderr


def test_rows_that_were_imported_without_their_amp_dtype_are_told_apart(monkeypatch):
    def without_dtype(stem, read=tables.setting_in):
        return read(stem) | {"amp_dtype": None}

    with monkeypatch.context() as patch:
        patch.setattr(tables, "setting_in", without_dtype)
        for name, latency_ms in zip(PAIRS[0], (10, 20), strict=True):
            timed(name, latency_ms, "before")
    assert gate(timed(PAIRS[0][0], 20), "before").verdicts == {"a": "regressed"}
    assert series("before") == [1, 1]


def test_dates_numbers_and_hashes_part_no_series():
    for k, word in enumerate(["2025-03-01", "night2", "1234", "3fa9c1d"], 10):
        timed(f"inductor_mine_{word}.csv", k, "all")
    assert series("all") == [4]


def test_plain_names_that_the_user_sets_against_each_other_pair():
    old, new = timed("old.csv", 10, "before"), timed("new.csv", 20, "after")
    assert gate(new, old).verdicts == gate("after", "before").verdicts == {"a": "regressed"}


def test_a_table_with_a_column_for_each_precision():
    file = write(Path("inductor_torchbench_training.csv"), WIDE)
    assert len(importing.read_any(importing.decode(file, WIDE.encode())).runs[0].rows) == 5
    cli("import", file, "--results", "imported")
    found = query("imported", "select amp_dtype from results where status <> 'ok'")
    assert found == [{"amp_dtype": "float16"}]

    setting = Setting("training", "accuracy", "xpu", precision="amp", amp_dtype="bfloat16")
    wrong = {"status": "accuracy_failed", "reason": "it differs"}
    columns = {"amp_dtype": "bfloat16", "variant": "amp=bfloat16"}
    night("ours", {"a": wrong, "b": {}, "c": {}}, [setting], **columns)
    for baseline in (file, "imported"):
        verdicts = [(one["name"], one["verdict"]) for one in gate("ours", baseline).records]
        assert verdicts == [("a", "broken"), ("b", "new"), ("c", "new")]
    assert gate("ours", file, "--update").exit_code == 0
    assert file.read_text() == (
        "name,float32,amp_bf16,amp_fp16\na,pass,fail_accuracy,fail_accuracy\n# known\n"
        "b,pass,pass,pass\nc,,pass,\n"
    )


@pytest.mark.parametrize(
    ("many", "one"), [("ATEN,TRITON", "ATEN"), ("a=1,b=2", "a=1"), ("x,freezing", "x")]
)
def test_settings_whose_values_have_commas_are_told_apart(many, one):
    settings = [Setting(env={"CONV": a, "GEMM": b}) for a, b in [(many, one), (one, many)]]
    rows = [SimpleNamespace(variant=setting.variant("cpu")) for setting in settings]
    assert [mismatch.column for mismatch in mismatches(*rows)] == ["variant"]
    for results, setting in zip(("old", "new"), settings, strict=True):
        night(results, {"a": 10}, [setting], variant=setting.variant("cpu"))
    assert [one["verdict"] for one in gate("new", "old").records] == ["missing", "new"]


def test_a_label_keeps_its_commas():
    setting = Setting(inductor_config="x=A,B", channels_last=True, env={"GEMM": "ATEN,TRITON"})
    assert (
        switches_in(setting.variant("cpu"))
        == setting.switches("cpu")
        == {"x": "A,B", "channels_last": None, "GEMM": "ATEN,TRITON"}
    )
