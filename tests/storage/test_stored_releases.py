"""Each release's experiments, with the code that made them. They are never regenerated.

`shown.json` is what that release showed of each: its state, its winner, and each trial's status, stop
reason, role, `x` and losses. In `cluster`, the records that take Slurm or a fault were written as events.
"""

import importlib
import json
import re
import shutil
import sys
import typing
import zipfile
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

import tune
from tune.cli.main import commands
from tune.core import commands as cmd
from tune.core import events as ev
from tune.core.trial import Decision, Lease, Origin, Role, StopReason
from tune.space.constructors import CONSTRUCTORS
from tune.storage.mirror.bucket import Bucket
from tune.storage.records import FORMAT, format_in, from_line, to_line
from tune.testing import check_invariants

FIXTURES = Path(__file__).parents[1] / "fixtures"
SHOWN = {
    (file.parent.name, Path(place).name): shown
    for file in sorted(FIXTURES.glob("release_*/shown.json"))
    for place, shown in json.loads(file.read_text()).items()
}
JOURNALS = {
    str(file.parent.relative_to(FIXTURES)): file.read_bytes().splitlines()
    for file in sorted(FIXTURES.rglob("journal.jsonl"))
}
OF_TODAYS_FORMAT = [
    json.loads(line) for header, *lines in JOURNALS.values() if format_in(header) == FORMAT for line in lines
]
NOT_RUN_BY_THE_PROJECT = ("oven", "workers", "script", "mirrored", "warmed", "warmed_2", "cluster")


@pytest.fixture
def project_of(tmp_path, monkeypatch):
    """Goes to a copy of a release's folder, and gives the module in it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    modules = []

    def enter(release):
        monkeypatch.chdir(shutil.copytree(FIXTURES / release, tmp_path / release))
        sys.path.insert(0, str(Path.cwd()))
        modules.append(release.replace("release", "project"))
        return importlib.import_module(modules[-1])

    yield enter
    for name in modules:
        sys.modules.pop(name, None)


def cli(*words):
    result = CliRunner().invoke(commands, [*words, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def shown(place):
    status = cli("status", place)
    rows = cli("export", place, "--all")
    trials = {
        trial["trial_id"]: [
            *(trial["status"], trial["stop_reason"], trial["role"], trial["config"]["x"]),
            [row["metrics"].get("loss") for row in rows if row["trial_id"] == trial["trial_id"]],
        ]
        for trial in status["trials"]
    }
    return {"state": status["state"], "best": cli("best", place)["trial_id"], "trials": trials}


def check_that_it_has_grown(place, before):
    """Each earlier trial has kept its results, and there are more trials."""
    trials = shown(place)["trials"]
    for trial_id, (*_, losses) in before["trials"].items():
        assert trials[trial_id][-1][: len(losses)] == losses
    assert len(trials) > len(before["trials"])
    check_invariants(place)


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(child)


def values_of(field):
    return {each[field] for each in objects_in(OF_TODAYS_FORMAT) if isinstance(each.get(field), str)}


@pytest.mark.parametrize("kind", [*ev.EVENT_TYPES, *typing.get_args(cmd.Order), Lease])
def test_every_record_and_field_has_a_stored_example(kind):
    """If this fails, store a new experiment that has it."""
    tag = kind.__struct_config__.tag
    found = [
        each
        for each in objects_in(OF_TODAYS_FORMAT)
        if (each.get("type") == tag if tag else "holder" in each)
    ]
    never_stored = {"dry_run"}
    assert found and set(kind.__struct_fields__) - set().union(*found) - never_stored == set()


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("reason", {*StopReason, *typing.get_args(ev.RunEndReason)}),
        ("cause", typing.get_args(ev.Cause)),
        ("decision", set(Decision) - {Decision.CONTINUE}),
        ("role", set(typing.get_args(Role)) - {"search"}),
        ("origin", set(typing.get_args(Origin)) - {"searched"}),
        ("state", typing.get_args(typing.get_type_hints(ev.JobChanged)["state"])),
        ("$domain", CONSTRUCTORS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_value_but_the_default_has_a_stored_example(field, values):
    assert set(values) - values_of(field) == set()


def test_every_encoding_of_a_value_has_a_stored_example():
    source = Path(tune.__file__).with_name("storage").joinpath("codec.py").read_text()
    assert set(re.findall(r'"(\$\w+)"', source)) - set().union(*objects_in(OF_TODAYS_FORMAT)) == set()


@pytest.mark.parametrize("name", [name for name in JOURNALS if name.startswith("release_")])
def test_no_stored_field_is_passed_over(name):
    """A reader ignores the fields that it does not know, so a renamed one would be lost in silence."""
    for line in JOURNALS[name][1:]:
        stored = json.loads(re.sub(rb'"file":"\w+\.pkl"', b'"file":null', line))
        again = msgspec.json.decode(to_line(from_line(line)))
        assert {key: again.get(key) for key in stored} | {"crc": stored["crc"]} == stored


def test_no_fixture_has_been_left_out_of_the_repository():
    experiments = FIXTURES / "release_0_2_0/results"
    for name in (".cache.zip", ".outputs.json", ".mirror.json", "objects", "trainable", "*/result.json"):
        assert list(experiments.glob(f"*/{name}")), name
    with zipfile.ZipFile(experiments / "oven/.cache.zip") as cache:
        assert {"scheduler", "searcher"} <= set(cache.namelist())


@pytest.mark.parametrize(("release", "name"), SHOWN)
def test_it_shows_what_it_showed_then(project_of, release, name):
    project_of(release)
    assert shown(f"results/{name}") == SHOWN[release, name]


@pytest.mark.parametrize(("release", "name"), [key for key in SHOWN if key[1] not in NOT_RUN_BY_THE_PROJECT])
def test_unchanged_code_resumes_it(project_of, release, name):
    """So an upgrade must not change a fingerprint, nor how a scheduler's settings are written."""
    before = SHOWN[release, name]
    project_of(release).run(name, len(before["trials"]) + 1)
    check_that_it_has_grown(f"results/{name}", before)


def test_a_resume_still_notices_an_edit(project_of, monkeypatch):
    project = project_of("release_0_2_0")
    monkeypatch.setattr(project, "FLOOR", 0.5)
    with pytest.raises(tune.TuneError, match="FLOOR"):
        project.run("seeds", 4)


def test_a_warm_start_goes_on_with_the_experiments_that_it_had(project_of):
    analysis = project_of("release_0_2_0").run("warmed", 3)
    check_that_it_has_grown("results/warmed_2", SHOWN["release_0_2_0", "warmed_2"])
    assert analysis.view.state.run.warm_start.keys() == {"study", "warmed"}


def test_trials_that_a_cluster_had_cut_short_are_taken_up(project_of):
    analysis = project_of("release_0_2_0").run("cluster", 7, raise_on_failed_trial=False)
    assert [trial.stop_reason for trial in analysis.trials[3:]] == ["completed"] * 4
    check_invariants("results/cluster")


# A function from the script is stored as bytecode, which needs the same Python.
@pytest.mark.parametrize(
    ("release", "name"),
    [("release_0_1_0", "study"), ("release_0_2_0", "study")]
    + [("release_0_2_0", "script")] * (sys.version_info[:2] == (3, 11)),
)
def test_its_stored_trainable_runs(project_of, release, name):
    project_of(release)
    verdict = cli("confirm", f"results/{name}", "--top", "1", "--repeats", "3")["verdict"]
    assert verdict[0]["n"] == 3 and verdict[0]["mean"] == pytest.approx(verdict[0]["search_score"], abs=0.01)
    check_that_it_has_grown(f"results/{name}", SHOWN[release, name])


def test_open_experiments_go_on(project_of):
    project_of("release_0_2_0")
    for name, held in {"oven": "trial_00004", "workers": None}.items():
        experiment = tune.open_experiment(f"results/{name}")
        experiment.tell(held or experiment.ask(), 0.2)
        experiment.tell(trial := experiment.ask(), 0.1)
        assert experiment.analysis().best_trial.trial_id == trial.trial_id
        assert trial.trial_id not in SHOWN["release_0_2_0", name]["trials"]


@pytest.mark.parametrize("has_folder", [False, True])
def test_its_mirror_opens_and_resumes(project_of, s3_server, tmp_path, monkeypatch, has_folder):
    project = project_of("release_0_2_0")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    url = "s3://stored/runs/mirrored"
    with Bucket(url)._client() as client:
        client.create_bucket(Bucket="stored")
        for each in client.list_objects_v2(Bucket="stored").get("Contents", ()):
            client.delete_object(Bucket="stored", Key=each["Key"])
        for file in filter(Path.is_file, Path("bucket").rglob("*")):
            client.put_object(Bucket="stored", Key=str(file.relative_to("bucket")), Body=file.read_bytes())
    before = SHOWN["release_0_2_0", "mirrored"]
    assert shown(url) == before
    assert tune.ExperimentAnalysis(url).best_checkpoint.to_dict() == {"step": 6}
    folder = {"storage_path": "results", "upload_dir": "s3://stored/runs"} if has_folder else {}
    project.run("mirrored", 3, executor="inline", upload_trainable=False, **folder)
    trials = shown(url)["trials"]
    assert len(trials) == 3 and trials | before["trials"] == trials
