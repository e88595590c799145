"""Headless Chromium on local files, through ChromeDriver's WebDriver interface."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request
from pathlib import Path

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--window-size=1360,900",
]
WAIT_UNTIL_DRAWN = """
const done = arguments[0];
addEventListener("unhandledrejection", (event) => done(String(event.reason)));
(function check() { document.body.dataset.drawn ? done(null) : setTimeout(check, 50); })();
"""


class Browser:
    def __init__(self, port, profile):
        self._url = f"http://127.0.0.1:{port}/session"
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        options = {
            "binary": shutil.which("chromium"),
            "args": [*FLAGS, *as_root, f"--user-data-dir={profile}"],
        }
        wanted = {
            "goog:chromeOptions": options,
            "goog:loggingPrefs": {"browser": "ALL"},
            "timeouts": {"script": 120_000},
        }
        self._url += "/" + self.call("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        with self._opener.open(urllib.request.Request(self._url + path, data, method=method)) as reply:
            return json.load(reply)["value"]

    def open(self, path):
        self.call("/url", {"url": Path(path).as_uri()})
        assert self.call("/execute/async", {"script": WAIT_UNTIL_DRAWN, "args": []}) is None

    def run(self, script, *args):
        return self.call("/execute/sync", {"script": script, "args": args})

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector
        )

    def act_on(self, selector, action="click", **body):
        (found,) = self.call("/element", {"using": "css selector", "value": selector}).values()
        self.call(f"/element/{found}/{action}", body)

    def drag_over_first_axis(self):
        """Selects the lower part of it in the parallel coordinates, and gives each line's opacity."""
        plot = "[...document.querySelectorAll('.plot')].find((plot) => plot.layout.meta === 'brush')"
        self.run(f"{plot}.scrollIntoView({{block: 'center'}})")
        box = self.run(f"return {plot}.querySelector('.nsewdrag').getBoundingClientRect().toJSON()")
        corners = [
            {
                "type": "pointerMove",
                "x": int(box["x"] + box["width"] * x),
                "y": int(box["y"] + box["height"] * y),
            }
            for x, y in ((0.02, 0.5), (0.2, 0.8), (0.3, 0.98))
        ]
        moves = [
            corners[0],
            {"type": "pointerDown", "button": 0},
            *corners[1:],
            {"type": "pointerUp", "button": 0},
        ]
        self.call("/actions", {"actions": [{"type": "pointer", "id": "mouse", "actions": moves}]})
        wait = f"(function check(done) {{ 'opacity' in {plot}.data[0] ? done() : setTimeout(check, 50, done); }})"
        self.call("/execute/async", {"script": f"{wait}(arguments[0])", "args": []})
        return self.run(f"return {plot}.data.map((line) => line.opacity)")

    def complaints(self):
        """Errors in the console since the last call. An attempt to fetch anything is one."""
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
