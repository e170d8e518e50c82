"""Names what is in each picture, with a model that the job returned."""

import argparse
import json
from pathlib import Path

import torch
from PIL import Image
from torchvision import models

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("outputs", type=Path, help="the folder that holds model.pt and classes.json")
parser.add_argument("pictures", nargs="+")
options = parser.parse_args()

classes = json.loads((options.outputs / "classes.json").read_bytes())
model = models.resnet18(num_classes=len(classes)).eval()
model.load_state_dict(torch.load(options.outputs / "model.pt"))
to_input = models.ResNet18_Weights.DEFAULT.transforms()
for picture in options.pictures:
    with torch.no_grad():
        chances = model(to_input(Image.open(picture).convert("RGB"))[None])[0].softmax(0)
    print(f"{picture}: {classes[chances.argmax()]} ({chances.max():.0%})")
