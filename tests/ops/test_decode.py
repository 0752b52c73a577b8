import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.cases import REGION, TREE, YOLO, make_spec, random_heads

from yolort import Head, ops
from yolort.core.postprocess import Boxes, Postprocess, Thresholds
from yolort.ops import Settings, reference

pytestmark = pytest.mark.slow
SPECS = {
    "yolo": make_spec(),
    "yolo, tall, 80 classes": make_spec(classes=80, size=(96, 160)),
    "yolo, one class": make_spec(classes=1),
    "scale_xy": make_spec([replace(head, scale_xy=1.1) for head in YOLO]),
    "new_coords": make_spec([replace(head, scale_xy=2, new_coords=True) for head in YOLO], diou_beta=0.6),
    "region": make_spec(REGION, classes=20),
    "region, 200 classes": make_spec(REGION, classes=200),
    "region, logistic": make_spec([replace(REGION[0], softmax=False)]),
    "yolov5": make_spec([replace(head, kind="yolov5", scale_xy=2) for head in YOLO]),
    "yolox": make_spec([Head("yolox")] * 3),
    "distances": make_spec([Head("distances")] * 2),
    "distributions, 80 classes": make_spec([Head("distances", bins=16)] * 3, classes=80),
    "17 bins, one class": make_spec([Head("distances", bins=17)] * 2, classes=1),
    "one cell": make_spec(REGION, size=(32, 32)),
    "tree": make_spec(REGION, classes=8, tree=TREE),
}


def check(target, heads, spec, settings):
    geometry = torch.tensor([[2.0, 1.5, 3, 7, 400, 230]]).repeat(len(heads[0]), 1)
    boxes, scores = reference.decode(heads, spec, settings)
    candidates = ops.decode([head.to(target.torch_device) for head in heads], spec, settings, device=target)
    best = scores.amax(-1)
    torch.testing.assert_close(candidates.best.cpu(), best, rtol=1e-5, atol=1e-7)
    torch.testing.assert_close(candidates.xyxy.cpu(), boxes.where(best[..., None] > 0, 0), rtol=1e-5, atol=1e-3)
    found = ops.nms(candidates, geometry)
    for image, count in enumerate(found.counts.tolist()):
        expected = reference.nms(boxes[image], scores[image], geometry[image], settings, spec.diou_beta)
        actual = found.xyxy[image, :count], found.confidence[image, :count], found.class_id[image, :count].long()
        torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-3, check_device=False)
    return int(found.counts.sum())


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.parametrize(
    "settings",
    [Settings(conf=0.005, max_det=100), Settings(conf=0.03, multi_label=False, agnostic=True)],
    ids=["darknet", "yad2k"],
)
def test_decode_and_nms_equal_the_reference(target, name, settings):
    assert check(target, random_heads(SPECS[name]), SPECS[name], settings) > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("name", ["yolo", "distributions, 80 classes"])
def test_types_and_layouts(target, name, dtype, layout):
    heads = [head.to(dtype, memory_format=layout) for head in random_heads(SPECS[name], batch=3)]
    assert check(target, heads, SPECS[name], Settings(conf=0.4 if name == "yolo" else 0.7)) > 20


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("name", ["yolox", "distances", "distributions, 80 classes"])
def test_branches_give_what_the_joined_head_gives(target, name, layout):
    spec = SPECS[name]
    settings = Settings(conf=0.03)
    joined = [head.to(target.torch_device) for head in random_heads(spec)]
    wanted = ops.nms(ops.decode(joined, spec, settings, device=target))
    entries = spec.heads[0].branches(spec.classes)
    parts = [[part.clone(memory_format=layout) for part in head.split(list(entries.values()), 1)] for head in joined]
    heads = [dict(zip(entries, branches, strict=True)) for branches in parts]
    found = Boxes.allocate(2, settings.max_det, None, target)
    geometry = target.upload(np.float32([[1, 1, 0, 0, math.inf, math.inf]] * 2))
    postprocess = Postprocess(spec, [head.shape for head in joined], 2, target)
    with target.kernels() as kernels:
        postprocess.run(kernels, heads, Thresholds.of(settings, spec, 2, target), geometry, found)
    assert wanted.counts.min() > 0
    torch.testing.assert_close([*found, found.indices], [*wanted, wanted.indices])


@pytest.mark.parametrize(
    ("head", "entries", "corners"),
    [
        (Head("yolov5", [(10, 20)], 2), [0, 0, 0, 0, 99], [43, 6, 53, 26]),
        (Head("yolox"), [0.25, 1.5, 0, math.log(2), 99], [24, 16, 56, 80]),
        (Head("distances"), [1, 0.5, 0, 2], [16, 0, 48, 80]),
        (Head("distances", bins=3), [0, 0, 0, 99, 0, 0, 0, 0, 99, 0, 0, -99], [16, 16, 112, 32]),
    ],
)
def test_boxes_worked_by_hand(target, head, entries, corners):
    """In the second of two cells of 32 pixels."""
    values = torch.tensor([*entries, 0.0])[None, :, None, None].repeat(1, 1, 1, 2).to(target.torch_device)
    candidates = ops.decode([values], make_spec([head], 1, (64, 32)), device=target)
    assert (candidates.xyxy[0, 1].tolist(), float(candidates.best[0, 1])) == (pytest.approx(corners, abs=1e-3), 0.5)


@pytest.mark.parametrize("name", ["yolo", "region", "new_coords", "yolox", "distances"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_nan_and_infinity(target, name, dtype):
    heads = random_heads(SPECS[name], objectness=0)
    for head in heads:
        for start, value in enumerate([math.nan, math.inf, -math.inf]):
            head.view(-1)[start * 7 :: 101] = value
    heads = [head.to(dtype) for head in heads]
    candidates = ops.decode([head.to(target.torch_device) for head in heads], SPECS[name], device=target)
    best = reference.decode(heads, SPECS[name])[1].amax(-1)
    torch.testing.assert_close(candidates.best.cpu(), best)
    found = ops.nms(candidates)
    assert found.counts.min() > 0
    assert found.xyxy.isfinite().all()
    assert found.confidence.isfinite().all()


@pytest.mark.parametrize(
    ("head", "expected"),
    [(Head("yolo", [(10, 20)]), [70, 38, 90, 58]), (Head("region", [(0.5, 1)]), [64, 32, 96, 64])],
)
def test_a_box_worked_by_hand(target, head, expected):
    values = torch.zeros(1, 7, 2, 3)
    values[0, 4] = -20
    values[0, :, 1, 2] = torch.tensor([0, 0, math.log(2), 0, 0, -30, 30])
    boxes, confidence, class_id, count = ops.nms(
        ops.decode([values.to(target.torch_device)], make_spec([head], 2, (96, 64)), device=target)
    )
    assert (count.item(), class_id[0, 0].item(), confidence[0, 0].item()) == (1, 1, 0.5)
    assert boxes[0, 0].tolist() == pytest.approx(expected)


def tree_head():
    """Objectness 0.9. animal 0.8, dog 0.8 * 0.75 = 0.6, cat 0.2, hound 0.6 * 0.6 = 0.36, car 0.2 * 0.5 = 0.1."""
    conditional = torch.tensor([0.8, 0.2, 0.75, 0.25, 0.5, 0.5, 0.4, 0.6])
    return torch.cat([torch.tensor([0, 0, 0, 0, math.log(9)]), conditional.log() + 3]).view(1, 13, 1, 1)


TREE_SPEC = make_spec([Head("region", [(1, 1)])], 8, (32, 32), tree=TREE)
CAT_CAR_HOUND = tuple(0.05 if k in (3, 4, 7) else math.inf for k in range(8))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (Settings(tree_conf=0.9), {0: 0.9}),
        (Settings(tree_conf=0.7), {0: 0.9}),
        (Settings(tree_conf=0.5), {2: 0.9}),
        (Settings(tree_conf=0.3), {7: 0.9}),
        (Settings(conf=0.95), {}),
        (Settings(conf=CAT_CAR_HOUND, tree_subset=True), {7: 0.324, 3: 0.18, 4: 0.09}),
        (Settings(conf=CAT_CAR_HOUND, tree_subset=True, multi_label=False), {7: 0.324}),
    ],
)
def test_a_tree_worked_by_hand(target, settings, expected):
    scores = reference.decode([tree_head()], TREE_SPEC, settings)[1][0, 0]
    assert {k: score for k, score in enumerate(scores.tolist()) if score} == pytest.approx(expected)
    _, confidence, class_id, count = ops.nms(
        ops.decode([tree_head().to(target.torch_device)], TREE_SPEC, settings, device=target)
    )
    assert dict(zip(class_id[0, :count].tolist(), confidence[0, :count].tolist(), strict=True)) == pytest.approx(
        expected
    )


def test_a_tree_subset_equals_the_reference(target):
    assert check(target, random_heads(SPECS["tree"]), SPECS["tree"], Settings(CAT_CAR_HOUND, tree_subset=True)) > 20
