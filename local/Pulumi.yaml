# The program in the folder above, bound to the local cloud. Use it after `eval "$(gpuyard local env)"`.
name: gpuyard
runtime: python
main: ../
plugins:
  providers:
    - name: azure-native
      path: ./provider
