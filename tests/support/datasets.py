"""One small dataset, written in each format."""

import json

import numpy as np
from PIL import Image

from yolort.data.dataset import open_dataset

NAMES = ("cat", "hot dog")
BOX = "0 .5 .5 .2 .2"
BOXES = {"a": [(0, 10, 20, 50, 60), (1, 40, 10, 90, 30)], "b": [(1, 0, 0, 100, 80)], "c": []}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def picture(path, size=(100, 80), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path, **options)


def labelled(image, lines=BOX):
    picture(image)
    write(image.with_suffix(".txt"), lines)


def coco_file(path, images, bbox=(10, 10, 50, 50), of_box=None, **more):
    """One cat in each image."""
    document = {
        "images": [{"id": k, "file_name": name, "width": 100, "height": 80} for k, name in enumerate(images)],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": k, "category_id": 1, "bbox": bbox, **(of_box or {})} for k in range(len(images))],
    }
    return write(path, json.dumps(document | more))


def yolo_pairs(images, labels, suffix=".jpg"):
    for stem, boxes in BOXES.items():
        picture(images / f"{stem}{suffix}")
        rows = [(k, (a + c) / 200, (b + d) / 160, (c - a) / 100, (d - b) / 80) for k, a, b, c, d in boxes]
        write(labels / f"{stem}.txt", "".join(" ".join(map(str, row)) + "\n" for row in rows))


def voc_xml(boxes, size=(100, 80), difficult=0):
    objects = "".join(
        f"<object><name>{NAMES[k]}</name><difficult>{difficult}</difficult>"
        "<part><name>paw</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
        f"<bndbox><xmin>{a}</xmin><ymin>{b}</ymin><xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>\n"
        for k, a, b, c, d in boxes
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>\n<filename>stale.jpg</filename>{size}\n{objects}</annotation>\n"


def voc(root):
    for stem, boxes in BOXES.items():
        picture(root / "photos" / f"{stem}.PNG")
        write(root / "xml files" / f"{stem}.xml", voc_xml(boxes))
    return root


def voc_with_sets(root):
    write(voc(root) / "xml files" / "unlisted.xml", voc_xml(BOXES["a"]))
    write(root / "ImageSets/Main/train.txt", "a\nb\nc\n")
    write(root / "ImageSets/Main/cat_train.txt", "a  1\nb -1\nc -1\n")
    return root


def coco(root):
    for stem in BOXES:
        picture(root / "train2017" / f"{stem}.jpg")
        picture(root / "val2017" / f"{stem}.jpg", size=(7, 7))
    document = {
        "images": [{"id": ord(stem), "file_name": f"{stem}.jpg", "width": 100, "height": 80} for stem in BOXES],
        "categories": [{"id": 58, "name": "hot dog"}, {"id": 7, "name": "cat"}],
        "annotations": [
            {"image_id": ord(stem), "category_id": (7, 58)[k], "bbox": [a, b, c - a, d - b]}
            for stem, boxes in BOXES.items()
            for k, a, b, c, d in boxes
        ],
    }
    write(root / "annotations/captions_train2017.json", '{"images": []}')
    return write(root / "annotations/instances_train2017.json", json.dumps(document, indent=1))


def darknet(root):
    yolo_pairs(root / "images_2", root / "images_2", ".JPEG")
    write(root / "obj.names", "cat\nhot dog\n")
    write(root / "train.txt", "".join(f"C:\\old place\\data\\images_2\\{stem}.jpeg\n" for stem in BOXES))
    return write(root / "obj.data", "classes = 2\n# a comment\ntrain = data/train.txt\nnames = /gone/obj.names\n")


def roboflow(root):
    yolo_pairs(root / "train/images", root / "train/labels")
    picture(root.parent / "train/images/of another dataset.jpg")
    return write(root / "data.yaml", "train: ../train/images\nnc: 2\nnames: ['cat', 'hot dog']\n")


def ultralytics(root):
    yolo_pairs(root / "images/train", root / "labels/train")
    return write(root / "pets.yml", "path: /gone/pets\ntrain: images/train\ntest:\nnames:\n  1: hot dog\n  0: cat\n")


def bare_folder(root):
    yolo_pairs(root / "images", root / "labels")
    write(root / "labels/classes.txt", "cat\nhot dog\n")
    return root


def one_line(root):
    lines = []
    for index, (stem, boxes) in enumerate(BOXES.items()):
        picture(root / "my photos" / f"{stem}.jpg")
        lines.append(f"{index} /gone/my photos/{stem}.jpg 100 80 " + " ".join(map(str, sum(boxes, ()))) + "\n")
    write(root / "pets.names", "cat\nhot dog\n")
    return write(root / "train.txt", "".join(lines))


def read(path):
    dataset = open_dataset(path)
    return dataset.read(dataset.training_split)


def contents(split):
    return {
        sample.image.stem: [tuple(row) for row in np.column_stack([sample.class_id, sample.xyxy]).round(6).tolist()]
        for sample in split.samples
    }
