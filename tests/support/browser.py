"""This module opens a page in a headless Chromium that makes no requests of its own."""

import shutil
from contextlib import contextmanager

from support.lab import unavailable

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def page(**options):
    """Yield a Playwright page in a new profile. `options` are those of `Browser.new_page`, such as `viewport`."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        unavailable("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            yield browser.new_page(**options)
        finally:
            browser.close()
