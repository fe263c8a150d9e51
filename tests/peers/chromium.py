"""A real Chromium, driven by Playwright and kept off the network."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from filelock import FileLock
from playwright.sync_api import sync_playwright

from tests.peers.installing import PEERS, unavailable

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def running_chromium():
    program = _installed()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def _found():
    return next(filter(None, map(shutil.which, _PROGRAMS)), None)


def _installed():
    PEERS.mkdir(exist_ok=True)
    with FileLock(PEERS / "chromium.lock"):
        if not _found():
            if not shutil.which("apt-get") or os.geteuid():
                unavailable("chromium is not on PATH, and installing it needs apt-get and root")
            _apt("update")
            _apt("install", "--no-install-recommends", "chromium", "fonts-liberation")
    return _found()


def _apt(*arguments):
    done = subprocess.run(
        ["apt-get", "-qy", "-o", "DPkg::Lock::Timeout=300", *arguments],
        env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        unavailable(f"Chromium could not be installed: {(done.stderr or done.stdout).strip()[-500:]}")
