import math
from dataclasses import replace

import pytest
import torch
from support import losses
from support.cases import REGION, YOLO, make_spec, random_heads, random_truths
from support.losses import kernel
from support.native import Emulated

from yolort import Head, YolortError, ops
from yolort.ops import AlignedLossConfig, reference

V8 = make_spec([Head("distances", bins=16)] * 3)
V26 = make_spec([Head("distances")] * 3)
CASES = {
    "a distribution": (V8, AlignedLossConfig()),
    "plain distances": (V26, AlignedLossConfig()),
    "one to one": (V26, AlignedLossConfig(candidates=7, one_to_one=True)),
    "other gains": (V8, AlignedLossConfig(2, 3, 4, candidates=33)),
    "yolox": (make_spec([Head("yolox")] * 3), AlignedLossConfig()),
    "yolov5": (make_spec([replace(head, kind="yolov5", scale_xy=2) for head in YOLO]), AlignedLossConfig()),
    "darknet": (make_spec(), AlignedLossConfig()),
    "one class": (make_spec(V26.heads, 1), AlignedLossConfig()),
}


def check(*arguments):
    """The counts of lost and invalid truths. This loss moves none."""
    return losses.check(*arguments)[1:]


@pytest.mark.parametrize("name", CASES)
def test_terms_and_gradient(target, name):
    spec, config = CASES[name]
    truths = random_truths(spec, count=19, weights=True)
    truths[1, 3:9, 0] = -1
    check(target, random_heads(spec, spread=0.7), truths, spec, config)


@pytest.mark.parametrize(
    ("dtype", "layout"), [(torch.half, torch.contiguous_format), (torch.float32, torch.channels_last)]
)
def test_types_and_layouts(target, dtype, layout):
    heads = [head.to(dtype, memory_format=layout) for head in random_heads(V8)]
    check(target, heads, random_truths(V8), V8, AlignedLossConfig())


@pytest.mark.parametrize("count", [0, 1, 111])
def test_any_number_of_truths(target, count):
    check(target, random_heads(V26, spread=0.7), random_truths(V26, count=count), V26, AlignedLossConfig())


def test_unusable_truths_are_counted_and_left_out(target):
    truths = random_truths(V8)
    truths[0, 0, 0] = 7
    truths[0, 1, 1] = math.nan
    truths[1, 2, 3] = 0
    assert check(target, random_heads(V8), truths, V8, AlignedLossConfig())[1] == 3


def test_a_perfect_box_by_hand(target):
    """One cell, whose box is the truth: its target is 1, and only its class's cross-entropy is left."""
    spec = make_spec([Head("distances")], 1, size=(32, 32))
    head = torch.tensor([0.25, 0.25, 0.25, 0.25, 0.0]).view(1, 5, 1, 1)
    terms = kernel(target, [head], torch.tensor([[[0, 0.5, 0.5, 0.5, 0.5, 1]]]), spec, AlignedLossConfig())[0]
    assert terms[0].tolist() == pytest.approx([0, 0, 0.5 * math.log(2)], abs=1e-4)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("size", [0, 1e3, 3e38])
def test_any_finite_input_gives_a_finite_loss(target, name, size):
    spec, config = CASES[name]
    heads = [head.sign() * size for head in random_heads(spec, objectness=0)]
    terms, _, gradients = kernel(target, heads, random_truths(spec), spec, config)
    assert all(tensor.isfinite().all() for tensor in (terms, *gradients))


def test_thread_order_changes_no_bit():
    arguments = random_heads(V26), random_truths(V26, count=19), *CASES["one to one"]
    first, second = (kernel(Emulated(seed), *arguments) for seed in (1, 2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_the_op_has_the_references_gradient():
    heads = [head.requires_grad_() for head in random_heads(V8)]
    truths = random_truths(V8)
    ours, theirs = (
        torch.autograd.grad(loss(heads, truths, V8).total, heads) for loss in (ops.aligned_loss, reference.aligned_loss)
    )
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=2e-5)


def test_a_softmax_head_is_refused():
    spec = make_spec(REGION)
    with pytest.raises(YolortError, match="task-aligned"):
        ops.aligned_loss(random_heads(spec), random_truths(spec), spec)
