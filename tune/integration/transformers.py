"""Reports a Hugging Face `Trainer`'s evaluations to tune."""

from __future__ import annotations

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from tune.core.errors import FatalTrialError, needing
from tune.integration._optimizers import apply_changed_defaults, plain_defaults
from tune.integration._reporting import Metrics, metric_names, report_moving, selected
from tune.worker.session import current_session, get_checkpoint, get_context, report

with needing(__name__, "Transformers", "'transformers[torch]'"):
    import torch
    from transformers import TrainerCallback, TrainingArguments, set_seed

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]

_SETTINGS_FILE = "tune_optimizer_settings.json"
_TRAINERS_CHECKPOINT = re.compile(r"checkpoint-\d+")
_TRAINING_LOSS = "train_loss"


class TuneReportCheckpointCallback(TrainerCallback):  # type: ignore[misc]
    """Reports each evaluation during training, with a checkpoint for `train(resume_from_checkpoint=...)`.

    It gives the `Trainer` the trial's seed and a folder of its own. When training continues, the optimizer
    gets the settings that the config has changed. Outside a trial it does nothing.

    Args:
        metrics: The evaluation's names to report, or a dict from new names to them. By default, all.
        save_checkpoints: Whether each report has a checkpoint.

    Example:
        trainer = Trainer(model_init=make_model, args=arguments, callbacks=[TuneReportCheckpointCallback()])
        checkpoint = tune.get_checkpoint()
        trainer.train(resume_from_checkpoint=checkpoint and checkpoint.path)
    """

    def __init__(self, metrics: Metrics = None, save_checkpoints: bool = True) -> None:
        self._names = metric_names(metrics)
        self._saves = save_checkpoints
        self._is_set_up = False
        self._is_training = False
        self._settings: dict[str, Any] = {}
        self._first_new_step = 0
        self._training_loss: dict[str, float] = {}
        self._evaluated: dict[str, Any] = {}
        """What is still to be reported. With several data sets, it comes in parts."""

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Sets the seed and the folder."""
        if current_session() is None:
            return
        self._is_set_up = True
        context = get_context()
        if context.world_size not in (1, args.world_size):
            raise FatalTrialError(
                f"The trial has {context.world_size} workers, but its Trainer would train in each alone. "
                'Give each a GPU, or set use_cpu=True and ddp_backend="gloo" in its TrainingArguments.'
            )
        if args.seed == TrainingArguments.seed:  # Or every trial, and every fresh run, would have 42.
            args.seed = context.seed
            set_seed(args.seed)
        if not Path(args.output_dir).resolve().is_relative_to(Path(context.trial_dir).resolve()):
            args.output_dir = os.path.join(context.trial_dir, "trainer")
            os.makedirs(args.output_dir, exist_ok=True)

    def on_train_begin(
        self, args: Any, state: Any, control: Any, optimizer: Any, lr_scheduler: Any, **_: Any
    ) -> None:
        """Applies the settings in which this trial differs from its checkpoint's."""
        if (session := current_session()) is None:
            return
        if not self._is_set_up:
            raise FatalTrialError(
                f"{type(self).__name__} comes too late to set the seed. Create the Trainer in the trainable, "
                "and pass it there: Trainer(..., callbacks=[callback])."
            )
        if args.eval_strategy == "no":
            raise FatalTrialError(
                f"{type(self).__name__} reports evaluations, and this Trainer makes none. Give it an "
                'eval_dataset, and set eval_strategy="epoch" or "steps" in its TrainingArguments.'
            )
        self._is_training = True
        self._first_new_step = state.global_step and state.global_step + 1
        # The Trainer gives the decay to the first group of parameters, and not to the optimizer.
        self._settings = plain_defaults(optimizer) | {"decay": args.weight_decay}
        if state.global_step and (then := _stored_settings()):
            apply_changed_defaults(optimizer, lr_scheduler, then, self._settings)
            if (
                then["decay"] != args.weight_decay
                and optimizer.param_groups[0].get("weight_decay") == then["decay"]
            ):
                optimizer.param_groups[0]["weight_decay"] = args.weight_decay
        if self._saves and args.should_save:
            session.endings.callback(_delete_copies, args.output_dir)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        """Notes the training loss. Under its own name, `loss`, it could be taken for the evaluation's."""
        if "loss" in logs:
            self._training_loss = {_TRAINING_LOSS: logs["loss"]}

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Only an evaluation is saved."""
        control.should_save &= not (self._is_training and self._saves)

    on_epoch_end = on_step_end

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **_: Any) -> None:
        """The report waits for the checkpoint, which the `Trainer` saves next."""
        # One that continues may evaluate its checkpoint again, or take a step beyond its last.
        if self._is_training and self._first_new_step <= state.global_step <= state.max_steps:
            self._evaluated |= metrics
            control.should_save |= self._saves

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Hands the checkpoint over, so that the `Trainer` keeps no second copy."""
        if not (self._evaluated and self._saves):
            return
        if torch.distributed.is_initialized():
            torch.distributed.barrier()  # Each rank writes files of its own.
        metrics = self._take_metrics(state)
        if not state.is_world_process_zero:
            report(metrics)  # So that a stop reaches it here too.
            return
        folder = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
        Path(folder, _SETTINGS_FILE).write_text(json.dumps(self._settings))
        if args.load_best_model_at_end and state.best_model_checkpoint == folder:
            _delete_copies(args.output_dir, but=folder)
            report(metrics, checkpoint=folder)
        else:
            report_moving(metrics, folder)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Reports an evaluation that was not saved."""
        if self._evaluated:
            report(self._take_metrics(state))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Later evaluations, as of a test set, are not reported."""
        self._is_training = False
        self.on_step_begin(args, state, control)

    def _take_metrics(self, state: Any) -> dict[str, Any]:
        logged = self._evaluated | self._training_loss | {"global_step": state.global_step}
        self._evaluated = {}
        names = self._names and {
            key: name for key, name in self._names.items() if name in logged or name != _TRAINING_LOSS
        }
        return selected(logged, names)


class TuneReportCallback(TuneReportCheckpointCallback):
    """Reports, and leaves saving to the `Trainer`'s own settings."""

    def __init__(self, metrics: Metrics = None) -> None:
        super().__init__(metrics, save_checkpoints=False)


def _stored_settings() -> dict[str, Any]:
    """Empty if the `Trainer` continues from a checkpoint that is not the callback's."""
    checkpoint = get_checkpoint()
    path = checkpoint and Path(checkpoint.path, _SETTINGS_FILE)
    return json.loads(path.read_text()) if path and path.exists() else {}


def _delete_copies(output_dir: str, but: str = "") -> None:
    """Those that the `Trainer` has kept to load the best, or that a crash has left."""
    for path in Path(output_dir).glob("checkpoint-*"):
        if _TRAINERS_CHECKPOINT.fullmatch(path.name) and path != Path(but):
            shutil.rmtree(path, ignore_errors=True)
