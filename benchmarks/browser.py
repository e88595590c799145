"""Headless Chromium, through ChromeDriver's WebDriver interface. It reaches loopback and local files only."""

import base64
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--blink-settings=primaryPointerType=4,availablePointerTypes=4",  # A mouse.
    "--window-size=1360,900",
]
KEYS = {"Tab": "\ue004", "Enter": "\ue007", "Escape": "\ue00c"}
IS_AT_REST = 'document.body.dataset.drawing === "no"'
HAS_PLOTS = """[...document.querySelectorAll("figure")].every((each) => {
        const { top, bottom } = each.getBoundingClientRect();
        return top > innerHeight || bottom < 0 || each.querySelector(".main-svg");
    })"""


class Browser:
    def __init__(self, port, profile):
        self._url = f"http://127.0.0.1:{port}/session"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        options = {
            "binary": shutil.which("chromium-headless-shell"),
            "args": [*FLAGS, *as_root, f"--user-data-dir={profile}"],
        }
        wanted = {
            "browserName": "chrome-headless-shell",
            "goog:chromeOptions": options,
            "goog:loggingPrefs": {"browser": "ALL"},
            "timeouts": {"script": 120_000, "implicit": 60_000},
        }
        self._url += "/" + self.call("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        try:
            with self._opener.open(urllib.request.Request(self._url + path, data, method=method)) as reply:
                return json.load(reply)["value"]
        except urllib.error.HTTPError as error:
            raise RuntimeError(json.load(error)["value"]["message"]) from None

    def devtools(self, command, **parameters):
        return self.call("/goog/cdp/execute", {"cmd": command, "params": parameters})

    def visit(self, url):
        """Loads it anew, even if only its fragment differs."""
        self.call("/url", {"url": "about:blank"})
        self.call("/url", {"url": url})

    def open(self, path):
        self.visit(Path(path).as_uri())
        self.settle()

    def settle(self, is_live=False):
        """A live page may never rest, if news comes faster than a loaded machine draws it."""
        self.until(HAS_PLOTS if is_live else f"{IS_AT_REST} && {HAS_PLOTS}")

    def run(self, script, *args):
        return self.call("/execute/sync", {"script": script, "args": args})

    def until(self, expression, *args, timeout_s=120):
        """The expression's value, once that is true."""
        deadline = time.monotonic() + timeout_s
        while not (value := self.run(f"return {expression}", *args)):
            if time.monotonic() > deadline:
                shown = self.run("return (document.querySelector('dialog[open]') ?? document.body).innerText")
                shown = " ".join(shown.split())[:1500]
                raise TimeoutError(f"{expression} {args}\n{self.complaints()}\n{shown}")
            time.sleep(0.05)
        return value

    def sees(self, selector, text=""):
        """Waits until a visible element has that text."""
        self.until(
            """[...document.querySelectorAll(arguments[0])]
                .some((each) => each.checkVisibility() && each.textContent.includes(arguments[1]))""",
            selector,
            text,
        )

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector
        )

    def _act_on(self, selector, action, **body):
        (found,) = self.call("/element", {"using": "css selector", "value": selector}).values()
        self.box(selector)
        self.call(f"/element/{found}/{action}", body)

    def click(self, selector):
        self._act_on(selector, "click")

    def fill(self, selector, text):
        self._act_on(selector, "clear")
        self._act_on(selector, "value", text=str(text))

    def press(self, *keys):
        actions = [
            {"type": kind, "value": KEYS.get(key, key)} for key in keys for kind in ("keyDown", "keyUp")
        ]
        self.call("/actions", {"actions": [{"type": "key", "id": "keyboard", "actions": actions}]})

    def box(self, selector):
        """Scrolls to it, and gives its place in the window."""
        found = "document.querySelector(arguments[0])"
        script = (
            f"{found}.scrollIntoView({{block: 'center'}}); return {found}.getBoundingClientRect().toJSON()"
        )
        return self.run(script, selector)

    def point(self, selector, *places, presses=False):
        """Moves the mouse through places in the element, each as shares of its width and its height."""
        box = self.box(selector)
        moves = [
            {
                "type": "pointerMove",
                "x": int(box["x"] + box["width"] * x),
                "y": int(box["y"] + box["height"] * y),
            }
            for x, y in places
        ]
        if presses:
            down, up = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
            moves = [moves[0], {"type": "pause", "duration": 150}, down, *moves[1:], up]
        self.call("/actions", {"actions": [{"type": "pointer", "id": "mouse", "actions": moves}]})

    def drag(self, selector, start, end):
        middle = [(first + last) / 2 for first, last in zip(start, end, strict=True)]
        self.point(selector, start, middle, end, presses=True)

    def resize(self, width, height):
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("/screenshot")))

    def complaints(self):
        """Errors in the console since the last call. A breach of the page's policy is one."""
        return [
            entry["message"]
            for entry in self.call("/se/log", {"type": "browser"})
            if entry["level"] == "SEVERE"
        ]


@contextlib.contextmanager
def chromium(profile):
    command = ["chromedriver", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as driver:
        try:
            port = next(
                found[1]
                for line in driver.stdout
                if (found := re.search(r"successfully on port (\d+)", line))
            )
            browser = Browser(port, profile)
            yield browser
            browser.call("", method="DELETE")
        finally:
            os.killpg(driver.pid, signal.SIGKILL)
