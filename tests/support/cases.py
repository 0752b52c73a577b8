"""Seeded inputs for the ops."""

import torch

from yolort import Head, Spec, Tree

YOLO = (Head("yolo", [(60, 45), (90, 120), (150, 130)]), Head("yolo", [(8, 11), (16, 30), (33, 23)]))
REGION = (Head("region", [(0.6, 0.7), (1.9, 2.1), (3.3, 5.5), (4.9, 2.5), (5.8, 4.2)]),)

#   0 animal ── 2 dog ── 6 terrier, 7 hound
#           └── 3 cat
#   1 vehicle ─ 4 car, 5 bus
TREE = Tree((-1, -1, 0, 0, 1, 1, 2, 2))
TREE_NAMES = ("animal", "vehicle", "dog", "cat", "car", "bus", "terrier", "hound")


def make_spec(heads=YOLO, classes=7, size=(224, 160), **fields):
    return Spec(size, heads, [f"class {k}" for k in range(classes)], **fields)


def random_heads(spec, batch=2, seed=0, objectness=-2.0, spread=1.5):
    """Heads at strides 32, 16, ..."""
    generator = torch.Generator().manual_seed(seed)
    tensors = []
    for level, head in enumerate(spec.heads):
        columns, rows = (side // (32 >> level) for side in spec.size)
        values = (
            torch.randn(batch, len(head.anchors), head.entries(spec.classes), rows, columns, generator=generator)
            * spread
        )
        if head.layout.has_objectness:
            values[:, :, 2:4] *= 0.3
            values[:, :, 4] += objectness
        else:
            values[:, :, : head.first_class] += 2
            values[:, :, head.first_class :] += 2 * objectness
        tensors.append((values.sigmoid() if head.new_coords else values).flatten(1, 2))
    return tensors


def random_truths(spec, batch=2, count=9, seed=0, weights=False):
    generator = torch.Generator().manual_seed(seed)
    truths = torch.rand(batch, count, 6, generator=generator)
    truths[..., 0] = (truths[..., 0] * spec.classes).floor()
    truths[..., 3:5] = 0.03 + 0.7 * truths[..., 3:5] ** 2
    truths[..., 5] = truths[..., 5] if weights else 1
    return truths


def scattered_boxes(count, classes=1, seed=0, field=300):
    """Boxes on whole pixels, where IoU is exact enough to compare, with scores that tie now and then."""
    generator = torch.Generator().manual_seed(seed)
    corner = torch.randint(0, field, (count, 2), generator=generator)
    xyxy = torch.cat([corner, corner + torch.randint(10, 90, (count, 2), generator=generator)], 1).float()
    return xyxy, torch.randint(1, 4096, (count, classes), generator=generator) / 4096
