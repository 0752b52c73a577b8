"""Gather, masks and rotated NMS, against the NumPy reference."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.cases import YOLO, make_spec, random_heads

from yolort import Head, YolortError, ops
from yolort.core import reference
from yolort.core.heads import Extra
from yolort.core.masks import windows_of
from yolort.core.reference.extras import decode_extras
from yolort.core.reference.nms import rotated_nms
from yolort.core.rotated import corners_of, probiou
from yolort.ops import Settings

V8 = [Head("distances", bins=16)] * 2
SETTINGS = Settings(conf=0.3, max_det=19)
# Scale, padding and the frame's size: one frame letterboxed and enlarged, and one stretched and reduced.
GEOMETRY = torch.tensor([[2.3, 2.3, 0, 12, 515, 313], [0.4, 0.7, 0, 0, 89, 111]])


def spec_with(extra, heads=V8, classes=3):
    return make_spec([replace(head, extra=extra) for head in heads], classes)


SPECS = {
    "v8's keypoints": spec_with(Extra("keypoints", 51, True, 2, 0)),
    "26's keypoints, with no confidence": spec_with(Extra("keypoints", 6, False, 1, 0.5), [Head("distances")] * 3),
    "v8's angle": spec_with(Extra("angle", 1, True, math.pi, -math.pi / 4)),
    "26's angle": spec_with(Extra("angle", 1), [Head("distances")] * 2),
    "coefficients": spec_with(Extra("mask", 32)),
    "coefficients, with anchors": spec_with(Extra("mask", 5), [replace(head, kind="yolov5") for head in YOLO]),
}


def outputs_of(spec, seed=0):
    outputs = random_heads(spec, seed=seed, objectness=-0.5)
    if spec.has_masks:
        shape = 2, spec.extra.channels, spec.size[1] // 4, spec.size[0] // 4
        outputs.append(torch.randn(shape, generator=torch.Generator().manual_seed(seed)))
    return outputs


def detect(target, outputs, spec, settings=SETTINGS):
    outputs = [output.to(target.torch_device) for output in outputs]
    return ops.nms(ops.decode(outputs, spec, settings, device=target), GEOMETRY)


def of_image(outputs, image):
    return [output[image].float().numpy() for output in outputs]


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.parametrize(
    ("dtype", "layout"), [(torch.float32, torch.contiguous_format), (torch.half, torch.channels_last)]
)
@pytest.mark.parametrize("max_det", [19, 400])
def test_gather(target, name, dtype, layout, max_det):
    spec = SPECS[name]
    outputs = [output.to(dtype, memory_format=layout) for output in outputs_of(spec)]
    found = detect(target, outputs, spec, replace(SETTINGS, max_det=max_det))
    for image, count in enumerate(found.counts.tolist()):
        assert count > 0
        indices = found.indices[image, :count].cpu().numpy()
        wanted = reference.gather(of_image(outputs, image), spec, indices, GEOMETRY[image].numpy())
        rows = found.gathered[image].cpu().numpy()
        np.testing.assert_allclose(rows[:count], wanted.reshape(count, -1), rtol=1e-4, atol=1e-3)
        assert not rows[count:].any()


@pytest.mark.parametrize("name", ["coefficients", "coefficients, with anchors"])
@pytest.mark.parametrize(
    ("dtype", "layout"), [(torch.float32, torch.contiguous_format), (torch.half, torch.channels_last)]
)
def test_masks(target, name, dtype, layout):
    spec = SPECS[name]
    outputs = [output.to(dtype, memory_format=layout) for output in outputs_of(spec)]
    found = detect(target, outputs, spec)
    for image, count in enumerate(found.counts.tolist()):
        masks = ops.masks(found, image, device=target).cpu().numpy()
        assert masks.shape == (count, *GEOMETRY[image, [5, 4]].tolist())
        assert masks.any()
        xyxy = found.xyxy[image, :count].cpu().numpy()
        coefficients = found.coefficients[image].cpu().numpy()
        for row, (left, top, right, bottom) in enumerate(windows_of(xyxy)):
            prototypes = of_image(outputs, image)[-1]
            logits = reference.mask_logits(prototypes, coefficients[row], xyxy[row], GEOMETRY[image].numpy(), spec.size)
            inside = masks[row, top:bottom, left:right]
            assert (inside == (logits > 0))[abs(logits) > 1e-2].all()
            assert inside.sum() == masks[row].sum()


def test_masks_of_no_boxes_and_of_a_model_with_none(target):
    spec = SPECS["coefficients"]
    assert ops.masks(detect(target, outputs_of(spec), spec, Settings(conf=1.0)), device=target).shape == (0, 313, 515)
    with pytest.raises(YolortError, match="no masks"):
        ops.masks(detect(target, outputs_of(make_spec()), make_spec()))


@pytest.mark.parametrize("name", ["v8's angle", "26's angle"])
@pytest.mark.parametrize(
    "settings",
    [SETTINGS, Settings(0.05, 0.45, max_det=2000), Settings(0.05, 0.1, agnostic=True), Settings(0.2, 0.01)],
    ids=["few", "all", "agnostic", "slight overlap"],
)
def test_rotated_nms(target, name, settings):
    spec = SPECS[name]
    outputs = outputs_of(spec, seed=1)
    found = detect(target, outputs, spec, settings)
    for image, count in enumerate(found.counts.tolist()):
        heads = of_image(outputs, image)
        scores = reference.decode(heads, spec, settings)[1]
        boxes, labels = rotated_nms(decode_extras(heads, spec), scores, settings)
        assert 0 < len(boxes) < np.count_nonzero(scores)
        assert found.indices[image, :count].tolist() == boxes.tolist()
        assert found.class_id[image, :count].tolist() == labels.tolist()
    corners = corners_of(found.xywhr[0, : found.counts[0]].cpu().numpy())
    around = np.hstack([corners.min(1), corners.max(1)])
    np.testing.assert_allclose(found.xyxy[0, : len(around)].cpu(), around, rtol=1e-4, atol=1e-2)


def test_probiou_by_hand():
    """Two 12x6 boxes, 6 apart along their length: the Bhattacharyya distance is 36 / (8 * 12)."""
    turned = np.array([[0, 0, 12, 6, math.pi / 2], [0, 6, 12, 6, math.pi / 2], [0, 6, 6, 12, 0]])
    np.testing.assert_allclose(probiou(turned[0], turned[1:]), 1 - math.sqrt(1 - math.exp(-0.375)), rtol=1e-4)


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.parametrize("value", [math.nan, math.inf, -3e38])
def test_hostile_values_stay_in_bounds(target, name, value):
    spec = SPECS[name]
    outputs = outputs_of(spec)
    for output in outputs:
        output.view(-1)[::7] = value
    found = detect(target, outputs, spec)
    assert found.xyxy.isfinite().all()
    if spec.has_masks:
        assert len(ops.masks(found, device=target)) == found.counts[0]
