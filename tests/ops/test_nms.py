import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.cases import scattered_boxes
from support.native import Emulated, Guarded

from yolort import ops
from yolort.ops import Settings, reference

NAN, INF = math.nan, math.inf
IDENTITY = torch.tensor([1, 1, 0, 0, INF, INF])
ALL = Settings(conf=0.0, max_det=2000)


def run(target, xyxy, scores, settings=ALL, geometry=IDENTITY):
    xyxy, scores = (
        torch.as_tensor(values, dtype=torch.float32)[None].to(target.torch_device) for values in (xyxy, scores)
    )
    found = ops.nms(ops.from_scores(xyxy, scores, settings, device=target), geometry[None])
    boxes, confidence, class_id, count = (tensor[0].cpu() for tensor in found)
    assert not boxes[count:].any()
    assert not confidence[count:].any()
    assert (class_id[count:] == -1).all()
    indices = found.indices[0].cpu().long()
    assert (indices[count:] == -1).all()
    assert torch.equal(scores[0].cpu()[indices[:count], class_id[:count].long()], confidence[:count])
    assert geometry is not IDENTITY or torch.equal(xyxy[0].cpu()[indices[:count]].clamp(0), boxes[:count])
    return boxes[:count], confidence[:count], class_id[:count].long()


def check(target, xyxy, scores, settings=ALL, geometry=IDENTITY):
    passing = scores.where(scores > torch.tensor(settings.conf), 0)
    expected = reference.nms(xyxy, passing, geometry, settings, settings.diou_beta or 0)
    torch.testing.assert_close(run(target, xyxy, scores, settings, geometry), expected, rtol=0, atol=0)
    return len(expected[0])


A, B, C = [0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]
FAR = [100, 100, 110, 110]
BY_HAND = {
    "empty": (torch.zeros(0, 4), torch.zeros(0, 1), ALL, []),
    "nothing passes": ([A], [[0.25]], Settings(conf=0.25), []),
    "a chain: B falls to A, so C stays": ([A, B, C], [[0.9], [0.8], [0.7]], ALL, [A, C]),
    "ties go to the lower box": ([B, A, FAR], [[0.5]] * 3, ALL, [B, FAR]),
    "IoU at the threshold stays": ([A, [0, 0, 10, 5]], [[0.9], [0.8]], Settings(iou=0.5), [A, [0, 0, 10, 5]]),
    "IoU just over it goes": ([A, [0, 0, 10, 5.001]], [[0.9], [0.8]], Settings(iou=0.5), [A]),
    "classes keep apart": ([A, B], [[0.9, 0], [0, 0.8]], ALL, [A, B]),
    "unless agnostic": ([A, B], [[0.9, 0], [0, 0.8]], Settings(agnostic=True), [A]),
    "a box has every passing class": ([A], [[0.9, 0.8]], ALL, [A, A]),
    "or only its best": ([A], [[0.9, 0.8]], Settings(multi_label=False), [A]),
    "a threshold by class": ([A, FAR], [[0.5, 0], [0, 0.5]], Settings(conf=(INF, 0.4)), [FAR]),
    "max_det": ([FAR, A], [[0.5], [0.9]], Settings(max_det=1), [A]),
    "NaN and infinite scores": ([A, B, FAR], [[NAN], [INF], [0.5]], ALL, [FAR]),
    "NaN and infinite boxes": ([[NAN, 0, 9, 9], [0, 0, INF, 9], A], [[0.9], [0.8], [0.7]], ALL, [A]),
    "no area": ([[5, 5, 5, 5]] * 2, [[0.9], [0.8]], ALL, [[5, 5, 5, 5]] * 2),
    "4K boxes, whose areas overflow fp16": (
        [[0, 0, 3840, 2160], [8, 8, 3840, 2160]],
        [[0.9], [0.8]],
        ALL,
        [[0, 0, 3840, 2160]],
    ),
    # IoU is 7/13 = 0.538, less (9/269)^0.6 = 0.130
    "DIoU spares an offset box": ([A, B], [[0.9], [0.8]], Settings(diou_beta=0.6), [A, B]),
    "but not below 0.408": ([A, B], [[0.9], [0.8]], Settings(diou_beta=0.6, iou=0.4), [A]),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_cases_worked_by_hand(target, name):
    xyxy, scores, settings, expected = BY_HAND[name]
    assert run(target, xyxy, scores, settings)[0].tolist() == expected


def test_boxes_are_mapped_back_and_clipped_after_nms(target):
    # Clipped first, both would be the whole frame and one would go.
    geometry = torch.tensor([2, 3, 10, 20, 40, 30.0])
    xyxy = [[10, 20, 30, 30], [-90, -80, 130, 130], [12, 21, 14, 22]]
    found = run(target, xyxy, [[0.9], [0.8], [0.7]], ALL, geometry)[0]
    assert found.tolist() == [[0, 0, 40, 30], [0, 0, 40, 30], [4, 3, 8, 6]]


@pytest.mark.parametrize("count", [1, 31, 32, 33, 111, 989, 1024, 1025, 2500])
@pytest.mark.parametrize("settings", [ALL, Settings(conf=0.3, iou=0.2, max_det=19)], ids=["all", "few"])
def test_counts_around_a_warp_and_a_chunk(target, count, settings):
    check(target, *scattered_boxes(count, seed=count), settings)


@pytest.mark.parametrize(
    "changes", [{}, {"agnostic": True}, {"diou_beta": 0.6}, {"conf": (0.9, INF, 0.1) * 50}], ids=lambda c: "".join(c)
)
def test_more_classes_than_the_mask_has_bits(target, changes):
    assert check(target, *scattered_boxes(23, classes=150), replace(ALL, **changes)) > 5


def test_all_ties_across_chunks(target):
    xyxy, scores = scattered_boxes(1500, classes=2)
    assert check(target, xyxy, torch.full_like(scores, 0.5)) > 300


def test_a_chain_as_long_as_a_chunk(target):
    xyxy = torch.tensor(A) + torch.arange(1100)[:, None] * torch.tensor([3.0, 0, 3, 0])
    assert check(target, xyxy, torch.linspace(0.9, 0.1, 1100)[:, None]) == 550


def test_the_last_of_100_000_candidates_is_reached(target):
    xyxy, scores = scattered_boxes(25_000, classes=4, field=20)
    xyxy[777], scores[777] = torch.tensor([900, 900, 950, 950]), 1e-5
    settings = Settings(conf=0.0, iou=0.1, max_det=1000)
    assert check(target, xyxy, scores, settings) < 1000
    assert run(target, xyxy[:800], scores[:800], settings)[0][-1].tolist() == [900, 900, 950, 950]


def test_thread_order_changes_nothing():
    xyxy, scores = scattered_boxes(700, classes=3)
    for seed in range(4):
        check(Emulated(seed), xyxy, scores)


@given(st.integers(0, 300), st.integers(1, 5), st.floats(0, 1, width=32), st.integers(1, 400), st.booleans())
def test_the_cpu_twin_equals_the_reference(count, classes, iou, max_det, agnostic):
    settings = Settings(conf=0.1, iou=iou, max_det=max_det, agnostic=agnostic)
    check(Guarded(), *scattered_boxes(count, classes, seed=max_det, field=100), settings)
