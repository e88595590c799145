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


class TestSkOpt(SearcherContract):
    history = 24
    suggestions = 5  # Each takes a third of a second.

    def make_searcher(self, **settings):
        return search.SkOptSearch(**settings)


class TestBayesOpt(SearcherContract):
    history = 24
    suggestions = 5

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
