"""Turns a spec into the runner's plan, and refuses options that do not go together."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from random import SystemRandom
from typing import Any

from tune.core.conditions import conditions_of
from tune.core.errors import ConfigError, about
from tune.core.events import RunStarted
from tune.core.policy import Policy, RunContext, listed, settings_of
from tune.core.ranking import Objective, parse_mode
from tune.core.resources import parse_resources
from tune.core.result import RETURNED_NUMBER
from tune.core.retention import Retention
from tune.core.scheduler import TrialScheduler
from tune.core.stopper import Stopper, tightest
from tune.driver.warm_start import WarmStart, warm_start_of
from tune.executors.base import Capacity
from tune.runner.plan import Plan
from tune.shipping.wrappers import name_of
from tune.space.space import Space
from tune.space.tree import holds_domain
from tune.space.values import identity_of, label
from tune.spec.baseline import baseline_in, may_add_parameters
from tune.spec.command_checks import is_command
from tune.spec.data import search_options
from tune.spec.options import ExperimentSpec
from tune.spec.samples import UNTIL_THE_BUDGET_ENDS, is_default_search, num_samples_for
from tune.spec.space_checks import refuse_foreign_domains, refuse_hidden_domains, unsearched_notice
from tune.storage.codec import stored_alike
from tune.worker.trainable import overrides

_PASSED_ON = (
    "time_budget_s",
    "trial_timeout_s",
    "max_failures",
    "fail_fast",
    "checkpoint_freq",
    "seeds_per_config",
)
_ALSO_JOURNALLED = (
    "name",
    "num_samples",
    "max_concurrent_trials",
    "reuse_actors",
    "checkpoint_at_end",
    "keep_checkpoints_num",
    "checkpoint_score_attr",
    "chdir_to_trial_dir",
    "loggers",
    "log_to_file",
)


def make_plan(
    spec: ExperimentSpec,
    notify: Callable[[str], None],
    past_runs: Sequence[RunStarted] = (),
    *,
    fingerprint: dict[str, str] | None = None,
    warm_start: WarmStart | None = None,
    is_open: bool = False,
) -> tuple[Plan, Capacity]:
    """Sets the spec's scheduler and searcher up. Without a trainable, nothing is asked of the executor.

    Args:
        past_runs: Those of the experiment that is being resumed, oldest first.
        fingerprint: The run's, if it is known.
        warm_start: By default, the experiments that the spec names.
        is_open: Whether its trials are asked for. There is then no limit to them by default.
    """
    warm_start = warm_start or warm_start_of(spec)
    past = past_runs[-1] if past_runs else None
    is_single_run = spec.num_samples in ((1,) if is_open else (None, 1)) and not spec.time_budget_s
    options = search_options(spec)
    samples = num_samples_for(spec, past_runs, notify, is_open=is_open)
    spec = spec.changed(scheduler=limited_scheduler(spec, past), num_samples=samples)
    searcher = spec.search_alg
    objectives = _objectives(spec)
    resources = resources_of(spec)
    limit = min(filter(None, (spec.max_concurrent_trials, searcher.max_concurrent)), default=None)
    capacity = _capacity(spec, resources, limit)
    # Described first, because setting up fills in a metric and a mode.
    settings = _settings(spec, resources)
    context = RunContext(
        space=Space(spec.config),
        objectives=objectives,
        constraints=tuple(spec.constraints or ()),
        seed=spec.seed if spec.seed is not None else past.seed if past else SystemRandom().randrange(10**6),
        num_samples=None if spec.num_samples == UNTIL_THE_BUDGET_ENDS else spec.num_samples,
        parallelism=capacity.trials,
        time_budget_s=spec.time_budget_s,
        limits=tightest(spec.scheduler.limits(), _limits_in(spec.stop)),
        time_attr=getattr(spec.scheduler, "time_attr", None) if hasattr(spec.scheduler, "max_t") else None,
        notify=notify,
        load_history=warm_start.load_history,
        warm_start=warm_start.folders,
        conditions=conditions_of(fingerprint, settings) if fingerprint else None,
    )
    if spec.baseline is None:
        context = _set_up(spec, context)
    else:
        context, settings["baseline"] = _set_up_with_baseline(spec, spec.baseline, context)
    _refuse_conflicts(spec, context)
    _warn_of_surprises(spec, context)
    if samples == UNTIL_THE_BUDGET_ENDS and not (
        is_open or spec.time_budget_s or isinstance(spec.stop, Stopper)
    ):
        notify("With num_samples=-1 and no time_budget_s, this run goes on until it is stopped.")
    if not is_single_run:
        _warn_if_nothing_is_searched(spec, context)
    if "allow_likely_mistakes" not in spec.quirks:
        _refuse_likely_mistakes(spec, past)
    configs = searcher.planned_trials()
    if is_open and spec.confirm and configs is None and not spec.time_budget_s:
        notify("confirm follows the search, which has no end yet. Give or set num_samples or time_budget_s.")
    plan = Plan(
        context=context,
        scheduler=spec.scheduler,
        searcher=searcher,
        settings=settings,
        fingerprint=fingerprint or {},
        warm_start=warm_start.record,
        options=options,
        is_open=is_open,
        stores_trainable=not is_open and spec.executor.sends_trainable,
        can_confirm=spec.executor.uses_seeds,
        has_files=spec.executor.has_files,
        is_on_this_machine=spec.executor.is_on_this_machine,
        planned=None if configs is None else configs * spec.seeds_per_config,
        resources=resources,
        max_concurrent=limit,
        stop=spec.stop if isinstance(spec.stop, dict) else {},
        stopper=_stopper(spec.stop, () if "stopper_ignores_run_mode" in spec.quirks else objectives),
        retry_errored=spec.resume == "errored",
        checkpoint_at_end=bool(spec.checkpoint_at_end)
        if "no_save_at_end" in spec.quirks
        else spec.checkpoint_at_end,
        retention=_retention(spec, context),
        is_command=is_command(_target(spec)),
        can_save=can_save(spec),
        restore=spec.restore,
        trial_name_creator=spec.trial_name_creator,
        trial_dirname_creator=spec.trial_dirname_creator,
        confirmation=spec.confirm,
        **{name: getattr(spec, name) for name in _PASSED_ON},
    )
    return plan, capacity


def _set_up(spec: ExperimentSpec, context: RunContext) -> RunContext:
    """Returns the context with the experiment's whole space."""
    with about("search_alg"):
        _check_mode(spec.search_alg, context.objectives)
        spec.search_alg.setup(context)
        space = spec.search_alg._whole_space(context.space)
        context = replace(context, space=space, revisits_stopped=spec.search_alg._revisits_stopped)
    with about("scheduler"):
        _check_mode(spec.scheduler, context.objectives)
        spec.scheduler.setup(context)
    return context


def _set_up_with_baseline(
    spec: ExperimentSpec, given: Mapping[str, Any], context: RunContext
) -> tuple[RunContext, dict[str, Any]]:
    """Also returns the baseline's values for the journal.

    The policies are told of the baseline when they are set up, and only then say what parameters they add.
    """
    with about("baseline"):
        draft = baseline_in(spec.config, given, is_open=True).config
    whole = _set_up(spec, replace(context, baseline=draft))
    with about("baseline"):
        baseline = baseline_in(
            whole.space.tree,
            given,
            mutated=spec.scheduler.mutated_keys(),
            is_open=may_add_parameters(spec.search_alg),
        )
    if not stored_alike(baseline.config, draft):
        whole = _set_up(spec, replace(context, baseline=baseline.config))
    return whole, baseline.own_values


@about("scheduler")
def limited_scheduler(spec: ExperimentSpec, past: RunStarted | None) -> TrialScheduler:
    """The scheduler with the limit that is in force: its own, that of `stop`, or the last run's."""
    return spec.scheduler._with_limit(
        _limits_in(spec.stop), past.settings.get("scheduler", {}) if past else {}
    )


def _target(spec: ExperimentSpec) -> Any:
    return spec.trainable and spec.trainable.target


def _limits_in(stop: Any) -> Mapping[str, float]:
    return stop._limits() if isinstance(stop, Stopper) else stop if isinstance(stop, dict) else {}


@about("metric")
def _objectives(spec: ExperimentSpec) -> tuple[Objective, ...]:
    """From `run`, or else from the searcher or the scheduler."""
    policies: list[Policy] = [spec.search_alg, spec.scheduler]
    metrics = spec.metric or next((listed(policy.metric) for policy in policies if policy.metric), [])
    agreeing = (policy for policy in policies if listed(policy.metric) in ([], metrics) and policy.mode)
    modes = spec.mode or next(([*map(parse_mode, listed(policy.mode))] for policy in agreeing), [])
    metrics = metrics or [RETURNED_NUMBER] * len(modes[:1])
    if metrics and not modes:
        raise ConfigError(
            f"Say whether a lower or a higher {metrics[0]!r} is better, with mode='min' or mode='max'."
        )
    if len(modes) != len(metrics) or len(set(metrics)) != len(metrics):
        raise ConfigError(
            f"metric and mode must list distinct metrics and one mode for each, not {metrics} and {modes}."
        )
    return tuple(map(Objective, metrics, modes))


def _check_mode(policy: Policy, objectives: Sequence[Objective]) -> None:
    """A policy may follow another metric than the run's, but not one of the run's the other way."""
    of_run = {each.metric: each.mode for each in objectives}
    for metric, mode in zip(listed(policy.metric) or of_run, listed(policy.mode), strict=False):
        if of_run.get(metric, parse_mode(mode)) != parse_mode(mode):
            raise ConfigError(
                f"{type(policy).__name__} has mode={policy.mode!r}, but the run has {of_run[metric]!r} "
                f"for {metric!r}. Give it once."
            )


@about("resources_per_trial")
def resources_of(spec: ExperimentSpec) -> dict[str, float] | Callable[[dict[str, Any]], dict[str, float]]:
    """What each trial needs, or how that follows from its config."""
    own = spec.trainable and spec.trainable.resources
    if own is not None and spec.resources_per_trial is not None:
        raise ConfigError(
            "Resources are given twice, by with_resources and by resources_per_trial. Keep one."
        )
    request = own or spec.given.get("resources_per_trial") or {}
    cpus = _workers(spec) or 1
    return (lambda config: _needs(request(config), cpus)) if callable(request) else _needs(request, cpus)


def _needs(request: Any, cpus: int) -> dict[str, float]:
    return {name: amount for name, amount in parse_resources(request, cpus).items() if amount}


def _workers(spec: ExperimentSpec) -> int | None:
    return spec.trainable.workers if spec.trainable else None


@about("resources_per_trial")
def _capacity(spec: ExperimentSpec, resources: Any, limit: int | None) -> Capacity:
    if spec.trainable is None:
        return Capacity(limit or 1, "trials run elsewhere")
    capacity = spec.executor.capacity({"cpu": 1} if callable(resources) else resources)
    reason = "or so: each config has its own needs" if callable(resources) else capacity.reason
    if limit is not None and limit < capacity.trials:
        source = "max_concurrent_trials" if limit == spec.max_concurrent_trials else "the searcher's limit"
        return Capacity(limit, source)
    if (spec.max_concurrent_trials or 0) > capacity.trials:
        reason += "; max_concurrent_trials can only lower that"
    return Capacity(capacity.trials, reason)


@about("stop")
def _stopper(stop: Any, objectives: tuple[Objective, ...]) -> Stopper | None:
    if stop is None or isinstance(stop, dict):
        return None
    from tune.stopper import FunctionStopper

    stopper = stop if isinstance(stop, Stopper) else FunctionStopper(stop)
    stopper._begin_run({each.metric: each.mode for each in objectives})
    return stopper


def _retention(spec: ExperimentSpec, context: RunContext) -> Retention | None:
    attribute = spec.checkpoint_score_attr
    if spec.keep_checkpoints_num is None:
        return None
    if attribute is None:
        return Retention(spec.keep_checkpoints_num)
    if attribute.startswith(("min-", "max-")):
        score = Objective(attribute[4:], parse_mode(attribute[:3]))
    else:
        score = next(
            (goal for goal in context.objectives if goal.metric == attribute), Objective(attribute, "max")
        )
    keeps_last = "keep_last_checkpoint" in spec.quirks or spec.checkpoint_at_end is True
    return Retention(spec.keep_checkpoints_num, score, keeps_last=keeps_last)


def can_save(spec: ExperimentSpec) -> bool:
    """Whether the trainable saves when it is asked to."""
    return isinstance(_target(spec), type) and overrides(_target(spec), "save_checkpoint")


def _refuse_conflicts(spec: ExperimentSpec, context: RunContext) -> None:
    if spec.trial_timeout_s and spec.executor.shares_terminal:
        raise ConfigError(
            'trial_timeout_s needs trials in their own processes. Leave it out, or use executor="local".',
            option="trial_timeout_s",
        )
    if (_workers(spec) or 1) > 1 and not spec.executor.sends_trainable:
        raise ConfigError(
            'Several workers need processes of their own. Use executor="local", or one worker for debugging.',
            option="executor",
        )
    refuse_hidden_domains(context.space.tree)
    if spec.confirm and len(context.objectives) != 1:
        raise ConfigError("confirm ranks configs, so it needs a single metric and mode.", option="confirm")
    if spec.constraints and not context.objectives:
        raise ConfigError(
            "constraints decide which trials can be best, so they need a metric and a mode.",
            option="constraints",
        )
    if spec.scheduler.mutated_keys() and (spec.confirm or spec.seeds_per_config > 1):
        raise ConfigError(
            "confirm and seeds_per_config repeat fixed configs, and "
            f"{type(spec.scheduler).__name__} changes them. "
            "To check its winner, use PopulationBasedTrainingReplay.",
            option="confirm" if spec.confirm else "seeds_per_config",
        )


def _warn_of_surprises(spec: ExperimentSpec, context: RunContext) -> None:
    for goal in context.objectives:
        if goal.mode == "min" and (limit := context.limits.get(goal.metric)) is not None:
            context.notify(
                f"stop ends a trial when {goal.metric!r} is {limit:g} or more. To end it when that is low "
                f"enough, use a function: stop=lambda trial_id, result: result[{goal.metric!r}] <= {limit:g}."
            )
    check_trials(spec, context.notify)
    if spec.checkpoint_score_attr and not spec.keep_checkpoints_num:
        context.notify(
            "checkpoint_score_attr has no effect without keep_checkpoints_num: all checkpoints are kept."
        )


def check_trials(spec: ExperimentSpec, notify: Callable[[str], None]) -> None:
    """What only the machine that has the trainable can tell of the options for checkpoints."""
    if spec.restore and not os.path.isdir(spec.restore):
        raise ConfigError(
            f"restore must be a checkpoint's folder, and {spec.restore} is not a folder.", option="restore"
        )
    keeps_last = spec.keep_checkpoints_num and spec.checkpoint_score_attr
    for name in ("checkpoint_freq",) if keeps_last else ("checkpoint_freq", "checkpoint_at_end"):
        if getattr(spec, name) and spec.trainable and not can_save(spec) and spec.executor.has_files:
            instead = (
                "A command saves to a folder and prints tune_checkpoint=FOLDER."
                if is_command(_target(spec))
                else "A function saves with tune.report(metrics, checkpoint=...)."
            )
            notify(f"{name} has no effect: it is for a Trainable class with save_checkpoint. {instead}")


def _warn_if_nothing_is_searched(spec: ExperimentSpec, context: RunContext) -> None:
    has_points = getattr(getattr(spec.search_alg, "searcher", spec.search_alg), "points_to_evaluate", None)
    varies = has_points or not is_default_search(spec.search_alg) or spec.scheduler.mutated_keys()
    if not varies and (notice := unsearched_notice(context.space.tree)):
        context.notify(notice)


def _refuse_likely_mistakes(spec: ExperimentSpec, past: RunStarted | None) -> None:
    """What an experiment already ran with still resumes."""
    constants = {key for key, value in past.space.items() if not holds_domain(value)} if past else set()
    refuse_foreign_domains({key: it for key, it in spec.config.items() if key not in constants})
    if isinstance(_target(spec), type) and (past is None or past.settings.get("stop")):
        from tune.spec.endless import refuse_endless_class

        refuse_endless_class(_target(spec), spec)


def _settings(spec: ExperimentSpec, resources: Any) -> dict[str, Any]:
    return {
        **{name: getattr(spec, name) for name in (*_ALSO_JOURNALLED, *_PASSED_ON)},
        "trainable": spec.trainable and name_of(spec.trainable),
        "scheduler": spec.scheduler.describe(),
        "search_alg": spec.search_alg.describe(),
        "executor": spec.trainable and type(spec.executor).__name__,
        "resources_per_trial": "by config" if callable(resources) else resources,
        **({"workers": _workers(spec)} if _workers(spec) else {}),
        "stop": _described(spec.stop),
        "constraints": [str(bound) for bound in spec.constraints or ()],
        "confirm": spec.confirm and asdict(spec.confirm),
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
        return f"{label(stop)} {identity_of(frozenset([identity_of([stop, code.co_consts, used])]))}"
    return stop


def _own_limits(stopper: Stopper) -> dict[str, str]:
    """A digest of a user's stopper, which may keep its limit under any name. A float may be a time."""
    if type(stopper).__module__.startswith("tune."):
        return {}
    counts = {name: value for name, value in vars(stopper).items() if type(value) is int}
    return {"digest": _described(type(stopper).__call__) + identity_of(frozenset(counts.items()))}
