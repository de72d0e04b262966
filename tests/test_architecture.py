"""What docs/architecture.md promises to whoever extends benchfleet."""

import ast
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.support.commands import ROOT, query
from tests.test_docs import blocks


def insert_before(file, marker, text):
    before, found, after = Path(file).read_text().partition(marker)
    assert found
    Path(file).write_text(before + text + found + after)


def test_the_worked_switch_and_scenario_need_nothing_else(zoo):
    shutil.copytree(
        ROOT / "src/benchfleet", "benchfleet", ignore=shutil.ignore_patterns("__pycache__")
    )
    declaration, obeying, scenario = blocks("docs/architecture.md", "python")
    settings = "benchfleet/schemas/setting.py"
    insert_before(settings, "    freezing: bool", declaration)
    insert_before("benchfleet/scheduler/child/commands.py", "        repeatable =", obeying)
    insert_before(settings, '"accuracy"]', '"startup", ')
    insert_before(settings, 'Flag("--accuracy"', 'Flag("--startup", "", "startup"), ')
    Path("benchfleet/scheduler/scenarios/startup.py").write_text(scenario)

    zoo.add("a", "assert torch.tensor(1e-40) * 1 == 0, 'a denormal'")
    Path("suite.yaml").write_text("settings: {flush_denormal: [true, false], backend: eager}")
    run = [sys.executable, "-m", "benchfleet", "run", "--zoo", zoo, "--executor=local", "--startup"]
    for flags in (["--suite", "suite.yaml"], ["--flush-denormal", "--backend=eager"]):
        subprocess.run([*run, *flags])
    sql = (
        "select kind, variant, status, count(cold_start_s) as timed, count(distinct case_id) as ids"
    )
    assert [
        [*row.values()] for row in query("results", f"{sql} from results group by all order by 2")
    ] == [
        ["startup", "default", "failed", 0, 1],
        ["startup", "flush_denormal", "ok", 2, 1],
    ]


def test_no_two_types_have_one_name():
    files = [
        *ROOT.glob("schemas/*.py"),
        *ROOT.glob("scheduler/**/*.py"),
        *ROOT.glob("model_zoo/*.py"),
    ]
    statements = [node for file in files for node in ast.parse(file.read_text()).body]
    classes = [node.name for node in statements if isinstance(node, ast.ClassDef)]
    assigned = [node.targets[0] for node in statements if isinstance(node, ast.Assign)]
    aliases = [
        name for one in assigned if (name := getattr(one, "id", ""))[:2].istitle() and name[1:]
    ]
    names = Counter(classes + [name for name in aliases if not name.isupper()])
    assert [name for name, count in names.items() if count > 1] == []
