"""The verdict in words, for the terminal and the report."""

from __future__ import annotations

import math

from tune.views.text import counted, short
from tune.views.verdict import Finalist, Verdict


def name_of(finalist: Finalist) -> str:
    """Its trial's name, marked if it is the baseline."""
    return short(finalist.trial.name) + " (baseline)" * finalist.is_baseline


def headline(verdict: Verdict) -> str:
    """Who won or who is tied, in a few words."""
    names = [name_of(each) for each, tied in zip(verdict.finalists, verdict.tied, strict=True) if tied]
    if not names:
        return "No finalist held up"
    if len(verdict.finalists) == 1:
        return f"{names[0]} was the only finalist"
    if len(names) == 1 and _why_out_of_date(verdict):
        return f"{names[0]} won an earlier confirmation"
    if len(names) == 1 and verdict.ignores_seed:
        return f"{names[0]} has the best score, but luck was not measured"
    return f"{names[0]} wins" if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]} are tied"


def explanation(verdict: Verdict) -> list[str]:
    """The sentences after the headline: the score to expect, and the luck in the search's."""
    best = verdict.finalists[0]
    low, high = verdict.intervals[0]
    if not best.can_win:
        return ["The best trial is the search's, and is not confirmed."]
    is_tie = sum(verdict.tied) > 1
    interval = (
        f" (95% interval {figure(low, high - low)} to {figure(high, high - low)})" if low < high else ""
    )
    subject = f"{short(best.trial.name)} leads with" if is_tie else "it has"
    expected = (
        f"On {counted(len(best.scores), 'fresh seed')}, {subject} "
        f"a mean {short(verdict.objective.metric)} of {figure(best.mean, high - low)}{interval}"
        f"{', but its lead could be chance' if is_tie and not verdict.ignores_seed else ''}."
    )
    return [expected] if verdict.ignores_seed else [expected, *_luck(verdict)]


def in_words(verdict: Verdict) -> str:
    """The headline and its explanation, as one paragraph."""
    return " ".join([f"{headline(verdict)}.", *explanation(verdict)])


def cautions(verdict: Verdict) -> list[str]:
    """A sentence for each reason to doubt the verdict, or a finalist in it."""
    notes = [note for finalist in verdict.finalists for note in _mishaps(finalist, verdict.seeds)]
    if verdict.ignores_seed:
        notes.append(
            "Every repeat gave the same score, so the trainable seems to ignore the seed. To measure luck, "
            "seed its model with tune.get_context().seed and its data split with that context's split_seed, "
            "or in a command with {seed} and {split_seed}."
        )
    if why := _why_out_of_date(verdict):
        notes.append(
            f"This verdict is out of date: {why}. The best trial follows the search until you confirm again."
        )
    return notes


def _why_out_of_date(verdict: Verdict) -> str:
    if verdict.newcomer is not None:
        return f"{short(verdict.newcomer.name)} has since taken the search's lead"
    return "the limits on training have changed since its fresh runs" if verdict.has_other_limits else ""


def figure(value: float, spread: float) -> str:
    """A number with no more digits than its uncertainty can bear."""
    if not (math.isfinite(value) and 0 < spread < math.inf):
        return short(value)
    decimals = 1 - math.floor(math.log10(spread))
    return f"{value:.{decimals}f}" if 0 <= decimals <= 8 else short(value)


def _luck(verdict: Verdict) -> list[str]:
    best = verdict.finalists[0]
    if not best.search_was_full:
        sentences = [
            "The search did not train it in full, or not alike, so its score there cannot be compared."
        ]
    else:
        luck = _luck_of(verdict, best)
        unflattered = f"was unlucky by about {-luck:.2g}" if luck else "held up"
        sentences = [
            f"Its search score of {_search_score(verdict, best)} {_owed(luck) if luck > 0 else unflattered}."
        ]
    compared = (each for each in verdict.finalists if each.search_was_full)
    leader = min(compared, key=lambda each: verdict.sign * each.search_score, default=best)
    if leader is not best:
        sentences.append(
            f"The search had put {short(leader.trial.name)} first, {_why_behind(verdict, leader)}."
        )
    return sentences


def _why_behind(verdict: Verdict, leader: Finalist) -> str:
    """The reasons in the order in which the verdict ranks by them."""
    best = verdict.finalists[0]
    if leader.broken:
        return "but it broke a constraint"
    if len(leader.scores) < len(best.scores):
        return "but not all of its fresh runs gave a score"
    luck = _luck_of(verdict, leader)
    score = _search_score(verdict, leader)
    if luck > 0:
        return f"whose {score} {_owed(luck)}"
    return f"whose {score} held up, but {short(best.trial.name)} did better on the fresh seeds"


def _luck_of(verdict: Verdict, finalist: Finalist) -> float:
    """How much better it scored in the search than on the fresh seeds."""
    return verdict.sign * (finalist.mean - finalist.search_score)


def _owed(luck: float) -> str:
    return f"owed about {luck:.2g} to luck"


def _search_score(verdict: Verdict, finalist: Finalist) -> str:
    low, high = verdict.intervals[verdict.finalists.index(finalist)]
    return figure(finalist.search_score, high - low)


def _mishaps(finalist: Finalist, seeds: int) -> list[str]:
    name = name_of(finalist)
    losses = {"had no finite score in": finalist.diverged, "did not finish": finalist.unfinished}
    return [
        f"{name} broke the constraint {bound} on a fresh seed, so it cannot win." for bound in finalist.broken
    ] + [
        f"{name} {what} {count} of its {seeds} fresh runs, so it ranks below finalists with more scores."
        for what, count in losses.items()
        if count
    ]
