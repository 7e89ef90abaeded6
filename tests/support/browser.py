"""A headless Chromium, found on PATH."""

import shutil
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def browser_page(url):
    """Yield a page that is open at `url`. Fail afterwards if any of its scripts threw an error."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser, errors = playwright.chromium.launch(executable_path=CHROMIUM), []
        page = browser.new_page(viewport={"width": 1360, "height": 730})
        page.set_default_timeout(90_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        yield page
        assert not errors
