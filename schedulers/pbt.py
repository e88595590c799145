"""Population based training (Jaderberg et al., 2017, arXiv:1711.09846)."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tune.core.checks import Positive, Probability, checked, checks_arguments
from tune.core.errors import ConfigError
from tune.core.policy import takes_older_keywords
from tune.schedulers._mutations import as_mutation, domains_by_path, draw, perturb, put
from tune.schedulers._population import Member, PopulationScheduler
from tune.schedulers._replay import PopulationBasedTrainingReplay
from tune.space.paths import value_at

__all__ = ["PopulationBasedTraining", "PopulationBasedTrainingReplay"]


class PopulationBasedTraining(PopulationScheduler):
    """At intervals, gives the worst trials a checkpoint of one of the best, and a variation of its config.

    `num_samples` is the size of the population. Trials need checkpoints, and must take the mutated
    parameters from their config after loading one.

    Args:
        time_attr: The key of the results that measures training. A clone takes over its donor's.
        metric, mode: What to compare. By default the run's.
        perturbation_interval: How long a trial trains between comparisons.
        burn_in_period: No trial is compared before this time.
        hyperparam_mutations: For each parameter that may change, nested like the config: a list to step
            along, a domain to stay within, or a function that draws a value.
        quantile_fraction: The share of the population that counts as the top, and as the bottom.
        resample_probability: How often a parameter is drawn anew, rather than scaled or stepped.
        perturbation_factors: A number is scaled by one of these.
        custom_explore_fn: Takes the config after mutation, and returns the one to use.
        log_config: Changes are always journalled; False only brings a notice that says so.
        require_attrs: Whether to warn when trials end without having reported `time_attr` and the metric.
        synch: Whether the whole population waits at each interval. Results then do not depend on timing.

    Example:
        scheduler = PopulationBasedTraining(
            time_attr="training_iteration",
            perturbation_interval=5,
            hyperparam_mutations={"lr": tune.loguniform(1e-4, 1e-1), "batch_size": [32, 64, 128]},
        )
        tune.run(train, scheduler=scheduler, num_samples=8, metric="loss", mode="min")
    """

    @takes_older_keywords
    @checks_arguments
    def __init__(
        self,
        time_attr: str = "time_total_s",
        metric: str | None = None,
        mode: str | None = None,
        perturbation_interval: float = 60.0,
        burn_in_period: float = 0.0,
        hyperparam_mutations: Mapping[str, Any] | None = None,
        quantile_fraction: float = 0.25,
        resample_probability: Probability = 0.25,
        perturbation_factors: Sequence[float] = (1.2, 0.8),
        custom_explore_fn: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
        log_config: bool = True,
        require_attrs: bool = True,
        synch: bool = False,
    ) -> None:
        super().__init__(
            time_attr=time_attr,
            metric=metric,
            mode=mode,
            perturbation_interval=perturbation_interval,
            burn_in_period=burn_in_period,
            quantile_fraction=quantile_fraction,
            custom_explore_fn=custom_explore_fn,
            log_config=log_config,
            require_attrs=require_attrs,
            synch=synch,
        )
        self.hyperparam_mutations = {} if hyperparam_mutations is None else hyperparam_mutations
        self._domains = domains_by_path("hyperparam_mutations", self.hyperparam_mutations, as_mutation)
        if not self._domains and custom_explore_fn is None:
            raise ConfigError(
                "PBT has nothing to change. Pass hyperparam_mutations, such as "
                "{'lr': tune.loguniform(1e-4, 1e-1)}, or a custom_explore_fn."
            )
        self.resample_probability = resample_probability
        if not isinstance(perturbation_factors, list | tuple) or not perturbation_factors:
            raise ConfigError(
                f"perturbation_factors must be numbers such as (1.2, 0.8), not {perturbation_factors!r}."
            )
        self.perturbation_factors = tuple(
            checked("Each of perturbation_factors", factor, Positive) for factor in perturbation_factors
        )

    def _explore(self, config: dict[str, Any], member: Member, donor: Member, rng: random.Random) -> None:
        for path, domain in self._domains.items():
            if rng.random() < self.resample_probability:
                value = draw(domain, config, rng)
            else:
                value = perturb(domain, value_at(config, path), config, self.perturbation_factors, rng)
            put(config, path, value)
