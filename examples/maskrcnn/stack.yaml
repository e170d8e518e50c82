config:
  azure-native:location: eastus
  gpuyard:containers:
    data: {}
  gpuyard:clusters:
    gpu: {size: Standard_ND96asr_v4, maxNodes: 16, idleSeconds: 60}
