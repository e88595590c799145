"""What to tell a user whose trials do not save or load checkpoints."""

from __future__ import annotations

from tune.runner.plan import Plan

_HOW_PROGRAMS_SAVE = """\
In the program:
    at the start, load the state from $TUNE_RESTORE_DIR if that is not empty
    after each step, save it to a new folder under $TUNE_CHECKPOINT_DIR
    then print tune_checkpoint=FOLDER, before the result or at the end of its line"""
_HOW_PYTHON_SAVES = """\
In a function:
    checkpoint = tune.get_checkpoint()    # at the start
    state = checkpoint.to_dict() if checkpoint else {"step": 0}
    tune.report(metrics, checkpoint=tune.Checkpoint.from_dict(state))    # after each step
In a Trainable class, define save_checkpoint and load_checkpoint."""


def cannot_pause(plan: Plan) -> str:
    """The notice for trials that should pause, but give no checkpoint."""
    how = _HOW_PROGRAMS_SAVE if plan.is_command else _HOW_PYTHON_SAVES
    return f"The scheduler wants to pause trials, but they give no checkpoint, so they keep running. {how}"


def ignored_checkpoint(plan: Plan) -> str:
    """The notice for a trial that did not load the checkpoint that it was given."""
    if plan.is_command:
        return (
            "A trial had a checkpoint to continue from, but its program did not read $TUNE_RESTORE_DIR, "
            f"so it trains from its start again. {_HOW_PROGRAMS_SAVE}"
        )
    return (
        "A trial had a checkpoint to continue from but did not ask for it, so it trains from its start again."
        " Add:\n    checkpoint = tune.get_checkpoint()    # before the first report; None for a new trial"
    )
