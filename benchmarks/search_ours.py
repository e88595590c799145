"""Our searchers behind the benchmark's ask and tell, driven by events as the runner drives them."""

import importlib

import tune
from tune.core import events as ev
from tune.core.policy import RunContext
from tune.core.ranking import Objective
from tune.core.state import ExperimentState, full_result, trial_id_for
from tune.core.trial import Decision, StopReason
from tune.search._registry import SEARCHERS
from tune.space.space import Space


def _domain(kind, count):
    if kind == "float":
        return tune.uniform(0, 1)
    # Options are text, as they are in the tables, so that no order can be read into them.
    return tune.randint(0, count) if kind == "int" else tune.choice(list(map(str, range(count))))


class OurTuner:
    """`name` is a searcher's, with `+asha` added for early stopping."""

    def __init__(self, name, axes, seed, objectives=1, epochs=None):
        searcher, _, scheduler = name.partition("+")
        module, _, attribute = SEARCHERS[searcher].partition(":")
        self._searcher = getattr(importlib.import_module(module), attribute)()
        self._policies = [self._searcher]
        if scheduler:
            from tune.schedulers import ASHAScheduler

            self._scheduler = ASHAScheduler(max_t=epochs, grace_period=1, reduction_factor=3)
            self._policies.append(self._scheduler)
        self._metrics = [f"loss{index}" for index in range(objectives)]
        context = RunContext(
            space=Space({f"x{index}": _domain(*axis) for index, axis in enumerate(axes)}),
            objectives=tuple(Objective(metric, "min") for metric in self._metrics),
            seed=seed,
            limits={"training_iteration": epochs} if epochs else {},
        )
        self._state = ExperimentState(objectives=context.objectives)
        for policy in self._policies:
            policy.setup(context)
        self._searcher.caught_up()

    def ask(self):
        config = self._searcher.propose(len(self._state.trials)).config
        return self._start(config), [int(x) if isinstance(x, str) else x for x in config.values()]

    def tell(self, trial_id, *losses):
        self._emit(self._result(trial_id, losses))
        self._emit(ev.TrialEnded(0.0, trial_id, StopReason.COMPLETED))

    def goes_on(self, trial_id, epoch, loss):
        trial, event = self._state[trial_id], self._result(trial_id, [loss])
        stopped = self._scheduler.decide(trial, full_result(trial, event)) is Decision.STOP
        self._emit(event)
        if stopped:
            self._emit(ev.TrialEnded(0.0, trial_id, StopReason.SCHEDULER))
        return not stopped

    def add(self, x, loss):
        self.tell(self._start({f"x{index}": value for index, value in enumerate(x)}), loss)

    def _start(self, config):
        number = len(self._state.trials)
        trial_id = trial_id_for(number)
        self._emit(ev.TrialCreated(0.0, trial_id, config, seed=0, config_id=number, resources={}))
        self._emit(ev.TrialStarted(0.0, trial_id, attempt=1))
        return trial_id

    def _result(self, trial_id, losses):
        metrics = dict(zip(self._metrics, losses, strict=True))
        return ev.Reported(0.0, trial_id, 1, self._state[trial_id].progress.results, metrics, seconds=1.0)

    def _emit(self, event):
        trial = self._state.apply(event)
        for policy in self._policies:
            policy.observe(event, trial)
