"""What a file's name and path say of its setting and date. What they do not say is left out."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import PurePath
from typing import NamedTuple

from benchfleet.scheduler.formats.foreign import Columns
from benchfleet.scheduler.store.upgrade import switches_in
from benchfleet.schemas.variants import variant_text, without

CPP_WRAPPER = "TORCHINDUCTOR_CPP_WRAPPER=1"

_AXES = {
    "mode": {"inference": "inference", "training": "training"},
    "precision": {
        **{word: word for word in ("amp", "float32", "float16", "bfloat16")},
        "fp32": "float32",
        "fp16": "float16",
        "bf16": "bfloat16",
    },
    "device": {"cpu": "cpu", "cuda": "cuda", "rocm": "cuda", "xpu": "xpu", "mps": "mps"},
    "suite": {"torchbench": "torchbench", "huggingface": "huggingface", "timm": "timm_models"},
}
# The first match counts: upstream's `inductor_aot_inductor_...` and `inductor_export_...`.
_BACKENDS = (
    *("torchao", "aot_inductor", "aot_eager", "dynamo_eager"),
    *("inductor_export", "inductor", "eager"),
)
_SWITCHES = {
    "no_cudagraphs": "no_cudagraphs",
    "dynamic": "dynamic_batch",
    "freezing": "freezing",
    "autotune": "mode=max-autotune",
    "channels_last": "channels_last",
    "deterministic": "deterministic",
    "batch_invariant": "batch_invariant",
    "unbacked": "unbacked",
    "cpp_wrapper": CPP_WRAPPER,
    "low_precision": "low_precision",
}
# These count anywhere in a name.
_QUANTISATION = re.compile(r"(?<=_)(?:(?:u?int|float|fp)[248][a-z]*|autoquant|noquant)(?=_)")
_CARD = re.compile(r"(?<=_)(?:[avp]100|a10g?|g?[hb][123]00|[lt]4|l40s?|mi\d{3}x?|x86|aarch64)(?=_)")
# In a name of the nightly jobs' shape every word counts, whether we know it or not.
_NIGHTLY = re.compile(
    r".*?(?P<variant>_(?:inductor|torchao)(?:_.*?)?)?_(?:torchbench|huggingface|timm_models)_"
    r"[a-z0-9_]+_(?:inference|training)_(?:cpu|cuda|rocm|xpu|mps)(?P<card>.*?)"
    r"_(?:performance|accuracy)_.*"
)
_DATE = re.compile(
    r"(?<![0-9A-Za-z])(20\d\d)([-_./]?)(\d\d)\2(\d\d)"
    r"(?:[-_T ]?([01]\d|2[0-3])[-_:.]?([0-5]\d)[-_:.]?([0-5]\d)Z?)?(?![0-9a-z])"
)


_PHRASES = [
    *(*_SWITCHES, *_BACKENDS, *(word for axis in _AXES.values() for word in axis)),
    *("with_cudagraphs", "max_autotune", "deterministic_perf", "timm_models", "default"),
    *("performance", "accuracy"),
]
_KNOWN = re.compile(rf"(?<=_)(?:{'|'.join(sorted(_PHRASES, key=len, reverse=True))})(?=_)")
# A number or a commit's hash tells one night from the next, and no setting from another.
_SERIAL = re.compile(r"(night(ly)?|run|day|build|job|shard|part)?\d+|g?(?=.*\d)[0-9a-f]{7,40}")


class FileSeries(NamedTuple):
    """Files are one series only if their names agree in this, as well as in their setting."""

    words: frozenset[str]
    # Rows that an earlier release imported do not have it.
    amp_dtype: str | None
    names_a_setting: bool


def series_in(file_name: str) -> FileSeries:
    setting = setting_in(stem := PurePath(file_name).stem)
    return FileSeries(unknown_words(stem), setting.get("amp_dtype"), bool(setting))


def unknown_words(file_stem: str) -> frozenset[str]:
    rest = _CARD.sub("", _QUANTISATION.sub("", _KNOWN.sub("", _normal(file_stem))))
    return frozenset(word for word in rest.split("_") if word and not _SERIAL.fullmatch(word))


def _normal(file_stem: str) -> str:
    return f"_{re.sub(r'[^a-z0-9]+', '_', _DATE.sub('', file_stem).lower())}_"


def setting_in(file_stem: str) -> Columns:
    name, setting = _normal(file_stem), Columns()
    for axis, words in _AXES.items():
        found = {value for word, value in words.items() if f"_{word}_" in name}
        if len(found) == 1 or "amp" in found:
            setting[axis] = min(found)
        if "amp" in found and len(halves := found & {"float16", "bfloat16"}) == 1:
            (setting["amp_dtype"],) = halves
    if backend := next((word for word in _BACKENDS if f"_{word}_" in name), None):
        setting["backend"] = backend.removeprefix("inductor_")
    labels = [label for words, label in _SWITCHES.items() if f"_{words}_" in name]
    # Upstream's jobs of these names pass --disable-cudagraphs.
    if re.search("_(deterministic_perf|batch_invariant)_", name):
        labels.insert(0, "no_cudagraphs")
    labels += _QUANTISATION.findall(name)
    cards = _CARD.findall(name)
    if nightly := _NIGHTLY.fullmatch(name):
        labels += _other_words(nightly["variant"] or "")
        cards = _other_words(nightly["card"]) or cards
    if labels or re.search("_(with_cudagraphs|default)_", name):
        setting["variant"] = variant_of(labels)
    if card := "_".join(cards).replace("x86_zen", "zen") or ("amd" if "_rocm_" in name else None):
        setting["device_name"] = card
    return setting


def _other_words(part: str) -> list[str]:
    known = "_".join([*_SWITCHES, *_BACKENDS, *(word for axis in _AXES.values() for word in axis)])
    said = {*known.split("_"), "with", "default", "max", "perf", "models", "quant", "notset"}
    said.add("accuracy")
    return [word for word in part.split("_") if word and word not in said and not word.isdigit()]


def variant_of(labels: Sequence[object]) -> str:
    said = dict.fromkeys(str(label) for label in labels if label and label != "default")
    return ",".join(said) or "default"


def variant_on(variant: str | None, device: str | None) -> str | None:
    """Only CUDA has cudagraphs to switch off."""
    if variant is None or device in (None, "cuda"):
        return variant
    return variant_text(without(switches_in(variant), "no_cudagraphs"))


def date_in(path: str) -> datetime | None:
    """Returns the year-first date nearest the end of the path."""
    for match in reversed(list(_DATE.finditer(path))):
        year, _, month, day, *time = match.groups()
        hour, minute, second = (int(part or 0) for part in time)
        try:
            return datetime(int(year), int(month), int(day), hour, minute, second, tzinfo=UTC)
        except ValueError:
            continue
    return None


def iso_date(text: object) -> datetime | None:
    """A time with no zone is taken as UTC."""
    try:
        moment = datetime.fromisoformat(str(text))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None
