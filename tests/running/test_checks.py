"""The one set of validators, which options, schedulers, searchers, stoppers and executors share."""

from __future__ import annotations

import enum
import inspect
import math
from collections import OrderedDict
from datetime import timedelta
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import pytest
from msgspec import Meta

from tune.core import checks
from tune.core.checks import Count, Flag, NonNegative, Number, Positive, Seconds, Text, checked
from tune.core.errors import ConfigError

if TYPE_CHECKING:
    from decimal import Decimal


class Metric(enum.StrEnum):
    LOSS = "loss"


class Rate(float):
    pass


@pytest.mark.parametrize(
    ("kind", "given", "plain"),
    [
        (Count, 3.0, 3),
        (Count, np.int64(3), 3),
        (Count, np.float32(3), 3),
        (Count | None, None, None),
        (Positive, 3, 3),
        (Positive, 3.0, 3.0),
        (Positive, Rate(0.5), 0.5),
        (Positive, np.float32(0.5), 0.5),
        (Annotated[NonNegative, checks.OR_INFINITE], math.inf, math.inf),
        (Seconds | None, timedelta(minutes=1), 60.0),
        (Flag, 1, True),
        (Flag, np.False_, False),
        (Text, Metric.LOSS, "loss"),
        (Text, np.str_("Loss"), "Loss"),
        (bool | Literal["errored"], "ERRORED", "errored"),
        (Literal[0, 1, 2], 2.0, 2),
        (Literal[0, 1, 2], False, 0),
        (dict[Any, Any], MappingProxyType({"a": 1}), {"a": 1}),
    ],
)
def test_a_good_value_comes_back_plain(kind, given, plain):
    assert repr(checked("x", given, kind)) == repr(plain)


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        (Count, 2.5, "a whole number, 1 or more, not 2.5."),
        (Count, True, "a whole number, 1 or more, not True."),
        (Count | None, math.inf, "a whole number, 1 or more, not inf."),
        (Number, math.nan, "a number, not nan."),
        (Number, "3", "a number, not '3'."),
        (Positive, math.inf, "a number above 0, not inf."),
        (Positive, timedelta(1), "a number above 0, not datetime.timedelta(days=1)."),
        (Annotated[Number, checks.OR_INFINITE], math.nan, "a number, not nan."),
        (checks.Probability, np.float64(2), "a number of at least 0 and at most 1, not 2.0."),
        (Annotated[float, Meta(gt=1), checks.hint("Try 3.")], 1, "a number above 1, not 1. Try 3."),
        (Seconds, 0, "a number of seconds above 0, not 0."),
        (Literal[0, 1], 10, "0 or 1, not 10."),
        (Flag, "no", "True or False, not 'no'."),
        (Text, " ", "text, not ' '."),
        (Text, np.arange(2), "text, not array([0, 1])."),
        (bool | Literal["all"], "al", "True, False or 'all', not 'al'. Did you mean 'all'?"),
    ],
)
def test_a_refusal_says_what_is_wanted_and_what_was_given(kind, given, message):
    with pytest.raises(ConfigError) as raised:
        checked("x", given, kind)
    assert str(raised.value) == f"x must be {message}"


def test_a_dict_keeps_its_order():
    given = OrderedDict(a=1, b=2)
    given.move_to_end("a")
    assert list(checked("x", given, dict[Any, Any])) == ["b", "a"]


class Ladder:
    @checks.checks_arguments
    def __init__(self, other: Decimal, rungs: Count = 1, *, top: Positive | None = None, free: int = 0):
        self.settings = [other, rungs, top, free]


def test_a_constructor_checks_the_arguments_that_declare_a_constraint():
    assert repr(Ladder("any", 2.0, top=np.int8(3), free="any").settings) == "['any', 2, 3, 'any']"
    assert list(inspect.signature(Ladder).parameters) == ["other", "rungs", "top", "free"]
    with pytest.raises(ConfigError, match="rungs must be a whole number"):
        Ladder(None, 0)
    with pytest.raises(ConfigError, match="top must be a number above 0"):
        Ladder(None, top=0)
    with pytest.raises(TypeError, match=r"Ladder.__init__\(\) got an unexpected keyword argument 'tpo'"):
        Ladder(None, tpo=0)
