# tune run examples/digits.yaml
digits:
  run: digits.py:train
  metric: accuracy
  mode: max
  num_samples: 24
  seed: 0
  search_alg: auto
  scheduler: auto
  stop: {training_iteration: 18}
  keep_checkpoints_num: 1
  config:
    lr: {loguniform: [3e-4, 3e-2]}
    weight_decay: {loguniform: [1e-5, 1e-1]}
    activation: {choice: [relu, tanh]}
    width: {choice: [64, 128, 256]}
    depth: {randint: [1, 3]}
    batch_size: {choice: [32, 64, 128]}
