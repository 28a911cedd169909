import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.recorded import write
from tests.running import missing


@pytest.fixture(scope="module")
def visit():
    """Opens a file offline. No page may log a message, raise, open a dialog or load anything."""
    if not (program := shutil.which("chromium")):
        missing("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def open_page(path, **options):
            page = browser.new_context(offline=True, **options).new_page()
            page.faults = []
            for event in ("console", "pageerror", "dialog", "request"):
                page.on(event, page.faults.append)
            page.goto(path.as_uri())
            assert [fault.url for fault in page.faults] == [path.as_uri()]
            page.faults.clear()
            return page

        yield open_page
        browser.close()


@pytest.fixture
def made(visit, dlbench):
    """Opens the page of some files, each given as its groups, or those and its header's fields."""

    def make(*files, **options):
        for number, file in enumerate(files):
            groups, header = file if isinstance(file, tuple) else (file, {})
            write(dlbench.folder / f"{number}.jsonl", groups, **header)
        names = [f"{number}.jsonl" for number in range(len(files))]
        dlbench.run("report", *names, "--format=html", "--output=page.html")
        return visit(dlbench.folder / "page.html", **options)

    return make
