config:
  azure-native:location: eastus
  gpuyard:admins:
    # Whoever runs the local cloud.
    - {id: 10ca1000-0000-4000-8000-0000000000ad, type: User}
  gpuyard:containers:
    data: {}
  gpuyard:shares:
    scripts: {}
    logs: {}
  gpuyard:clusters:
    gpu: {size: Standard_NC4as_T4_v3, maxNodes: 2, idleSeconds: 2}
    cpu: {size: Standard_D4s_v5, maxNodes: 2, idleSeconds: 2}
