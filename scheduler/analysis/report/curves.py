"""A figure against whatever a run swept: a param, a length, the batch size or the world size."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from benchfleet.scheduler.analysis import Record
from benchfleet.schemas.identity import setting_label
from benchfleet.schemas.row import Row
from benchfleet.schemas.setting import param_switch
from benchfleet.schemas.variants import switches_of, variant_columns, without

# Each with its word in `variant`.
_SWEPT_COLUMNS = {"prompt_tokens": "prompt", "new_tokens": "new", "world_size": "world_size"}
_PLACE = ("device_name", "threads", "torch_version")
_TITLES = {
    "latency_ms": "step ms",
    "ttft_ms": "ms to the first token",
    "tpot_ms": "ms for each later token",
    "tokens_per_s": "tokens a second",
    "throughput_per_s": "samples a second",
}


def curves(rows: Sequence[Row], words: Mapping[str, list[str]]) -> list[Record]:
    """There is a chart for each model, axis and figure, with a line for each other setting."""
    found: dict[tuple[str, str], dict[str, dict[Any, Row]]] = defaultdict(lambda: defaultdict(dict))
    timed = [row for row in rows if row.status == "ok" and row.latency_ms]
    for row in timed:
        for axis, value, word in _axes(row):
            found[row.model, axis][_other_settings(row, axis, word)][value] = row
    return [
        _curve(model, axis, figure, several, words)
        for (model, axis), lines in sorted(found.items())
        if (several := {name: points for name, points in lines.items() if len(points) > 1})
        for figure in _figures(axis, [row for line in several.values() for row in line.values()])
    ] + [_search(row, words) for row in timed if row.batch_size_trials]


def _axes(row: Row) -> Iterator[tuple[str, Any, str | None]]:
    for name, value in json.loads(row.params or "{}").items():
        yield name, value, param_switch(name)
    for column, word in _SWEPT_COLUMNS.items():
        if value := getattr(row, column):
            yield column, value, word
    if row.batch_size:
        yield "batch_size", row.batch_size, None


def _other_settings(row: Row, axis: str, word: str | None) -> str:
    others = variant_columns(without(switches_of(row), word or ""))
    label = setting_label(row.model_copy(update=others)).replace(",", " ")
    batch = f"batch={row.batch_size}" if axis != "batch_size" and row.batch_size else None
    place = (f"{column}={getattr(row, column)}".replace(" ", "_") for column in _PLACE)
    return " ".join(filter(None, [label, row.input_set, batch, *place]))


def _figures(axis: str, rows: list[Row]) -> list[str]:
    if any(row.ttft_ms for row in rows):
        wanted = ["ttft_ms", "tpot_ms", "tokens_per_s"]
    else:
        wanted = ["throughput_per_s" if axis in ("batch_size", "world_size") else "latency_ms"]
    return [figure for figure in wanted if any(getattr(row, figure) for row in rows)]


def _curve(
    model: str,
    axis: str,
    figure: str,
    lines: Mapping[str, Mapping[Any, Row]],
    words: Mapping[str, list[str]],
) -> Record:
    shared = set.intersection(*({*name.split()} for name in lines))
    drawn = []
    for name, points in lines.items():
        values = sorted(points, key=lambda value: (isinstance(value, str), value))
        rows = [points[value] for value in values]
        drawn.append(
            {
                "name": " ".join(word for word in name.split() if word not in shared),
                "x": values,
                "y": [getattr(row, figure) for row in rows],
                "eager": [row.eager_latency_ms for row in rows if figure == "latency_ms"],
                "efficiency": [getattr(row, "scaling_efficiency", None) for row in rows],
                "suspect": [row.suspect for row in rows],
                "points": [{"words": words[row.case_id]} for row in rows],
            }
        )
    return _about(model, axis, figure) | {"lines": drawn}


def _search(row: Row, words: Mapping[str, list[str]]) -> Record:
    trials = [one for one in json.loads(row.batch_size_trials or "") if one["throughput_per_s"]]
    line = {
        "name": "",
        "x": [one["batch_size"] for one in trials],
        "y": [one["throughput_per_s"] for one in trials],
        "suspect": [one["suspect"] for one in trials],
        "points": [{"words": words[row.case_id]}] * len(trials),
    }
    about = _about(f"{row.model} {row.mode}", "batch_size", "throughput_per_s")
    return about | {"lines": [line]}


def _about(name: str, axis: str, figure: str) -> Record:
    return {"label": f"{name}: {_TITLES[figure]} by {axis}", "axis": axis, "title": _TITLES[figure]}
