"""The scheduling half of BOHB (Falkner et al., 2018, arXiv:1807.01774)."""

from tune.schedulers.hyperband import HyperBandScheduler


class HyperBandForBOHB(HyperBandScheduler):
    """HyperBand, to pair with the `TuneBOHB` searcher.

    BOHB needs promotions to come before new trials, each config to be drawn only when a worker is free for
    it, and the searcher to hear the results at which trials stop. `HyperBandScheduler` does all three, and
    this takes its arguments.

    Example:
        bohb = {"scheduler": HyperBandForBOHB(max_t=27), "search_alg": TuneBOHB()}
        tune.run(train, config=space, num_samples=100, metric="loss", mode="min", **bohb)
    """
