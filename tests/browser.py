"""Start a headless browser, in which a test can open a report.

`python tests/browser.py REPORT PICTURE` saves the first screen of a report as a picture.
"""

import shutil
import socket
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")


@contextmanager
def chromium():
    """Start the system's Chromium, and give Playwright's handle on it."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def firefox(folder):
    """Start the system's Firefox with its profile in `folder`, and give a client that drives it.

    Playwright drives only its own build of Firefox, so the client is Mozilla's Marionette.
    """
    from marionette_driver.marionette import Marionette

    with socket.create_server(("127.0.0.1", 0)) as probe:  # Port 0 asks for any free port.
        port = probe.getsockname()[1]
    log = str(folder / "gecko.log")
    client = Marionette(bin=FIREFOX, headless=True, port=port, workspace=str(folder), gecko_log=log)
    try:
        client.start_session()
        yield client
    finally:
        client.cleanup()


if __name__ == "__main__":
    report, picture = sys.argv[1:]
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(Path(report).resolve().as_uri())
        page.screenshot(path=picture)
