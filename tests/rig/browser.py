"""Headless Chromium, from Debian's packages, and the fleet page in it."""

import contextlib
import os
import shutil
from urllib.parse import urlencode

from selenium import webdriver
from selenium.webdriver.common.by import By

from roost.testing import wait_until
from tests.rig.needs import need

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1440,1100"
)


def start_browser():
    options = webdriver.ChromeOptions()
    for flag in [*FLAGS.split(), *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(flag)
    options.accept_insecure_certs = True  # the tests make their own authority
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(need(shutil.which("chromedriver"), "chromedriver")))


class FleetPage:
    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script

    def leave(self):
        self.run("if (location.protocol.startsWith('http')) sessionStorage.clear()")
        self.browser.get("about:blank")
        self.browser.get_log("browser")  # reading it empties it

    def sign_in(self, url, token):
        self.leave()
        self.browser.get(url)
        self.give_token(token)
        self.shows("#updated", "Updated")

    def give_token(self, token):
        wait_until(self.find("#token").is_displayed)
        self.find("#token").send_keys(token + "\n")

    def open(self, view, **params):
        """Go to an address, and wait until all that it asks for is answered."""
        script = """const [hash, done] = arguments;
            if (location.hash === hash) return done();
            addEventListener("hashchange", () => done(), { once: true });
            location.hash = hash"""
        self.browser.execute_async_script(script, f"#{view}?{urlencode(params)}".removesuffix("?"))
        self.settle()

    def settle(self):
        wait_until(lambda: self.texts("#updated") != [""] and not self.texts("[aria-busy=true]"))

    def refresh(self):
        """As the page does every 10 s, and whenever its tab comes into view."""
        self.run("dispatchEvent(new Event('visibilitychange'))")

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def follow(self, text):
        wait_until(lambda: self.browser.find_elements(By.LINK_TEXT, text))[0].click()

    def press(self, *keys):
        webdriver.ActionChains(self.browser).send_keys(*keys).perform()

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
        return [text.replace("\xa0", " ") for text in self.run(script, selector)]

    def rows(self, selector="main"):
        """The rows of the tables within an element, each by its headings."""
        script = """return [...document.querySelectorAll(`${arguments[0]} tbody tr`)].map((row) => Object.fromEntries(
            [...row.cells].map((cell) => [cell.dataset.label, cell.textContent.replaceAll("\\u00a0", " ")])))"""
        return self.run(script, selector)

    def facts(self, selector="main"):
        return dict(zip(self.texts(f"{selector} dt"), self.texts(f"{selector} dd"), strict=True))

    def shows(self, selector, words):
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: words in "".join(self.texts(selector)), 30)
        assert words in "".join(self.texts(selector))

    def submit(self, **fields):
        """Set some fields of the view's form, and send it."""
        script = """const form = document.querySelector("main form");
            for (const [name, value] of Object.entries(arguments[0])) {
                form.elements[name][typeof value === "boolean" ? "checked" : "value"] = value;
            }
            form.requestSubmit()"""
        self.run(script, fields)

    def colours(self, canvas, count, pitch_px=30):
        """Of the first squares of one zone of a map."""
        script = """const pen = document.querySelectorAll("canvas")[arguments[0]].getContext("2d");
            return arguments[1].map(x => [...pen.getImageData(x, 10, 1, 1).data.slice(0, 3)])"""
        wait_until(lambda: len(self.texts("canvas")) > canvas)
        return self.run(script, canvas, [10 + pitch_px * place for place in range(count)])

    def click_map(self, x, y):
        left, top = self.run("const { x, y } = document.querySelector('canvas').getBoundingClientRect(); return [x, y]")
        actions = webdriver.ActionChains(self.browser, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(int(left + x), int(top + y)).click()
        actions.perform()

    def script_errors(self):
        """All but the browser's notes of failed requests."""
        entries = self.browser.get_log("browser")
        return [each["message"] for each in entries if each["level"] == "SEVERE" and each["source"] != "network"]

    @contextlib.contextmanager
    def window(self, width_px, height_px):
        metrics = {"width": width_px, "height": height_px, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        try:
            yield
        finally:
            self.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
