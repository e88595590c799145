from functools import partial

import pytest

from tune import search
from tune.testing.searchers import SearcherContract


class TestAuto(SearcherContract):
    def make_searcher(self, **settings):
        return search.AutoSearch(**settings)


class TestGP(SearcherContract):
    def make_searcher(self, **settings):
        return search.GPSearch(**settings)


class TestTPE(SearcherContract):
    def make_searcher(self, **settings):
        return search.TPESearch(**settings)


class TestBOHB(SearcherContract):
    suggestions = 40  # A third are random.

    def make_searcher(self, **settings):
        return search.TuneBOHB(**settings)


class TestLimited(SearcherContract):
    def make_searcher(self, **settings):
        return search.ConcurrencyLimiter(search.TPESearch(**settings), 4, batch=True)


class WithFewerRestarts(SearcherContract):
    """These libraries climb from many starts for each suggestion, which two parameters do not need.

    The tests against each library, and those in runs, keep its own settings.
    """

    history = 24
    suggestions = 5

    @pytest.fixture(autouse=True)
    def _hurried(self, request, monkeypatch):
        if "pending" not in request.node.name:  # Rough suggestions would differ by chance.
            self.hurry(monkeypatch)


class TestSkOpt(WithFewerRestarts):
    def hurry(self, monkeypatch):
        import skopt

        cook = partial(skopt.utils.cook_estimator, n_restarts_optimizer=0)
        monkeypatch.setattr(skopt.utils, "cook_estimator", cook)
        climbs = {"n_points": 1000, "n_restarts_optimizer": 1}
        monkeypatch.setattr(skopt, "Optimizer", partial(skopt.Optimizer, acq_optimizer_kwargs=climbs))

    def make_searcher(self, **settings):
        return search.SkOptSearch(**settings)


class TestBayesOpt(WithFewerRestarts):
    def hurry(self, monkeypatch):
        from bayes_opt import bayesian_optimization as library

        monkeypatch.setattr(library, "acq_max", partial(library.acq_max, n_iter=1))

    def make_searcher(self, **settings):
        return search.BayesOptSearch(**settings)


class TestNevergrad(SearcherContract):
    suggestions = 30

    def make_searcher(self, **settings):
        return search.NevergradSearch(**settings)


class TestHyperOpt(SearcherContract):
    suggestions = 30

    def make_searcher(self, **settings):
        return search.HyperOptSearch(**settings)


class TestOptuna(SearcherContract):
    def make_searcher(self, **settings):
        return search.OptunaSearch(**settings)
