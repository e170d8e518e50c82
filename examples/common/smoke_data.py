"""Draws a small data set in the format of a real one: python smoke_data.py KIND FOLDER."""

import argparse
import json
import random
import shutil
import struct
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont


def mnist(folder):
    raw = folder / "MNIST/raw"
    raw.mkdir(parents=True)
    for split, count in (("train", 640), ("t10k", 100)):
        labels = [random.randrange(10) for _ in range(count)]
        pixels = b""
        for label in labels:
            image = Image.new("L", (28, 28))
            centre = (random.randint(13, 15), random.randint(13, 15))
            font = ImageFont.load_default(random.randint(22, 26))
            ImageDraw.Draw(image).text(centre, str(label), fill=255, font=font, anchor="mm")
            pixels += image.tobytes()
        (raw / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, count, 28, 28) + pixels)
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, count) + bytes(labels))


def insects(folder):
    for split, count in (("train", 16), ("val", 8)):
        for kind, colours in (("ants", ["#402010"] * 3), ("bees", ["gold", "black"] * 3)):
            (folder / split / kind).mkdir(parents=True)
            for number in range(count):
                image = Image.new("RGB", (256, 256), f"hsl({random.randint(60, 160)}, 40%, 60%)")
                height = 20 if kind == "ants" else 40
                for part, colour in enumerate(colours):
                    left = 60 + part * 120 // len(colours)
                    ImageDraw.Draw(image).ellipse((left, 128 - height, left + 44, 128 + height), fill=colour)
                image.rotate(random.randrange(360), fillcolor="olive").save(folder / split / kind / f"{number}.jpg")


def coco(folder):
    (folder / "train2017").mkdir(parents=True)
    (folder / "annotations").mkdir()
    colours = {1: "red", 2: "blue"}
    images, annotations = [], []
    for number in range(16):
        image = Image.new("RGB", (96, 96), "white")
        x, y, side, category = random.randint(4, 36), random.randint(4, 36), random.randint(36, 56), number % 2 + 1
        outline = [x, y + side, x + side, y + side, x + side / 2, y]
        ImageDraw.Draw(image).polygon(outline, fill=colours[category])
        images.append({"id": number, "file_name": f"{number:012}.jpg", "width": 96, "height": 96})
        image.save(folder / "train2017" / images[-1]["file_name"])
        shape = {"bbox": [x, y, side, side], "segmentation": [outline], "area": side * side / 2, "iscrowd": 0}
        annotations.append({"id": number, "image_id": number, "category_id": category, **shape})
    categories = [{"id": number, "name": f"{colour} triangle"} for number, colour in colours.items()]
    index = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations/instances_train2017.json").write_text(json.dumps(index), encoding="utf-8")


def coco_zips(folder):
    """The two archives in which COCO is published."""
    coco(folder)
    for archive, content in (("train2017", "train2017"), ("annotations_trainval2017", "annotations")):
        shutil.make_archive(folder / archive, "zip", folder, content)
        shutil.rmtree(folder / content)


if __name__ == "__main__":
    kinds = {"mnist": mnist, "insects": insects, "coco": coco, "coco-zips": coco_zips}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists; remove it or name another folder")
    random.seed(0)
    kinds[options.kind](options.folder)
