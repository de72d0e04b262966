"""The table that ranks a model's settings."""

import pytest

from benchfleet.scheduler.analysis import tables
from benchfleet.scheduler.analysis.best_setting import rankings
from benchfleet.scheduler.analysis.explain.ranking import slower_compile
from benchfleet.schemas.row import Row
from benchfleet.schemas.setting import Setting
from tests.support.commands import planned_cases


def row(throughput, model="net", speedup=None, **setting):
    columns = Setting(**setting).columns("cpu") | {"batch_size": setting.get("batch_size", 8)}
    ending = {"status": "ok"} if throughput else {"status": "oom", "reason": "too large"}
    speedups = dict.fromkeys(("speedup", "speedup_low", "speedup_high"), speedup)
    figures = {"throughput_per_s": throughput, **speedups}
    return Row(run_id="", case_id=str(setting), model=model, **columns, **ending, **figures)


def shown(rows):
    (ranking,) = rankings(rows)
    lines = tables.printed_lines(tables.RANKING, ranking.lines)
    return ranking.title, [(one["rank"], one["setting"], one["speed"]) for one in lines]


def test_each_is_set_against_the_plainest_and_close_ones_tie():
    rows = [row(100, speedup=1.2), row(106, speedup=2.94, quantization="int8dynamic")]
    rows += [row(200, batch_size=64), row(50, precision="amp"), row(None, batch_size=4096)]
    assert shown([*rows, row(1, "other")]) == (
        "net inference inductor cpu: fastest first",
        [
            ("1", "float32 batch=64", "2.00x faster"),
            ("2 (tie)", "float32 int8dynamic batch=8", "1.06x faster"),
            ("2 (tie)", "float32 batch=8", "the reference"),
            ("4", "amp batch=8", "2.00x slower"),
            (None, "float32 batch=4096", None),
        ],
    )


@pytest.mark.parametrize(("speedup", "rank"), [(1.5, "1"), (1.0, "1 (tie)")])
def test_a_gap_that_eager_has_too_is_the_machines(speedup, rank):
    assert shown([row(100, speedup=1.0), row(150, speedup=speedup, freezing=True)])[1][0][0] == rank


def test_training_and_inference_are_not_ranked_together():
    assert rankings([row(1), row(2, mode="training")]) == []


@pytest.mark.parametrize(
    ("flags", "key", "values"),
    [
        ("--batch-size 1,8", "batch_size", [1, 8]),
        ("--threads 1,2", "threads", [1, 2]),
        ("--threads 1", "threads", [None]),
        ("--precision float32,bfloat16", "precision", [None, "bfloat16"]),
        ("--amp --float16", "precision", ["amp", "float16"]),
        ("--quantization none,int8dynamic", "quantization", [None, "int8dynamic"]),
        ("--with-and-without channels-last", "channels_last", [None, True]),
        ("--scale tiny,full", "scale", ["tiny", None]),
    ],
)
def test_a_setting_takes_a_list(tmp_path, flags, key, values):
    cases, _ = planned_cases(tmp_path, "--models", "unet", *flags.split())
    assert [setting.get(key) for _, setting in cases] == values


def test_a_slower_compile_names_its_phase():
    old = {"dynamo": 1.0, "inductor": 4.0}
    (cause,) = slower_compile(old, {"dynamo": 3.5, "inductor": 4.6})
    assert (cause.where, cause.baseline, cause.candidate) == ("compile: dynamo", 1.0, 3.5)
    assert slower_compile(old, old) == slower_compile(None, old) == []
