"""The manual's examples, taken from the manual."""

import re

from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.suite import Suite
from benchfleet.schemas.validation import check_file
from tests.support.commands import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def test_the_ten_line_model_trains(plain_worker):
    source = blocks("docs/models.md", "python")[0]
    assert len(source.splitlines()) <= 10
    (plain_worker.zoo.add("my_mlp") / "model.py").write_text(source)
    row = plain_worker.run("my_mlp", mode="training")
    assert (row.status, row.batch_size) == ("ok", 8), row.reason


def test_the_metadata_and_suite_examples_are_valid(tmp_path):
    metadata, suite = blocks("docs/models.md", "yaml")[:2]
    for text, schema in ((metadata, Metadata), (suite, Suite)):
        (tmp_path / "example.yaml").write_text(text)
        assert check_file(tmp_path / "example.yaml", schema).problems == []


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {file}#{anchor}"


def test_the_gan_and_the_generator_run(plain_worker):
    gan, generator = (
        blocks("docs/models.md", "python")[1],
        blocks("docs/generation.md", "python")[0],
    )
    (plain_worker.zoo.add("gan", metadata="step: train_step") / "model.py").write_text(gan)
    (plain_worker.zoo.add("generator") / "model.py").write_text(generator)
    assert plain_worker.run("gan", mode="training", backend="eager").status == "ok"
    assert plain_worker.run("generator", generate=True, backend="eager").tpot_ms
