"""`second` is a folder that release fc35196 really wrote. Never write it again."""

import json
import shlex
from pathlib import Path

import pyarrow.parquet
import pytest

import benchfleet
from tests.released.test_interface import holds, released
from tests.support.commands import cli, query
from tests.support.files import gate

SAMPLE = "second"


@pytest.mark.parametrize("line", released("second_answers"))
def test_a_command_gives_the_same_exit_code_and_json(line):
    done, before = cli(*shlex.split(line)), released("second_answers")[line]
    assert done.exit_code == before["exit_code"], done.output
    assert before["json"] is None or holds(json.loads(done.stdout), before["json"]), done.stdout


def test_every_stored_value_opens():
    files = sorted(Path().glob("results/*/*.parquet"))
    assert len(files) == 6
    for file in files:
        stored = pyarrow.parquet.read_table(file).sort_by("case_id")
        opened = benchfleet.open_results("results", file.parent.name).sort_by("case_id")
        for column in stored.column_names:
            assert opened[column].to_pylist() == stored[column].to_pylist(), column


@pytest.mark.parametrize(
    ("run_id", "flags"),
    [
        ("sweep", "--models wide --param width=8,16"),
        ("generation", "--models talker --generate --prompt-tokens 4 --new-tokens 3"),
    ],
)
def test_new_rows_pair_with_old_ones(local, tmp_path, run_id, flags):
    common = "--zoo zoo --backend eager --threads 1 --repeat 3 --time-budget 0.1 --results new"
    assert local.run(*common.split(), *flags.split(), cwd=tmp_path).returncode == 0
    sql = "select case_id, variant, model_source, model_text from results order by 1"
    assert query("new", sql) == query(f"results/{run_id}", sql)
    assert not {"new", "missing"} & {*gate("new", f"results/{run_id}").verdicts.values()}
