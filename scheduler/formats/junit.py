"""JUnit XML, as CI systems display it."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from benchfleet.schemas.identity import setting_label
from benchfleet.schemas.row import Row
from benchfleet.schemas.text import headline_of, without_controls

JunitOutcome = Literal["failure", "error", "skipped"]

_OUTCOMES: dict[str, JunitOutcome | None] = {"ok": None, "skipped": "skipped", "not_run": "error"}


@dataclass(frozen=True)
class JunitCase:
    group: str
    name: str
    outcome: JunitOutcome | None
    kind: str
    message: str
    seconds: float | None = None


def case_for(row: Row) -> JunitCase:
    outcome = _OUTCOMES.get(row.status, "failure")
    return JunitCase(
        setting_label(row), row.model, outcome, row.status, row.reason or "", row.wall_s
    )


def junit_text(title: str, cases: list[JunitCase]) -> str:
    counts = Counter(case.outcome for case in cases)
    totals = {"failures": counts["failure"], "errors": counts["error"], "tests": len(cases)}
    attributes = {"name": without_controls(title)} | {k: str(n) for k, n in totals.items()}
    root = ElementTree.Element("testsuites", attributes)
    suite = ElementTree.SubElement(root, "testsuite", attributes, skipped=str(counts["skipped"]))
    seen: Counter[tuple[str, str]] = Counter()
    for case in cases:
        # CI systems fold tests of one name into one.
        seen[case.group, case.name] += 1
        name = case.name + (f" ({n})" if (n := seen[case.group, case.name]) > 1 else "")
        names = {"classname": without_controls(case.group), "name": without_controls(name)}
        element = ElementTree.SubElement(suite, "testcase", names)
        if case.seconds is not None:
            element.set("time", f"{case.seconds:.3f}")
        if case.outcome:
            message = without_controls(case.message)
            headline = headline_of(message)
            detail = ElementTree.SubElement(element, case.outcome, type=case.kind, message=headline)
            detail.text = message
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="us-ascii").decode()
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'
