"""Chromium, for the tests of the report and of the labelling page."""

import shutil

import pytest

MARKUP = "<img src=x onerror=\"document.title='ran'\"></style></svg>{{ 7 * 7 }}&amp;"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("There is no chromium.")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)
