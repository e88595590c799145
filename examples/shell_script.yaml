# tune run examples/shell_script.yaml
command: sh shell_script.sh {lr} {momentum}
metric: loss
mode: min
num_samples: 20
seed: 0
search_alg: auto
scheduler: auto
stop: {training_iteration: 27}
keep_checkpoints_num: 1
config:
  lr: {loguniform: [1e-3, 0.3]}
  momentum: {uniform: [0, 0.9]}
