import json
import math
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tune
from tune.core import events as ev
from tune.core.ranking import Objective, dominates, pareto_ranks
from tune.space.values import identity_of
from tune.storage import records
from tune.storage.folder import ExperimentFolder
from tune.storage.repair import repair

keys = st.text(max_size=4) | st.sampled_from(["$float", "$dict", "\udcff"]) | st.integers()
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.binary(max_size=4)
    | st.text(st.characters(), max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(keys, inner, max_size=3)
    ),
    max_leaves=8,
)


def round_trip(config):
    line = records.to_line(ev.TrialCreated(0.0, "trial_00000", config, 0, 0, {}))
    assert line.count(b"\n") == 1
    json.loads(line, parse_constant=pytest.fail)
    return records.from_line(line).config


@given(st.dictionaries(keys, values, max_size=4))
def test_values_come_back_exactly_from_strict_json(config):
    assert identity_of(round_trip(config)) == identity_of(config)


def test_numpy_values_and_domains_come_back():
    config = {
        "f": np.float32(0.1),
        "a": np.array([[1, math.nan]]),
        "e": np.zeros((0, 2)),
        "big": 10**30,
        "d": tune.qrandint(1, 9, 2),
    }
    back = round_trip(config)
    assert (type(back["f"]), back["f"], back["big"], repr(back["d"])) == (
        np.float32,
        config["f"],
        10**30,
        "qrandint(1, 9, 2)",
    )
    np.testing.assert_array_equal(back["a"], config["a"], strict=True)
    assert back["e"].shape == (0, 2)


@given(st.data())
def test_any_changed_byte_is_noticed(data):
    line = bytearray(records.to_line(ev.Reported(1.0, "trial_00000", 1, 0, {"loss": 0.5}, 0.1)))
    line[data.draw(st.integers(0, len(line) - 2))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(records.BadRecordError):
        records.from_line(bytes(line))


@pytest.mark.parametrize("mode", ["min", "max"])
def test_nan_infinite_and_missing_rank_last_in_both_modes(mode):
    last = [{"m": math.nan}, {}, {"m": math.inf}, {"m": -math.inf}, {"m": -(10**400)}]
    assert sorted([*last, {"m": 1e308}, {"m": -1e308}], key=Objective("m", mode).loss)[2:] == last


@given(
    st.integers(2, 3).flatmap(lambda width: st.lists(st.tuples(*[st.integers(0, 4)] * width), max_size=12))
)
def test_a_front_is_one_past_the_last_that_dominates(rows):
    ranks = pareto_ranks(rows)
    for row, rank in zip(rows, ranks, strict=True):
        assert rank == max((ranks[i] + 1 for i, other in enumerate(rows) if dominates(other, row)), default=0)


def train(config):
    checkpoint = tune.get_checkpoint()
    for step in range(checkpoint.to_dict()["step"] if checkpoint else 0, 3):
        tune.report({"loss": config["x"] + step}, checkpoint=tune.Checkpoint.from_dict({"step": step + 1}))


@pytest.fixture
def experiment(run_here):
    def run(**options):
        space = {"x": tune.uniform(0, 1)}
        return run_here(
            train,
            config=space,
            metric="loss",
            mode="min",
            num_samples=2,
            executor="inline",
            resume=True,
            **options,
        )

    return run


def steps(analysis):
    return [list(frame["training_iteration"]) for frame in analysis.trial_dataframes.values()]


def test_a_journal_cut_anywhere_resumes(experiment, tmp_path):
    configs = [trial.config for trial in experiment(seed=1).trials]
    journal = tmp_path / "exp/journal.jsonl"
    whole = journal.read_bytes()
    ends = [index for index, byte in enumerate(whole) if byte == 10]
    for size in sorted({0, 9, *ends, *(end + 1 for end in ends), *(end - 20 for end in ends)}, reverse=True):
        journal.write_bytes(whole[:size])
        analysis = experiment(seed=1)
        assert [trial.config for trial in analysis.trials] == configs
        assert steps(tune.ExperimentAnalysis(journal.parent)) == [[1, 2, 3]] * 2


@pytest.mark.parametrize("tail", [b'{"crc":"12', b"\0" * 50, b'{"crc":"12\0\0\0\n\0\0'])
def test_a_torn_last_record_is_removed_before_appending(experiment, tmp_path, capsys, tail):
    experiment()
    with open(tmp_path / "exp/journal.jsonl", "ab") as file:
        file.write(tail)
    assert steps(tune.ExperimentAnalysis(tmp_path / "exp")) == [[1, 2, 3]] * 2
    experiment()
    assert "cut short" in capsys.readouterr().err
    assert all(json.loads(line) for line in (tmp_path / "exp/journal.jsonl").read_bytes().splitlines())


def test_a_journal_with_windows_line_ends_reads_the_same(experiment, tmp_path):
    experiment()
    journal = tmp_path / "exp/journal.jsonl"
    journal.write_bytes(b"\xef\xbb\xbf" + journal.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert steps(experiment()) == [[1, 2, 3]] * 2


def test_damage_in_the_middle_stops_the_run_and_changes_nothing(experiment, tmp_path):
    experiment()
    journal = tmp_path / "exp/journal.jsonl"
    damaged = journal.read_bytes().replace(b'"loss":', b'"lass":', 1)
    journal.write_bytes(damaged)
    for attempt in (experiment, lambda: tune.ExperimentAnalysis(journal.parent)):
        with pytest.raises(tune.TuneError, match=r"line 5.*tune repair .*exp"):
            attempt()
    assert journal.read_bytes() == damaged
    assert os.listdir(tmp_path) == ["exp"]


def test_a_missing_line_is_damage_too(experiment, tmp_path):
    experiment()
    journal = tmp_path / "exp/journal.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[:4] + lines[5:]))
    with pytest.raises(tune.TuneError, match="line 5: it has result 1 of trial_00000 where result 0 is due"):
        experiment()


def test_repair_saves_all_but_the_damaged_line_whichever_it_is(run_here, tmp_path):
    options = {
        "config": {"x": tune.uniform(0, 1)},
        "metric": "loss",
        "mode": "min",
        "num_samples": 2,
        "executor": "inline",
    }
    count = (
        (tmp_path / run_here(train, **options).experiment_path / "journal.jsonl").read_bytes().count(b"\n")
    )
    for number in range(count):
        configs = [trial.config for trial in run_here(train, name=f"line{number}", **options).trials]
        journal = tmp_path / f"line{number}/journal.jsonl"
        lines = journal.read_bytes().splitlines(keepends=True)
        was_result = b'"type":"result"' in lines[number]
        lines[number] = lines[number][:20] + b"garbage\n"
        journal.write_bytes(b"".join(lines))

        report = repair(ExperimentFolder(str(journal.parent)))

        assert (report.dropped_lines, report.trials, report.results) == ([number + 1], 2, 6 - was_result)
        assert (journal.parent / "journal.jsonl.damaged").read_bytes() == b"".join(lines)
        resumed = run_here(train, name=f"line{number}", resume=True, **options)
        assert [trial.config for trial in resumed.trials] == configs
        assert all(trial.status == "TERMINATED" for trial in resumed.trials)
        for frame in resumed.trial_dataframes.values():
            assert list(frame["loss"] - frame["config/x"]) == pytest.approx(
                list(frame["training_iteration"] - 1)
            )


def test_repair_leaves_a_sound_journal_alone_and_parts_joined_lines(experiment, tmp_path):
    experiment()
    journal, folder = tmp_path / "exp/journal.jsonl", ExperimentFolder(str(tmp_path / "exp"))
    sound = journal.read_bytes()
    assert repair(folder).original is None
    lines = sound.splitlines(keepends=True)
    journal.write_bytes(b"".join([*lines[:4], lines[4].replace(b"\n", b"?"), *lines[5:]]))
    assert repair(folder).results == 6
    assert journal.read_bytes() == sound


def test_a_newer_format_is_refused_by_name(experiment, tmp_path):
    experiment()
    journal = tmp_path / "exp/journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b'"format":2', b'"format":3'))
    for attempt in (experiment, lambda: repair(ExperimentFolder(str(journal.parent)))):
        with pytest.raises(tune.TuneError, match=r"format version 3.*Upgrade"):
            attempt()


def test_the_journal_holds_no_absolute_path(experiment, tmp_path):
    experiment()
    assert str(tmp_path) not in (tmp_path / "exp/journal.jsonl").read_text()


def test_the_bytes_written_for_a_trial_do_not_grow_with_the_experiment(run_here, require):
    written = []

    class Meter(tune.Callback):
        blocking = True  # It reads the counters of the run's thread.

        def on_trial_complete(self, **_):
            with open("/proc/thread-self/io") as file:
                counters = dict(line.split(": ") for line in file)
            written.append(int(counters["wchar"]) + int(counters["rchar"]))

    require(os.path.exists("/proc/thread-self/io"), "the kernel's I/O counters")
    run_here(lambda config: {"loss": 1}, num_samples=600, executor="inline", callbacks=[Meter()])
    assert written[-1] - written[-101] < 1.1 * (written[150] - written[50])
