"""Rows that end together share a file, and none is reported before it is on disk."""

import subprocess
import sys

import pyarrow.dataset
import pytest

from benchfleet.scheduler.driver.options import RunOptions
from benchfleet.scheduler.driver.record import INTERRUPTED, RunRecord
from benchfleet.scheduler.store.results import Results
from benchfleet.scheduler.worker.messages import Outcome
from tests.support.commands import QUICK
from tests.support.stores import make_plan, make_row

PLAN = make_plan(["a", "b", "c"])
DIE_AT_THE_FIRST_REPORT = """
import os
from benchfleet.scheduler.cli.entry import main
from benchfleet.scheduler.cli.output.progress import ProgressDisplay
ProgressDisplay.finished = lambda *_: os._exit(9)
main("run")
"""


def record_with_outcomes_of(*cases):
    record = RunRecord(Results("results"), PLAN, RunOptions(), print)
    record.open()
    for case in cases:
        record.add(Outcome(make_row(record.run, case), log=f"I am {case.model}"), "w0", final=True)
    return record


def stored():
    return {row.model: row.status for row in Results("results").run().rows()}


def test_rows_that_are_saved_together_share_a_file_that_every_reader_opens(tmp_path):
    record = record_with_outcomes_of(*PLAN.cases[:2])
    record.save()
    assert len(list(tmp_path.glob("results/*/*.parquet"))) == 1
    assert sorted(pyarrow.dataset.dataset("results").to_table()["model"].to_pylist()) == ["a", "b"]
    logs = {record.run.folder.read(row.log_path) for row in record.run.rows()}
    assert logs == {b"I am a", b"I am b"}


def test_an_interruption_keeps_the_rows_that_were_not_yet_saved(tmp_path):
    record = record_with_outcomes_of(*PLAN.cases[:2])
    record.end(INTERRUPTED)
    record.close()
    assert stored() == {"a": "ok", "b": "ok", "c": "not_run"}
    assert len(list(tmp_path.glob("results/*/*.parquet"))) == 1


@pytest.mark.slow
def test_a_driver_that_dies_as_it_reports_a_row_has_stored_it(zoo):
    zoo.add("a")
    flags = ["--zoo", zoo.path, "--executor", "local", *QUICK]
    driver = subprocess.run([sys.executable, "-c", DIE_AT_THE_FIRST_REPORT, *flags], timeout=120)
    assert driver.returncode == 9
    assert stored() == {"a": "ok"}
