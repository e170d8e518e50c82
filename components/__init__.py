"""Pulumi components for a GPU training platform on Azure Machine Learning."""
