config:
  azure-native:location: eastus
  gpuyard:containers:
    data: {}
  gpuyard:shares:
    scripts: {}
    logs: {}
  gpuyard:clusters:
    gpu: {size: Standard_NC4as_T4_v3, maxNodes: 2}
    # GPU quota starts at zero; this cluster works on day one.
    cpu: {size: Standard_D4s_v3, maxNodes: 2}
