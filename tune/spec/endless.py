"""Refuses a `Trainable` class that nothing would end.

A false refusal would break a working program, so the source of `step` has to prove it. Whatever cannot be
followed there may say `done`.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
from types import FunctionType

from tune.core.errors import ConfigError
from tune.spec.options import ExperimentSpec
from tune.worker.trainable import overrides

_HOOKS = ("step", "setup", "save_checkpoint")
_WAYS_OUT = {"exit", "_exit", "quit", "kill", "raise_signal", "report"}
_NUMBERS = {"float", "int", "abs"}


def refuse_endless_class(target: type, spec: ExperimentSpec) -> None:
    """Raises ConfigError if neither the class nor the spec ends a trial. The scheduler must be set up."""
    scheduler = spec.scheduler
    has_end = (
        spec.stop not in (None, {})
        or spec.time_budget_s
        or spec.trial_timeout_s
        or scheduler.limits()
        or not type(scheduler).__module__.startswith("tune.")  # The user's own may stop every trial.
    )
    if has_end or _Steps(target).may_end():
        return
    takes_max_t = getattr(scheduler, "max_t", 0) is None and getattr(scheduler, "stop_last_trials", False)
    problem = (
        f"Nothing would end the trials of the class {target.__name__}: its step() never returns done=True, "
        "and the run has no limit."
    )
    other_ways = f"{'give the scheduler a max_t, ' * takes_max_t}or set time_budget_s."
    raise ConfigError(
        f"{problem} Pass stop={{'training_iteration': 100}}, {other_ways}",
        option="trainable",
        in_a_file=f"{problem} Add `stop: {{training_iteration: 100}}`, {other_ways}",
    )


class _Steps:
    """What a class's `step` does, as far as it stays in the class and in that method's module."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        self._followed: set[FunctionType] = set()

    def may_end(self) -> bool:
        """False only if the source shows that no step ends the trial."""
        reached = [inspect.getattr_static(self._cls, name) for name in _HOOKS if overrides(self._cls, name)]
        for function in reached:  # Any of them may end the trial without returning.
            if not isinstance(function, FunctionType) or (tree := _tree(function)) is None:
                return True
            for node in ast.walk(tree):
                if isinstance(node, ast.Raise) or getattr(node, "id", getattr(node, "attr", "")) in _WAYS_OUT:
                    return True
                called = self._called(node, function) if isinstance(node, ast.Call) else None
                if called and called not in reached:
                    reached.append(called)
        return self._may_return_done(inspect.getattr_static(self._cls, "step"))

    def _called(self, call: ast.Call, caller: FunctionType) -> FunctionType | None:
        match call.func:
            case ast.Attribute(ast.Name("self"), name):
                found = inspect.getattr_static(self._cls, name, None)
            case ast.Name(name) if name not in (*caller.__code__.co_varnames, *caller.__code__.co_freevars):
                found = caller.__globals__.get(name)
                found = found if getattr(found, "__globals__", None) is caller.__globals__ else None
            case _:
                return None
        return found if isinstance(found, FunctionType) else None

    def _may_return_done(self, function: FunctionType) -> bool:
        if function in self._followed:
            return False
        self._followed.add(function)
        if (tree := _tree(function)) is None:
            return True
        returned = [node.value for node in ast.walk(tree) if isinstance(node, ast.Return)]
        # A step that returns nothing fails its trial, with a message of its own.
        return not returned or any(self._may_hold_done(value, function, tree) for value in returned)

    def _may_hold_done(self, node: ast.expr | None, function: FunctionType, tree: ast.AST | None) -> bool:
        """`tree` is where to look up a variable, which is done only once."""
        match node:
            case ast.Dict(keys, values):
                return any(
                    self._may_hold_done(value, function, tree) if key is None else _may_be_done(key, value)
                    for key, value in zip(keys, values, strict=True)
                )
            case ast.Call(ast.Name("dict"), [], keywords):
                return any(keyword.arg in (None, "done") for keyword in keywords)
            case ast.Call(ast.Name(name)) if name in _NUMBERS:
                return False
            case ast.Call():
                return (called := self._called(node, function)) is None or self._may_return_done(called)
            case ast.BinOp(left, ast.BitOr(), right) | ast.IfExp(_, left, right):
                return any(self._may_hold_done(part, function, tree) for part in (left, right))
            case ast.BinOp() | ast.UnaryOp() | ast.Constant(int() | float()):
                return False
            case ast.Name(name) if tree is not None and name in function.__code__.co_varnames:
                values = _assigned(name, tree)
                return not values or any(self._may_hold_done(value, function, None) for value in values)
        return True


def _tree(function: FunctionType) -> ast.FunctionDef | None:
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body[0]
    except (OSError, SyntaxError):
        return None
    # The file may have been edited since it was loaded.
    return node if isinstance(node, ast.FunctionDef) and node.name == function.__code__.co_name else None


def _may_be_done(key: ast.expr, value: ast.expr) -> bool:
    is_false = isinstance(value, ast.Constant) and not value.value
    return not isinstance(key, ast.Constant) or (key.value == "done" and not is_false)


def _assigned(name: str, tree: ast.AST) -> list[ast.expr]:
    """The values given to a variable. None of them if it is used in a way that could add `done`."""
    values = []
    uses = 0
    for node in ast.walk(tree):
        match node:
            case ast.Name(used) | ast.arg(used) if used == name:
                uses += 1
            case ast.Assign([ast.Name(used)], value) if used == name:
                values.append(value)
                uses -= 1
            case ast.Assign([ast.Subscript(ast.Name(used), key)], value) if used == name:
                uses -= not _may_be_done(key, value)
            case ast.Return(ast.Name(used)) if used == name:
                uses -= 1
    return [] if uses else values
