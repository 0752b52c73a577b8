"""Box and class arithmetic in plain torch, with gradients, for the reference loss."""

import torch
from torch import Tensor

from yolort.core.heads import Head
from yolort.core.tree import Tree


def by_box(tensor: Tensor, head: Head) -> Tensor:
    """[batch, anchors * entries, rows, columns] as [batch, anchors, rows, columns, entries]."""
    return tensor.unflatten(1, (len(head.anchors), -1)).permute(0, 1, 3, 4, 2)


def layout(values: Tensor, head: Head, size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """For `by_box` values: each cell's (column, row); and the size of a cell and of each anchor, in input pixels."""
    rows, columns = values.shape[2:4]
    cells = torch.stack(torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy"), dim=-1).to(values)
    cell_size = values.new_tensor([size[0] / columns, size[1] / rows])
    anchors = values.new_tensor(head.anchors) * (1 if head.layout.anchors == "pixels" else cell_size)
    return cells, cell_size, anchors[:, None, None]


def corners(centre: Tensor, size: Tensor) -> Tensor:
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """Of corner boxes that broadcast against each other."""
    width = (torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])).clamp(min=0)
    height = (torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])).clamp(min=0)
    area_a, area_b = ((box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1]) for box in (a, b))
    return width * height / (area_a + area_b - width * height)


def centre_distance(a: Tensor, b: Tensor) -> Tensor:
    """The squared distance between centres, over the squared diagonal of the box around both."""
    between = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    around = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    return between.square().sum(-1) / around.square().sum(-1)


def tree_probabilities(logits: Tensor, tree: Tree) -> Tensor:
    """Each class's softmax among its siblings, times its parent's probability."""
    result = torch.empty_like(logits)
    for group in tree.groups:
        parent = tree.parents[group.start]
        result[..., group] = logits[..., group].softmax(-1) * (result[..., parent, None] if parent >= 0 else 1)
    return result
