"""One figure over time, for each case and for each suite."""

from collections import defaultdict, namedtuple
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchfleet.scheduler.formats.file_names import FileSeries
from benchfleet.scheduler.formats.importing import series_of
from benchfleet.scheduler.store import parquet
from benchfleet.scheduler.store.run import UNDATED, RunFolder, readable
from benchfleet.schemas import identity
from benchfleet.schemas.doubts import STARTS, Doubt, sentences
from benchfleet.schemas.identity import mismatches, setting_label
from benchfleet.schemas.variants import switches_of, variant_columns


class Provenance(NamedTuple):
    """These may change along one line of history, and then explain a shift."""

    torch_version: str | None
    harness: str | None
    model_source: str | None = None
    zoo_source: str | None = None
    model_text: str | None = None


# Rows that differ in any of these are never joined into one line. Only one kind has figures.
_KEY_COLUMNS = [c for c in identity.IDENTITY_COLUMNS if c not in ("kind", *Provenance._fields)]
_LINE_COLUMNS = ("model", *_KEY_COLUMNS)
_LineKey = namedtuple("_LineKey", _LINE_COLUMNS)  # type: ignore[misc]
_SHARED = (*identity.SETTING_COLUMNS, "switches", *identity.SHARED_CONDITIONS)
_NO_SUITE = "unnamed"
_FIT_ROUNDS = 20


@dataclass(frozen=True, slots=True)
class Point:
    """`suspect` has the doubts that keep it out of shifts and suites, and `doubts` has them all."""

    run: int
    value: float
    provenance: Provenance
    suite: str
    models: int = 1
    suspect: str = ""
    doubts: str = ""


@dataclass(frozen=True)
class Series:
    """`scope` is `case`, or `suite` for a geometric mean of cases."""

    scope: str
    name: str
    setting: str
    points: list[Point]
    # The columns that its rows share, as attributes.
    key: Any

    def values(self) -> NDArray[np.float64]:
        return np.array([point.value for point in self.points])


def date_of(run: RunFolder) -> datetime | None:
    return None if (started_at := run.started_at()) == UNDATED else started_at


def read_series(
    runs: Sequence[RunFolder],
    columns: Sequence[str],
    models: Sequence[str],
    suite: str | None,
    left_out: set[str],
) -> list[Series]:
    """Suites come first. A point's `run` is an index into `runs`. `models` limits the cases."""
    lines = _joined(_read_points(runs, columns, set(models), suite, left_out))
    not_shared = {column: None for column in _LINE_COLUMNS if column not in _SHARED}
    shared = {key: key._replace(**not_shared) for key in lines}
    places = {(key.device, key.device_name, key.threads) for key in lines}
    several_places = len(places) > len({key.device for key in lines})
    labels = _told_apart({key: _label(key, several_places) for key in shared.values()})
    case_labels = _told_apart(
        {k: _words(labels[shared[k]], batch=k.batch_size, inputs=k.input_set) for k in lines}
    )
    cases, suites, suite_keys = [], defaultdict(list), {label: key for key, label in labels.items()}
    for key, points in lines.items():
        cases.append(Series("case", key.model, case_labels[key], points, key))
        clean = [point for point in points if not point.suspect]
        for name in {point.suite for point in clean}:
            suites[name, labels[shared[key]]].append([p for p in clean if p.suite == name])
    means = [
        Series("suite", name, label, _geometric_mean(members), suite_keys[label])
        for (name, label), members in suites.items()
        if (len(members) > 1 or suite) and not models
    ]
    return sorted(means + cases, key=lambda one: (one.scope != "suite", one.name, one.setting))


def _read_points(
    runs: Sequence[RunFolder],
    columns: Sequence[str],
    models: set[str],
    suite: str | None,
    left_out: set[str],
) -> dict[Any, list[Point]]:
    lines: dict[Any, list[Point]] = defaultdict(list)
    provenances: dict[Any, Provenance] = {}
    about = (columns[0], "status", "verdict", "suite", "suspect", "doubts", "lanes")
    read = [*about, *Provenance._fields, *_LINE_COLUMNS, *columns[1:]]
    places = {run: index for index, run in enumerate(runs)}
    for run, (table, series) in readable(runs, lambda run: (run.table(read), series_of(run))):
        values = {name: parquet.values(table[name]) for name in table.column_names}
        for relative in columns[1:]:
            pairs = zip(values[columns[0]], values[relative], strict=True)
            values[columns[0]] = [own or other for own, other in pairs]
        values["switches"] = [switches or "{}" for switches in values["switches"]]
        values["variant"] = [None] * len(table)
        # A lane compiles on its share of the cores, which slows only a start.
        lanes = values["lanes"] if columns[0] in STARTS else values["variant"]
        values["lanes"] = [count if (count or 1) > 1 else None for count in lanes]
        values["scale"] = [scale or "full" for scale in values["scale"]]
        # A suite that was given as a file is known by the file's name.
        suites = {name: PurePath(name or _NO_SUITE).stem for name in set(values["suite"])}
        groups = (about, Provenance._fields, _LINE_COLUMNS)
        rows = zip(*(zip(*(values[name] for name in g), strict=True) for g in groups), strict=True)
        for (value, status, verdict, name, suspect, codes, count), origin, key in rows:
            wanted = (not models or key[0] in models) and suite in (None, suites[name])
            if wanted and verdict:
                # It holds a candidate's figures, and is no run of the plain case.
                left_out.add(run.run_id)
            elif wanted and value and status == "ok":
                if origin not in provenances:
                    provenances[origin] = Provenance(*origin)
                every = [*map(Doubt, codes or (), suspect or ())]
                passing = [
                    d for d in every if columns[0] in d.reach.figures and not d.reach.lasting
                ]
                note, doubts = sentences(passing), sentences(every)
                point = Point(
                    places[run], value, provenances[origin], suites[name], 1, note, doubts
                )
                lines[key, count, series].append(point)
    return _with_variants(
        {(_LineKey._make(key), *more): points for (key, *more), points in lines.items()}
    )


def _with_variants(lines: dict[Any, list[Point]]) -> dict[Any, list[Point]]:
    """A line's variant also names its lanes, and its series of files if the model has several."""
    of_model: dict[str, set[FileSeries]] = defaultdict(set)
    for key, _, series in lines:
        of_model[key.model] |= {series} - {None}
    parted: dict[Any, list[Point]] = defaultdict(list)
    for (key, lanes, series), points in lines.items():
        switches = dict(switches_of(key) or {}) | ({"lanes": str(lanes)} if lanes else {})
        if series:
            shared = frozenset.intersection(*(one.words for one in of_model[key.model]))
            if own := sorted(series.words - shared):
                switches["file"] = "_".join(own)
            key = key._replace(amp_dtype=key.amp_dtype or series.amp_dtype)
        parted[key._replace(**variant_columns(switches))] += points
    return {key: sorted(points, key=lambda point: point.run) for key, points in parted.items()}


def _joined(lines: dict[Any, list[Point]]) -> dict[Any, list[Point]]:
    """Old files lack fields such as the device's name, and continue the one line that they fit."""
    by_model: dict[str, list[Any]] = defaultdict(list)
    joined: dict[Any, list[Point]] = {}
    for key in sorted(lines, key=lambda key: (key.count(None), -len(key.device_name or ""))):
        fits = [other for other in by_model[key.model] if _lacks_only(key, other)]
        taken = {point.run for point in joined[fits[0]]} if len(fits) == 1 else set()
        if taken and taken.isdisjoint(point.run for point in lines[key]):
            joined[fits[0]] = sorted(joined[fits[0]] + lines[key], key=lambda point: point.run)
        else:
            joined[key] = lines[key]
            by_model[key.model].append(key)
    return joined


def _lacks_only(key: Any, other: Any) -> bool:
    knows_more = any(a is not None and b is None for a, b in zip(key, other, strict=True))
    # No input set is an input set too: the model's usual one.
    return key.input_set == other.input_set and not (knows_more or mismatches(key, other))


def _label(key: Any, with_place: bool) -> str:
    if not with_place:
        return setting_label(key)
    card = f" on {key.device_name}" if key.device_name else ""
    return _words(setting_label(key) + card, threads=key.threads)


def _words(label: str, **values: object) -> str:
    words = [f"{name}={value}" for name, value in values.items() if value]
    return " ".join([label, *words]).strip()


def _told_apart(labels: dict[Any, str]) -> dict[Any, str]:
    """Where lines of one model would share a label, each also says what it differs in."""
    alike = defaultdict(list)
    for key, label in labels.items():
        alike[key.model, label].append(key)
    for (_, label), keys in alike.items():
        columns = [
            c
            for c in _KEY_COLUMNS
            if c != "switches" and len({getattr(key, c) for key in keys}) > 1
        ]
        for key in keys:
            labels[key] = _words(label, **{column: getattr(key, column) for column in columns})
    return labels


def _geometric_mean(members: list[list[Point]]) -> list[Point]:
    """Fits log(value) = case + run, so that a model that comes or goes does not move the mean."""
    points = [point for member in members for point in member]
    case = np.repeat(np.arange(len(members)), [len(member) for member in members])
    _, first, run = np.unique([p.run for p in points], return_index=True, return_inverse=True)
    logs = np.log([point.value for point in points])
    run_effect, counts = np.zeros(len(first)), np.bincount(run)
    for _ in range(_FIT_ROUNDS):
        case_effect = np.bincount(case, logs - run_effect[run]) / np.bincount(case)
        run_effect = np.bincount(run, logs - case_effect[case]) / counts
    means = np.exp(run_effect + case_effect.mean())
    return [
        Point(one.run, float(mean), Provenance(*one.provenance[:2]), one.suite, int(count))
        for one, mean, count in zip((points[k] for k in first), means, counts, strict=True)
    ]
