"""The system's Chromium, kept from reaching anything but loopback."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import PATH

DESKTOP, PHONE = {"width": 1360, "height": 860}, {"width": 390, "height": 800}
_OPTIONS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"),
    *("--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def chromium(home):
    with sync_playwright() as playwright:
        program, environment = shutil.which("chromium", path=PATH), {"PATH": PATH, "HOME": str(home)}
        browser = playwright.chromium.launch(executable_path=program, args=_OPTIONS, env=environment)
        yield browser
        browser.close()


def sign_in_link(machine, *options):
    return machine.cli("dashboard", "--no-open", *options).stdout.strip()
