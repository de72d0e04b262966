"""The one place that knows what earlier releases wrote. It upgrades their rows as they are read.

No file is changed, and no stored value but a secret: the columns that a row lacks are filled from
those that it has. The sentences below are those releases' own, and must never be reworded.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cache
from typing import Any, get_args

import pyarrow as pa

from benchfleet.scheduler.store import parquet
from benchfleet.schemas.doubts import DoubtCode
from benchfleet.schemas.failure import Failure, FailureCode
from benchfleet.schemas.masking import learn, mask_variable
from benchfleet.schemas.row import FREE_TEXT, Row, masked_value
from benchfleet.schemas.setting import Parallel, Quantization, Setting
from benchfleet.schemas.variants import labels_of

# The first of these that a sentence begins with gives its code.
_DOUBTS: dict[DoubtCode, str] = {
    "busy_machine": "the machine was busy",
    "throttled": "the card was throttled",
    "shared_card": r"\d+ other process",
    "shared_core": r"ranks \d+ and \d+ share",
    "arms_apart": ".*so whole processes alternate",
    "doubtful_sizes": "the sizes .* were suspect",
    "unsettled": "the step time never settled",
    "wide_interval": "the interval",
    "skipped_updates": "float16 overflow",
    "lagging_rank": r"rank \d+ lags",
    "empty_cache": "the warm start",
    "doubtful_scaling": "the scaling efficiency",
    "own_threads": "the thread count",
    "eager_not_eager": "the eager side is not",
    "no_collective": "the ranks did not work together",
    "unshared_gradients": "the ranks did not share gradients",
    "other_precision": "the precision",
    "idle_amp": "amp was not active",
    "idle_tf32": "TF32 was not",
    "other_layout": "the layout",
    "not_finite": "the output is not finite",
    "diverged": "training diverged",
    "other_batch_size": "the inputs do not have",
    "unknown_batch": "cannot tell which",
    "static_batch": "the batch is not",
    "other_detections": "the input set declares",
    "without_cudagraphs": r"\d+ graph\(s\) ran without cudagraphs",
    "partly_compiled": "the step is not",
    "unobserved": "what ran could not be observed",
    "rule_amp_dtype": "the model's rules run it with amp",
    "rule_cudagraphs": "the model's rules run it without cudagraphs",
    "rule_shapes": "the model's rules run it with static",
    "rule_train_mode": r"the model's rules run it in train\(",
    "rule_precision": "the model's rules run it in",
    "rule_eager": "the model's rules let it",
    "no_float64": "no float64 reference",
    "unchecked_object": "not checked: what cannot be opened",
    "unchecked_call": "not checked: call",
    "unchecked_varying": "not checked: what differs",
    "unchecked_tie": "not checked: what a near tie",
    "unchecked_outputs": "not checked: the outputs",
    "unchecked_all_reduce": "not checked: the all-reduce",
    "unchecked_dropout": "not checked: dropout",
    "unchecked_state": "not checked",
}
# Likewise for the first line of a reason, after any rank that it names.
_FAILURES: dict[FailureCode, str] = {
    "nothing_compared": "nothing was compared",
    "idle_amp": "amp was not active",
    "eager_varies": "two eager runs differ",
    "eager_nan": ".* NaN under eager",
    "copies_differ": ".*against the first rank's copy",
    "no_graph": ".*compiled zero graphs",
    "recompiled": "recompiled in the timed loop",
    "diverged": "training diverged",
    "memory_limit": "used .* past the memory limit",
    "signal": "the case process was killed",
    "exit": "the case process (exited|closed)",
}
# Each number that a reason may hold, and the unit that it is written in.
_NUMBERS = {
    "limit_s": ("timed out after {} s", 1),
    "limit_bytes": ("past the memory limit of {} GB", 1e9),
    "steps": ("training diverged.* after {} steps", 1),
}
_EXCEPTION = re.compile(r"(rank \d+: |every rank: )?[A-Z]\w*(:| \(during|$)")

_SWITCH_WORDS = {
    *(f"{no}{one.name}" for one in fields(Setting) for no in ("", "no_")),
    *("dynamic_shapes", "dynamic_batch", *get_args(Quantization), *get_args(Parallel)),
}
_NAMED = re.compile(r"[^\s=]+=")
_VARIABLE_WITH_WORDS = re.compile(r"[A-Z_][A-Z0-9_]*=.*\D")
_TAKES_NO_LIST = re.compile(
    r"[^=]*|(mode|amp|prompt|new|world_size|optimizer)=.*|TORCHINDUCTOR_\w+=1"
)


@cache
def switches_in(variant: str) -> dict[str, str | None]:
    """Commas join a variant's labels, but a value may have commas of its own."""
    labels: list[str] = []
    for piece in variant.split(","):
        last = labels[-1] if labels else ""
        # Switches were written before variables, so such a word belongs to the variable's list.
        is_switch = piece in _SWITCH_WORDS and not _VARIABLE_WITH_WORDS.match(last)
        # Variables were written in capitals, and parameters after all of them.
        is_named = _NAMED.match(piece) and not _is_inside_a_variable(piece, last, variant)
        if _TAKES_NO_LIST.fullmatch(last) or is_named or is_switch:
            labels.append(piece)
        else:
            labels[-1] += f",{piece}"
    parts = (one.partition("=") for one in labels if one not in ("default", "mode=default"))
    return {name: value if equals else None for name, equals, value in parts}


def _is_inside_a_variable(piece: str, last: str, variant: str) -> bool:
    return piece[0].islower() and last[:1].isupper() and last.count("=") > 1


def _doubt_codes(suspect: Sequence[str]) -> list[str]:
    return [_first_code(_DOUBTS, sentence) or "unknown" for sentence in suspect]


def _failure_code(status: Any, reason: str | None) -> str | None:
    if status == "ok":
        return None
    headline, usual = (reason or "").partition("\n")[0], Failure(status, "").code
    if status in ("skipped", "not_run"):
        return usual
    if status == "failed" and _EXCEPTION.match(headline):
        return "exception"
    return _first_code(_FAILURES, re.sub(r"^(every rank|rank \d+): ", "", headline)) or usual


def _failure_numbers(reason: str) -> dict[str, float] | None:
    number, headline = r"(\d+(?:\.\d+)?(?:e[+-]\d+)?)", reason.partition("\n")[0]
    return {
        name: float(found[1]) * unit
        for name, (words, unit) in _NUMBERS.items()
        if (found := re.search(words.format(number), headline))
    } or None


def _first_code(patterns: dict[Any, str], text: str) -> Any:
    return next((code for code, start in patterns.items() if re.match(start, text)), None)


# For each column that was added: the columns that it is filled from, and how.
_FILLED: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {
    "doubts": (("suspect",), _doubt_codes),
    "switches": (("variant",), lambda variant: json.dumps(switches_in(variant))),
    "failure": (("status", "reason"), _failure_code),
    "failure_numbers": (("reason",), _failure_numbers),
    # The first release kept the hash of the text in `model_source`, and the second that of the zoo.
    "zoo_source": (("model_source", "model_text"), lambda source, text: text and source),
    # The first release left out a branch on data, and counted other breaks more than once.
    "rough_graph_breaks": (("model_source", "model_text"), lambda _, text: not text or None),
    "model_text": (("model_source",), lambda source: source),
}


def needed_for(columns: Iterable[str]) -> list[str]:
    """Returns these columns, and those from which they may have to be filled."""
    sources = (source for name in columns if name in _FILLED for source in _FILLED[name][0])
    return [*dict.fromkeys([*columns, *sources])]


def upgraded_columns(columns: dict[str, Any]) -> dict[str, Any]:
    """Upgrades one row, such as a record of a file that an earlier release exported."""
    for name, (sources, fill) in _FILLED.items():
        if columns.get(name) is None and columns.get(sources[0]) is not None:
            columns = columns | {name: fill(*map(columns.get, sources))}
    return columns


def upgraded(table: pa.Table) -> pa.Table:
    """It fills those of the added columns that the table holds."""
    for name, (sources, fill) in _FILLED.items():
        if name in table.column_names and table[name].null_count > table[sources[0]].null_count:
            old = parquet.values(table[name])
            given = zip(*(parquet.values(table[source]) for source in sources), strict=True)
            new = [
                fill(*values) if value is None and values[0] is not None else value
                for value, values in zip(old, given, strict=True)
            ]
            table = table if new == old else _with(table, table.column_names.index(name), new)
    return table


def learn_from_plan(content: bytes) -> None:
    """Earlier releases stored a setting's secrets, which their rows and logs may repeat."""

    def note(fields: dict[str, Any]) -> dict[str, Any]:
        if isinstance(variables := fields.get("env"), dict):
            learn({name: str(value) for name, value in variables.items()})
        return fields

    # Whoever needs the plan itself is told of its damage.
    with suppress(ValueError, RecursionError):
        if b'"env"' in content:
            json.loads(content, object_hook=note)


def learn_from_variants(variants: Iterable[str | None]) -> None:
    for variant in filter(None, set(variants)):
        learn({name: value or "" for name, value in switches_in(variant).items()})


def free_text_columns(table: pa.Table) -> list[int]:
    """A query may give any name to a column of text."""
    return [
        index
        for index, field in enumerate(table.schema)
        if (field.name in (*FREE_TEXT, "variant") or field.name not in Row.model_fields)
        and "string" in str(field.type)
        and table.column(index).null_count < len(table)
    ]


def masked(table: pa.Table) -> pa.Table:
    for index in free_text_columns(table):
        name, stored = table.field(index).name, parquet.values(table.column(index))
        distinct = {repr(one): one for one in stored}
        shown = {key: _masked_value(name, one) for key, one in distinct.items()}
        if shown != distinct:
            table = _with(table, index, [shown[repr(one)] for one in stored])
    return table


def _masked_value(column: str, value: Any) -> Any:
    if column != "variant" or not isinstance(value, str):
        return masked_value(column, value)
    for name, given in switches_in(value).items():
        # A parameter called `key` is no variable, and its value tells its cases apart.
        shown = given and mask_variable(name if name.isupper() else "", given)
        value = value.replace(labels_of({name: given})[0], labels_of({name: shown})[0])
    return value


def _with(table: pa.Table, index: int, values: list[Any]) -> pa.Table:
    return table.set_column(index, field := table.field(index), pa.array(values, field.type))
