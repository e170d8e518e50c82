description: Guard rails for GPU training platforms on Azure
runtime: python
version: 0.1.0
