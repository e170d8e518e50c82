"""Mask R-CNN with a ResNet-50 backbone, on COCO."""

import detection
from torchvision.models.detection import maskrcnn_resnet50_fpn

detection.main(maskrcnn_resnet50_fpn, masks=True, smoke_settings={"box_batch_size_per_image": 16})
