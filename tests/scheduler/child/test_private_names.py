"""Each private name of torch is taken away: alone, with those like it, and with all the others."""

import ast
import re

import pytest
import torch

from benchfleet.scheduler.child import private
from benchfleet.scheduler.child.compiler.backends import _dynamo
from benchfleet.scheduler.child.errors import failure_for
from benchfleet.scheduler.child.model.loaded_model import LoadedModel
from benchfleet.scheduler.child.protocol import Spec
from benchfleet.scheduler.worker.doctor import name_checks
from benchfleet.scheduler.worker.errors import CaseEnded
from benchfleet.scheduler.worker.outbox import Outbox
from tests.support.commands import ROOT
from tests.support.workers import started_worker

NAMES = {key: one for key, one in vars(private).items() if isinstance(one, private.PrivateName)}
# Torch itself needs its names, so ours are pointed at where nothing is. The first test shows that
# this is the same to us.
MOVE = """
def move(name, away=True):
    vars(name)["place"] = name.place + "_" if away else name.place.removesuffix("_")
"""
IN_A_CASE = f"from _benchfleet.scheduler.child import private\n{MOVE}"
# A case process then takes a name away, or puts it back, when it is told to store a value.
ON_REQUEST = f"""{IN_A_CASE}
from _benchfleet.scheduler.child.commands import CaseCommands
CaseCommands.store = lambda self, name, value: move(getattr(private, name), value)
"""
# Before the warm parent imports anything else of ours.
FROM_THE_START = f"""
import sys
from importlib.machinery import SourceFileLoader
{MOVE}
def run(loader, module, original=SourceFileLoader.exec_module):
    original(loader, module)
    if module.__name__ == "_benchfleet.scheduler.child.private":
        for name in module.names():
            move(name)
SourceFileLoader.exec_module = run
"""
BREAKS = "y = y.sin(); torch._dynamo.graph_break(); y = y.cos()"


def without(*keys):
    return IN_A_CASE + "".join(f"move(private.{key})\n" for key in keys)


@pytest.fixture
def notices(monkeypatch):
    said = []
    monkeypatch.setattr(Outbox, "notice", lambda _, message: said.append(message))
    return said


def private_names_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.match(r"_[^_]|kineto", node.attr):
            if ast.unparse(node.value) not in ("self", "cls", "super()", "os", "sys"):
                yield node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("attr"):
            yield from re.findall(r"^'(_[^_]\w*)'$", ast.unparse(node.args[1:2]))
        elif isinstance(node, ast.Import | ast.ImportFrom | ast.Constant):
            text = ast.unparse(node).replace(" import ", ".")
            yield from re.findall(r"torch(?:\.\w+)*?\._[^_]\w*", text)


def test_no_other_file_of_the_child_has_a_private_name():
    files = set(ROOT.glob("scheduler/child/**/*.py"))
    files -= {file for file in files if file.stem == "private"}
    found = {name for file in files for name in private_names_in(ast.parse(file.read_text()))}
    # Ours, transformers', a named tuple's, and an import that only mypy makes.
    assert found == {"_ready_to_train", "_tp_plan", "_fields", "torch.utils._python_dispatch"}


@pytest.mark.slow
def test_this_torch_has_them_all_and_doctor_lists_each_that_is_taken_away(monkeypatch):
    unknown_keywords = {str(one) for one in NAMES.values() if one.keyword}
    assert {lack.name for lack in private.all_that_are_lacking()} <= unknown_keywords
    for name in NAMES.values():
        with monkeypatch.context() as patch:
            patch.setitem(vars(name), "place", f"{name.place}_")
            lines = [one.found for one in name_checks(private.all_that_are_lacking())]
            assert (f"{name} is missing" in lines) == bool(name.is_expected(torch))


def test_a_name_or_a_module_that_is_really_gone_is_named(monkeypatch):
    monkeypatch.delattr(private.GUARD_FAILURES.owner(), "guard_failures")
    for name in (private.GUARD_FAILURES, private.PrivateName("torch._gone:it", "all is lost")):
        with pytest.raises(private.Lacking) as raised:
            name.get()
        failure = failure_for(raised.value)
        assert failure.status == "skipped"
        assert failure.message == f"torch {torch.__version__} has no {name}, so {name.loss}"


def test_a_name_that_goes_in_mid_case_costs_only_its_own_figures(inductor_worker):
    lost = {}

    def figures(commands):
        found = vars(commands.graphs()) | {"peak": commands.peak_memory("backend")}
        found |= {"timed": len(commands.time_block("backend", 2).samples_ms)}
        found |= {"hash": commands.compiled().code_hash}
        try:
            return found | {"parts": {part for part, _ in commands.attribute(1, False)}}
        except CaseEnded as ended:
            assert ended.status == "skipped", ended
            return found | {"parts": None}

    def take_each_away(attempt):
        with attempt.loaded() as process:
            process.commands.first_call()
            whole = figures(process.commands)
            for key in NAMES:
                process.commands.store(key, 1)
                now = figures(process.commands)
                process.commands.store(key, 0)
                if changed := {name: now[name] for name in now if now[name] != whole[name]}:
                    assert set(changed.values()) == {None}, (key, changed)
                    lost[key] = set(changed)

    row = inductor_worker.measure(BREAKS, top=ON_REQUEST, scenario=take_each_away)
    assert row.status == "ok", row.reason
    assert lost == {
        "COUNTERS": {"calls_captured", "unique_graphs"},
        "COMPILES_BY_FRAME": {"recompiles"},
        "GUARD_FAILURES": {"recompile_reasons"},
        "BREAK_REASONS": {"graph_break_reasons"},
        "PROFILE_RESULTS": {"peak", "parts"},
        **{key: {"parts"} for key in ("QUICK_MARK", "CALL", "REPLACED_CALL", "LOADED_CODE")},
    }


def test_names_that_guard_nothing_cost_columns_and_cast_no_doubt(inductor_worker, notices):
    harmless = [key for key, one in NAMES.items() if not one.doubt]
    row = inductor_worker.measure(top=without(*harmless), method={"count_calls": True})
    assert (row.status, row.unique_graphs, row.recompiles) == ("ok", 1, 0), row.reason
    assert row.speedup and row.cold_start_s and row.compile_calls
    nulls = "code_hash compile_phases_s compile_calls_by_phase fallbacks flops peak_memory_bytes"
    assert {getattr(row, column) for column in nulls.split()} == {None}
    assert not {"unguarded", "unguarded_start", "unobserved"}.intersection(row.doubts or ())
    assert all(any(column in one for one in notices) for column in nulls.split()[:-1])


@pytest.mark.parametrize(
    "key", ["COUNTERS", "COMPILES_BY_FRAME", "FAIL_AT_LIMIT", "SUPPRESS_ERRORS", "VERSION"]
)
def test_a_lost_guard_makes_the_row_suspect(plain_worker, notices, key):
    row = plain_worker.measure(top=without(key))
    assert row.status == "ok", row.reason
    (text,) = (
        text for code, text in zip(row.doubts, row.suspect, strict=True) if code == "unguarded"
    )
    assert f"has no {NAMES[key]}_, so" in text
    assert len(set(notices)) == 1


@pytest.mark.parametrize(
    ("key", "setting"),
    [
        ("MARK_DYNAMIC", {"dynamic": "batch"}),
        ("MARK_UNBACKED", {"unbacked": True}),
        ("DISPATCH_MODE", {"kind": "accuracy"}),
        ("SCHEMA", {"kind": "accuracy"}),
        ("EAGERS_RANDOM", {"kind": "accuracy"}),
        ("FREEZING", {"freezing": True}),
        ("OPTIONS_OF_MODE", {"compile_mode": "max-autotune"}),
        ("OPTIONS", {"inductor_config": "max_fusion_size=2"}),
        ("AOT_COMPILE", {"backend": "aot_inductor"}),
        ("AOT_LOAD", {"backend": "aot_inductor"}),
        ("UPSTREAMS_LOSS", {"mode": "training", "method": {"upstream": True}}),
    ],
)
def test_what_cannot_be_done_without_a_name_is_refused_by_it(inductor_worker, key, setting):
    row = inductor_worker.measure(top=without(key), **setting)
    assert (row.status, f"has no {NAMES[key]}_," in row.reason) == ("skipped", True), row.reason


@pytest.mark.slow
def test_with_none_of_them_from_the_start_cases_are_still_timed(tmp_path, notices):
    (tmp_path / "sitecustomize.py").write_text(FROM_THE_START)
    environment = {"PYTHONPATH": str(tmp_path)}
    with started_worker(tmp_path, "inductor", environment=environment) as bench:
        eager = bench.measure(backend="eager", mode="training", deterministic=True)
        compiled = bench.measure(backend="aot_eager")
        # With no kernel of its own, it needs no toolchain.
        inductors = bench.measure("y = x @ self.layer.weight")
    for row in (eager, compiled, inductors):
        assert (row.status, row.flops, row.unique_graphs) == ("ok", None, None), row.reason
        assert row.speedup and "unobserved" in row.doubts
    assert "unguarded_start" in set(inductors.doubts) - set(compiled.doubts)
    assert inductors.toolchain_s is None


def test_a_count_under_another_key_is_null_and_not_zero(plain_worker):
    renaming = """
        import collections
        class Renamed(collections.Counter):
            def __setitem__(self, key, count):
                super().__setitem__(key.replace("unique_", ""), count)
        torch._dynamo.utils.counters["stats"] = Renamed()
    """
    row = plain_worker.measure(top=renaming)
    assert (row.status, row.unique_graphs, row.calls_captured) == ("ok", None, 1), row.reason
    assert "unguarded" in row.doubts


def test_ranks_do_without_theirs(pair_of_workers):
    row = pair_of_workers.measure(top=without("PROFILE_RESULTS", "COLLECTIVES_BEGUN"))
    assert (row.status, row.collective_ms) == ("ok", None), row.reason
    assert "unguarded" in row.doubts


def test_an_unbacked_batch_is_marked_with_what_an_older_torch_takes(monkeypatch):
    marked = []

    def as_in_2_10(t, index, hint_override=None, strict=False, specialize_on=None):
        marked.append((index, hint_override))

    monkeypatch.setattr(private.MARK_UNBACKED.owner(), "mark_unbacked", as_in_2_10)
    monkeypatch.setattr(private, "missed", {})
    monkeypatch.setattr(private.PrivateName, "set", lambda *_: None)
    spec = Spec(backend="aot_eager", dynamic="batch", unbacked=True, batch_size=4)
    loaded = LoadedModel(spec, torch.nn.Linear(2, 2), (torch.ones(4, 2),), {})
    monkeypatch.setattr(_dynamo, "batch_dimensions", lambda _: [(loaded.args[0], 0)])
    _dynamo.prepare(loaded)
    assert marked == [(0, 4)]
    assert [name.keyword for name in private.missed] == ["shape_id", "min"]
