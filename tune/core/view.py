"""The former name of `Logger`, until its users have moved."""

from tune.core.logger import Logger

View = Logger
