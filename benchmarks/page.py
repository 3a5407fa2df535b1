"""From each action on the web page to its result in Chromium, while pods come and go.

python -m benchmarks.page [--kafka] [--pods 150000]
"""

import time
from collections.abc import Iterator
from statistics import median

import click

from benchmarks.busy import run_busy_scheduler
from tests.support.browser import launch_chromium

_TIMEOUT_MS = 120_000


def perform_actions(page, url: str, event_number: int) -> Iterator[str]:
    """Perform each action on `page`, and yield its name once its result is displayed."""

    def wait_for_text(selector: str, text: str = "") -> None:
        found = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
        page.wait_for_function(found, arg=[selector, text], timeout=_TIMEOUT_MS)

    def click_element(selector: str) -> None:
        page.dispatch_event(selector, "click")

    page.goto(url)
    wait_for_text("#queues tbody", "root")
    wait_for_text("#list tbody", "app-")
    yield "open: queues and applications"
    wait_for_text("#plot-used[d*=H1000]")
    yield "then the whole timeline"
    click_element("#tabs [value=pods]")
    wait_for_text("#list tbody", "pod-")
    yield "list the pods"
    click_element("#list .pager button:last-child")
    wait_for_text("#list .pager", "Page 2")
    yield "the next page"
    click_element("#list tbody a")
    wait_for_text("#details ol li")
    yield "a pod's timeline"
    click_element("#close-details")
    page.fill("#seek input", str(event_number))
    page.press("#seek input", "Enter")
    wait_for_text("#position", f"event {event_number:,}")
    wait_for_text("#list .rows[aria-busy=false]")
    yield "go to a past time"


@click.command(help=__doc__)
@click.option("--kafka", is_flag=True, help="Start a broker and keep the log on it.")
@click.option("--pods", default=150_000, show_default=True)
@click.option("--changes", default=500, show_default=True, help="Pods that come or go each second.")
@click.option("--visits", default=5, show_default=True)
def main(kafka: bool, pods: int, changes: int, visits: int) -> None:
    seconds: dict[str, list[float]] = {}
    with run_busy_scheduler(pods, changes, kafka) as (url, events), launch_chromium() as browser:
        for visit in range(visits):
            with browser.new_context(bypass_csp=True) as context:  # wait_for_function evaluates a script
                page, started = context.new_page(), time.perf_counter()
                for action in perform_actions(page, url, events - visit * events // 10 // visits):
                    seconds.setdefault(action, []).append(time.perf_counter() - started)
                    started = time.perf_counter()
    click.echo(f"{'':32}{'first s':>9}{'median s':>9}")
    for action, times in seconds.items():
        click.echo(f"{action:32}{times[0]:9.2f}{median(times):9.2f}")


if __name__ == "__main__":
    main()
