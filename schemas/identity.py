"""Which columns make two rows the same case, and which make their figures comparable.

A row here is anything with columns as attributes. One that is absent or None is not known.
"""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, NamedTuple

from benchfleet.schemas.device import names_card
from benchfleet.schemas.variants import plain_variant, same_variant, variant_labels

# Rows of one model that agree in these are the same case.
SETTING_COLUMNS = ("kind", "mode", "backend", "precision", "variant")
# Rows of one case are comparable if they agree in these too. Each has the words that name it.
_OWN_CONDITIONS = {
    "batch_size": "batch size",
    "input_set": "input set",
    "input_checksum": "input checksum",
    "dataset": "dataset",
    "epochs": "epochs",
    "model_source": "model source",
}
# Rows of different models are averaged only if they agree in these, and in their setting.
SHARED_CONDITIONS = {
    "scale": "scale",
    "amp_dtype": "amp dtype",
    "device": "device",
    "device_name": "device name",
    "threads": "thread count",
    "method": "method",
    "allocator": "allocator",
}
CONDITIONS = _OWN_CONDITIONS | SHARED_CONDITIONS
# Of those, what the model was given to work on.
INPUT_COLUMNS = ("batch_size", "input_checksum", "dataset")
# All that `mismatches` reads.
IDENTITY_COLUMNS = (*SETTING_COLUMNS, *CONDITIONS, "zoo_source", "model_text")
LABEL_COLUMNS = ("kind", "mode", "backend", "precision", "device", "scale", "variant")
# All that upstream's file names say of a CPU. A CPU's own name does not say which it is.
_KINDS_OF_CPU = ("x86", "zen", "aarch64")
# What a null means in a row for which we read the model ourselves.
_IF_OUR_OWN = {"input_set": "the default", "method": "benchfleet"}


class Mismatch(NamedTuple):
    column: str
    old: object
    new: object

    def __str__(self) -> str:
        return f"{CONDITIONS.get(self.column, self.column)} was {self.old}, is {self.new}"


def mismatches(old: object, new: object, ignoring: Collection[str] = ()) -> list[Mismatch]:
    """The columns that both rows know, and in which they differ."""
    return [
        Mismatch(column, one, other)
        for column, one, other in _side_by_side(old, new)
        if column not in ignoring and None not in (one, other) and not _same(column, one, other)
    ]


def is_comparison(row: object) -> bool:
    """Such a row holds a candidate's figures under the id of the plain case."""
    return getattr(row, "verdict", None) is not None


def setting_label(row: object) -> str:
    """A row's setting in a few words. Defaults and unknowns go unsaid."""
    return _label(*[getattr(row, column, None) for column in LABEL_COLUMNS])


@cache
def _label(*values: Any) -> str:
    pairs = zip(LABEL_COLUMNS, values, strict=True)
    words = (plain_variant(value) if column == "variant" else value for column, value in pairs)
    return " ".join(word for word in words if word and word not in ("default", "full"))


def _side_by_side(old: object, new: object) -> Iterator[tuple[str, Any, Any]]:
    for column in (*SETTING_COLUMNS, *CONDITIONS):
        if column == "model_source" and not all(_value(row, "model_text") for row in (old, new)):
            # A row that has no `model_text` has that hash in `model_source`.
            yield column, _text_hash(old), _text_hash(new)
        elif column == "model_source" and not all(_value(row, "zoo_source") for row in (old, new)):
            # Likewise for `zoo_source`.
            yield column, _zoo_hash(old), _zoo_hash(new)
        elif column == "variant" and all(_value(row, "amp_dtype") for row in (old, new)):
            # That column says it, even of a file whose name does not say what is usual.
            yield column, _without_amp(old), _without_amp(new)
        else:
            yield column, _value(old, column), _value(new, column)


def _without_amp(row: object) -> str | None:
    if (variant := _value(row, "variant")) is None:
        return None
    return ",".join(x for x in variant_labels(variant) if not x.startswith("amp=")) or "default"


def _zoo_hash(row: object) -> Any:
    return _value(row, "zoo_source") or _value(row, "model_source")


def _text_hash(row: object) -> Any:
    return _value(row, "model_text") or _value(row, "model_source")


def _value(row: object, column: str) -> Any:
    value = getattr(row, column, None)
    if column in _IF_OUR_OWN and value is None and _text_hash(row):
        return _IF_OUR_OWN[column]
    return plain_variant(value) if column == "variant" else value


def _same(column: str, one: Any, other: Any) -> bool:
    if column == "variant":
        return same_variant(one, other)
    if column == "device_name":
        # A file's name gives a card in one word. Full names that share words are other cards.
        short, full = sorted((one, other), key=len)
        if short in _KINDS_OF_CPU and " " in full:
            return True
        return bool(one == other or (" " not in short and names_card(short, full)))
    return bool(one == other)
