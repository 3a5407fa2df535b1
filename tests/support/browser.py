"""A real Chromium, from PATH."""

import shutil
from contextlib import contextmanager

import pytest

from tests.support.services import skip_unavailable

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        skip_unavailable("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")  # Playwright keeps an event loop running, which would break asyncio.run
def browser():
    with launch_chromium() as launched:
        yield launched
