popgym-RepeatPreviousEasy-v0:
  policy: MlpPolicy
  n_timesteps: 50000
  n_envs: 8
  normalize: "{'norm_obs': False, 'norm_reward': True}"
  n_steps: 128
  batch_size: 512
  n_epochs: 8
  gamma: 0.95
  gae_lambda: 0.8
  ent_coef: 0.01
  learning_rate: lin_0.002
  memory_kwargs:
    lag_count: 64
