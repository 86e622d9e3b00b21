"""Fixtures for the tests that drive the dashboard in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = 15_000


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need chromium on PATH"
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a breach of the content security policy or a request elsewhere."""
    faults, origins = [], set()
    with browser.new_context(locale="en-US", timezone_id="America/New_York") as context:
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.expose_function("reportFault", lambda text: faults.append(text))
        page.add_init_script(
            "addEventListener('securitypolicyviolation', e => reportFault(e.violatedDirective))"
        )
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield page
        assert faults == []
        assert origins == {page.url.split("/")[2]}
