"""Which columns make two rows the same case, and which make their figures comparable.

A row here is anything with columns as attributes. One that is absent or None is not known.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from benchfleet.schemas.device import names_card
from benchfleet.schemas.variants import switches_of, variant_text, without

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
IDENTITY_COLUMNS = (*SETTING_COLUMNS, *CONDITIONS, "switches", "zoo_source", "model_text")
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
    """Returns the columns that both rows know, and in which they differ."""
    found = []
    for column in (*SETTING_COLUMNS, *CONDITIONS):
        compared = _finest_hash(old, new) if column == "model_source" else column
        one, other = _value(old, compared), _value(new, compared)
        if column not in ignoring and None not in (one, other) and not _same(compared, old, new):
            found.append(Mismatch(column, one, other))
    return found


def is_comparison(row: object) -> bool:
    """Such a row holds a candidate's figures under the id of the plain case."""
    return getattr(row, "verdict", None) is not None


def setting_label(row: object) -> str:
    """Returns a row's setting in a few words. Defaults and unknowns go unsaid."""
    words = (_value(row, column) for column in LABEL_COLUMNS)
    return " ".join(word for word in words if word and word not in ("default", "full"))


def _finest_hash(old: object, new: object) -> str:
    """Chooses the hash of a model's code that covers the most, among those that both rows have."""
    if not all(_value(row, "zoo_source") for row in (old, new)):
        return "model_text"
    # Installed in site-packages, a package is in neither hash, and may still be the same one.
    has_more = (_value(row, "model_source") != _value(row, "zoo_source") for row in (old, new))
    return "model_source" if all(has_more) else "zoo_source"


def _value(row: object, column: str) -> Any:
    value = getattr(row, column, None)
    if column in _IF_OUR_OWN and value is None and getattr(row, "model_text", None):
        return _IF_OUR_OWN[column]
    if column == "variant" and (switches := switches_of(row)) is not None:
        return variant_text(switches)
    return value


def _same(column: str, old: object, new: object) -> bool:
    if (one := _value(old, column)) == (other := _value(new, column)) and column != "variant":
        return True
    if column == "variant" and None not in (both := (switches_of(old), switches_of(new))):
        # That column says it too, even of a file whose name does not say what is usual.
        said = ["amp"] * all(_value(row, "amp_dtype") for row in (old, new))
        return without(both[0], *said) == without(both[1], *said)
    if column == "device_name":
        # A file's name gives a card in one word. Full names that share words are other cards.
        short, full = sorted((one, other), key=len)
        if short in _KINDS_OF_CPU and " " in full:
            return True
        return bool(one == other or (" " not in short and names_card(short, full)))
    return bool(one == other)
