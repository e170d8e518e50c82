"""RetinaNet with a ResNet-50 backbone, on COCO."""

import detection
from torchvision.models.detection import retinanet_resnet50_fpn

detection.main(retinanet_resnet50_fpn, masks=False, smoke_settings={})
