"""The searchers that a string can name, as `module:class`, so that none is imported until it is used."""

SEARCHERS = {
    "random": "tune.search.basic_variant:BasicVariantGenerator",
    "variant_generator": "tune.search.basic_variant:BasicVariantGenerator",
    "auto": "tune.search.auto:AutoSearch",
    "gp": "tune.search.gp:GPSearch",
    "tpe": "tune.search.tpe:TPESearch",
    "bohb": "tune.search.bohb:TuneBOHB",
    "bayesopt": "tune.search.bayesopt:BayesOptSearch",
    "hyperopt": "tune.search.hyperopt:HyperOptSearch",
    "nevergrad": "tune.search.nevergrad:NevergradSearch",
    "optuna": "tune.search.optuna:OptunaSearch",
    "skopt": "tune.search.skopt:SkOptSearch",
}
