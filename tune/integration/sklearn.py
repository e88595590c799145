"""`TuneSearchCV`, which takes the place of scikit-learn's `RandomizedSearchCV`."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, NoReturn, Self

from tune.analysis.experiment import ExperimentAnalysis
from tune.core.errors import ConfigError, needing, warn_at_users_line
from tune.driver.interrupts import Interrupts
from tune.driver.launch import Launch
from tune.shipping.wrappers import with_parameters
from tune.spec.options import ExperimentSpec
from tune.storage.folder import ExperimentFolder, plain_folder_name
from tune.views.text import counted
from tune.worker.metrics import plain_metrics

with needing(__name__, "scikit-learn", "scikit-learn"):
    import joblib
    from sklearn.base import _fit_context, clone, is_classifier
    from sklearn.model_selection import RandomizedSearchCV, check_cv
    from sklearn.model_selection._validation import (
        _fit_and_score,
        _insert_error_scores,
        _warn_or_raise_about_fit_failures,
    )
    from sklearn.utils import check_random_state, indexable
    from sklearn.utils.validation import _check_method_params, check_is_fitted

    from tune.integration._sklearn_executor import METRIC, Fit, FoldExecutor
    from tune.integration._sklearn_racing import FoldRacing
    from tune.integration._sklearn_results import KeptAnalysis, allow_for_dropped, keep_behind
    from tune.integration._sklearn_space import Candidates

__all__ = ["TuneSearchCV"]


class TuneSearchCV(RandomizedSearchCV):  # type: ignore[misc]
    """A `RandomizedSearchCV` that learns from each candidate, and drops hopeless ones after a few folds.

    It has that class's arguments, methods and attributes. `param_distributions` may also hold tune's domains.

    Args:
        baseline: Whether the first candidate has the estimator's own values. They may lie outside
            `param_distributions`, and they may win.
        early_stopping: Whether hopeless candidates are dropped. None is if `refit` is a function, or if it
            names none of several scorers.
        storage_path: A folder in which to keep the experiment. By default nothing stays on the disk.
        resume: Continues the search in `storage_path` that had the same data, estimator, folds and scoring.

    Example:
        search = TuneSearchCV(SVC(), {"C": loguniform(0.1, 100), "gamma": loguniform(1e-4, 1)}, n_iter=30)
        print(search.fit(X, y).best_params_)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **RandomizedSearchCV._parameter_constraints,
        "baseline": ["boolean"],
        "early_stopping": ["boolean"],
        "storage_path": [str, os.PathLike, None],
        "resume": ["boolean"],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = math.nan,
        return_train_score: bool = False,
        baseline: bool = True,
        early_stopping: bool = True,
        storage_path: str | os.PathLike[str] | None = None,
        resume: bool = False,
    ) -> None:
        super().__init__(
            estimator,
            param_distributions,
            n_iter=n_iter,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            random_state=random_state,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.baseline = baseline
        self.early_stopping = early_stopping
        self.storage_path = storage_path
        self.resume = resume

    @property
    def analysis_(self) -> ExperimentAnalysis:
        """The search as tune sees it: a trial for each row of `cv_results_`, and a step for each fold."""
        check_is_fitted(self)
        return KeptAnalysis(self._experiment_path, self._journal, self.cv_results_["params"])

    @property
    def set_callbacks(self) -> NoReturn:
        """It is absent, which is how scikit-learn knows that an estimator takes none of its callbacks."""
        raise AttributeError("TuneSearchCV takes no callbacks. To follow a search, set verbose=2.")

    @_fit_context(prefer_skip_nested_validation=False)  # type: ignore[untyped-decorator]
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Searches, and then fits the best candidate on all the data.

        Args:
            X, y: The data.
            params: For the estimator's `fit`, the scorers and the splitter, as in `RandomizedSearchCV`.
        """
        if self.resume and self.storage_path is None:
            raise ConfigError("resume=True needs a storage_path, where the search is kept.")
        candidates = Candidates(self.param_distributions)
        scorers, _ = self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params=params))
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        if not (splits := list(splitter.split(X, y, **routed.splitter.split))):
            raise ConfigError("cv gave no splits. If it is a generator, it may be used up: pass a list.")
        given = {
            "scorer": scorers,
            "fit_params": dict(routed.estimator.fit),
            "score_params": dict(routed.scorer.score),
            "return_train_score": self.return_train_score,
            "error_score": self.error_score,
        }
        folds = _Folds(clone(self.estimator), X, y, splits, given)
        is_kept = self.storage_path is not None
        with nullcontext(self.storage_path) if is_kept else TemporaryDirectory(prefix="tune_") as place:
            self._take_results(self._search(candidates, folds, place), candidates, folds)
        self.scorer_ = getattr(scorers, "_scorers", scorers)
        if self.refit:
            self._refit(X, y, routed.estimator.fit)
        return self

    def _search(self, candidates: Candidates, folds: _Folds, storage_path: Any) -> ExperimentAnalysis:
        baseline = candidates.baseline(self.estimator) if self.baseline and self.n_iter > 1 else None
        is_outside = baseline is not None and not candidates.holds(baseline)
        count = self._count(candidates, is_outside)
        if self.verbose:
            print(f"Fitting up to {counted(len(folds.splits), 'fold')} for each of {count} candidates")

        def fit_for(config: dict[str, Any], step: int) -> Fit:
            # The user did not ask for those values, so their failure must not end the search.
            is_excused = is_outside and self.error_score == "raise" and not candidates.holds(config)
            changes = {"error_score": math.nan} if is_excused else {}
            return folds.fit(candidates.parameters(config), step, verbose=self.verbose, **changes)

        executor = FoldExecutor(
            fit_for,
            self._score_of,
            folds=len(folds.splits),
            candidates=count,
            n_jobs=self.n_jobs,
            pre_dispatch=self.pre_dispatch,
        )
        # A function may choose the best by anything, so it needs every candidate's scores.
        drops = self.early_stopping and not callable(self.refit)
        main_scorer = self.refit if isinstance(self.refit, str) else None
        racing = FoldRacing(len(folds.splits), has_main_scorer=main_scorer is not None)
        name = plain_folder_name(type(self.estimator).__name__)
        is_kept = self.storage_path is not None
        spec = ExperimentSpec(
            # The executor does the fitting. The trainable tells a resume what the scores came from.
            with_parameters(_fit_fold, **(folds.described() | {"refit": main_scorer} if is_kept else {})),
            config=candidates.space.tree,
            baseline=baseline,
            metric=METRIC,
            mode="max",
            num_samples=count,
            seed=self._seed(),
            search_alg="auto" if candidates.space.parameters else None,
            scheduler=racing if drops else None,
            stop={"training_iteration": len(folds.splits)},
            executor=executor,
            # By the data, so that each outer fold of a nested cross-validation resumes its own.
            name=f"{name}_{joblib.hash((folds.X, folds.y))[:8]}" if is_kept else name,
            storage_path=storage_path,
            resume=bool(self.resume),
            on_change="new" if self.resume else None,
            loggers=(),
            verbose=0,
        )
        return Launch(spec).run(Interrupts())

    def _count(self, candidates: Candidates, has_extra: bool) -> int:
        """A space that `n_iter` covers is tried whole, even if the baseline then makes one more."""
        if candidates.space.has_functions or (size := candidates.space.size) is None or size > self.n_iter:
            return int(self.n_iter)
        if size < self.n_iter:
            warn_at_users_line(
                f"The total space of parameters {size} is smaller than n_iter={self.n_iter}. All are tried."
            )
        return size + has_extra

    def _seed(self) -> int | None:
        if self.random_state is None and self.resume:
            return None  # The stored one, if there is one.
        return int(check_random_state(self.random_state).randint(2**31))

    def _score_of(self, outcome: dict[str, Any]) -> float:
        scores = outcome["test_scores"]
        return float(scores[self._scorer_to_follow(scores)] if isinstance(scores, dict) else scores)

    def _scorer_to_follow(self, scores: dict[str, float]) -> str:
        self._check_refit_for_multimetric(scores)
        return self.refit if isinstance(self.refit, str) else next(iter(scores))

    def _take_results(self, analysis: ExperimentAnalysis, candidates: Candidates, folds: _Folds) -> None:
        trials = [trial for trial in analysis.trials if trial.last_result]
        fits: list[list[dict[str, Any]]] = [
            [dict(result) for result in analysis.view.state.results_of(trial)] for trial in trials
        ]
        every_fit = [fit for each in fits for fit in each]
        searched = [
            fit
            for trial, each in zip(trials, fits, strict=True)
            if candidates.holds(trial.config)
            for fit in each
        ]
        # A baseline that works must not hide that nothing in the space does.
        is_hopeless = searched and all(fit["fit_error"] for fit in searched)
        _warn_or_raise_about_fit_failures(searched if is_hopeless else every_fit, self.error_score)
        if callable(self.scoring):
            _insert_error_scores(every_fit, math.nan if self.error_score == "raise" else self.error_score)
        self.n_splits_ = len(folds.splits)
        order = folds.order
        steps = [order.index(split) for split in range(self.n_splits_)]
        table = self._format_results(
            [candidates.parameters(trial.config) for trial in trials],
            self.n_splits_,
            [each[min(step, len(each) - 1)] for each in fits for step in steps],
        )
        scores = every_fit[0]["test_scores"]
        self.multimetric_ = isinstance(scores, dict)
        scorer = self._scorer_to_follow(scores) if self.multimetric_ else "score"
        allow_for_dropped(table, fits, order)
        keep_behind(table, scorer, self.n_splits_)
        if self.refit or not self.multimetric_:
            self.best_index_ = self._select_best_index(self.refit, scorer, table)
            self.best_params_ = table["params"][self.best_index_]
            if not callable(self.refit):
                self.best_score_ = table[f"mean_test_{scorer}"][self.best_index_]
        self.cv_results_ = table
        self._experiment_path = analysis.experiment_path
        self._journal = Path(ExperimentFolder(analysis.experiment_path).journal).read_bytes()

    def _refit(self, X: Any, y: Any, fit_params: dict[str, Any]) -> None:
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        began = time.perf_counter()
        best.fit(*([X] if y is None else [X, y]), **fit_params)
        self.refit_time_ = time.perf_counter() - began
        self.best_estimator_ = best
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_


@dataclass(frozen=True)
class _Folds:
    """All that a score depends on, besides the candidate."""

    estimator: Any
    X: Any
    y: Any
    splits: list[tuple[Any, Any]]
    given: dict[str, Any]

    @cached_property
    def order(self) -> list[int]:
        """Splits with much less to train on come last, as a time series' first ones: they mislead most."""
        sizes = [len(train) for train, _ in self.splits]
        most = max(sizes) or 1
        return sorted(range(len(sizes)), key=lambda split: -round(sizes[split] / most, 1))

    def described(self) -> dict[str, Any]:
        return {"estimator": self.estimator, "data": (self.X, self.y), "cv": self.splits, **self.given}

    def fit(self, parameters: dict[str, Any], step: int, **changes: Any) -> Fit:
        train, test = self.splits[split := self.order[step]]
        data = {"estimator": clone(self.estimator), "X": self.X, "y": self.y, "train": train, "test": test}
        progress = (split, len(self.splits))
        return partial(_fit_fold, parameters, **data, **self.given | changes, split_progress=progress)


def _fit_fold(parameters: dict[str, Any], **keywords: Any) -> dict[str, Any]:
    return plain_metrics(_fit_and_score(parameters=parameters, return_times=True, **keywords))
