"""The reference's examples and limits, taken from the manual."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from benchfleet.scheduler.cli.main import COMMANDS, COMMANDS_BY_JOB
from benchfleet.scheduler.formats.text import csv_table, json_file, text_file
from benchfleet.schemas.base import MAX_NAME_LENGTH
from benchfleet.schemas.doubts import REACHES
from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.setting import Setting
from benchfleet.schemas.suite import Suite
from benchfleet.schemas.validation import check_file
from tests.support.commands import ROOT, cli
from tests.support.files import PERFORMANCE, gate, night, operators, write

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_every_page_is_linked():
    linked = {ROOT / "README.md"}
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked.add(target := (page.parent / file).resolve() if file else page)
            assert target.exists(), f"{page.name}: {file}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {file}#{anchor}"
    assert [page for page in PAGES if page not in linked] == []


def test_the_page_of_commands_is_what_make_reference_writes():
    script = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
    assert script["PAGE"].read_text() == script["page"]()
    assert sorted(name for names in COMMANDS_BY_JOB.values() for name in names) == sorted(COMMANDS)


def test_every_flag_in_an_example_is_one_of_its_command():
    script = "".join(one for page in PAGES for one in blocks(page, "(?:sh|bash)"))
    lines = re.findall(r"^benchfleet (.*)", script.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 30
    for command, *words in (shlex.split(line, comments=True) for line in lines):
        # `bisect` hands the flags that it does not know to `compare`.
        takers = [command, *["compare"] * (command == "bisect")]
        known = "".join(cli(one, "--help").stdout for one in takers).replace(",", " ").split()
        flags = [word for word in words if re.fullmatch(r"--[\w-]+", word)]
        assert [flag for flag in flags if flag not in known] == [], command


@pytest.mark.parametrize("command", ["run", "compare"])
def test_help_is_short_and_help_all_explains_the_rest(command):
    short, whole = (cli(command, flag).stdout for flag in ("--help", "--help-all"))
    assert len(short.splitlines()) < 65
    assert f"benchfleet {command} --" in short
    assert short.index("--zoo") < short.index("--lanes") < short.index("--upstream-method")
    assert "--batch_size" not in short + whole
    assert "Fail at a graph break" in whole


def test_the_metadata_and_suite_examples_are_valid(tmp_path):
    metadata, suite = blocks("docs/reference/models.md", "yaml")
    for text, schema in ((metadata, Metadata), (suite, Suite)):
        (tmp_path / "example.yaml").write_text(text)
        assert check_file(tmp_path / "example.yaml", schema).problems == []


def test_every_doubt_is_listed():
    page = (ROOT / "docs/reference/verdicts.md").read_text()
    listed = (code for code in REACHES if not code.startswith(("rule_", "unchecked_")))
    assert [code for code in listed if f"`{code}`" not in page] == []


def test_the_gan_and_the_generator_run(plain_worker):
    gan, generator = blocks("docs/reference/models.md", "python")
    (plain_worker.zoo.add("gan", metadata="step: train_step") / "model.py").write_text(gan)
    (plain_worker.zoo.add("generator") / "model.py").write_text(generator)
    assert plain_worker.run("gan", mode="training", backend="eager").status == "ok"
    assert plain_worker.run("generator", generate=True, backend="eager").tpot_ms


@pytest.mark.parametrize("page", ["gate.md", "upstream.md"])
def test_the_commands_succeed(page):
    for _ in range(2):
        night("results", {"gpt_decoder": 2.0}, suite="nightly")
    night("baseline", {"gpt_decoder": 2.0})
    write(Path("old-nightlies/a.csv"), PERFORMANCE)
    for name in ("new.csv", "old.csv"):
        operators(Path(name), add=1)
    commands = "".join(blocks(f"docs/reference/{page}", "sh")).splitlines()
    assert commands
    for command in commands:
        done = cli(*shlex.split(command, comments=True)[1:])
        assert done.exit_code == 0, f"{command}: {done.output}"


def test_the_waivers_do_what_they_say():
    waivers = write(Path("waivers.yaml"), blocks("docs/reference/gate.md", "yaml")[0])
    settings = [Setting(mode="training", device="cuda")]
    night("old", {"gpt_decoder": 1, "legacy_rnn": 1}, settings)
    night("new", {"gpt_decoder": 2, "legacy_rnn": 2}, settings)
    done = gate("new", "old", "--waivers", waivers)
    assert (done.exit_code, done.verdicts) == (0, {"gpt_decoder": "regressed"})


def test_the_stated_limits_are_the_real_ones():
    stated = " ".join((ROOT / "docs/reference/upstream.md").read_text().split())
    limits = [text_file.MAX_BYTES >> 20, text_file.MAX_CASES, MAX_NAME_LENGTH]
    limits += [csv_table.MAX_LINES, csv_table.MAX_LINE_LENGTH]
    limits += [json_file.MAX_CONTAINERS, json_file.MAX_VALUES]
    assert [limit for limit in limits if f" {limit:,} " not in stated] == []
