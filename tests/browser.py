"""Opening a report in headless Chromium. As a script: REPORT PICTURE takes its first screen."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


if __name__ == "__main__":
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 640})
        page.goto(Path(sys.argv[1]).resolve().as_uri())
        page.screenshot(path=sys.argv[2])
