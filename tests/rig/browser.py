"""Headless Chromium, from Debian's packages."""

import os
import shutil

from selenium import webdriver

from tests.rig.needs import need

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1440,1100"
)


def start_browser():
    options = webdriver.ChromeOptions()
    for flag in [*FLAGS.split(), *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(need(shutil.which("chromedriver"), "chromedriver")))
