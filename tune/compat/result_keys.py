"""The names that Ray Tune has for results' keys and for the files in a trial's folder."""

import os

DONE = "done"
EPISODE_REWARD_MEAN = "episode_reward_mean"
EPISODES_TOTAL = "episodes_total"
HOSTNAME = "hostname"
MEAN_ACCURACY = "mean_accuracy"
MEAN_LOSS = "mean_loss"
NEG_MEAN_LOSS = "neg_mean_loss"
PID = "pid"
TIME_THIS_ITER_S = "time_this_iter_s"
TIME_TOTAL_S = "time_total_s"
TIMESTAMP = "timestamp"
TIMESTEPS_THIS_ITER = "timesteps_this_iter"
TIMESTEPS_TOTAL = "timesteps_total"
TRAINING_ITERATION = "training_iteration"
TRIAL_ID = "trial_id"
DEFAULT_METRIC = "_metric"

EXPR_ERROR_FILE = "error.txt"
EXPR_PARAM_FILE = "params.json"
EXPR_PROGRESS_FILE = "progress.csv"
EXPR_RESULT_FILE = "result.json"
DEFAULT_RESULTS_DIR = os.environ.get("TUNE_RESULT_DIR") or os.path.expanduser("~/ray_results")
