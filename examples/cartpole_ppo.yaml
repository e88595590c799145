# RLlib's PPO learns to balance a pole. It needs: pip install "ray[rllib]" torch
#
#   tune run examples/cartpole_ppo.yaml
cartpole_ppo:
  run: PPO
  env: CartPole-v1
  metric: env_runners/episode_return_mean
  mode: max
  seed: 0
  stop:
    env_runners/episode_return_mean: 150
    training_iteration: 40
  config:
    lr: {grid_search: [3e-4, 1e-3]}
    num_env_runners: 0  # Sample in the trial's own process, so that a trial needs one CPU.
    num_envs_per_env_runner: 8
    train_batch_size_per_learner: 2000
    minibatch_size: 250
    num_epochs: 8
    vf_loss_coeff: 0.01
