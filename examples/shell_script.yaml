# tune run examples/shell_script.yaml
command: sh shell_script.sh {lr} {momentum}
metric: loss
mode: min
num_samples: 20
seed: 0
scheduler: {type: asha, max_t: 27, grace_period: 3, reduction_factor: 3}
keep_checkpoints_num: 1
config:
  lr: {loguniform: [1e-3, 0.3]}
  momentum: {uniform: [0, 0.9]}
