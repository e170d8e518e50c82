"""What the two COCO recipes share."""

import json
from collections import defaultdict

import torch
import training
from PIL import Image, ImageDraw
from torchvision.transforms.functional import pil_to_tensor, to_tensor


class Coco(torch.utils.data.Dataset):
    """COCO 2017's training set, as torchvision's detection models take it."""

    def __init__(self, root, masks):
        index = json.loads((root / "annotations/instances_train2017.json").read_bytes())
        objects = defaultdict(list)
        for item in index["annotations"]:
            if not item["iscrowd"] and min(item["bbox"][2:]) >= 1:
                objects[item["image_id"]].append(item)
        # As text, because a loader's workers would each end up with a copy of millions of small objects.
        self.samples = [
            (root / "train2017" / image["file_name"], json.dumps(objects[image["id"]]))
            for image in index["images"]
            if image["id"] in objects
        ]
        self.masks = masks

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, number):
        file, text = self.samples[number]
        image, objects = Image.open(file).convert("RGB"), json.loads(text)
        boxes = torch.tensor([item["bbox"] for item in objects], dtype=torch.float32)
        boxes[:, 2:] += boxes[:, :2]
        target = {"boxes": boxes, "labels": torch.tensor([item["category_id"] for item in objects])}
        if self.masks:
            target["masks"] = torch.cat([_mask(item["segmentation"], image.size) for item in objects])
        return to_tensor(image), target


def main(architecture, *, masks, smoke_settings):
    parser = training.arguments()
    parser.add_argument("--smoke", choices=["True", "False"], default="False", help="tiny, and downloads nothing")
    options = parser.parse_args()
    device = training.join()
    if options.smoke == "True":
        model = architecture(weights_backbone=None, min_size=96, max_size=96, **smoke_settings)
        options.lr = 0.25 / torch.distributed.get_world_size()  # A few steps from random weights need large ones.
    else:
        model = architecture(weights_backbone="DEFAULT")
    training.train(model, Coco(options.data, masks), _loss, options, device, collate=list)


def _loss(model, batch, device):
    images = [image.to(device) for image, _ in batch]
    targets = [{name: value.to(device) for name, value in target.items()} for _, target in batch]
    return sum(model(images, targets).values())


def _mask(polygons, size):
    mask = Image.new("L", size)
    for polygon in polygons:
        if len(polygon) >= 6:
            ImageDraw.Draw(mask).polygon(polygon, fill=1)
    return pil_to_tensor(mask)
