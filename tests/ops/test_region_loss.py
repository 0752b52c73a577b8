import math
from dataclasses import replace

import pytest
import torch
from support.cases import REGION, TREE, YOLO, make_spec, random_heads, random_truths
from support.losses import check, kernel
from support.native import Emulated

from yolort import Head, ops
from yolort.ops import LossConfig, reference

preset = LossConfig.preset
V2, V3 = make_spec(REGION), make_spec()
WIDE = make_spec([replace(head, scale_xy=2) for head in YOLO])
NEW_COORDS = make_spec([replace(head, scale_xy=2, new_coords=True) for head in YOLO])
WORD_TREE = make_spec(REGION, 8, tree=TREE)
CASES = {
    "yad2k": (V2, preset("yad2k")),
    "yad2k, rescored": (V2, preset("yad2k", rescore="best")),
    "region": (V2, preset("region")),
    "region, after the prior": (V2, preset("region", prior_images=0, label_smoothing=0.1)),
    "region, logistic": (make_spec([replace(REGION[0], softmax=False)]), preset("yad2k")),
    "yolov3": (V3, preset("yolov3")),
    "yolov3, focal and smoothed": (V3, preset("yolov3", focal=True, label_smoothing=0.01)),
    "yolo": (V3, preset("yolo")),
    "ciou with extra positives": (WIDE, LossConfig(box="ciou", rescore="own", anchor_iou=0.3, neighbours=True)),
    "neighbours": (WIDE, LossConfig(neighbours=True)),
    "new_coords": (NEW_COORDS, LossConfig(box="ciou", prior_images=1)),
    "tree": (WORD_TREE, preset("region")),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("collisions", ["move", "overwrite"])
def test_terms_and_gradient(target, name, collisions):
    spec, config = CASES[name]
    truths = random_truths(spec, count=19, weights=True)
    truths[0, 5:8, 1:5] = truths[0, 4, 1:5] * torch.tensor([[1.0001], [1.0002], [1.0003]])
    truths[1, 3:9, 0] = -1
    moved, lost, _ = check(target, random_heads(spec), truths, spec, replace(config, collisions=collisions))
    assert (moved >= 3, lost >= 3) == (collisions == "move", collisions == "overwrite")


@pytest.mark.parametrize(
    ("dtype", "layout"), [(torch.float16, torch.contiguous_format), (torch.float32, torch.channels_last)]
)
def test_types_and_layouts(target, dtype, layout):
    heads = [head.to(dtype, memory_format=layout) for head in random_heads(V3)]
    check(target, heads, random_truths(V3), V3, preset("yolo"))


@pytest.mark.parametrize("count", [0, 1, 989])
def test_any_number_of_truths(target, count):
    moved, lost, _ = check(target, random_heads(V2), random_truths(V2, count=count), V2, preset("yad2k"))
    assert (lost >= 2 * (989 - 175) and moved > 0) if count == 989 else lost == moved == 0


def test_bad_truths_are_counted(target):
    truths = random_truths(V3, count=9)
    for t, (column, value) in enumerate(
        [(0, 7), (0, -2), (0, 0.5), (1, 1.2), (2, math.nan), (3, 0), (4, -1), (5, math.inf)]
    ):
        truths[0, t, column] = value
    assert check(target, random_heads(V3), truths, V3, preset("yolo"))[2] == 8


def test_a_truth_on_the_far_edge(target):
    truths = torch.tensor([[[0, 1, 1, 0.2, 0.2, 1]], [[0, 0, 0, 1, 1, 1]]])
    assert check(target, random_heads(WIDE), truths, WIDE, LossConfig(neighbours=True)) == [0, 0, 0]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("size", [100, 3e38])
def test_huge_logits_stay_finite(target, name, size):
    spec, config = CASES[name]
    heads = [
        head.sign() * size
        for head in random_heads(replace(spec, heads=[replace(h, new_coords=False) for h in spec.heads]))
    ]
    terms, _, gradients = kernel(target, heads, random_truths(spec), spec, config)
    assert terms.isfinite().all()
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("label_negatives", [True, False])
def test_images_with_a_class_but_no_box(target, label_negatives):
    truths = random_truths(WORD_TREE, count=2)
    truths[1] = torch.tensor([[6, 0, 0, -1, -1, 1], [-1] * 6])
    config = preset("region", label_negatives=label_negatives)
    assert check(target, random_heads(WORD_TREE), truths, WORD_TREE, config) == [0, 0, 0]
    terms, _, (gradient,) = kernel(target, random_heads(WORD_TREE), truths, WORD_TREE, config)
    assert terms[1, 0] == 0
    assert (terms[1, 1] > 0) == label_negatives
    touched = gradient[1].unflatten(0, (5, 13))[:, 5:].count_nonzero((0, 2, 3))
    assert touched.tolist() == [1, 1, 1, 1, 0, 0, 1, 1]  # the groups of terrier, dog and animal, in one box


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("yad2k", "region", [math.log(2) ** 2 / 2, 5 / 8 + 1 / 8, 1 / 4]),
        ("region", "region", [1.5 * math.log(2) ** 2 / 2, 0 + 1 / 8, math.log(2)]),
        ("yolov3", "yolo", [1.5 * math.log(2) ** 2, 2 * math.log(2), 2 * math.log(2)]),
        ("yolo", "yolo", [1.5 * (2 * math.log(2) + math.log(2) ** 2 / 2), 2 * math.log(2), 2 * math.log(2)]),
    ],
)
def test_presets_worked_by_hand(name, kind, expected):
    """Two cells and zero logits. The truth fills the left cell, and the anchor is half as wide, so the IoU is 0.5."""
    spec = make_spec([Head(kind, [(0.5, 1) if kind == "region" else (16, 32)])], 2, (64, 32))
    truths = torch.tensor([[[1, 0.25, 0.5, 0.5, 1, 1]]])
    assert ops.region_loss([torch.zeros(1, 7, 1, 2)], truths, spec, name).terms[0].tolist() == pytest.approx(expected)


def test_the_same_bits_in_any_thread_order():
    spec, config = CASES["ciou with extra positives"]
    heads, truths = random_heads(spec), random_truths(spec, count=300)
    first, *others = (kernel(Emulated(seed), heads, truths, spec, config) for seed in range(3))
    torch.testing.assert_close(others, [first] * 2, rtol=0, atol=0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.mark.slow
def test_autograd_under_autocast_and_compile(device):
    torch.manual_seed(0)
    convolution = torch.nn.Conv2d(4, 60, 1).to(device)
    features, truths = torch.randn(2, 4, 5, 7, device=device), random_truths(V2).to(device)
    config = preset("region")

    head = convolution(features)

    def gradient(function, autocast=False):
        """At the head: cuDNN's own backward pass need not give the same bits twice."""
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            used = convolution(features) if autocast else head
            total = function([used], truths, V2, config).total
        assert total.dtype == torch.float32
        return torch.autograd.grad(3 * total, used)[0]

    expected = gradient(reference.region_loss)
    torch.testing.assert_close(gradient(ops.region_loss), expected, rtol=1e-2, atol=1e-2)
    compiled = torch.compile(ops.region_loss, backend="aot_eager", fullgraph=True)
    assert torch.equal(gradient(compiled), gradient(ops.region_loss))
    assert (gradient(ops.region_loss, autocast=True) - expected).norm() < 0.02 * expected.norm()


def test_opcheck(device):
    heads = [head.to(device).requires_grad_() for head in random_heads(V3)]
    assert ops.region_loss  # importing it registers the op
    arguments = (heads, random_truths(V3).to(device), None, preset("yolo").packed(0), *V3.head_fields())
    assert set(torch.library.opcheck(torch.ops.yolort.region_loss, arguments).values()) == {"SUCCESS"}
