"""Fine-tunes an ImageNet ResNet-18 on a folder of pictures for each class."""

import json
from pathlib import Path

import torch
import training
from safetensors.torch import load_file
from torchvision import datasets, models

parser = training.arguments()
parser.add_argument("--weights", required=True)
options = parser.parse_args()
device = training.join()

to_input = models.ResNet18_Weights.DEFAULT.transforms()
pictures = datasets.ImageFolder(options.data / "train", to_input)
model = models.resnet18()
model.load_state_dict(load_file(options.weights))  # timm's ResNet-18 has the same layers, under the same names.
model.fc = torch.nn.Linear(model.fc.in_features, len(pictures.classes))
training.train(model, pictures, training.classification_loss, options, device)

if training.is_first():
    Path("outputs/classes.json").write_text(json.dumps(pictures.classes), encoding="utf-8")
    held_out = datasets.ImageFolder(options.data / "val", to_input)
    training.report(options.steps, accuracy=training.accuracy(model, held_out, device))
