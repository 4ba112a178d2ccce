"""A real Chromium, which notes every error and request of the page that it shows."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
_INSTALLED = Path(__file__).parents[2] / ".programs" / "bin"  # by scripts/install-programs


def program(*names):
    """Its path. CI installs every program, so there a missing one is a failure, not a skip."""
    folders = os.pathsep.join([str(_INSTALLED), *os.get_exec_path()])
    if found := next(filter(None, (shutil.which(name, path=folders) for name in names)), None):
        return found
    return missing(names[0])


def missing(what):
    give_up = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
    give_up(f"no {what}: run scripts/install-programs")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@pytest.fixture(scope="module")
def browser():
    """For one module only: while it is open, Playwright's event loop is the running one."""
    with chromium() as opened:
        yield opened


def visit(browser, url, **options):
    """The page, with `.problems`: errors, dialogs, and requests for anything but itself."""
    page = browser.new_page(**options)
    page.problems = []
    page.on("pageerror", lambda error: page.problems.append(error))
    page.on("dialog", lambda dialog: (page.problems.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: line.type == "error" and page.problems.append(line.text))
    page.on("request", lambda r: r.is_navigation_request() or page.problems.append(r.url))
    page.goto(url)
    return page
