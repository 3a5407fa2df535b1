"""The page in a real browser. Every test also fails on a console error or a request to another origin."""

import json
import re
import subprocess
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from playhead.eventlog.factory import open_log
from playhead.projections.views import STATES
from tests.support.process import PLAYHEAD, wait_until

MARKUP = '<img src=x onerror="alert(1)"><b>&amp;#?'
TIMEOUT_MS = 60_000

expect.set_options(timeout=TIMEOUT_MS)


def build_pod_record(name, app, cpu, **fields):
    return {
        "type": "PodSubmitted",
        "pod": name,
        "app": app,
        "queue": "root.batch",
        "requests": {"cpu": cpu},
    } | fields


HISTORY = [
    {"type": "NodeAdded", "node": "n1", "capacity": {"cpu": "8"}, "labels": {"note": MARKUP}},
    build_pod_record("early-0", "early", "8", runs_for=400),
    build_pod_record("late-0", "late", "4", at=200),
    build_pod_record(MARKUP, MARKUP, "1", at=600, user=MARKUP),
    *(build_pod_record(f"wide-{n}", "wide", "7", at=1000) for n in range(60)),
]


@pytest.fixture(scope="module")
def history_log(simulate_log):
    return simulate_log(HISTORY)


@pytest.fixture(scope="module")
def url(start_ui, history_log):
    return start_ui(history_log)


@pytest.fixture
def visit(browser):
    context, errors = browser.new_context(viewport={"width": 1400, "height": 900}), []
    context.set_default_timeout(TIMEOUT_MS)

    def open_page(url, expected_statuses=(), **view_state):
        def on_console_message(message):
            if message.type == "error" and not any(
                f"status of {code}" in message.text for code in expected_statuses
            ):
                errors.append(message.text)

        page = context.new_page()
        page.on("console", on_console_message)
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        page.on("request", lambda request: request.url.startswith(url) or errors.append(request.url))
        page.goto(f"{url}#{urlencode(view_state)}")
        return page

    open_page.context = context
    yield open_page
    for page in context.pages:
        page.title()  # a round trip, which delivers what the page has reported
    reported_errors = list(errors)  # a page that keeps polling without its routes may report errors
    context.unroute_all(behavior="ignoreErrors")
    context.close()
    assert reported_errors == []


def locate_column(page, column_number, selector="#list"):
    return page.locator(f"{selector} tbody td:nth-child({column_number})")


def wait_for_route_handler(page, condition):
    """Wait for `condition`, calling the browser meanwhile: route handlers run only during such calls."""
    wait_until(lambda: page.title() is not None and condition())


def drag_playhead(page, *fractions):
    expect(page.locator("#plot-used")).to_have_attribute("d", re.compile("H1000"))
    box = page.locator("#slider").bounding_box()
    page.mouse.move(box["x"] + box["width"] - 1, box["y"] + 50)
    page.mouse.down()
    for fraction in fractions:
        page.mouse.move(box["x"] + box["width"] * fraction, box["y"] + 50, steps=5)
    page.mouse.up()


def test_dragged_position_survives_reload_until_live_is_clicked(visit, url):
    page = visit(url)
    expect(locate_column(page, 1).first).to_have_text("wide")
    drag_playhead(page, 0.3)
    expect(locate_column(page, 1)).to_have_text(["late", "early"])
    expect(locate_column(page, 5)).to_have_text(["1", "0"])
    expect(locate_column(page, 4, "#queues")).to_have_text(["1", "1"])
    at = page.evaluate("import('./static/view_state.js').then((module) => module.getViewState().at)")
    expect(page).to_have_url(f"{url}#{urlencode({'at': at})}")  # it lags behind the drag
    page.reload()
    expect(locate_column(page, 1)).to_have_text(["late", "early"])
    page.get_by_role("button", name="Live").click()
    expect(locate_column(page, 4, "#queues")).to_have_text(["60", "60"])


def test_meters_show_allocated_and_reserved_separately(visit, start_ui, simulate_log):
    gang = {"task_groups": [{"name": "worker", "members": 3, "requests": {"cpu": "2"}}]}
    records = [
        HISTORY[0],
        {"type": "ApplicationSubmitted", "app": "train", "queue": "root.batch", "gang": gang},
        build_pod_record("train-0", "train", "2", task_group="worker"),
        build_pod_record("later", "later", "1", at=100),
    ]
    page = visit(start_ui(simulate_log(records)), tab="nodes", at="2025-01-01T00:00:50")
    expect(locate_column(page, 4)).to_have_text(["2 of 8 · reserved 4"])
    expect(locate_column(page, 5, "#queues")).to_have_text(["2 · reserved 4"] * 2)
    gauge, used, allocated = (
        page.locator(f"#list {selector}").bounding_box() for selector in (".gauge", ".used", ".allocated")
    )
    assert (used["width"], allocated["width"]) == pytest.approx(
        (gauge["width"] * 6 / 8, gauge["width"] * 2 / 8), abs=1
    )
    assert (allocated["x"], allocated["y"]) == (used["x"], used["y"])


def test_keyboard_moves_playhead_and_zooms(visit, url):
    page = visit(url)
    slider = page.get_by_role("slider")
    expect(slider).to_have_attribute("aria-valuetext", "Live")
    slider.press("Home")
    expect(locate_column(page, 1)).to_have_text(["early"])
    for _ in range(3):
        slider.press("PageUp")
    expect(locate_column(page, 1)).to_have_text(["late", "early"])
    initial_ticks = page.locator("#ticks").inner_text()
    slider.press("+")
    expect(page.locator("#ticks")).not_to_have_text(initial_ticks, use_inner_text=True)
    slider.press("End")
    expect(locate_column(page, 1).first).to_have_text("wide")


def test_stale_response_does_not_replace_newer_one(visit, url):
    page, delayed_routes = visit(url), []
    expect(locate_column(page, 1).first).to_have_text("wide")
    page.route(re.compile(r"/apps\?.*at="), lambda route: delayed_routes.append(route), times=1)
    drag_playhead(page, 0.7, 0.1)
    expect(locate_column(page, 2, "#queues")).to_have_text(["1", "1"])
    wait_for_route_handler(page, lambda: delayed_routes)
    with page.expect_response(delayed_routes[0].request.url):
        delayed_routes[0].continue_()
    expect(locate_column(page, 1)).to_have_text(["early"])


def test_details_panel_lists_consumers_and_links_move_playhead(visit, url):
    page = visit(url)
    page.get_by_role("link", name="wide", exact=True).click()
    expect(page.locator("#details .diagnosis")).to_contain_text("60 pods wait")
    expect(locate_column(page, 1, "#details")).to_have_count(20)
    page.locator("#details .diagnosis").get_by_role("link", name="late").first.click()
    expect(locate_column(page, 2, "#details")).to_have_text(["Allocated"])
    expect(page.locator("#details h2")).to_contain_text(
        "late"
    )  # the explanation and the pods load separately
    page.locator("#details ol a").first.click()
    expect(locate_column(page, 2)).to_have_text(["Starting", "New"])
    page.go_back()
    expect(locate_column(page, 1).first).to_have_text("wide")


def test_lists_are_filtered_and_paginated(visit, url):
    page = visit(url, tab="pods")
    expect(locate_column(page, 1)).to_have_text([f"wide-{n}" for n in range(50)])
    page.get_by_role("button", name="Next").click()
    expect(locate_column(page, 1)).to_have_text(
        [*(f"wide-{n}" for n in range(50, 60)), "late-0", MARKUP, "early-0"]
    )
    expect(page.get_by_role("button", name="Next")).to_be_disabled()
    page.get_by_label("State").select_option("Pending")
    expect(locate_column(page, 1)).to_have_text([f"wide-{n}" for n in range(50)])
    page.get_by_role("button", name="Next").click()
    expect(locate_column(page, 1)).to_have_text([f"wide-{n}" for n in range(50, 60)])
    page.get_by_label("Exact name").fill("wide-7")
    page.keyboard.press("Enter")
    expect(locate_column(page, 1)).to_have_text(["wide-7"])


def test_markup_in_names_and_labels_is_escaped(visit, url):
    page = visit(url)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("#details h2")).to_have_text(re.compile(f"^{re.escape(MARKUP)} (Starting|Running)"))
    expect(locate_column(page, 1, "#details")).to_have_text([MARKUP])
    assert page.locator("main img, main b").count() == 0
    page.get_by_role("button", name="Nodes").click()
    expect(page.locator("#list tbody")).to_contain_text(f"note={MARKUP}")
    assert page.locator("main img, main b").count() == 0
    assert "default-src 'none'" in page.request.get(url).headers["content-security-policy"]


def test_invalid_position_in_url_shows_error(visit, url):
    page = visit(url, expected_statuses=[400], at="yesterday-ish", tab="constructor")
    expect(page.locator("#list .error")).to_contain_text("is not an event number")


def test_page_works_behind_path_prefix(visit, url):
    def strip_prefix(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace("/tools/playhead/", "/")))

    visit.context.route("**/*", strip_prefix)
    page = visit(f"{url}tools/playhead/")
    expect(locate_column(page, 1).first).to_have_text("wide")


def test_token_is_requested_once_and_never_appears_in_urls(visit, start_ui, history_log):
    page, urls = visit(start_ui(history_log, token="open-sesame"), expected_statuses=[401]), []
    page.on("request", lambda request: urls.append(request.url))
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("rejected that token")).to_be_visible()
    page.get_by_label("Token").fill("open-sesame ")
    page.keyboard.press("Enter")
    expect(locate_column(page, 1).first).to_have_text("wide")
    page.reload()
    expect(locate_column(page, 1).first).to_have_text("wide")
    assert not any("sesame" in request_url for request_url in [*urls, page.url])
    assert page.evaluate("localStorage.length") == 0


def test_page_updates_when_new_events_arrive(visit, run_playhead):
    process = run_playhead()
    page = visit(f"http://127.0.0.1:{process.port}/")
    expect(page.locator("#list")).to_contain_text("No applications")
    lines = "\n".join(map(json.dumps, [HISTORY[0], build_pod_record("a-0", "a", "2")]))
    subprocess.run([*PLAYHEAD, "emit", "-", "--log", process.log], input=lines, text=True, check=True)
    expect(locate_column(page, 1)).to_have_text(["a"])
    expect(page.locator("#scale-used")).to_have_text("8 cpu")
    page.close()


def test_page_displays_kafka_log(visit, start_ui, history_log, kafka):
    subprocess.run([*PLAYHEAD, "copy", history_log, location := kafka.generate_log_location()], check=True)
    page = visit(start_ui(location))
    expect(locate_column(page, 1).first).to_have_text("wide")
    drag_playhead(page, 0.3)
    expect(locate_column(page, 1)).to_have_text(["late", "early"])


def test_page_lists_every_state(visit, url):
    page_states = visit(url).evaluate("import('./static/state_order.js').then((module) => module.STATES)")
    assert {kind: set(states) for kind, states in page_states.items()} == {
        kind: set(STATES[kind]) - {"Finished"} for kind in ("apps", "pods", "nodes")
    }


def test_empty_log_shows_empty_state(visit, start_ui, tmp_path):
    open_log(str(tmp_path / "log.db"), create=True).close()
    page = visit(start_ui(tmp_path / "log.db"))
    expect(page.locator("#timeline")).to_contain_text("The log has no events yet")
    page.get_by_role("slider").click()
    page.keyboard.press("Home")
    expect(page.locator("#list")).to_contain_text("No applications")


def test_request_is_retried_after_503(visit, url):
    is_busy, rejected_routes = True, []

    def handle_route(route):
        if is_busy:
            rejected_routes.append(route)
            route.fulfill(status=503, json={"error": "busy"})
        else:
            route.continue_()

    visit.context.route(re.compile(r"/apps\?"), handle_route)
    page = visit(url, expected_statuses=[503], at="2030-01-01")
    expect(page.locator("#list .error")).to_have_text("busy")
    wait_for_route_handler(
        page, lambda: len(rejected_routes) > 2
    )  # two come from the page load; the third is a retry
    is_busy = False
    expect(locate_column(page, 1).first).to_have_text("wide")
