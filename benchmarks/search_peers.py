"""Optuna's samplers and pruners, behind the benchmark's ask and tell."""

import warnings

import optuna
from optuna import distributions, pruners, samplers
from optuna.trial import TrialState, create_trial

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", module="optuna")
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

SAMPLERS = {
    "random": samplers.RandomSampler,
    "tpe": samplers.TPESampler,
    "gp": samplers.GPSampler,
    "nsga2": samplers.NSGAIISampler,
}
PRUNERS = {
    "": lambda epochs: pruners.NopPruner(),
    "halving": lambda epochs: pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
    "hyperband": lambda epochs: pruners.HyperbandPruner(1, epochs, reduction_factor=3),
    "median": lambda epochs: pruners.MedianPruner(),
}


def _distribution(axis):
    if axis.kind == "choice":
        return distributions.CategoricalDistribution(range(axis.high + 1))
    kind = distributions.FloatDistribution if axis.kind == "float" else distributions.IntDistribution
    return kind(axis.low, axis.high, log=axis.log)


class OptunaTuner:
    """`name` is a sampler, or `sampler+pruner`. All other settings are Optuna's defaults.

    Optuna has no use for `parallelism`: it sees the trials that are running.
    """

    def __init__(self, name, axes, seed, objectives=1, epochs=None, parallelism=None):
        sampler, _, pruner = name.partition("+")
        self._space = {f"x{index}": _distribution(axis) for index, axis in enumerate(axes)}
        self._study = optuna.create_study(
            study_name=f"seed {seed}",  # The Hyperband pruner takes its brackets from the name.
            directions=["minimize"] * objectives,
            sampler=SAMPLERS[sampler](seed=seed),
            pruner=PRUNERS[pruner](epochs),
        )

    def ask(self):
        trial = self._study.ask(self._space)
        params = trial.params
        return trial, [params[name] for name in self._space]

    def tell(self, trial, *losses):
        self._study.tell(trial, losses)

    def goes_on(self, trial, epoch, loss):
        trial.report(loss, epoch)
        if stopped := trial.should_prune():
            self._study.tell(trial, state=TrialState.PRUNED)
        return not stopped

    def add(self, x, loss):
        params = dict(zip(self._space, x, strict=True))
        self._study.add_trial(create_trial(params=params, distributions=self._space, value=loss))
