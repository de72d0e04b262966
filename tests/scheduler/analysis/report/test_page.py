"""The page, on stores of made-up figures: long histories, many cases and rare rows."""

import subprocess
from pathlib import Path

from benchfleet.scheduler.analysis.report.content import content
from benchfleet.scheduler.store.results import Results
from benchfleet.schemas.evidence import Cause, encode_causes
from benchfleet.schemas.setting import Setting
from tests.scheduler.analysis.report import made_up_fleet
from tests.scheduler.analysis.report.reading import (
    assert_shows,
    assert_shows_summary,
    cards,
    column,
    cut_off,
    drawn,
    lines,
    printed_lines,
    type_filter,
)
from tests.support.commands import cli
from tests.support.files import PERFORMANCE, failure, night, write
from tests.support.stores import make_plan, store_run

BERTS = {"hf_Bert": 1, "hf_Bert_large": 2}


def test_a_comparison_is_in_no_trend_and_is_not_gated():
    for latency, verdict in [(1, None), (9, "regressed"), (2, None)]:
        night("results", {"a": latency}, verdict=verdict)
    *earlier, run = Results("results").runs()
    assert [
        line["values"] for line in content("results", run, earlier, None)["history"]["trends"]
    ] == [[1, 2]]
    done = cli("report", "results", "--run-id", "night-1", "--baseline", "results/night-0")
    assert (done.exit_code, "--baseline is not used" in done.stderr) == (0, True)


def test_a_comparison_counts_its_verdicts_and_the_cases_that_have_none():
    rows = {"a": {"verdict": "pass"}, "b": {"verdict": "regressed"}, "d": None}
    rows["c"] = failure() | {"verdict": "broken"}
    run = store_run("results", make_plan(list("abcd")), rows=rows)
    counts = [
        f"{card['figure']} {card['label']}" for card in content("results", run, [], None)["cards"]
    ]
    assert counts == ["1 broken", "1 regressed", "1 pass", "1 without a verdict"]


def test_a_cause_and_its_command_stay_text(open_report):
    name, where = "-it's $(a) `b`", "<img src=x onerror=alert(1)>: aten.mm"
    causes = [
        Cause("kernel", where, 1.0, 3.0, 0.8, 0.7, 0.9, "changed\n-<b>old</b>\n+new"),
        Cause("unknown", "unexplained", share=0.2),
    ]
    slower = {"verdict": "regressed", "causes": encode_causes(causes)}
    run = store_run("my results", make_plan([name]), rows={name: slower})
    page = open_report(results="my results")
    page.locator("#verdicts th button").last.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.click("#verdicts summary")
    for typed in ("nothing", ""):
        type_filter(page, typed)
    assert "-<b>old</b>\n+new" in page.inner_text("#verdicts")
    assert column(page, ".opened", "share") == ["80% (70% to 90%)", "20%"]
    assert drawn(page, "verdicts")[0] == [80, 20]
    assert page.locator("#verdicts .errorbar path").count() == 1
    assert page.locator("main img, pre b").count() == 0
    printed = subprocess.check_output(
        f"printf '%s\\n' {page.inner_text('.command')}", shell=True, text=True
    )
    assert printed.splitlines()[-3:] == ["--", "my results", run.plan.cases[0].case_id]
    page.click("#verdicts td >> text=regressed")
    assert page.is_hidden(".opened")


def test_five_cases(open_report):
    made_up_fleet.fill("results", cases=5, nights=12)
    page = open_report("--baseline", "results/night-0")
    assert "4 of 5" in page.inner_text("#headline")
    assert page.locator("#speedups .point").count() == 4
    assert page.locator("#speedups .errorbar path").count() == 4
    assert page.locator("#cold-start .legendtext").all_text_contents()[:2] == [
        "dynamo",
        "aot_autograd",
    ]
    assert page.locator("#memory .point").count() == 8
    assert page.locator("#workers .point").count() == 5
    assert "Stragglers: node-0" in page.inner_text("#workers p")
    assert page.locator("#trends .shapelayer path").count() == 1
    assert all(word in page.inner_text("#shifts") for word in ("night-5", "night-6", "2.14.0"))
    assert "1 broken, 1 regressed, 3 pass" in page.inner_text("#changes")
    assert_shows_summary(page)

    assert "20 GiB" not in page.inner_text("#failures")
    page.click("#failures summary")
    assert "tried to allocate 20 GiB" in page.inner_text("#failures")

    for descending in (False, True):
        page.click("#cases th >> text=step ms")
        *figures, unmeasured = column(page, "#cases", "step ms")
        assert [*map(float, figures)] == sorted(map(float, figures), reverse=descending)
        assert unmeasured == "-"

    page.set_viewport_size({"width": 400, "height": 800})
    page.wait_for_selector("#workers .main-svg[width^='3']")
    assert page.locator("header").bounding_box()["width"] == 400


def test_five_hundred_cases_stay_readable_and_can_be_filtered(open_report):
    made_up_fleet.fill("results", cases=500, nights=2)
    page = open_report()
    assert (len(lines(page, "#cases")), page.locator("#speedups .point").count()) == (500, 499)
    assert page.locator("main").bounding_box()["height"] < 4000
    assert page.is_visible("#changes")
    page.locator("#cases tbody tr").last.scroll_into_view_if_needed()
    assert page.locator("#cases .table").evaluate("node => node.scrollTop") > 0
    page.click("#cases th >> text=speedup")
    assert page.locator("#cases .table").evaluate("node => node.scrollTop") == 0
    page.fill("#filter", "UNET_9")
    page.wait_for_selector("#cases p >> text=11 of 500")
    assert page.locator("#speedups .ytick").count() == 11
    page.fill("#filter", "no such model")
    page.wait_for_selector("#speedups p >> text=No case matches")


def test_names_and_logs_stay_text(open_report):
    name = "<a href='//x'>y</a>"
    reason = "</script><!--<img src=x onerror=alert(1)> $title"
    figures = {"latency_ms": 1, "speedup": 2, "cold_start_s": float("nan")}
    night("results", {name: figures, "b": {"status": "failed", "reason": reason}})
    page = open_report()
    assert name in column(page, "#cases", "model")
    assert page.text_content("#speedups .ytick").strip() == name
    assert reason in page.inner_text("#failures")
    assert page.locator("main a, main img").count() == 0


def test_imported_compile_times_are_a_column_and_no_first_call(open_report):
    cli("import", write(Path("old.csv"), PERFORMANCE))
    page = open_report()
    assert_shows_summary(page)
    assert cards(page)[0] == "2 of 3 cases passed"
    for order in (["6.5", "41.5", "-"], ["41.5", "6.5", "-"]):
        page.click("#cases th >> text=compile s")
        assert column(page, "#cases", "compile s") == order
    assert drawn(page, "compile")[0] == [41.5, 6.5]
    assert "first call" not in page.inner_text("main")
    assert page.is_hidden("#workers")


def test_cases_that_never_ran_are_counted(open_report):
    store_run("results", make_plan(list("abcdefgh")), rows=dict.fromkeys("defgh"))
    page = open_report(exit_code=3)
    assert cards(page) == ["3 of 8 cases passed", "5 did not run"]
    assert_shows_summary(page)
    store_run("results", make_plan(["lost"]), rows={"lost": None})
    assert "lost" in open_report(exit_code=3).inner_text("#missing")


def test_a_suspect_row_is_marked_wherever_its_figures_show(open_report):
    figures = {"speedup": 2, "cold_start_s": 3, "peak_memory_bytes": 10**6}
    night("results", {"calm": 1, "noisy": 1}, **figures)
    doubted = {"latency_ms": 1.01, "suspect": ["the step time never settled"]}
    night("results", {"calm": 1, "noisy": doubted}, **figures)
    page = open_report("--baseline", "results/night-0")
    assert {"1 suspect", "2.00x geomean speedup of 2 models (1 suspect)"} < set(cards(page))
    assert column(page, "#cases", "status") == ["ok", "ok (suspect)"]
    verdicts = {line["name"]: line["verdict"] for line in lines(page, "#changes")}
    assert (verdicts["calm"], verdicts["noisy"].endswith(" (suspect)")) == ("pass", True)
    for chart in ("speedups", "cold-start", "memory"):
        labels = page.locator(f"#{chart} .ytick").all_text_contents()
        assert sorted(map(str.strip, labels)) == ["calm", "noisy (suspect)"]
    type_filter(page, "suspect")
    assert column(page, "#suspect", "suspect") == doubted["suspect"]
    assert "2 runs, of which 1 suspect" in page.inner_text("#trends p")
    symbols = page.locator("#trends .chart").evaluate("node => node.data[0].marker.symbol")
    assert symbols == ["circle", "circle-open"]


def shifted_history():
    """`faster` and `slower` shift half-way, and so does `gone`, which crashes on the last night."""
    for late in [False] * 4 + [True] * 4:
        models = {"faster": 5 if late else 20, "flat": 7, "slower": 12 if late else 10}
        night("results", models | {"gone": 45 if late else 30}, speedup=2)
    run = night("results", models | {"gone": failure("crashed") | {"log_path": "_logs/gone.log"}})
    run.folder.write("_logs/gone.log", b"its last words")


def trend_on_show(page):
    name = page.locator("#trends option:checked").text_content().partition(":")[0]
    return name, drawn(page, "trends")[1][-1]


def test_a_model_that_fails_in_the_latest_run_keeps_its_trend_and_shifts(open_report):
    shifted_history()
    page = open_report()
    shifts = [line for line in printed_lines("history", "results") if "verdict" in line]
    assert "gone" in [line["name"] for line in shifts]
    assert_shows(page, shifts)
    type_filter(page, "failed")
    assert trend_on_show(page) == ("gone", 45)
    assert "no figure for it: crashed" in page.inner_text("#trends p")


def test_a_failure_brings_back_no_line_of_another_setting():
    for mode in ("training", "inference"):
        night("results", {"a": 1}, [Setting(mode=mode)])
    night("results", {"a": failure()}, [Setting(mode="training"), Setting(kind="accuracy")])
    *earlier, run = Results("results").runs()
    (line,) = content("results", run, earlier, None)["history"]["trends"]
    assert "training" in line["label"]


def test_the_chosen_trend_outlasts_a_filter_and_another_page(open_report):
    shifted_history()
    page = open_report()
    assert trend_on_show(page) == ("faster", 5)
    flat = page.locator("#trends option", has_text="flat").get_attribute("value")
    page.select_option("#trends select", flat)
    page.click("#failures summary")
    for typed, shown in [("f", ("flat", 7)), ("slower", ("slower", 12)), ("", ("flat", 7))]:
        type_filter(page, typed)
        assert trend_on_show(page) == shown
    assert "its last words" in page.inner_text("#failures")

    type_filter(page, "-gone")
    page.click("nav >> text=Cases")
    page.goto(write(Path("other.html"), "<p>Elsewhere").absolute().as_uri())
    page.go_back()
    assert trend_on_show(page) == ("flat", 7)
    assert page.input_value("#filter") == "-gone"
    assert column(page, "#cases", "model") == ["faster", "flat", "slower"]


def test_a_shift_leads_to_its_chart_under_a_filter_and_by_keyboard(open_report):
    shifted_history()
    page = open_report()
    type_filter(page, "regressed")
    assert column(page, "#shifts", "name") == ["gone", "slower"]
    page.click("#shifts td >> text=+20.0%")
    assert page.is_visible("#trends .main-svg >> nth=0")
    assert trend_on_show(page) == ("slower", 12)
    page.locator("#shifts th button").last.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert trend_on_show(page) == ("gone", 45)


def test_the_filter_finds_every_failure_and_can_leave_names_out(open_report):
    ended = {status: failure(status) for status in ("crashed", "oom", "skipped", "timeout")}
    night("results", {f"m{k}": one for k, one in enumerate(ended.values())} | BERTS)
    page = open_report()
    for typed, names in {
        "failed": ["m0", "m1", "m3"],
        "-failed -skipped": [*BERTS],
        "hf_bert": [*BERTS],
        "hf_Bert -large": ["hf_Bert"],
        '"hf_Bert"': ["hf_Bert"],
        'bert -"hf_Bert"': ["hf_Bert_large"],
    }.items():
        type_filter(page, typed)
        assert column(page, "#cases", "model") == names
        failures = page.locator("#failures summary b:visible").all_text_contents()
        assert failures == [name for name in names if name not in BERTS]


def test_charts_that_were_hidden_during_a_resize_come_back_in_their_place(open_report):
    made_up_fleet.fill("results", cases=18, nights=2)
    page = open_report()
    heights = "nodes => nodes.map(node => node.getBoundingClientRect().height)"
    before = page.locator(".chart:visible").evaluate_all(heights)
    type_filter(page, "no such model")
    page.set_viewport_size({"width": 1100, "height": 700})
    page.wait_for_selector("#workers .main-svg[width^='10']")
    type_filter(page, "")
    assert page.locator(".chart:visible").evaluate_all(heights) == before
    for chart in page.locator(".chart:visible").all():
        assert chart.locator(".main-svg").first.bounding_box() == chart.bounding_box()


def test_nine_changes_and_a_long_reason_are_all_in_view_and_in_print(open_report):
    names = [f"a_model_with_a_long_name_{k}" for k in range(8)]
    reason = f"AssertionError: {'the shapes of these tensors differ, ' * 4}in {'folder/' * 30}end"
    figures = {"batch_size": 8, "speedup": 2, "cold_start_s": 3, "peak_memory_bytes": 10**6}
    night("results", dict.fromkeys([*names, "wrecked"], 10), **figures)
    night(
        "results", dict.fromkeys(names, 20) | {"wrecked": failure() | {"reason": reason}}, **figures
    )
    page = open_report("--baseline", "results/night-0")
    assert len(lines(page, "#changes")) == 9
    assert reason in page.inner_text("#changes")
    assert reason in page.inner_text("#failures")
    assert cut_off(page, "#changes") == cut_off(page, "#failures") == []

    # A4, less its margins.
    page.set_viewport_size({"width": 718, "height": 1000})
    page.emulate_media(media="print")
    assert cut_off(page, "main") == []
