"""The page as it is read each morning, on a wide screen or a phone."""

from tests.scheduler.analysis.report.reading import (
    assert_shows,
    column,
    drawn,
    printed_lines,
    type_filter,
)
from tests.support.files import failure, night

LONG = "a_model_with_a_very_long_name_that_does_not_fit_a_phone"


def nights():
    for day in range(12):
        models = {"old": 100 + 30 * (day >= 6), "news": 100 + 50 * (day == 11), "back": 10}
        models[LONG] = failure() | {"reason": "killed by SIGABRT"} if day == 11 else 20
        night("results", {n: one for n, one in models.items() if n != "back" or day not in (2, 3)})


def test_it_opens_on_what_is_new_and_agrees_with_history(open_report):
    nights()
    page = open_report()
    assert page.locator("main section:visible").first.get_attribute("id") == "changes"
    assert column(page, "#changes", "name")[:3] == [LONG, "news", "old"]
    assert_shows(page, [one for one in printed_lines("history", "results") if "then" in one])
    type_filter(page, "SIGABRT")
    assert column(page, "#changes", "name") == [LONG]
    type_filter(page, '"back"')
    assert drawn(page, "trends")[1][:4] == [10, 10, None, 10]


def test_back_restores_the_filter_and_the_bar_hides_no_heading(open_report):
    nights()
    page = open_report()
    type_filter(page, "old")
    page.click("nav a[href='#trends']")
    bar, heading = (page.locator(one).bounding_box() for one in ("nav", "#trends h2"))
    assert heading["y"] >= bar["y"] + bar["height"]
    type_filter(page, "news")
    page.go_back()
    page.wait_for_function("document.getElementById('filter').value === 'old'")
    assert column(page, "#changes", "name") == ["old"]


def test_on_a_dark_phone_names_stay_beside_their_figures(open_report):
    nights()
    page = open_report()
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 400, "height": 800})
    ground = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, ground[4:-1].split(","))) < 60
    table = page.locator("#changes .table").first
    table.evaluate("node => { node.scrollLeft = node.scrollWidth }")
    name = table.locator("td.name").first.bounding_box()
    assert 0 <= name["x"] < name["x"] + name["width"] < 300
    page.wait_for_function("document.querySelector('#trends .chart').layout.width < 400")
    assert page.locator("#trends .nsewdrag").bounding_box()["width"] > 200
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
