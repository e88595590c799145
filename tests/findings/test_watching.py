import re

import pytest
from findings_helpers import lucky_second, run, simulate, three

import tune


def table_in(output):
    lines = output.splitlines()
    start = next(index for index, line in enumerate(lines) if line.startswith("trial  "))
    return lines[start : lines.index("", start)]


def test_an_empty_list_of_columns_shows_none(tmp_path, capsys):
    reporter = tune.ProgressReporter(metric_columns=[], parameter_columns=[])
    run(tmp_path, lucky_second, three(), verbose=1, progress_reporter=reporter)
    assert table_in(capsys.readouterr().out)[0].split() == ["trial", "status", "step"]


def test_a_column_of_wide_characters_is_left_out_where_it_would_wrap(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    for name, is_shown in (("a" * 12, True), ("模" * 12, False)):
        run(tmp_path, lambda config: 1, {"x": tune.choice([name])}, verbose=1)
        assert (name in table_in(capsys.readouterr().out)[1]) == is_shown


def test_the_table_tells_fresh_runs_from_the_search(tmp_path, capsys):
    run(tmp_path, lucky_second, three(), verbose=1, confirm={"top": 2, "repeats": 2})
    rows = table_in(capsys.readouterr().out)[1:]
    assert ["fresh seed" in row for row in rows] == [False] * 3 + [True] * 4


@pytest.mark.parametrize(
    "setting", [{"metric_columns": [1]}, {"max_progress_rows": True}, {"max_report_frequency": -1}]
)
def test_a_bad_setting_of_the_reporter_is_refused_by_name(setting):
    with pytest.raises(tune.ConfigError, match=next(iter(setting))):
        tune.ProgressReporter(**setting)


def test_a_callbacks_method_that_is_never_called_is_named(tmp_path, capsys):
    class Mine(tune.Callback):
        def on_trial_end(self, **info): ...

        def on_trial_complete(self, **info): ...

    run(tmp_path, lucky_second, three(), callbacks=[Mine()])
    (notice,) = capsys.readouterr().err.splitlines()
    assert notice.startswith("tune never calls Mine.on_trial_end.") and "on_trial_complete" in notice


def test_a_resume_counts_earlier_fresh_runs_apart_from_the_search(tmp_path, capsys):
    def one_step(config, step, previous):
        return {"loss": config["x"], "done": True}

    options = {"config": {"x": tune.uniform(0, 1)}, "resume": True}
    simulate(tmp_path, one_step, num_samples=3, confirm={"top": 2, "repeats": 2}, **options)
    reporter = tune.ProgressReporter(max_report_frequency=0)
    simulate(tmp_path, one_step, num_samples=9, verbose=1, progress_reporter=reporter, **options)
    output = capsys.readouterr().out
    assert "Resuming 9 trials" in output and " 3 finished before." in output
    assert set(re.findall(r"/(\d+) finished", output)) == {"13"}
