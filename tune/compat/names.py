"""Where each of Ray's modules and names leads. `paths` reads these tables.

`ray.tune.x` is `tune.x`, and any other `ray.x` is `tune.compat.ray.x`. Names are written `module:a b c`,
and `new=old` renames one.
"""

RAY = "tune.compat.ray"

_CONFIGS = "tune.compat.configs:CheckpointConfig FailureConfig RunConfig SyncConfig"
_CHECKPOINT = "tune.core.checkpoint:Checkpoint"
_RESULT = "tune.compat.results:Result"
_ANALYSIS = "tune.analysis.experiment:ExperimentAnalysis Analysis=ExperimentAnalysis"
_TRIAL = "tune.core.trial:Trial"
_REPORTERS = "tune.compat.reporters:CLIReporter JupyterNotebookReporter"
_RESOURCES = "tune.compat.resources:PlacementGroupFactory Resources"
_WRAPPERS = "tune.worker.wrappers:with_parameters with_resources"
_TRAINABLE = "tune.worker.trainable:Trainable"
_TRIAL_GETTERS = "get_trial_dir get_trial_id get_trial_name get_trial_resources"
_OLD_SESSION = (
    f"tune.compat.session:{_TRIAL_GETTERS} "
    "checkpoint_dir is_session_enabled make_checkpoint_dir save_checkpoint"
)
_SESSION = "tune.worker.session:get_checkpoint get_context report"
_AIR_SESSION = (_SESSION, f"tune.compat.session:get_experiment_name {_TRIAL_GETTERS}")
_SAMPLE = (
    "tune.space.constructors:choice grid_search lograndint loguniform qlograndint qloguniform qrandint "
    "qrandn quniform randint randn sample_from uniform",
    "tune.space.domains:Domain Categorical=Choice Function",
    "tune.compat.utils:function",
)
_LOGGERS = (
    "tune.compat.loggers:CSVLogger CSVLoggerCallback DEFAULT_LOGGERS JsonLogger JsonLoggerCallback "
    "LegacyLoggerCallback Logger LoggerCallback NoopLogger TBXLogger TBXLoggerCallback TFLogger=TBXLogger",
    "tune.compat.utils:pretty_print",
)
_SEARCH_BASES = (
    "tune.search:BasicVariantGenerator ConcurrencyLimiter SearchAlgorithm Searcher",
    "tune.space.constructors:grid_search",
)
_UTILS = (
    "tune.compat.utils:date_str flatten_dict merge_dicts unflatten_dict validate_save_restore",
    f"{RAY}:get_pinned_object=get pin_in_object_store=put",
)
_TRAINING_RESULT = "builtins:TrainingResult=dict"
_MLFLOW = ("tune.integration.mlflow:MLflowLoggerCallback mlflow_mixin setup_mlflow",)
_KERAS = ("tune.integration.keras:Callback=ReportCheckpointCallback ReportCheckpointCallback",)
_KEYS = ("tune.compat.result_keys:*",)

TOP_LEVEL = (
    _ANALYSIS,
    f"{_CONFIGS} TuneConfig",
    _OLD_SESSION,
    _REPORTERS,
    _RESOURCES,
    _TRAINING_RESULT,
    f"{_RESULT} ResultGrid",
    "tune.compat.tuner:Tuner",
    "tune.compat.utils:create_scheduler create_searcher function",
    "tune.integration.rllib:register_env",
    "tune.worker.session:TuneContext=TrialContext",
)

MODULES: dict[str, tuple[str, ...]] = {
    "tune.analysis": (_ANALYSIS,),
    "tune.analysis.experiment_analysis": (_ANALYSIS,),
    "tune.async_hyperband": ("tune.schedulers:AsyncHyperBandScheduler",),
    "tune.callback": ("tune.loggers.callbacks:Callback",),
    "tune.error": ("tune.core.errors:TuneError",),
    "tune.execution": (),
    "tune.execution.placement_groups": (_RESOURCES,),
    "tune.experiment": ("tune.api:Experiment", _TRIAL),
    "tune.experiment.experiment": ("tune.api:Experiment",),
    "tune.experiment.trial": (_TRIAL,),
    "tune.hyperband": ("tune.schedulers:HyperBandScheduler",),
    "tune.integration.lightning": ("tune.integration.pytorch_lightning:*",),
    "tune.logger": _LOGGERS,
    **{f"tune.logger.{name}": _LOGGERS for name in ("csv", "json", "logger", "tensorboardx")},
    "tune.median_stopping_rule": ("tune.schedulers:MedianStoppingRule",),
    "tune.pbt": ("tune.schedulers:PopulationBasedTraining",),
    "tune.progress_reporter": (_REPORTERS, "tune.views.overview:ProgressReporter"),
    "tune.registry": ("tune.spec.named:register_trainable", "tune.integration.rllib:register_env"),
    "tune.resources": (_RESOURCES,),
    "tune.result": (*_KEYS, _TRAINING_RESULT),
    "tune.result_grid": ("tune.compat.results:ResultGrid",),
    "tune.sample": _SAMPLE,
    "tune.schedulers": ("tune.compat.utils:create_scheduler",),
    "tune.schedulers.trial_scheduler": ("tune.schedulers:FIFOScheduler TrialScheduler",),
    "tune.search": ("tune.compat.utils:create_searcher", "tune.space.constructors:grid_search"),
    "tune.search.sample": _SAMPLE,
    "tune.search.search_algorithm": _SEARCH_BASES,
    "tune.search.variant_generator": _SEARCH_BASES,
    "tune.session": (_SESSION, _OLD_SESSION),
    "tune.stopper": ("tune.stopper:EarlyStopping=ExperimentPlateauStopper", "tune.compat.utils:NoopStopper"),
    "tune.suggest": (*_SEARCH_BASES, "tune.search:BayesOptSearch HyperOptSearch"),
    **{
        f"tune.suggest.{name}": (f"tune.search.{name}:*",)
        for name in ("basic_variant", "bayesopt", "bohb", "hyperopt", "nevergrad", "optuna", "skopt")
    },
    **{f"tune.suggest.{name}": _SEARCH_BASES for name in ("search", "suggestion", "variant_generator")},
    "tune.syncer": ("tune.compat.configs:SyncConfig",),
    "tune.track": (
        "tune.worker.session:log=report",
        "tune.compat.session:trial_dir=get_trial_dir trial_id=get_trial_id trial_name=get_trial_name",
    ),
    "tune.trainable": (_TRAINABLE, _WRAPPERS),
    "tune.trainable.trainable": (_TRAINABLE,),
    "tune.trainable.util": (_WRAPPERS,),
    "tune.trial": (_TRIAL, _RESOURCES),
    "tune.tune": ("tune.api:run run_experiments",),
    "tune.tune_config": ("tune.compat.configs:TuneConfig",),
    "tune.tuner": ("tune.compat.tuner:Tuner", "tune.compat.configs:TuneConfig"),
    "tune.util": _UTILS,
    "tune.utils": _UTILS,
    "tune.utils.placement_groups": (_RESOURCES,),
    "tune.utils.util": _UTILS,
    f"{RAY}.air": (_CONFIGS, _CHECKPOINT, _RESULT),
    f"{RAY}.air.callbacks": (),
    f"{RAY}.air.callbacks.keras": _KERAS,
    f"{RAY}.air.callbacks.mlflow": _MLFLOW,
    f"{RAY}.air.checkpoint": (_CHECKPOINT,),
    f"{RAY}.air.config": (_CONFIGS,),
    f"{RAY}.air.constants": _KEYS,
    f"{RAY}.air.integrations": (),
    f"{RAY}.air.integrations.keras": _KERAS,
    f"{RAY}.air.integrations.mlflow": _MLFLOW,
    f"{RAY}.air.result": (_RESULT,),
    f"{RAY}.air.session": _AIR_SESSION,
    f"{RAY}.cloudpickle": (
        "cloudpickle:CloudPickler dump dumps load loads register_pickle_by_value unregister_pickle_by_value",
        "pickle:DEFAULT_PROTOCOL HIGHEST_PROTOCOL PickleError PicklingError UnpicklingError",
    ),
    f"{RAY}.train": (_CONFIGS, _CHECKPOINT, _RESULT, _SESSION),
}

_NO_TRAINERS = (
    "Ray Train's trainers are not included: train in a function that calls tune.report, "
    "and give it CPUs and GPUs with tune.with_resources."
)
_NO_INTERNALS = (
    "Ray Tune's runner has no counterpart here: follow a run with a tune.Callback, "
    "and steer it with a tune.Stopper or a tune.schedulers.TrialScheduler."
)
_NO_LOGGER = "Write a tune.logger.LoggerCallback, or call that library from inside the trainable."
_NO_SEARCHER = 'Use search_alg="auto", or wrap that library in a tune.search.Searcher.'
_NO_REMOTE_CALLS = (
    "Remote tasks, actors and data sets need Ray itself: call the function directly or through "
    "concurrent.futures, or keep the real `ray` and change only `from ray import tune` to `import tune`."
)
_BY_CONFIG = "Give tune.with_resources a function of the config."
_BY_KIND = "Make domains with tune.uniform and its kin, and tell them apart by their .kind."
_DRAWING = "Draw values with a domain's sample(), or list a file's configs with tune run --dry-run."
_REPEATS = "Pass seeds_per_config= to tune.run, which trains each config on that many seeds."


def _lacking(packages: str, names: str, way_round: str) -> dict[str, str]:
    return {f"{package}.{name}": way_round for package in packages.split() for name in names.split()}


LACKING: dict[str, str] = {
    **_lacking(
        "tune",
        "config_parser experimental function_runner impl ray_trial_executor trial_executor trial_runner",
        _NO_INTERNALS,
    ),
    **_lacking("tune.execution", "ray_trial_executor trial_runner tune_controller", _NO_INTERNALS),
    **_lacking("tune.search tune.suggest", "ax dragonfly flaml hebo sigopt zoopt", _NO_SEARCHER),
    **_lacking("tune.search tune.suggest", "Repeater repeater", _REPEATS),
    **_lacking("tune.schedulers", "ResourceChangingScheduler resource_changing_scheduler", _BY_CONFIG),
    **_lacking(
        f"tune.integration tune.logger {RAY}.air.callbacks {RAY}.air.integrations",
        "aim comet wandb",
        _NO_LOGGER,
    ),
    **_lacking("tune.integration", "horovod ray_train tensorflow torch", _NO_TRAINERS),
    **_lacking(f"{RAY}.air {RAY}.air.config {RAY}.train", "ScalingConfig", _NO_TRAINERS),
    **_lacking(f"{RAY}.air.session", "get_dataset_shard", _NO_TRAINERS),
    **_lacking(
        f"{RAY}.train",
        "Trainer base_trainer data_parallel_trainer get_dataset_shard horovod huggingface lightgbm lightning "
        "sklearn tensorflow torch trainer xgboost",
        _NO_TRAINERS,
    ),
    **_lacking(
        RAY,
        "actor cancel cluster_utils data exceptions experimental get_actor get_runtime_context kill method "
        "nodes remote runtime_env serve services util wait",
        _NO_REMOTE_CALLS,
    ),
    **_lacking("tune.sample tune.search.sample", "Float Integer LogUniform Quantized Uniform", _BY_KIND),
    **_lacking("tune.search.variant_generator tune.suggest.variant_generator", "generate_variants", _DRAWING),
    **_lacking("tune.trial tune.experiment.trial", "ExportFormat", "Export from a checkpoint after the run."),
    "tune.ResumeConfig": "Pass resume=True or resume='errored' to tune.run, or use Tuner.restore.",
    "tune.logger.UnifiedLogger": "Each trial's folder gets JSON, CSV and TensorBoard files without it.",
    "tune.result.SHOULD_CHECKPOINT": "Pass checkpoint_freq=, or report a checkpoint from a function.",
    "tune.utils.mock_trainable": "It is a fixture of Ray's own tests: write a tune.Trainable.",
    "tune.utils.wait_for_gpu": "A trial's processes have ended before its GPU is handed on: remove the call.",
}
"""Modules, with all below them, and single names; each with the way round."""
