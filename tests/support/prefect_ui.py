"""These helpers work Prefect's UI in a browser."""

import os
from contextlib import contextmanager

from support import browser


@contextmanager
def signed_in():
    credentials = dict(zip(("username", "password"), os.environ["PREFECT_API_AUTH_STRING"].split(":"), strict=True))
    with browser.page(viewport={"width": 1400, "height": 1000}, http_credentials=credentials) as page:
        page.set_default_timeout(120_000)
        # With only loopback, Chromium says that it is offline, and the UI would wait.
        page.add_init_script("Object.defineProperty(navigator, 'onLine', {value: true})")
        page.goto(os.environ["PREFECT_API_URL"].removesuffix("/api"))
        page.locator("input[type=password]").fill(os.environ["PREFECT_API_AUTH_STRING"])
        page.keyboard.press("Enter")
        page.wait_for_url("**/dashboard*")
        yield page


def press(page, button, route):
    """The testbed's stock server, on SQLite, answers 503 to a request that meets another's write."""
    for _ in range(10):
        with page.expect_response(f"**/{route}") as sent:
            page.get_by_role("button", name=button).click()
        if sent.value.status != 503:
            break
    assert sent.value.ok, sent.value.text()
