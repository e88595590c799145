import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import tutorial

ROOT = Path(__file__).parents[2]
RECORDS_OF_PIP = ("RECORD", "direct_url.json")

SMALLER = {
    "EPOCHS = 20": "EPOCHS = 4",
    "search.py 12": "search.py 3",
    # The search is killed once it has begun a new trial, and long before it could end.
    "search.py 60 >": "search.py 1000 >",
    "sleep 5; kill -9 $!": "while kill -0 $! && [ ! -d tune_results/digits/trial_00003 ]; do sleep 0.02; done; kill -9 $!; wait",
    "search.py 60": "search.py 6",
    "$ tune confirm digits": "$ tune confirm digits --top 1 --repeats 2",
}


def call(*command, **how):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_a_wheel(folder):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)  # By way of the sdist.
    return next(folder.glob("*.whl"))


def from_git(folder):
    # As in the tutorial. Without a host, the pip that comes with Python 3.11 refuses this form.
    return "tune-hpo[demo,serve] @ git+" + ROOT.as_uri().replace("file://", "file://localhost")


@pytest.fixture(scope="module")
def proven():
    """The installed code that has passed. On a clean clone, both sources give the same, byte for byte."""
    return []


@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_the_tutorial_works_outside_the_checkout(tmp_path, source, require, proven):
    if source is from_git:
        require(shutil.which("git") and (ROOT / ".git").exists(), "git and a git checkout")
    site = tmp_path / "site-packages"
    alone = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]
    call(sys.executable, "-m", "pip", "install", *alone, "--target", site, source(tmp_path / "dist"))
    folders = {path.name for path in site.iterdir() if not path.name.endswith(".dist-info")}
    assert folders == {"bin", "hydra_plugins", "tune"}
    # With an __init__.py there, Hydra would find no other package's plug-ins.
    assert [path.name for path in site.glob("hydra_plugins/*.py")] == ["tune_sweeper.py"]
    files = [path for path in site.rglob("*") if path.is_file() and path.name not in RECORDS_OF_PIP]
    code = {path.relative_to(site): (path.stat().st_mode, path.read_bytes()) for path in files}
    if code not in proven:
        call(sys.executable, "-m", "compileall", "-q", site)
        follow_the_tutorial(site, tmp_path / "work")
        proven.append(code)


def follow_the_tutorial(site, folder):
    folder.mkdir()
    programs = os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    reader = tutorial.Reader(folder, {**os.environ, "PYTHONPATH": str(site), "PATH": programs})
    files = reader.type(
        "python -c 'import tune.schedulers as a, tune.search as b; print(a.__file__, b.__file__)'"
    )
    assert files.split() == [str(site / "tune" / name / "__init__.py") for name in ("schedulers", "search")]
    (installed,) = site.glob("*.dist-info")
    assert reader.type("tune-hpo --version").split() == ["tune", installed.stem.split("-")[1]]

    page = tutorial.PAGE.read_text()
    for size, smaller in SMALLER.items():
        assert size in page
        page = page.replace(size, smaller)
    check_the_outcome(reader.follow(page), folder)
    with reader.serving() as link:
        check_the_dashboard(*link.split("/#token="))


def check_the_outcome(page, folder):
    plain, reporting = re.findall(r"alidation loss:? (\d\.\d+)", page)
    assert plain == reporting
    assert page.count("called outside a trial") == 1
    assert re.search(r"^digits +crashed", page, re.MULTILINE)
    assert re.search(r"^Resuming .* \d+ finished before", page, re.MULTILINE)
    assert float(re.search(r"^Test accuracy: (.*)%", page, re.MULTILINE)[1]) > 50
    provenance = json.loads((folder / "best_model/provenance.json").read_text())
    assert provenance["baseline"]["n"] == 2
    assert provenance["trial_id"] in (folder / "tune_results/digits/report.html").read_text()


def check_the_dashboard(url, token):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {token}")]

    def get(path):
        with opener.open(url + path) as reply:
            return reply.read()

    assets = re.findall(r'(?:src|href)="(/[^"#]+)"', get("/").decode())
    assert {".js", ".css"} <= {Path(path.split("?")[0]).suffix for path in assets}
    assert all(map(get, assets))
    assert b'"digits"' in get("/api/experiments")
