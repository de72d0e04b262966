"""The curves of a sweep, in a browser."""

from benchfleet.schemas.setting import Setting
from tests.scheduler.analysis.report.reading import drawn, type_filter
from tests.support.stores import make_plan, make_row, store_run


def figures(case):
    setting = case.setting
    if setting.generate:
        return {"latency_ms": 99.0, "ttft_ms": setting.prompt_tokens / 2, "tpot_ms": 1.0}
    if size := setting.world_size:
        rate = 100.0 + 80 * (size - 1)
        return {
            "latency_ms": 5.0,
            "throughput_per_s": rate,
            "scaling_efficiency": rate / size / 100,
        }
    return {"latency_ms": setting.params["<b>n"] / 4}


def test_whatever_was_swept_is_drawn(open_report):
    settings = [Setting(params={"<b>n": n}) for n in (512, 64, 128)]
    settings += [Setting(prompt_tokens=n) for n in (8, 16)]
    settings += [Setting(world_size=n) for n in (1, 2, 4)]
    plan = make_plan(["model"], settings=settings)
    run = store_run("results", plan, rows={"model": None})
    for case in plan.cases:
        run.add(make_row(run, case, **case.setting.columns("cpu"), **figures(case)))
    page = open_report()
    assert page.locator("#curves option").all_text_contents() == [
        "model: step ms by <b>n",
        "model: ms to the first token by prompt_tokens",
        "model: ms for each later token by prompt_tokens",
    ]
    assert drawn(page, "curves") == [[64, 128, 512], [16, 32, 128]]
    assert page.text_content("#curves .xtitle") == "<b>n"
    assert drawn(page, "scaling") == [[1, 2, 4], [100, 180, 340]]
    assert page.locator("#scaling .textpoint").all_text_contents()[-1].startswith("85")
    type_filter(page, "-n=128")
    assert drawn(page, "curves") == [[64, 512], [16, 128]]
    type_filter(page, "")
    page.select_option("#curves select", index=1)
    assert drawn(page, "curves") == [[8, 16], [4, 8]]
    type_filter(page, "absent")
    assert page.text_content("#curves p") == "No case matches the filter."
