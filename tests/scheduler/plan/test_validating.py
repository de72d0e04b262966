"""What `validate` calls fine, `plan` takes; what is too large, both refuse."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchfleet.scheduler.store.run import decode_plan
from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.suite import Grid, Suite, SuiteMethod
from tests.support.commands import QUICK, cli, query, run
from tests.support.files import failure, night, write

SIZES = json.dumps(list(range(1, 301)))
NAMES = json.dumps([f"n{k}" for k in range(300)])


@pytest.mark.parametrize(
    ("suite", "cause"),
    [
        (
            f"settings: {{batch_size: {SIZES}, backend: {NAMES}, python: {NAMES}}}",
            "the settings cross to 27,000,000 cases, and the limit is 100,000",
        ),
        (
            f"settings: {{batch_size: {SIZES}, mode: [training, inference]}}",
            "the models and settings cross to 180,000 cases",
        ),
        (f"settings: {{batch_size: {SIZES}, env: {{A: {'x' * 500_000}}}}}", "limit is 64 MiB"),
        ("models: [nn]", "no model is called 'nn'"),
        ("operators: {names: [ad]}", "no operator is called 'ad'"),
        ("exclude: ['*']", "leave none of the models"),
        ('commands: {"a\\nb": ls}', "should have no line break"),
    ],
    ids=lambda text: text[:30],
)
def test_both_refuse_a_suite_that_cannot_be_planned(zoo, suite, cause):
    zoo.add("m", metadata="input_sets: " + json.dumps(dict.fromkeys(json.loads(NAMES))))
    write(Path("suite.yaml"), suite)
    for command in (["validate", zoo], ["plan", "--zoo", zoo, "--suite"]):
        done = cli(*command, "suite.yaml")
        assert (done.exit_code, cause in done.output) == (2, True)


def test_a_suite_whose_zoo_was_not_given_is_neither_fine_nor_faulty(zoo):
    zoo.add("mine")
    suite = write(Path("suite.yaml"), "models: [mine]")
    alone = cli("validate", suite)
    assert (alone.exit_code, "0 fine, 0 with problems, 1 not planned" in alone.stderr) == (0, True)
    assert "1 fine" in cli("validate", zoo, suite).stderr


@pytest.mark.slow
def test_a_folder_with_an_unprintable_name_fails_alone(zoo, tmp_path):
    for name in ("caf\udce9", "two\nlines", "total"):
        zoo.add(name)
    checked = cli("validate", zoo)
    assert (checked.exit_code, checked.stdout.count("rename it")) == (2, 2)

    assert cli("plan", "--zoo", zoo, *QUICK, "--save", "plan.json").exit_code == 0
    done = run("--plan", "plan.json", "--executor", "local", "--output", "out.csv", cwd=tmp_path)
    assert (done.returncode, cli("import", "out.csv", "--results", "back").exit_code) == (1, 0)
    for results in ("results", "back"):
        assert [(row["model"], row["status"]) for row in query(results)] == [
            *[(r"caf\xe9", "failed"), ("total", "ok"), (r"two\nlines", "failed")]
        ]


@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_an_old_row_with_a_line_break_in_its_name_leaves_a_file_that_imports(name):
    night("results", {"two\nlines": failure()})
    cli("export", "results", "-o", name)
    assert cli("import", name, "--results", "back").exit_code == 0


@pytest.mark.parametrize("flag", ["--zoo", "--suite"])
def test_a_path_that_is_not_utf8_is_refused(flag):
    write(Path("caf\udce9/m/model.py" if flag == "--zoo" else "caf\udce9"), "")
    done = cli("plan", flag, "caf\udce9")
    assert (done.exit_code, "a path that is UTF-8" in done.stderr) == (2, True)


TAGS = ["", "", "!!bool ", "!!int ", "!!float ", "!!binary ", "!!timestamp ", "!!set ", "!!omap "]
SCALARS = [
    *("1", "0.5", "1e308", "1e-320", ".nan", "-.inf", "0x_", "1:30", "2025-13-01", "2025-01-01"),
    *("true", "maybe", '""', "~", "=", "<<", '"\\0"', '"\\ud800"', "9" * 30, "cpu", "full", "/w=="),
]
INNER_KEYS = [*Grid.model_fields, *SuiteMethod.model_fields, "test", "file", "tiny", "names"]
scalars = st.builds("{}{}".format, st.sampled_from(TAGS), st.sampled_from(SCALARS))
values = st.recursive(
    st.sampled_from(SCALARS) | scalars,
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{0}[{2}]", "{0}{{{1} : {2}}}", "{{{1} : {2}}}"]),
        st.sampled_from(TAGS),
        st.sampled_from(INNER_KEYS) | scalars,
        inner,
    ),
    max_leaves=3,
)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(key=st.sampled_from([*Metadata.model_fields, *Suite.model_fields]), value=values)
def test_whatever_a_file_holds_it_is_refused_or_can_be_planned(zoo, key, value):
    line, in_suite = f"{key}: {value}", key in Suite.model_fields
    zoo.add("m", metadata="" if in_suite else line)
    suite = write(Path("suite.yaml"), line if in_suite else "")
    checked = cli("validate", zoo, suite)
    planned = cli("plan", "--zoo", zoo, "--suite", suite, "--save", "plan.json")
    assert {checked.exit_code, planned.exit_code} <= {0, 2}
    assert planned.exit_code == 0 or checked.exit_code == 2
    if planned.exit_code == 0:
        assert decode_plan(Path("plan.json").read_bytes(), "plan.json").cases
