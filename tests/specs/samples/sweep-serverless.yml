type: sweep
trial: {command: "echo ${{search_space.a}}", environment: "azureml:tools:1"}
sampling_algorithm: grid
search_space: {a: {type: choice, values: [1, 2]}}
objective: {goal: minimize, primary_metric: loss}
early_termination: {type: truncation_selection, truncation_percentage: 20}
limits: {max_total_trials: 2}
resources: {instance_type: Standard_D4s_v3}
queue_settings: {job_tier: standard}
