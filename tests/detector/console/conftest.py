import pytest

from tests.detector.console.running import Console
from tests.detector.triage.conftest import no_settings_from_outside, state  # noqa: F401
from tests.support.needs import program

# Without these, Chromium calls its maker at every start.
QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


@pytest.fixture
def start_console(tmp_path):
    """Starts `rhowatch console ARGUMENTS` on a free port."""
    consoles = []

    def start(*arguments, **options):
        consoles.append(Console(tmp_path, *arguments, **options))
        return consoles[-1]

    yield start
    for console in consoles:
        console.stop()


# Not for the session: while Playwright is up, its event loop keeps asyncio.run from working in this thread.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    chromium = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails its test on a script's error or a breach of the content security policy."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    page.context.close()
    assert not faults
