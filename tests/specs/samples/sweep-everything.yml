type: sweep
compute: azureml:gpu
inputs: {rows: {type: uri_file, path: data/rows.csv}, epochs: 3}
outputs: {model: {type: custom_model}}
trial:
  code: src
  command: python train.py ${{inputs.rows}} ${{search_space.a}} ${{outputs.model}}
  environment: azureml:AzureML-sklearn-1.0@latest
  environment_variables: {MODE: fast}
  queue_settings: {job_tier: spot}
  resources: {instance_count: 2}
  distribution: {type: mpi, process_count_per_instance: 1}
sampling_algorithm: {type: random, seed: 7, rule: sobol}
search_space:
  a: {type: choice, values: [1, two, 0.5]}
  b: {type: uniform, min_value: 0, max_value: 0.5}
  c: {type: loguniform, min_value: -9, max_value: -3}
  d: {type: quniform, min_value: 1, max_value: 9, q: 2}
  e: {type: qloguniform, min_value: 1, max_value: 9, q: 2}
  f: {type: normal, mu: 0, sigma: 1}
  g: {type: lognormal, mu: 0, sigma: 1}
  h: {type: qnormal, mu: 0, sigma: 1, q: 1}
  i: {type: qlognormal, mu: 0, sigma: 1, q: 1}
  j: {type: randint, upper: 5}
  k:
    type: choice
    values:
      - {model: small, lr: {type: uniform, min_value: 0.1, max_value: 0.2}}
      - {model: large, depth: {type: choice, values: [1, 2]}}
objective: {goal: Maximize, primary_metric: accuracy}
early_termination: {type: bandit, slack_factor: 0.1, evaluation_interval: 2, delay_evaluation: 5}
limits: {max_total_trials: 8, max_concurrent_trials: 2, timeout: 7200, trial_timeout: 90}
identity: {type: managed_identity}
