"""Opening a report in a headless browser. As a script: REPORT PICTURE takes its first screen."""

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
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def firefox(folder):
    """Playwright drives only its own build of Firefox, so this uses Mozilla's Marionette."""
    from marionette_driver.marionette import Marionette

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = str(folder / "gecko.log")
    client = Marionette(bin=FIREFOX, headless=True, port=port, workspace=str(folder), gecko_log=log)
    try:
        client.start_session()
        yield client
    finally:
        client.cleanup()


if __name__ == "__main__":
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(Path(sys.argv[1]).resolve().as_uri())
        page.screenshot(path=sys.argv[2])
