from types import SimpleNamespace as Columns

import pytest

from benchfleet.scheduler.store.upgrade import upgraded_columns
from benchfleet.schemas.identity import IDENTITY_COLUMNS, mismatches, setting_label
from benchfleet.schemas.row import Row


def differing(old, new, **options):
    rows = (Columns(**upgraded_columns(one)) for one in (old, new))
    return [found.column for found in mismatches(*rows, **options)]


def test_every_column_is_one_of_a_row():
    assert set(IDENTITY_COLUMNS) <= set(Row.model_fields)


def test_a_mismatch_is_put_in_words():
    old, new = Columns(backend="eager", threads=2), Columns(backend="jit", threads=4)
    assert [*map(str, mismatches(old, new))] == [
        "backend was eager, is jit",
        "thread count was 2, is 4",
    ]


def test_what_one_side_lacks_or_the_caller_leaves_out_is_no_mismatch():
    old = {"allocator": "system", "epochs": 1, "threads": 2, "dataset": None}
    new = {"allocator": "steady", "epochs": 2, "dataset": "synthetic"}
    assert differing(old, new) == ["epochs", "allocator"]
    assert differing(old, new, ignoring=["allocator"]) == ["epochs"]


@pytest.mark.parametrize(
    ("column", "one", "other", "same"),
    [
        ("variant", "mode=default", "default", True),
        ("variant", "freezing,mode=default,A=1", "A=1,freezing", True),
        ("variant", "mode=max-autotune", "default", False),
        ("device_name", "a100", "NVIDIA A100-SXM4-40GB", True),
        ("device_name", "a10", "NVIDIA A100-SXM4-40GB", False),
        ("device_name", "a10g", "h100", False),
        ("device_name", "NVIDIA H100", "NVIDIA H100 PCIe", False),
    ],
)
def test_two_spellings_of_one_thing_agree(column, one, other, same):
    for old, new in [(one, other), (other, one)]:
        assert differing({column: old}, {column: new}) == ([] if same else [column])


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        (("code", "text"), ("code", "commented"), True),
        (("code", "text"), ("other shared file", "text"), False),
        (("text", None), ("code", "text"), True),
        (("text", None), ("code", "edited"), False),
        (("text", None), (None, "edited"), False),
        (("code", "text"), (None, "text"), True),
    ],
)
def test_a_models_source_is_compared_by_the_hash_that_both_rows_have(old, new, same):
    old, new = ({"model_source": source, "model_text": text} for source, text in (old, new))
    assert differing(old, new) == differing(new, old) == ([] if same else ["model_source"])


def test_no_input_set_is_the_usual_one_only_in_our_own_rows():
    assert differing({"model_text": "text"}, {"input_set": "long"}) == ["input_set"]
    assert differing({}, {"input_set": "long"}) == []


def test_a_label_leaves_defaults_unsaid():
    stored = {"mode": "training", "scale": "full", "variant": "freezing,mode=default"}
    assert setting_label(Columns(**upgraded_columns(stored))) == "training freezing"
