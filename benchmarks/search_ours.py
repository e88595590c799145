"""Our searchers and schedulers behind the benchmark's ask and tell, driven by events as the runner does."""

import importlib

import tune
from tune.core import events as ev
from tune.core.policy import RunContext
from tune.core.ranking import Objective
from tune.core.searcher import NoSuggestion
from tune.core.state import ExperimentState, full_result, trial_id_for
from tune.core.trial import Decision, StopReason
from tune.search._registry import SEARCHERS
from tune.space.space import Space


def _domain(axis):
    if axis.kind == "choice":  # Options are text, as in the tables, so that no order can be read into them.
        return tune.choice(list(map(str, range(axis.high + 1))))
    if axis.kind == "float":
        return (tune.loguniform if axis.log else tune.uniform)(axis.low, axis.high)
    return (tune.lograndint if axis.log else tune.randint)(axis.low, axis.high + 1)


def _nested(space, axes):
    """Moves each parameter that depends on a choice into the options that use it."""
    for parent in {axis.when[0] for axis in axes if axis.when}:
        children = {
            f"x{index}": axis for index, axis in enumerate(axes) if axis.when and axis.when[0] == parent
        }
        options = [
            {f"x{parent}": str(option)}
            | {name: _domain(axis) for name, axis in children.items() if option in axis.when[1]}
            for option in range(axes[parent].high + 1)
        ]
        space = {name: domain for name, domain in space.items() if name not in children}
        space[f"x{parent}"] = tune.choice(options)
    return space


class OurTuner:
    """`name` is a searcher's, with `+asha` or `+auto` added for a scheduler.

    With `+auto-untold`, the run has no limit, so the scheduler must find out how long training is.
    With `-nested` after the searcher, it is told of conditions. Otherwise every tuner sets all parameters.
    `earlier` has for each experiment of a warm start its configs and losses.
    """

    def __init__(self, name, axes, seed, objectives=1, epochs=None, baseline=None, earlier=(), **run):
        searcher, _, scheduler = name.partition("+")
        module, _, attribute = SEARCHERS[searcher.removesuffix("-nested")].partition(":")
        settings = {"warm_start": [str(index) for index in range(len(earlier))]} if earlier else {}
        self._searcher = getattr(importlib.import_module(module), attribute)(**settings)
        self._policies = [self._searcher]
        self._scheduler = None
        if scheduler:
            from tune.schedulers import ASHAScheduler, AutoScheduler

            is_asha = scheduler == "asha"
            self._scheduler = ASHAScheduler(max_t=epochs, reduction_factor=3) if is_asha else AutoScheduler()
            self._policies.append(self._scheduler)
        self._axes = axes
        self._baseline = baseline
        self._metrics = [f"loss{index}" for index in range(objectives)]
        self._now = 0.0
        self.events = []
        space = {f"x{index}": _domain(axis) for index, axis in enumerate(axes)}
        context = RunContext(
            space=Space(_nested(space, axes) if searcher.endswith("-nested") else space),
            objectives=tuple(Objective(metric, "min") for metric in self._metrics),
            seed=seed,
            limits={"training_iteration": epochs} if epochs and not name.endswith("-untold") else {},
            baseline=baseline and self._config(baseline),
            load_history=lambda path: _events_of(axes, earlier[int(path.rpartition("/")[2])]),
            notify=lambda text: None,
            revisits_stopped=self._searcher._revisits_stopped,
            **run,
        )
        self._state = ExperimentState(objectives=context.objectives)
        for policy in self._policies:
            policy.setup(context)
        self._emit(ev.RunStarted(0.0, seed, list(context.objectives), context.space.tree, {}, None, 1))
        self._searcher.caught_up()

    def ask(self):
        if self._baseline and not self._state.trials:
            return self._start(self._config(self._baseline), is_baseline=True), self._baseline
        suggestion = self._searcher.propose(len(self._state.trials))
        if isinstance(suggestion, NoSuggestion):
            return None
        flat = {}
        for name, value in suggestion.config.items():
            flat |= value if isinstance(value, dict) else {name: value}
        values = (flat.get(f"x{index}", axis.low) for index, axis in enumerate(self._axes))
        x = [int(value) if isinstance(value, str) else value for value in values]
        return self._start(suggestion.config, search_note=dict(suggestion.note)), x

    def tell(self, trial_id, *losses, seconds=1.0):
        self._now += seconds
        self._emit(self._result(trial_id, losses, seconds))
        self._emit(ev.TrialEnded(self._now, trial_id, StopReason.COMPLETED))

    def goes_on(self, trial_id, epoch, loss):
        trial, event = self._state[trial_id], self._result(trial_id, [loss])
        result = full_result(trial, event)
        stopped = self._scheduler is not None and self._scheduler.decide(trial, result) is Decision.STOP
        if stopped:
            self._scheduler.explain(trial, result)  # The runner asks, so it counts towards the CPU time.
        self._emit(event)
        if stopped:
            self._emit(ev.TrialEnded(self._now, trial_id, StopReason.SCHEDULER))
        return not stopped

    def add(self, x, loss):
        self.tell(self._start(self._config(x)), loss)

    def _config(self, x):
        values = (
            str(value) if axis.kind == "choice" else value for axis, value in zip(self._axes, x, strict=True)
        )
        return {f"x{index}": value for index, value in enumerate(values)}

    def _start(self, config, **fields):
        number = len(self._state.trials)
        trial_id = trial_id_for(number)
        self._emit(ev.TrialCreated(self._now, trial_id, config, 0, number, resources={}, **fields))
        self._emit(ev.TrialStarted(self._now, trial_id, attempt=1))
        return trial_id

    def _result(self, trial_id, losses, seconds=1.0):
        metrics = dict(zip(self._metrics, losses, strict=True))
        return ev.Reported(self._now, trial_id, 1, self._state[trial_id].progress.results, metrics, seconds)

    def _emit(self, event):
        trial = self._state.apply(event)
        self.events.append((event, trial))
        for policy in self._policies:
            policy.observe(event, trial)


def _events_of(axes, results):
    experiment = OurTuner("random", axes, seed=0)
    for x, loss in results:
        experiment.add(x, loss)
    return experiment.events
