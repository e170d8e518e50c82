# Microsoft's base image brings CUDA and the InfiniBand libraries that NCCL needs.
FROM mcr.microsoft.com/azureml/openmpi5.0-cuda12.4-ubuntu22.04
RUN pip install --no-cache-dir torch==2.8.0 torchvision==0.23.0 azureml-mlflow

# In the image, so that 128 processes do not each download the backbone.
ENV TORCH_HOME=/opt/torch
RUN python -c "import torchvision; torchvision.models.resnet50(weights='DEFAULT')"
