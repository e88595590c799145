"""Turns checked options into the runner's plan, and refuses those that do not go together."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tune.core.errors import ConfigError
from tune.core.events import RunStarted
from tune.core.policy import History, Policy, RunContext, listed, settings_of
from tune.core.ranking import Objective, parse_mode
from tune.core.resources import parse_resources
from tune.core.result import RETURNED_NUMBER
from tune.core.retention import Retention
from tune.core.scheduler import TrialScheduler
from tune.core.stopper import Stopper, tightest
from tune.executors.base import Capacity
from tune.runner.plan import Plan
from tune.space.space import Space
from tune.space.tree import holds_domain
from tune.space.values import fingerprint, label
from tune.spec.command_checks import is_command
from tune.spec.samples import UNTIL_THE_BUDGET_ENDS, is_default_search, num_samples_for
from tune.spec.space_checks import refuse_foreign_domains, refuse_hidden_domains, unsearched_notice
from tune.storage.folder import existing_folder
from tune.storage.reader import JournalReader
from tune.worker.trainable import overrides
from tune.worker.wrappers import Wrapped, name_of

_PASSED_ON = (
    "time_budget_s",
    "trial_timeout_s",
    "max_failures",
    "fail_fast",
    "checkpoint_freq",
    "checkpoint_at_end",
    "seeds_per_config",
)
_ALSO_JOURNALLED = (
    "name",
    "num_samples",
    "max_concurrent_trials",
    "reuse_actors",
    "keep_checkpoints_num",
    "checkpoint_score_attr",
    "chdir_to_trial_dir",
    "loggers",
    "log_to_file",
)


def make_plan(
    trainable: Wrapped,
    options: Mapping[str, Any],
    seed: int,
    notify: Callable[[str], None],
    past_runs: Sequence[RunStarted] = (),
) -> tuple[Plan, Capacity]:
    """`past_runs` are those of the experiment that is being resumed, oldest first."""
    past = past_runs[-1] if past_runs else None
    stop = options["stop"] if isinstance(options["stop"], dict) else {}
    scheduler = scheduler_for(options, past.settings if past else {})
    searcher, samples = options["search_alg"], num_samples_for(options, past_runs, notify)
    is_single_run = options["num_samples"] in (None, 1) and not options["time_budget_s"]
    options = {**options, "scheduler": scheduler, "num_samples": samples}
    objectives = _objectives(options)
    resources = _resources(trainable, options["resources_per_trial"])
    limit = min(filter(None, (options["max_concurrent_trials"], searcher.max_concurrent)), default=None)
    capacity = _capacity(options, resources, limit)
    context = RunContext(
        space=Space(options["config"] or {}),
        objectives=objectives,
        constraints=tuple(options["constraints"] or ()),
        seed=seed,
        num_samples=None if samples == UNTIL_THE_BUDGET_ENDS else samples,
        parallelism=capacity.trials,
        limits=tightest(scheduler.limits(), _limits_in(options["stop"])),
        time_attr=getattr(scheduler, "time_attr", None) if hasattr(scheduler, "max_t") else None,
        notify=notify,
        load_history=_load_history,
    )
    # Described first, because setting up fills in a metric and a mode.
    settings = _settings(trainable, options, resources)
    searcher.setup(context)
    context = replace(context, space=searcher._whole_space(context.space))
    scheduler.setup(context)
    _check_combinations(trainable, options, context)
    if not is_single_run:
        _say_if_nothing_is_searched(options, context)
    is_rays = getattr(trainable.target, "_is_launched", False)
    if not is_rays:
        _refuse_likely_mistakes(trainable, options, past)
    configs = searcher.planned_trials()
    plan = Plan(
        context=context,
        scheduler=scheduler,
        searcher=searcher,
        settings=settings,
        planned=None if configs is None else configs * options["seeds_per_config"],
        resources=resources,
        max_concurrent=limit,
        stop=stop,
        stopper=_stopper(options["stop"], () if is_rays else objectives),
        retry_errored=options["resume"] == "errored",
        retention=_retention(options, objectives, notify, is_rays=is_rays),
        is_command=is_command(trainable.target),
        can_save=_can_save(trainable),
        restore=options["restore"],
        trial_name_creator=options["trial_name_creator"],
        trial_dirname_creator=options["trial_dirname_creator"],
        confirmation=options["confirm"],
        **{name: options[name] for name in _PASSED_ON},
    )
    return plan, capacity


def scheduler_for(options: Mapping[str, Any], stored: Mapping[str, Any]) -> TrialScheduler:
    """The scheduler with the limit that is in force. `stored` are the last run's settings."""
    scheduler: TrialScheduler = options["scheduler"]
    return scheduler._with_limit(_limits_in(options["stop"]), stored.get("scheduler", {}))


def _limits_in(stop: Any) -> Mapping[str, float]:
    return stop._limits() if isinstance(stop, Stopper) else stop if isinstance(stop, dict) else {}


def _load_history(path: str) -> History:
    return JournalReader(existing_folder(path)).read()


def _objectives(options: Mapping[str, Any]) -> tuple[Objective, ...]:
    """From `run`, or else from the searcher or the scheduler."""
    policies: list[Policy] = [options["search_alg"], options["scheduler"]]
    metrics = options["metric"] or next((listed(policy.metric) for policy in policies if policy.metric), [])
    agreeing = (policy for policy in policies if listed(policy.metric) in ([], metrics) and policy.mode)
    modes = options["mode"] or next(([*map(parse_mode, listed(policy.mode))] for policy in agreeing), [])
    metrics = metrics or [RETURNED_NUMBER] * len(modes[:1])
    if metrics and not modes:
        raise ConfigError(
            f"Say whether a lower or a higher {metrics[0]!r} is better, with mode='min' or mode='max'."
        )
    if len(modes) != len(metrics) or len(set(metrics)) != len(metrics):
        raise ConfigError(
            f"metric and mode must list distinct metrics and one mode for each, not {metrics} and {modes}."
        )
    for policy in policies:
        _check_mode(policy, dict(zip(metrics, modes, strict=True)))
    return tuple(map(Objective, metrics, modes))


def _check_mode(policy: Policy, of_run: Mapping[str, str]) -> None:
    """A policy may follow another metric than the run's, but not one of the run's the other way."""
    for metric, mode in zip(listed(policy.metric) or of_run, listed(policy.mode), strict=False):
        if of_run.get(metric, parse_mode(mode)) != parse_mode(mode):
            raise ConfigError(
                f"{type(policy).__name__} has mode={policy.mode!r}, but the run has {of_run[metric]!r} "
                f"for {metric!r}. Give it once."
            )


def _resources(
    trainable: Wrapped, per_trial: Any
) -> dict[str, float] | Callable[[dict[str, Any]], dict[str, float]]:
    if trainable.resources is not None and per_trial is not None:
        raise ConfigError(
            "Resources are given twice, by with_resources and by resources_per_trial. Keep one."
        )
    request = trainable.resources or per_trial or {}
    return (lambda config: _needs(request(config))) if callable(request) else _needs(request)


def _needs(request: Any) -> dict[str, float]:
    return {name: amount for name, amount in parse_resources(request).items() if amount}


def _capacity(options: Mapping[str, Any], resources: Any, limit: int | None) -> Capacity:
    capacity: Capacity = options["executor"].capacity({"cpu": 1} if callable(resources) else resources)
    if callable(resources):
        capacity = Capacity(capacity.trials, "or so: each config has its own needs")
    if limit is not None and limit < capacity.trials:
        source = (
            "max_concurrent_trials" if limit == options["max_concurrent_trials"] else "the searcher's limit"
        )
        return Capacity(limit, source)
    if (options["max_concurrent_trials"] or 0) > capacity.trials:
        return Capacity(capacity.trials, f"{capacity.reason}; max_concurrent_trials can only lower that")
    return capacity


def _stopper(stop: Any, objectives: tuple[Objective, ...]) -> Stopper | None:
    if stop is None or isinstance(stop, dict):
        return None
    from tune.stopper import FunctionStopper

    stopper = stop if isinstance(stop, Stopper) else FunctionStopper(stop)
    stopper._begin_run({each.metric: each.mode for each in objectives})
    return stopper


def _retention(
    options: Mapping[str, Any],
    objectives: tuple[Objective, ...],
    notify: Callable[[str], None],
    *,
    is_rays: bool,
) -> Retention | None:
    keep, attribute = options["keep_checkpoints_num"], options["checkpoint_score_attr"]
    if keep is None:
        if attribute is not None:
            notify(
                "checkpoint_score_attr has no effect without keep_checkpoints_num: all checkpoints are kept."
            )
        return None
    if attribute is None:
        return Retention(keep)
    if attribute.startswith(("min-", "max-")):
        score = Objective(attribute[4:], parse_mode(attribute[:3]))
    else:
        score = next((goal for goal in objectives if goal.metric == attribute), Objective(attribute, "max"))
    return Retention(keep, score, keeps_last=is_rays or options["checkpoint_at_end"] is True)


def _can_save(trainable: Wrapped) -> bool:
    return isinstance(trainable.target, type) and overrides(trainable.target, "save_checkpoint")


def _check_combinations(trainable: Wrapped, options: Mapping[str, Any], context: RunContext) -> None:
    executor = options["executor"]
    if options["trial_timeout_s"] and executor.shares_terminal:
        raise ConfigError(
            'trial_timeout_s needs trials in their own processes. Leave it out, or use executor="local".'
        )
    refuse_hidden_domains(context.space.tree)
    if options["restore"] and not os.path.isdir(options["restore"]):
        raise ConfigError(f"restore must be a checkpoint's folder, and {options['restore']} is not a folder.")
    if options["confirm"] and len(context.objectives) != 1:
        raise ConfigError("confirm ranks configs, so it needs a single metric and mode.")
    if options["constraints"] and not context.objectives:
        raise ConfigError("constraints decide which trials can be best, so they need a metric and a mode.")
    if options["scheduler"].mutated_keys() and (options["confirm"] or options["seeds_per_config"] > 1):
        raise ConfigError(
            "confirm and seeds_per_config repeat fixed configs, and "
            f"{type(options['scheduler']).__name__} changes them. "
            "To check its winner, use PopulationBasedTrainingReplay."
        )
    for goal in context.objectives:
        if goal.mode == "min" and (limit := context.limits.get(goal.metric)) is not None:
            context.notify(
                f"stop ends a trial when {goal.metric!r} is {limit:g} or more. To end it when that is low "
                f"enough, use a function: stop=lambda trial_id, result: result[{goal.metric!r}] <= {limit:g}."
            )
    keeps_last = options["keep_checkpoints_num"] and options["checkpoint_score_attr"]
    for name in ("checkpoint_freq",) if keeps_last else ("checkpoint_freq", "checkpoint_at_end"):
        if options[name] and not _can_save(trainable) and executor.has_files:
            instead = (
                "A command saves to a folder and prints tune_checkpoint=FOLDER."
                if is_command(trainable.target)
                else "A function saves with tune.report(metrics, checkpoint=...)."
            )
            context.notify(
                f"{name} has no effect: it is for a Trainable class with save_checkpoint. {instead}"
            )
    if (
        context.num_samples is None
        and not options["time_budget_s"]
        and not isinstance(options["stop"], Stopper)
    ):
        context.notify("With num_samples=-1 and no time_budget_s, this run goes on until it is stopped.")


def _say_if_nothing_is_searched(options: Mapping[str, Any], context: RunContext) -> None:
    searcher = options["search_alg"]
    has_points = getattr(getattr(searcher, "searcher", searcher), "points_to_evaluate", None)
    varies = has_points or not is_default_search(searcher) or options["scheduler"].mutated_keys()
    if not varies and (notice := unsearched_notice(context.space.tree)):
        context.notify(notice)


def _refuse_likely_mistakes(trainable: Wrapped, options: Mapping[str, Any], past: RunStarted | None) -> None:
    """What an experiment already ran with still resumes."""
    constants = {key for key, value in past.space.items() if not holds_domain(value)} if past else set()
    refuse_foreign_domains({key: it for key, it in (options["config"] or {}).items() if key not in constants})
    if isinstance(trainable.target, type) and (past is None or past.settings.get("stop")):
        from tune.spec.endless import refuse_endless_class

        refuse_endless_class(trainable.target, options)


def _settings(trainable: Wrapped, options: Mapping[str, Any], resources: Any) -> dict[str, Any]:
    confirm = options["confirm"]
    return {
        **{name: options[name] for name in (*_ALSO_JOURNALLED, *_PASSED_ON)},
        "trainable": name_of(trainable),
        "scheduler": options["scheduler"].describe(),
        "search_alg": options["search_alg"].describe(),
        "executor": type(options["executor"]).__name__,
        "resources_per_trial": "by config" if callable(resources) else resources,
        "stop": _described(options["stop"]),
        "constraints": [str(bound) for bound in options["constraints"] or ()],
        "confirm": confirm and {"top": confirm.top, "repeats": confirm.repeats},
    }


def _described(stop: Any) -> Any:
    """A stop condition in plain values, which differ when it is edited."""
    if isinstance(stop, Stopper):
        return _own_limits(stop) | {
            "type": type(stop).__name__,
            **{name: _described(value) for name, value in settings_of(stop).items()},
        }
    if isinstance(stop, tuple | list):
        return [_described(each) for each in stop]
    if code := getattr(stop, "__code__", None):
        used = {
            name: value
            for name, value in stop.__globals__.items()
            if name in code.co_names and isinstance(value, int | float)
        }
        return f"{label(stop)} {fingerprint(frozenset([fingerprint([stop, code.co_consts, used])]))}"
    return stop


def _own_limits(stopper: Stopper) -> dict[str, str]:
    """A digest of a user's stopper, which may keep its limit under any name. A float may be a time."""
    if type(stopper).__module__.startswith("tune."):
        return {}
    counts = {name: value for name, value in vars(stopper).items() if type(value) is int}
    return {"digest": _described(type(stopper).__call__) + fingerprint(frozenset(counts.items()))}
