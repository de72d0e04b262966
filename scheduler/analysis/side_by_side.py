"""One model's cases beside each other: under several interpreters, or backends and variants."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from statistics import median

from benchfleet.scheduler.analysis import Record
from benchfleet.scheduler.analysis.tables import Column, marked
from benchfleet.scheduler.store.run import PLAN, RunFolder
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.identity import mismatches, setting_label
from benchfleet.schemas.masking import mask_within
from benchfleet.schemas.row import Row
from benchfleet.schemas.text import as_text
from benchfleet.schemas.variants import labels_of, switches_of, variant_columns

_RUNS_LOOKED_BACK = 3
# What the variants of one case differ in, and what follows from that.
_VARYING = ("backend", "precision", "variant", "switches")
_FOLLOWING = ("amp_dtype", "input_checksum")

_Figure = Callable[[Row], float | None]
_OF_A_STEP: dict[str, _Figure] = {
    "step ms": lambda row: row.latency_ms,
    "first token ms": lambda row: row.ttft_ms,
    "later token ms": lambda row: row.tpot_ms,
    "cold start s": lambda row: row.cold_start_s,
    "compile s": lambda row: None if row.cold_start_s else row.compile_s,
    "memory MB": lambda row: row.peak_memory_bytes and row.peak_memory_bytes / 1e6,
}
_OF_A_JOB: dict[str, _Figure] = {
    "total s": lambda row: row.total_s,
    "epoch s": lambda row: median(row.epoch_s) if row.epoch_s else None,
    "final loss": lambda row: row.final_loss,
    "RSS MB": lambda row: row.peak_rss_bytes and row.peak_rss_bytes / 1e6,
    "PSS MB": lambda row: row.peak_pss_bytes and row.peak_pss_bytes / 1e6,
    "GPU MB": lambda row: row.peak_gpu_memory_bytes and row.peak_gpu_memory_bytes / 1e6,
}


def releases(run: RunFolder, rows: list[Row], earlier: list[RunFolder]) -> list[Record]:
    """Returns a record for each case, figure and release, in this run or in it and a recent one."""
    if not run.folder.exists(PLAN):
        return []
    by_model: dict[str, list[dict[str | None, Row]]] = defaultdict(list)
    for source, its_rows in [*_counterpart(run, earlier), (run, rows)]:
        row_of = {row.case_id: row for row in its_rows if row.status == "ok"}
        for case in source.plan.cases:
            if row := row_of.get(case.case_id):
                setting = replace(case.setting, python=None)
                switches = setting.switches("cuda" if row.device == "cuda" else "cpu")
                row = row.model_copy(update=variant_columns(mask_within(switches)))
                python = case.setting.python or source.plan.method.python
                _group_for(row, by_model[case.model])[python] = row
    groups = (alike for groups in by_model.values() for alike in groups if len(alike) > 1)
    return [record for alike in groups for record in _release_records(alike)]


def variants(run: RunFolder, rows: list[Row]) -> list[Record]:
    """Returns a record for each case, figure and variant, with eager first."""
    asked = {case.case_id: (k, case.setting) for k, case in enumerate(run.planned_cases())}
    groups: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda r: (r.backend != "eager", asked.get(r.case_id, (0,))[0])):
        place: tuple[object, ...] = (row.device,)
        if row.case_id in asked:
            # A case that never started does not know its device or batch size.
            setting = asked[row.case_id][1]
            place = setting.device, setting.batch_size, setting.python
        # Other sizes are other work, and no other way of doing it.
        place += row.params, row.prompt_tokens, row.new_tokens, row.world_size
        groups[row.model, row.input_set, row.kind, row.mode, row.scale, *place].append(row)
    several = [alike for alike in groups.values() if len({*map(_words, alike)}) == len(alike) > 1]
    # One name for a variant in every line, though some models lack others.
    telling = {word for alike in several for word in _telling_words(alike)}
    several.sort(key=lambda alike: alike[0].model)
    return [record for alike in several for record in _variant_records(alike, telling)]


def side_by_side(
    releases: list[Record], variants: list[Record]
) -> Iterator[tuple[str, list[Column], list[Record]]]:
    """Yields the title, columns and lines of each table, with a column for each side."""
    if releases:
        columns, lines = _pivoted(releases, "release", _with_mark)
        yield "Side by side", [*columns, Column("ratio (lower is better)", "ratio")], lines
    if variants:
        yield "Backends and variants", *_pivoted(variants, "variant", _with_ratio)


def _pivoted(
    records: list[Record], side: str, show: Callable[[Record], object]
) -> tuple[list[Column], list[Record]]:
    """Each line keeps its `sides`, and takes its `ratio` from the last of them."""
    lines: list[Record] = []
    for record in records:
        if record[side] == record["relative_to"]:
            about = ("model", "setting", "batch_size", "metric")
            lines.append({key: record[key] for key in about} | {"sides": {}})
        lines[-1]["sides"][record[side]] = record
        cell = record["status"] if record["value"] is None else record["value"]
        lines[-1] |= {f"of {record[side]}": cell, "ratio": record["ratio"]}
    sizes = {(line["model"], line["batch_size"]) for line in lines}
    batches_differ = len(sizes) > len({model for model, _ in sizes})

    def column(name: str) -> Column:
        return Column(name, f"of {name}", lambda line: show(line["sides"][name]), is_outcome=True)

    return [
        *(Column(key, key) for key in ("model", "setting")),
        Column("batch", "batch_size", printed=lambda _: batches_differ),
        Column("metric", "metric"),
        *map(column, dict.fromkeys(record[side] for record in records)),
    ], lines


def _with_mark(record: Record) -> object:
    return marked(as_text(record["value"]), record) if record["suspect"] else record["value"]


def _with_ratio(record: Record) -> str:
    if record["status"] != "ok" or record["metric"] == "accuracy":
        return marked(record["status"], record)
    text = as_text(record["value"])
    if record["unlike"]:
        text += f" ({record['unlike']})"
    elif record["ratio"] is not None and record["variant"] != record["relative_to"]:
        # Each of these figures is better when it is lower.
        ratio = round(record["ratio"], 2)
        text += f" ({ratio:.2f}x{', better' * (ratio < 1)}{', worse' * (ratio > 1)})"
    return marked(text, record)


def _group_for(row: Row, groups: list[dict[str | None, Row]]) -> dict[str | None, Row]:
    for alike in groups:
        if not any(mismatches(other, row) for other in alike.values()):
            return alike
    groups.append({})
    return groups[-1]


def _counterpart(run: RunFolder, earlier: list[RunFolder]) -> list[tuple[RunFolder, list[Row]]]:
    for other in reversed(earlier[-_RUNS_LOOKED_BACK:]):
        # Damage in another run is reported to whoever reads that run.
        with suppress(UserError):
            ours = other.folder.exists(PLAN) and not other.plan.comparison
            if ours and other.plan.method.python != run.plan.method.python:
                return [(other, other.rows())]
    return []


def _release_records(alike: dict[str | None, Row]) -> Iterator[Record]:
    first = next(iter(alike.values()))
    told_apart = len({row.torch_version for row in alike.values()}) == len(alike)
    named = {
        f"torch {row.torch_version}" + ("" if told_apart else f" ({python or 'default'})"): row
        for python, row in alike.items()
    }
    for metric, figure in (_OF_A_JOB if first.total_s else _OF_A_STEP).items():
        values = {name: value for name, row in named.items() if (value := figure(row)) is not None}
        for name, value in values.items():
            yield _about(named[name], setting_label(named[name])) | {
                "metric": metric,
                "release": name,
                "value": value,
                "ratio": value / base if (base := figure(first)) else None,
                "relative_to": next(iter(values)),
            }


def _words(row: Row) -> tuple[str, ...]:
    return tuple(filter(None, [row.backend, row.precision, *labels_of(switches_of(row) or {})]))


def _telling_words(alike: list[Row]) -> set[str]:
    words = [set(_words(row)) for row in alike]
    return set.union(*words) - set.intersection(*words)


def _variant_records(alike: list[Row], telling: set[str]) -> Iterator[Record]:
    named = {" ".join(w for w in _words(row) if w in telling) or "default": row for row in alike}
    first, passed = alike[0], [row for row in alike if row.status == "ok"]
    example = (passed or alike)[0]
    plain = setting_label(example.model_copy(update=dict.fromkeys(_VARYING)))
    setting = " ".join([plain, *(word for word in _words(first) if word not in telling)])
    known = _OF_A_JOB if example.total_s else _OF_A_STEP
    figures = {name: one for name, one in known.items() if any(one(r) is not None for r in passed)}
    if first.kind == "accuracy":
        figures = {"accuracy": lambda _: None}
    for metric, figure in figures.items():
        base = figure(first) if first.status == "ok" else None
        for name, row in named.items():
            value = figure(row) if row.status == "ok" else None
            unlike = mismatches(first, row, (*_VARYING, *_FOLLOWING)) if value and base else []
            yield _about(row, setting) | {
                "batch_size": row.batch_size or example.batch_size,
                "metric": metric,
                "variant": name,
                "status": row.status,
                "value": value,
                "ratio": value / base if value is not None and base and not unlike else None,
                "relative_to": next(iter(named)),
                "unlike": "; ".join(map(str, unlike)) or None,
            }


def _about(row: Row, setting: str) -> Record:
    return {
        "model": " ".join(filter(None, [row.model, row.input_set])),
        "setting": setting,
        **{column: getattr(row, column) for column in ("batch_size", "case_id", "suspect")},
    }
