"""The one table of options. `tune.run`, experiment files, their schema and the reference follow from it."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import timedelta
from typing import Any

from tune.core.errors import ConfigError, UnknownOptionError, near_miss_hint
from tune.core.ranking import parse_constraint, parse_mode
from tune.core.resources import parse_resources
from tune.core.scheduler import TrialScheduler
from tune.core.searcher import SearchAlgorithm
from tune.core.stopper import Stopper
from tune.core.trial import Trial
from tune.executors._registry import EXECUTORS
from tune.executors.base import Executor
from tune.loggers.callbacks import Callback
from tune.loggers.trial_files import FORMATS
from tune.runner.plan import Confirmation
from tune.schedulers._registry import SCHEDULERS
from tune.search._registry import SEARCHERS
from tune.space.values import native
from tune.spec.kinds import (
    FLAG,
    FUNCTION,
    PATH,
    REFERENCE,
    SECONDS,
    TEXT,
    Kind,
    instance_of,
    list_of,
    one_of,
    refusal,
    whole,
)
from tune.spec.named import named_schema, plug_in, refuse_unknown
from tune.spec.older_names import refuse_upload
from tune.storage.folder import plain_folder_name
from tune.views.overview import ProgressReporter
from tune.worker.wrappers import Resources


def _folder_name(name: str, value: Any) -> str:
    if plain_folder_name(text := TEXT.parse(name, value)) != text:
        hint = f" Try {plain_folder_name(text) or 'experiment'!r}; folders above it belong in storage_path."
        raise refusal(name, "one short folder name", value, hint)
    return str(text)


def _file_name(name: str, value: Any) -> str:
    if plain_folder_name(text := TEXT.parse(name, value)) != text:
        raise refusal(name, "the short name of a file in the trial's folder", value)
    return str(text)


def _config(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise refusal(name, "a dict, such as {'lr': tune.loguniform(1e-4, 1e-1)}", value)
    return dict(value)


def _stop(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        for key, limit in value.items():
            if not isinstance(key, str) or not isinstance(native(limit), int | float) or math.isnan(limit):
                raise refusal(f"{name}'s limit for {key!r}", "a number", limit)
        return {key: native(limit) for key, limit in value.items()}
    if isinstance(value, type) or not callable(value):
        return instance_of(Stopper, "a dict of limits, a function or a Stopper").parse(name, value)
    try:
        inspect.signature(value).bind("trial_id", {})
    except TypeError:
        raise ConfigError(f"A function given as {name} takes two arguments: (trial_id, result).") from None
    return value


def _log_to_file(name: str, value: Any) -> bool | tuple[str, str]:
    if isinstance(value, bool):
        return value
    names = list_of(Kind(_file_name), or_single=True).parse(name, value)
    if len(names) not in (1, 2):
        raise refusal(name, "True, False, a file's name or two names", value)
    return names[0], names[-1]


def _confirm(name: str, value: Any) -> Confirmation | None:
    if isinstance(value, bool):
        return Confirmation() if value else None
    if not isinstance(value, Mapping):
        raise refusal(name, "True, or a dict such as {'top': 3, 'repeats': 5}", value)
    refuse_unknown(value, _CONFIRM, name)
    return Confirmation(**{key: _CONFIRM[key].parse(f"{name}'s {key}", each) for key, each in value.items()})


STOPPERS = {
    "maximum_iteration": "tune.stopper:MaximumIterationStopper",
    "trial_plateau": "tune.stopper:TrialPlateauStopper",
    "experiment_plateau": "tune.stopper:ExperimentPlateauStopper",
    "timeout": "tune.stopper:TimeoutStopper",
}
_CONFIRM = {"top": whole(1), "repeats": whole(2)}
_NUMBERS = {"type": "object", "additionalProperties": {"type": "number"}}
_ONE_STOP = {"anyOf": [_NUMBERS, named_schema(STOPPERS)]}
_MODE = Kind(lambda _, value: parse_mode(value), {"enum": ["min", "max"]})
_CONSTRAINT = Kind(lambda _, value: parse_constraint(value), TEXT.schema)
_RESOURCES = Kind(
    lambda _, value: value if callable(value) else parse_resources(value),
    {"anyOf": [{"type": "object"}, REFERENCE]},
)


def _option(default: Any, kind: Kind, doc: str) -> Any:
    return field(default=default, metadata={"kind": kind, "doc": doc})


@dataclass(frozen=True)
class Options:
    """What a user may say. None always means the default."""

    trainable: Any
    _: KW_ONLY
    config: Mapping[str, Any] | None = _option(
        None,
        Kind(_config, {"type": "object"}),
        "The search space: constants and domains, nested as you like.",
    )
    metric: str | Sequence[str] | None = _option(
        None, list_of(TEXT, or_single=True), "The result to optimise, as `a/b` if nested. A list for several."
    )
    mode: str | Sequence[str] | None = _option(
        None, list_of(_MODE, or_single=True), "`min` or `max`, for each metric."
    )
    constraints: Sequence[str] | None = _option(
        None,
        list_of(_CONSTRAINT, or_single=True),
        "Bounds on results, such as `size <= 1e6`. A trial that breaks one cannot be best.",
    )
    num_samples: int | None = _option(
        None,
        whole(1, -1, "to run until a budget ends"),
        "How many configs to try, times the grid. -1 runs until a budget ends. "
        "By default 1, or as many as fit into `time_budget_s` if anything is drawn.",
    )
    seed: int | None = _option(
        None, whole(0), "Fixes the configs and each trial's seed. By default a new one, which is printed."
    )
    search_alg: SearchAlgorithm | str | Mapping[str, Any] = _option(
        "random",
        plug_in(SearchAlgorithm, SEARCHERS, "a searcher"),
        "Chooses the configs. By default, grid and random search.",
    )
    scheduler: TrialScheduler | str | Mapping[str, Any] = _option(
        "fifo",
        plug_in(TrialScheduler, SCHEDULERS, "a scheduler"),
        "Stops, pauses or clones trials. By default, each runs to its end.",
    )
    stop: Mapping[str, float] | Callable[[str, dict[str, Any]], bool] | None = _option(
        None,
        Kind(_stop, {"anyOf": [_ONE_STOP, {"type": "array", "items": _ONE_STOP}]}),
        "Ends a trial: a dict of limits (at `value >= limit`), a function "
        "of `(trial_id, result)`, or a `Stopper`.",
    )
    time_budget_s: float | timedelta | None = _option(
        None, SECONDS, "Ends the search after this many seconds."
    )
    trial_timeout_s: float | timedelta | None = _option(
        None, SECONDS, "Ends a trial, even a hung one, after this many seconds of running."
    )
    confirm: bool | Mapping[str, int] | None = _option(
        None,
        Kind(
            _confirm,
            {
                "anyOf": [
                    FLAG.schema,
                    {
                        "type": "object",
                        "properties": {key: kind.schema for key, kind in _CONFIRM.items()},
                        "additionalProperties": False,
                    },
                ]
            },
        ),
        "After the search, trains the `top` (3) configs again on `repeats` (5) fresh seeds, for a verdict.",
    )
    seeds_per_config: int = _option(
        1, whole(1), "Trains every config on this many seeds, and judges it by their mean."
    )
    executor: Executor | str | Mapping[str, Any] = _option(
        "local", plug_in(Executor, EXECUTORS, "an executor"), "Where trials run."
    )
    resources_per_trial: Resources | None = _option(
        None,
        _RESOURCES,
        "`cpu` (1), `gpu`, `memory` and custom resources, fractions too; or a function of the config.",
    )
    max_concurrent_trials: int | None = _option(
        None, whole(0), "The most trials at once. It only ever lowers the number; 0 is no limit."
    )
    reuse_actors: bool = _option(
        False, FLAG, "Keeps worker processes between trials, with whatever they have cached."
    )
    name: str | None = _option(
        None, Kind(_folder_name, TEXT.schema), "The experiment's folder. By default, the trainable's name."
    )
    storage_path: str | os.PathLike[str] = _option("tune_results", PATH, "The folder that holds experiments.")
    resume: bool | str = _option(
        False,
        one_of(True, False, "errored"),
        "Continues the newest run of this name, if any. `errored` also retries its failed trials.",
    )
    on_change: str = _option(
        "refuse",
        one_of("refuse", "keep", "new"),
        "What a resume does when the code, data or constants have changed: `refuse`; "
        "`keep` the scores so far, which still compare; or start a `new` experiment beside the old one.",
    )
    max_failures: int = _option(
        0,
        whole(0, -1, "for no limit"),
        "How often to retry a failed trial from its last checkpoint. -1 is for ever.",
    )
    fail_fast: bool = _option(False, FLAG, "Ends the run when a trial fails for good.")
    raise_on_failed_trial: bool = _option(True, FLAG, "Raises `TuneError` at the end if a trial failed.")
    checkpoint_freq: int = _option(0, whole(0), "Saves a class trainable every so many steps.")
    checkpoint_at_end: bool | None = _option(
        None,
        FLAG,
        "Saves a class trainable when it ends, and keeps every trial's last checkpoint whatever its score. "
        "By default, a class is saved if it was trained in full.",
    )
    keep_checkpoints_num: int | None = _option(
        None,
        whole(1),
        "How many checkpoints each trial keeps: its best and its latest ones. By default, all.",
    )
    checkpoint_score_attr: str | None = _option(
        None,
        TEXT,
        "Keeps the best by this result instead: "
        "the highest, or the lowest for `min-name` or a metric that is minimised.",
    )
    restore: str | os.PathLike[str] | None = _option(
        None, PATH, "A checkpoint that every new trial starts from."
    )
    loggers: Sequence[str] = _option(
        FORMATS, list_of(one_of(*FORMATS)), "The files in each trial's folder. `[]` writes the journal only."
    )
    log_to_file: bool | str | Sequence[str] | None = _option(
        None,
        Kind(_log_to_file, {"type": ["boolean", "string", "array"]}),
        "Where a trial's output goes: by default `output.log`; `True` for `stdout` and `stderr`; "
        "one or two names; `False` for the terminal.",
    )
    callbacks: Sequence[Callback] = _option(
        (),
        list_of(instance_of(Callback, "a list of tune.Callback", named_schema({}))),
        "Objects that hear of results and endings.",
    )
    verbose: int = _option(
        1,
        one_of(0, 1, 2, 3),
        "0 prints only warnings; 1 progress; 2 also each trial's end; 3 also each result.",
    )
    progress_reporter: ProgressReporter | None = _option(
        None,
        instance_of(ProgressReporter, "a tune.ProgressReporter", {"anyOf": [{"type": "object"}, REFERENCE]}),
        "Chooses the table's columns and pace.",
    )
    chdir_to_trial_dir: bool = _option(
        False, FLAG, "Runs each trial in its own folder, not in the launch directory."
    )
    trial_name_creator: Callable[[Trial], str] | None = _option(
        None, FUNCTION, "Gives a trial's name in the table."
    )
    trial_dirname_creator: Callable[[Trial], str] | None = _option(
        None, FUNCTION, "Gives the name of a trial's folder."
    )


OPTIONS = {each.name: each for each in fields(Options) if each.metadata}


def parse_option(name: str, value: Any) -> Any:
    value = OPTIONS[name].default if value is None else value
    return None if value is None else OPTIONS[name].metadata["kind"].parse(name, value)


def _hint_for(name: str, given: Mapping[str, Any]) -> str:
    from tune.spec.misplaced import where_it_goes

    return (
        where_it_goes(name, given)
        or near_miss_hint(name, OPTIONS)
        or " A parameter belongs in config. help(tune.run) lists the options."
    )


def parse_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Every option, checked and tidied."""
    refuse_upload(given.get("upload_dir"))
    for name in given:
        if name not in OPTIONS and name != "upload_dir":
            raise UnknownOptionError(f"tune.run has no option {name!r}.{_hint_for(name, given)}")
    return {name: parse_option(name, given.get(name)) for name in OPTIONS}
