"""Follows docs/tutorial.md as a reader does: it saves each file and types each command.

    python tests/project/tutorial.py    # writes the real output into the page, and remakes its pictures

The pictures need chromium-headless-shell and chromedriver.
"""

import contextlib
import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/tutorial.md"
WIDTH = 100
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```|^!\[[^]]*\]\(([^)]*)\)", re.DOTALL | re.MULTILINE)


class Reader:
    """`environment` decides which `python` and `tune` the commands find."""

    def __init__(self, folder, environment):
        self.folder = folder
        self._where = {"cwd": folder, "env": environment, "text": True, "stdin": subprocess.DEVNULL}

    def follow(self, page, look=lambda picture: None):
        """Gives the page with each command's output below it. `look` is called at each picture."""

        def step(found):
            language, block, picture = found.groups()
            if picture:
                look(picture)
            elif language == "python":
                (self.folder / re.match(r"# (\S+)", block)[1]).write_text(block)
            else:
                commands = re.findall(r"^\$ (.*)", block, re.MULTILINE)
                return "```console\n" + "".join(f"$ {each}\n{self.type(each)}" for each in commands) + "```"
            return found[0]

        return BLOCK.sub(step, page)

    def type(self, command):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["bash", "-o", "pipefail", "-c", command], **output, **self._where)
        assert done.returncode == 0, f"$ {command}\n{done.stdout}"
        lines = done.stdout.replace(f"{self.folder}/", "").splitlines()
        return "".join(
            textwrap.fill(line, WIDTH, break_on_hyphens=False, break_long_words=False) + "\n"
            for line in lines
        )

    @contextlib.contextmanager
    def serving(self):
        """Gives the dashboard's link."""
        command = ["tune", "serve", "--port", "0", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, **self._where) as server:
            try:
                yield json.loads(server.stdout.readline())["link"]
            finally:
                server.terminate()


def take_picture(browser, link, path):
    browser.resize(1200, 760)
    browser.visit(link)
    browser.click(".entry a")
    browser.sees("[data-part=baseline] h2")
    browser.run("scrollTo(0, 0)")
    if path.stem == "tutorial-curves":
        browser.resize(1200, 520)
        browser.run(
            "document.querySelector('[data-part=curves0] section').scrollIntoView(); scrollBy(0, -60)"
        )
    elif path.stem == "tutorial-trial":
        browser.fill("#filter", "status=stopped")
        browser.sees("#trials tbody tr:first-child", "stopped")
        browser.click("#trials tbody [data-open]")
        browser.until("document.querySelector('#trial figure .js-line')")
    browser.settle()
    browser.screenshot(path)


def remake(folder):
    chromium = runpy.run_path(str(ROOT / "benchmarks/browser.py"))["chromium"]
    programs = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    reader = Reader(folder, {**os.environ, "PATH": programs})
    with reader.serving() as link, chromium(folder / "profile") as browser:
        page = reader.follow(PAGE.read_text(), lambda name: take_picture(browser, link, PAGE.parent / name))
    PAGE.write_text(page)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        remake(Path(temporary).resolve())
